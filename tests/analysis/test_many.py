import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from distributed import Client

import nsh_pymc as nsh
from nsh_pymc._drivers import batches

QUIET = {"random_seed": 1, "progressbar": False}

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")


@pytest.fixture(scope="module")
def datasets(line):
    return [line.simulated(rows, seed) for seed, rows in enumerate([30, 28, 35, 3, 400, 30, 33, 31])]


@pytest.fixture(scope="module")
def alone(line, datasets):
    return line.sampler.sample_many(datasets, cores=1, evidence=True, **QUIET)


def test_each_fit_is_right_whatever_its_rows(line, datasets, alone):
    assert alone["posterior"]["beta"].dims == ("chain", "draw", "dataset", "term")
    assert (alone["checks"]["status"] == "ok").all() and (alone["checks"]["r_hat"] < 1.01).all()
    assert (alone["checks"]["ess"] > 1000).all()
    for i, data in enumerate(datasets):
        (mean, covariance), own = line.posterior(**data), alone.isel(dataset=i)
        z = (own["posterior"]["beta"].values - mean) / np.sqrt(covariance.diagonal())
        assert np.abs(z.mean((0, 1))).max() < 0.08 and np.abs(z.std((0, 1)) - 1).max() < 0.06
        assert own["evidence"]["log_evidence"] == pytest.approx(line.log_evidence(**data), abs=0.02)
        np.testing.assert_array_equal(own["observed_data"]["seen"].dropna("row"), data["y"])
        assert own["posterior"]["mean"].count("row").max() == len(data["y"])
    np.testing.assert_array_equal(line.model["y"].get_value(), line.data["y"])
    assert line.model.coords["row"] == tuple(range(30))
    assert nsh.summary(alone.isel(dataset=1), var_names="beta")["r_hat"].max() < 1.01


@pytest.mark.thorough
def test_the_draws_do_not_depend_on_the_executor(line, datasets, alone, monkeypatch):
    monkeypatch.setattr(batches, "_WORTH_PROCESSES", 0)
    with (
        ThreadPoolExecutor(2) as threads,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes,
    ):
        for executor in None, threads, processes:
            tree = line.sampler.sample_many(datasets, executor=executor, cores=2, evidence=True, **QUIET)
            xr.testing.assert_equal(tree, alone)


def test_each_worker_of_a_dask_cluster_compiles_once(line, datasets, alone, monkeypatch):
    compiled, loads = [], nsh.Sampler.__setstate__
    monkeypatch.setattr(nsh.Sampler, "__setstate__", lambda *given: (compiled.append(1), loads(*given))[1])
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as client:
        tree = line.sampler.sample_many(datasets, executor=client.get_executor(), evidence=True, **QUIET)
        with pytest.raises(TypeError, match="get_executor"):
            line.sampler.sample_many(datasets, executor=client)
    xr.testing.assert_equal(tree, alone)
    assert 1 <= len(compiled) <= 2


def test_a_bad_data_set_is_reported_and_loses_no_other(line, datasets):
    infinite, short = {"y": np.full(30, np.inf)}, {"y": np.zeros(7)}
    given = {"inf": infinite, "good": datasets[1], "short": short, "own": {}}
    with pytest.warns(
        nsh.SamplingWarning, match=r"2 of 4 data sets failed \(inf, short\).*log density of seen"
    ):
        tree = line.sampler.sample_many(given, var_names=["beta"], **QUIET)
    assert tree["checks"]["status"].values.tolist() == ["failed", "ok", "failed", "ok"]
    assert tree["posterior"]["beta"].sel(dataset="inf").isnull().all()
    own = tree["summary"]["beta"].sel(dataset="own", statistic="mean")
    np.testing.assert_allclose(own, line.posterior(**line.data)[0], atol=0.02)
    assert nsh.summary(tree).loc["beta[good, slope]", "r_hat"] < 1.01


def test_a_second_mode_that_only_later_data_have_is_found():
    """Near the first mode, the two posteriors are alike."""
    with pm.Model():
        x = pm.Normal("x", 0, 5)
        pm.Normal("square", x**2, 1, observed=25.0), pm.Normal("side", x, pm.Data("noise", 1.0), observed=5.0)
        tree = nsh.compile().sample_many([{"noise": 1.0}, {"noise": 1e3}], **QUIET)
    np.testing.assert_allclose((tree["posterior"]["x"] > 0).mean(("chain", "draw")), [1, 0.5], atol=0.05)


def test_free_variables_may_differ_in_length_and_labels():
    with pm.Model(coords={"unit": ["a", "b"]}):
        pm.Normal(
            "seen", pm.Normal("x", dims="unit"), observed=pm.Data("y", np.zeros(2), dims="unit"), dims="unit"
        )
        tree = nsh.compile().sample_many(
            [{"y": [2.0, 4.0]}, {"y": [6.0, 8.0, 0.0], "unit": list("xyz")}], **QUIET
        )
    means = tree["summary"]["x"].sel(statistic="mean")
    np.testing.assert_allclose(means, [[1, 2, np.nan], [3, 4, 0]], atol=0.06)
    assert means["unit_label"].values.tolist() == [["a", "b", ""], ["x", "y", "z"]]


def test_summaries_alone_can_be_kept(line, datasets, alone):
    tree = line.sampler.sample_many(datasets, keep_draws=False, cores=1, **QUIET)
    assert set(tree.children) == {"summary", "checks"}
    np.testing.assert_allclose(
        tree["summary"]["beta"].sel(statistic="mean"), alone["posterior"]["beta"].mean(("chain", "draw"))
    )


def test_a_store_resumes_from_the_fits_that_were_finished(line, datasets, alone, tmp_path, monkeypatch):
    fit, calls, options = (
        batches._fit,
        [],
        QUIET | {"store": tmp_path / "many.zarr", "cores": 1, "evidence": True},
    )

    def interrupted(*given):
        calls.append(1)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return fit(*given)

    monkeypatch.setattr(batches, "_fit", interrupted)
    with pytest.warns(nsh.SamplingWarning, match="3 of 8 data sets were not fitted"):
        line.sampler.sample_many(datasets, **options)
    for _ in range(2):
        xr.testing.assert_equal(line.sampler.sample_many(datasets, **options), alone)
        assert len(calls) == 6 + 1 + 3  # The first fit is made again, to lend its tuning.
    with pytest.raises(ValueError, match="other settings: datasets"):
        line.sampler.sample_many(datasets[::-1], **options)


@pytest.mark.parametrize(
    ("given", "keywords", "message"),
    [
        ([], {}, "list of data sets"),
        ({"y": [1.0]}, {}, "list of data sets"),
        ([{"z": 1}], {}, "name z, but"),
        ([{}], {"n": 0}, "n must be"),
    ],
)
def test_a_mistake_in_the_call_is_refused_at_once(line, given, keywords, message):
    with pytest.raises(ValueError, match=message):
        line.sampler.sample_many(given, **keywords)
