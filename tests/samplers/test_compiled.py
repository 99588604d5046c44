import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import arviz as az
import matplotlib
import numba
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import nsh_pymc as nsh

ROOT = Path(__file__).parents[2]
QUIET = {"random_seed": 1, "progressbar": False}


def test_the_result_matches_pymc(regression):
    ours = nsh.sample(20, model=regression.model, chains=2, random_seed=1)
    step = nsh.Langevin(model=regression.model)
    theirs = pm.sample(20, tune=20, chains=2, cores=1, step=step, model=regression.model, **QUIET)
    assert set(ours.children) == set(theirs.children)
    xr.testing.assert_equal(*(xr.zeros_like(tree["posterior"].to_dataset()) for tree in (ours, theirs)))
    for group in "observed_data", "constant_data":
        xr.testing.assert_equal(ours[group].to_dataset(), theirs[group].to_dataset())
    beta = ours["posterior"]["beta"].values
    assert np.allclose(ours["posterior"]["line"], beta[..., :1] + beta[..., 1:] * np.linspace(-1, 1, 50))


@pytest.mark.parametrize("settings", [{}, {"method": "langevin"}, {"method": "langevin", "exact": False}])
def test_a_seed_gives_one_answer_on_any_cores(skewed, settings):
    one, three, other = (
        skewed.sampler.sample(50, cores=cores, random_seed=seed, progressbar=False, **settings)["posterior"][
            "x"
        ]
        for cores, seed in [(1, 1), (3, 1), (1, 2)]
    )
    xr.testing.assert_equal(one, three)
    assert not np.isin(one, other).any()
    assert len(np.unique(one[:, 0, 0])) == 4


def test_new_data_need_no_compilation(regression):
    regression.sampler.sample(10, **QUIET)
    x = np.linspace(-1, 1, 400)
    pm.set_data({"x": x, "y": -3 * x + 0.5 * np.resize([-1, 1], 400)}, regression.model)
    with numba.core.event.install_recorder("numba:compile") as compilations:
        tree = regression.sampler.sample(500, **QUIET)
    assert not compilations.buffer
    assert tree["posterior"]["beta"].mean(["chain", "draw"]).values == pytest.approx([0, -3], abs=0.02)
    assert tree["posterior"]["line"].shape[-1] == tree["observed_data"]["seen"].size == 400


def test_target_ess_lengthens_a_run_up_to_its_cap(skewed):
    tree = skewed.sampler.sample(50, target_ess=3000, **QUIET)
    assert 500 < tree["posterior"].sizes["draw"] < 3000
    assert min(az.ess(tree, method=method)["x"].min() for method in ("bulk", "tail")) >= 3000
    with pytest.warns(nsh.SamplingWarning, match="target_ess was not reached in x"):
        assert skewed.sampler.sample(10, target_ess=1e6, **QUIET)["posterior"].sizes["draw"] == 1000


def test_target_accept_is_honoured(skewed):
    bold, cautious = (
        skewed.sampler.sample(target_accept=goal, precondition=None, **QUIET)["sample_stats"]
        for goal in (0.6, 0.95)
    )
    assert bold["acceptance_rate"].mean() == pytest.approx(0.6, abs=0.12)
    assert cautious["acceptance_rate"].mean() == pytest.approx(0.95, abs=0.03)
    assert cautious["step_size"].max() < bold["step_size"].min()


@pytest.mark.thorough
def test_a_seed_gives_the_same_draws_before_and_after_caching(tmp_path):
    program = (
        "import nsh_pymc as nsh, benchmarks.hard_targets as hard, pymc as pm; hard.SIZE = 10\n"
        "with pm.Model(): hard.schools(False); tree = nsh.sample(random_seed=1, progressbar=False)\n"
        "print(tree['sample_stats/lp'].values.sum())"
    )
    caches = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    run = partial(subprocess.check_output, [sys.executable, "-c", program], cwd=ROOT, env=caches)
    assert float(run()) == float(run())


def test_initvals_are_kept_and_other_starts_jittered(regression):
    still = {"step_size": 1e-9, "precondition": None, "tune": 0}
    first = regression.sampler.sample(1, initvals={"sigma": 2.0}, **still, **QUIET)["posterior"]
    assert first["sigma"].values == pytest.approx(2)
    assert first["beta"].std("chain").min() > 0.1


def test_results_survive_a_file_and_plot_with_arviz(regression, tmp_path):
    matplotlib.use("agg")
    tree = regression.sampler.sample(120, n=10, exact=False, var_names=["beta", "sigma"], **QUIET)
    tree.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(loaded := xr.load_datatree(tmp_path / "result.nc"), tree)
    assert loaded.attrs["nsh_format_version"] == 1
    for plot in az.plot_trace, az.plot_autocorr, az.plot_dist:
        assert len(plot(loaded).viz["figure"].item().axes) >= 3
    assert az.plot_energy(loaded).viz["figure"].item().axes


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 0}, "n must be an integer"),
        ({"n": 2.5}, "n must be an integer"),
        ({"draws": -1}, "draws must be"),
        ({"coupling": 1.0}, "coupling must lie strictly between -1 and 1"),
        ({"step_size": np.nan}, "step_size must lie"),
        ({"method": "nuts"}, "method must be one of"),
        ({"coupling": 0.5, "step_size": 1.0}, "belong to different methods"),
        ({"order": 1000}, "order must be at most"),
        ({"target_accept": 0.9, "exact": False}, "always exact"),
        ({"target_ess": -1}, "target_ess must be"),
        ({"reparametrize": True}, "reparametrize must be one of"),
        ({"objective": "kl"}, "exact=False"),
        ({"initvals": {"gamma": 1.0}}, "gamma"),
        ({"initvals": {"sigma": -1.0}}, "log density of sigma"),
        ({"var_names": ["gamma"]}, "must name some of"),
    ],
)
def test_bad_requests_name_their_cause(regression, keywords, message):
    with pytest.raises(ValueError, match=message):
        regression.sampler.sample(**keywords, **QUIET)


def test_a_request_too_large_for_memory_is_refused(gaussian):
    with pytest.raises(MemoryError, match=r"need 324,000\.0 GB"):
        gaussian.sampler.sample(10**12)


@pytest.mark.parametrize("method", ["linear_gaussian", "langevin"])
def test_energy_is_the_hamiltonian(gaussian, method):
    energy = gaussian.sampler.sample(5000, method=method, **QUIET)["sample_stats"]["energy"].values
    assert (energy.mean(), energy.var()) == pytest.approx((3, 3), rel=0.06)  # Half a χ² of 6 degrees.
