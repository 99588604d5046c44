"""Quick versions of the hard-target and calibration benchmarks."""

from functools import cache, partial

import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh
from benchmarks import calibration, hard_targets, honesty

QUIET = {"random_seed": 1, "progressbar": False}


@cache
def target(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hard_targets, "SIZE", 200_000)
        model, quantiles = honesty.build(name)
    return nsh.compile(model), quantiles


@pytest.mark.parametrize("method", ["linear_gaussian", "langevin"])
def test_simulation_based_calibration(method):
    assert calibration.p_values(method, 100).min() > 0.002


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("funnel, 10 dimensions", "far from its Gaussian fit"),
        ("Cauchy", "heavy tails|far from its Gaussian fit"),
        ("NaN half-plane", "NaN density"),
        ("two modes", "2 separated modes"),
        ("a small mode past a shallow valley", "2 separated modes"),
        ("a rare wide component", r"About 2\.\d% of the posterior lies beyond"),
    ],
)
@pytest.mark.parametrize("method", ["auto", "linear_gaussian"])
@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_hard_targets_are_reported(name, finding, method):
    with pytest.warns(nsh.SamplingWarning, match=finding):
        tree = target(name)[0].sample(method=method, **QUIET)
    assert "NUTS" in tree["posterior"].attrs["warnings"]
    with pytest.warns(nsh.SamplingWarning, match=finding):
        nsh.summary(tree)


@pytest.mark.parametrize(
    ("name", "runs", "allowed"), [("non-centred eight schools", 100, 35), ("scales 1e-6 to 1e6", 20, 0)]
)
@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_tractable_targets_are_right_and_mostly_quiet(name, runs, allowed):
    """Eight schools diverges now and then, and which seeds do depends on the processor's rounding."""
    sampler, quantiles = target(name)
    trees = [sampler.sample(4000, random_seed=seed, progressbar=False) for seed in range(runs)]
    assert sum(bool(tree["posterior"].attrs["warnings"]) for tree in trees) <= allowed
    assert max(honesty.worst_error(tree, quantiles) for tree in trees[:20]) < honesty.LIMIT


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_flat_density_leaks_no_numpy_warning():
    sampler, quantiles = target("untransformed uniform")
    assert honesty.worst_error(sampler.sample(**QUIET), quantiles) < honesty.LIMIT


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_auto_follows_the_density_when_unadjusted_too(gaussian):
    samplers = gaussian.sampler, target("non-centred eight schools")[0]
    methods = [s.sample(n=10, exact=False, **QUIET)["posterior"].attrs["method"] for s in samplers]
    assert methods == ["linear_gaussian", "langevin"]


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_a_nan_shrinks_the_step():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("undefined", pm.math.switch(abs(x) < pm.Data("edge", 100.0), 0.0, np.nan))
    sample = partial(nsh.compile(model).sample, leapfrog_steps=1, precondition=None, **QUIET)
    free = sample()
    pm.set_data({"edge": 0.05}, model)
    with pytest.warns(nsh.SamplingWarning, match="NaN density"):
        walled = sample()
    assert walled["posterior"]["x"].std() == pytest.approx(0.05 / np.sqrt(3), rel=0.05)
    assert walled["sample_stats"]["step_size"].max() < 0.1 * free["sample_stats"]["step_size"].min()


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_a_diverging_unadjusted_chain_is_reported_and_finite(gaussian):
    with pytest.warns(nsh.SamplingWarning, match="unadjusted chain diverged"):
        tree = gaussian.sampler.sample(step_size=3.0, precondition=None, exact=False, **QUIET)
    assert np.isfinite(tree["posterior"]["x"]).all()


def test_a_gaussian_draws_no_warning(gaussian):
    for seed in range(20):
        tree = gaussian.sampler.sample(random_seed=seed, progressbar=False)
        assert not tree["posterior"].attrs["warnings"]
