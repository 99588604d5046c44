import multiprocessing
import os
import sys
import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._drivers import call, stored_run
from nsh_pymc._store import Store

QUIET = {"random_seed": 1, "progressbar": False}


pytestmark = pytest.mark.filterwarnings("error::zarr.errors.ZarrUserWarning")


def assert_same(stored, plain):
    assert set(stored.children) == set(plain.children)
    for group in plain.children:
        xr.testing.assert_allclose(
            stored[group].to_dataset(), plain[group].to_dataset(), rtol=0, atol=1e-12 * ("decoded" in group)
        )
    assert all(
        stored["posterior"].attrs[key] == plain["posterior"].attrs[key]
        for key in ("warnings", "cure_reasons", "warmup_evals")
    )


def stop_at(monkeypatch, count, stop, method="save"):
    """Stop just after a checkpoint has been saved, or something published, so many times."""
    original, calls = getattr(Store, method), []

    def stopping(self, *given, **named):
        original(self, *given, **named)
        calls.append(1)
        if len(calls) == count:
            stop()

    monkeypatch.setattr(Store, method, stopping)


def crash():
    raise SystemExit


@pytest.mark.parametrize(
    "settings", [{"evidence": True}, {"n": 10, "decoder": "gradient"}, {"method": "walnuts"}], ids=str
)
def test_a_stored_run_has_the_draws_of_a_plain_one(line, tmp_path, settings):
    tree = line.sampler.sample(250, store=tmp_path / "a folder/run é.zarr", **settings, **QUIET)
    assert not tree["posterior"]["mean"].variable._in_memory
    assert tree.attrs["nsh_format_version"] == 1 and tree.attrs["complete"]
    assert_same(tree, line.sampler.sample(250, **settings, **QUIET))
    assert nsh.summary(tree, var_names="beta")["r_hat"].max() < 1.05


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
@pytest.mark.parametrize(
    ("method", "count"), [("save", 1), ("save", 3), ("write", 1), ("publish", 5), ("publish", 6)]
)
def test_a_killed_run_goes_on_with_no_warm_up(line, tmp_path, monkeypatch, method, count):
    plain, path = line.sampler.sample(300, **QUIET), tmp_path / "run.zarr"

    def killed():
        stop_at(monkeypatch, count, lambda: os._exit(9), method)
        line.sampler.sample(300, store=path, **QUIET)

    (process := multiprocessing.get_context("fork").Process(target=killed)).start()
    process.join()
    assert process.exitcode == 9
    monkeypatch.setattr(call, "first_stage", None)
    assert_same(line.sampler.sample(300, store=path, **QUIET), plain)


def funnel():
    pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    return {"reparametrize": None}


def labels():
    effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=4)
    pm.Normal("y", effect + 2 * pm.Poisson("count", 1, shape=4), observed=np.arange(4.0))
    return {}


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
@pytest.mark.parametrize(("define", "count"), [(funnel, 2), (funnel, 5), (labels, 2)])
def test_cures_and_sweeps_are_resumed_exactly(tmp_path, monkeypatch, define, count):
    with pm.Model() as model:
        options = define() | QUIET | {"draws": 200, "tune": 200}
    plain = nsh.sample(model=model, **options)
    assert plain["posterior"].attrs["cures"] or define is labels
    stop_at(monkeypatch, count, crash)
    with pytest.raises(SystemExit):
        nsh.sample(model=model, store=tmp_path / "run.zarr", **options)
    assert_same(nsh.sample(model=model, store=tmp_path / "run.zarr", **options), plain)


def test_it_can_be_read_but_not_written_meanwhile_and_needs_no_seed(line, tmp_path, monkeypatch):
    path, seen = tmp_path / "run.zarr", []

    def look():
        seen.append(xr.load_datatree(path, engine="zarr"))
        with pytest.raises(RuntimeError, match="Another run is writing"):
            nsh.sample(300, model=line.model, store=path, quiet=True)
        raise KeyboardInterrupt

    stop_at(monkeypatch, 3, look, "publish")
    with pytest.warns(nsh.SamplingWarning, match="interrupted: this result has 4 chains of 100"):
        assert line.sampler.sample(300, store=path, progressbar=False)["posterior"].sizes["draw"] == 100
    whole = line.sampler.sample(300, store=path, progressbar=False)["posterior"]["beta"]
    assert seen[0].attrs["draws_done"] == 200 and seen[0]["posterior"]["beta"][:, 200:].isnull().all()
    xr.testing.assert_equal(seen[0]["posterior"]["beta"][:, :200], whole[:, :200])


def test_another_call_is_refused_and_overwrites_nothing(tmp_path):
    def sample(prior=1.0, seen=0.0, law=pm.Normal, store=tmp_path / "run.zarr", **settings):
        with pm.Model():
            pm.Normal("y", law("x", 0, prior), observed=[seen, -seen])
            return nsh.sample(store=store, **QUIET | {"draws": 20} | settings)

    before = sample()["posterior"]["x"].values
    for change in {"prior": 2.0}, {"seen": 1e-9}, {"law": pm.Laplace}:
        with pytest.raises(ValueError, match="another model, or on other data"):
            sample(**change)
    for name, value in ("draws", 30), ("random_seed", 2), ("method", "walnuts"), ("initvals", {"x": 1.0}):
        with pytest.raises(ValueError, match=f"other settings: {name}"):
            sample(**{name: value})
    with pytest.raises(FileExistsError, match="not a store"):
        sample(store=tmp_path)
    np.testing.assert_array_equal(sample(cores=1)["posterior"]["x"], before)


@pytest.mark.thorough
def test_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_run, "_NUMBERS", 2**18)
    with pm.Model():
        pm.Deterministic("wide", pm.Normal("x") * np.linspace(1, 2, 4000))
        (sampler := nsh.compile()).sample(10, store=tmp_path / "first.zarr", **QUIET)
    tracemalloc.start()
    sampler.sample(400, store=tmp_path / "run.zarr", **QUIET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 400 * 4000 * 8 / 3


def test_a_missing_zarr_is_named(line, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ImportError, match="needs Zarr"):
        line.sampler.sample(store=tmp_path / "run.zarr")
