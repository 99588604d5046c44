"""Quick versions of the hard-target and calibration benchmarks."""

from functools import partial

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from scipy.special import ndtri

import nsh_pymc as nsh
from benchmarks import calibration, hard_targets, honesty

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("problem", "method"),
    [("regression", "linear_gaussian"), ("regression", "langevin"), ("hierarchy", "auto")],
)
def test_simulation_based_calibration(problem, method):
    assert calibration.p_values(problem, method, 100).min() > 0.002


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("funnel, 10 dimensions", "conditional standardisation of x"),
        ("centred eight schools", "conditional standardisation of theta"),
        ("non-centred eight schools", "conditional standardisation of z"),
        ("scales 1e-6 to 1e6", "affine"),
        ("Cauchy", "warp of x"),
        ("growth curve", "a traced dependence"),
        ("two modes", "mixture of 2"),
        ("a small mode past a shallow valley", "mixture of 2"),
        ("a rare wide component", "mixture of 2"),
        *((f"a narrow mode, {d} dimension{'s' * (d > 1)}", "mixture of 2") for d in (1, 2, 3, 5)),
        ("local level", "conditional standardisation of level"),
        ("a narrow core", "mixture of 2"),
        ("spike and slab", "mixture of 2"),
    ],
)
def test_hard_targets_are_right_and_quiet(target, name, layer):
    """The seeds are pooled, which shows a bias of less than half the size that one run could."""
    (sampler, quantiles), runs = target(name), []
    for seed in range(5):
        tree = sampler.sample(random_seed=seed, progressbar=False)
        assert not tree["posterior"].attrs["warnings"]
        runs.append(tree["posterior"].to_dataset())
    assert all(layer in run.attrs["transport"] for run in runs)
    assert honesty.worst_error({"posterior": xr.concat(runs, "chain")}, quantiles) < honesty.LIMIT
    assert not nsh.summary(tree).attrs["warnings"]


@pytest.mark.parametrize(
    ("name", "settings", "finding"),
    [
        ("funnel, 10 dimensions", {"method": "linear_gaussian"}, "far from its Gaussian fit"),
        ("NaN half-plane", {}, "NaN density.*values of x"),
        ("two modes", {}, "2 separated modes"),
        ("a small mode past a shallow valley", {}, "2 separated modes"),
        ("a rare wide component", {}, r"About 2\.\d% of the posterior lies beyond"),
    ],
)
@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_what_may_not_be_cured_is_reported(target, name, settings, finding):
    with pytest.warns(nsh.SamplingWarning, match=finding):
        tree = target(name)[0].sample(reparametrize=None, **settings, **QUIET)
    with pytest.warns(nsh.SamplingWarning, match=finding):
        nsh.summary(tree)


@pytest.mark.parametrize("step", [nsh.Langevin, nsh.LinearGaussian])
@pytest.mark.parametrize("name", ["centred eight schools", "two modes"])
def test_step_methods_are_right_too(target, step, name):
    sampler, quantiles = target(name)
    with sampler._density.model:
        tree = pm.sample(
            step=step(), chains=2, cores=1, compute_convergence_checks=False, random_seed=0, progressbar=False
        )
    assert honesty.worst_error(tree, quantiles) < honesty.LIMIT
    assert not nsh.summary(tree).attrs["warnings"]


@pytest.mark.parametrize(("size", "layer"), [(15, "a traced dependence"), (80, "joint conditional")])
def test_the_neck_of_a_funnel_that_the_graph_does_not_show(size, layer):
    with pm.Model():
        v = pm.Normal("v", 0, 3)
        pm.Potential("funnel", pm.logp(pm.Normal.dist(v, pm.math.exp(v / 2)), pm.Flat("x", shape=size)).sum())
        sampler = nsh.compile()
    for seed in range(3):
        tree = sampler.sample(random_seed=seed, progressbar=False)
        assert layer in tree["posterior"].attrs["transport"]
        assert honesty.worst_error(tree, {"v": 3 * ndtri(honesty.LEVELS)}) < honesty.LIMIT


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_hierarchy_of_labelled_tensors_is_read(target, is_centred):
    with pm.Model(coords={"school": range(8)}):
        mu, tau = pmd.Normal("mu", 0, 5), pmd.HalfCauchy("tau", 5)
        theta = (
            pmd.Normal("x", mu, tau, dims="school")
            if is_centred
            else mu + tau * pmd.Normal("x", dims="school")
        )
        errors, seen = (
            pmd.as_xtensor(own, dims="school") for own in (hard_targets.ERRORS, hard_targets.EFFECTS)
        )
        pmd.Normal("y", theta, errors, observed=seen)
        tree = nsh.sample(**QUIET)
    quantiles = target("centred eight schools")[1]
    assert "conditional standardisation of x" in tree["posterior"].attrs["transport"]
    assert honesty.verdict(tree, {name: quantiles[name] for name in ("mu", "tau")}) == "right, silent"


def test_starts_hundreds_of_sds_away(target):
    sampler, quantiles = target("centred eight schools")
    tree = sampler.sample(initvals={"mu": 3000.0, "tau": 1e-6, "theta": np.full(8, -2000.0)}, **QUIET)
    assert honesty.worst_error(tree, quantiles) < honesty.LIMIT


def unused():
    pm.Normal("fine"), pm.Flat("mu")


def separated():
    x = np.linspace(0, 1, 40)
    pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("mu") * (x - 0.5), observed=x > 0.5)


def only_a_sum():
    pm.Normal("y", pm.Flat("a") + pm.Flat("mu"), 1, observed=[0.3, 1.0])


def every_dummy_and_an_intercept():
    group = np.arange(30) % 3
    pm.Poisson(
        "y", pm.math.exp(pm.Flat("a") + pm.Flat("mu", shape=3)[group]), observed=group + np.arange(30) % 4
    )


def no_events():
    pm.Poisson("y", pm.math.exp(pm.Flat("mu")), observed=[0, 0, 0])


@pytest.mark.parametrize("define", [unused, separated, only_a_sum, every_dummy_and_an_intercept, no_events])
def test_an_improper_posterior_is_called_that_on_every_seed(define):
    with pm.Model():
        define()
        sampler = nsh.compile()
    for seed in range(4):
        with pytest.warns(nsh.SamplingWarning, match="improper in [^:]*mu"):
            draws = sampler.sample(100, random_seed=seed, progressbar=False)["posterior"]
        assert not np.isnan(draws["mu"]).any()


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_flat_density_leaks_no_numpy_warning(target):
    sampler, quantiles = target("untransformed uniform")
    for seed in range(3):
        tree = sampler.sample(random_seed=seed, progressbar=False)
        assert honesty.worst_error(tree, quantiles) < honesty.LIMIT


@pytest.mark.filterwarnings("ignore::nsh_pymc.SamplingWarning")
def test_auto_follows_the_density_when_unadjusted_too(target, gaussian):
    samplers = gaussian.sampler, target("non-centred eight schools")[0]
    methods = [
        s.sample(n=10, exact=False, reparametrize=None, **QUIET)["posterior"].attrs["method"]
        for s in samplers
    ]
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
