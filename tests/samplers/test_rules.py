"""For each rule in the options, a problem that is right with it and goes wrong without it."""

from itertools import islice

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh
from benchmarks import hard_targets, honesty
from nsh_pymc._adaptation.chains import new_trace
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._native.target import Function
from nsh_pymc._options import Options

MISSED_ON = {
    "prior_starts": "a distant mode of the prior",
    "screening": "a narrow mode, 2 dimensions",
    "slabs": "a narrow core",
    "tail_search": "rare outliers",
    "ridge": "growth curve",
}
TESTED_BELOW = {
    "rounding_spikes",
    "separation",
    "gated_effects",
    "redraw",
    "misfit_limits",
    "sparse",
    "scans",
    "frugality",
}
TESTED_WITH_CURES = {"cures", "learning"}


def runs(sampler, rule, seeds, **settings):
    """Those with every rule, and those without this one. Each is made only when it is asked for."""

    def each(options):
        for seed in range(seeds):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sampler, "_options", options)
                tree = sampler.sample(random_seed=seed, quiet=True, **settings)
            yield tree

    usual = Options() if rule == "ridge" else Options().without("cures")  # A cure would only take time.
    return each(usual), each(usual.without(rule))


def test_no_rule_is_without_a_test():
    assert set(Options().rules()) == {*MISSED_ON} | TESTED_BELOW | TESTED_WITH_CURES


@pytest.mark.parametrize("rule", MISSED_ON)
def test_a_hard_target_misses_the_rule(target, rule):
    sampler, quantiles = target(MISSED_ON[rule])
    usual, ablated = runs(sampler, rule, 12)
    assert sum(honesty.verdict(tree, quantiles) == "right, silent" for tree in islice(usual, 4)) >= 3
    assert any(honesty.verdict(tree, quantiles) != "right, silent" for tree in ablated)


@pytest.mark.thorough
def test_chains_in_mirror_images_of_a_factor_model_get_a_mixture():
    usual, ablated = runs(nsh.compile(hard_targets.factor_model()), "separation", 8, draws=50, tune=250)

    def is_stranded(tree):
        signs = np.sign(tree["posterior"]["loadings"].values[..., 0])
        return np.ptp(signs.mean(1)) == 2 and tree["sample_stats"]["components"].max() == 1

    # The rule acts only once the chains have settled, so a few runs are stranded even with it.
    assert 2 * sum(map(is_stranded, usual)) < sum(map(is_stranded, ablated))


def test_cancellation_at_a_vast_concentration_is_no_mode():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(50, rng.dirichlet([3, 2, 1, 0.5, 0.3], 10))
    with pm.Model():
        concentration = pm.LogNormal("concentration", 1, 1) * pm.Dirichlet("share", np.ones(5))
        pm.DirichletMultinomial("y", 50, concentration, observed=counts)
        usual, ablated = runs(nsh.compile(), "rounding_spikes", 20, draws=20)

    def is_sound(tree):
        return tree["posterior"]["concentration"].max() < 100

    assert all(map(is_sound, usual)) and not all(map(is_sound, ablated))


def test_an_effect_that_is_seldom_on_is_fitted_as_if_it_were():
    x, estimates = 10 * np.eye(8), np.array([0, 0, 0, 0.1, 0.2, 0.3, 0.35, 2.0])
    with pm.Model() as model:
        on, slab = pm.Bernoulli("on", 0.1, shape=8), pm.Normal("slab", 0, 3, shape=8)
        pm.Normal("y", (x * on) @ slab, observed=x @ estimates)

    def precisions():
        """Of the message to each slab, which the data make 100 whenever it is on."""
        return sampler._last.tuning.choice.transport[0].message.precision[:, 0]

    usual, ablated = runs(sampler := nsh.compile(model), "gated_effects", 4, draws=10)
    assert all(np.allclose(precisions(), 100, rtol=0.2) for _ in usual)
    assert not all(np.allclose(precisions(), 100, rtol=0.2) for _ in ablated)


def test_one_outlying_coordinate_of_many_soon_comes_back():
    with pm.Model():
        pm.Normal("x", shape=180), pm.StudentT("t", 12, shape=20)
        sampler = nsh.compile()

    def share_still_out():
        [last] = sampler._live.values()
        last.posterior.runner, z = None, np.repeat(last.positions, 10, axis=0)
        z[:, 199] = 8
        Chains(last.posterior, last.tuning, z, Function()).advance(trace := new_trace((40, 100), 200))
        return np.mean(trace.values[:, -1, 199] > 4)

    usual, ablated = runs(sampler, "redraw", 1, draws=10, method="linear_gaussian", reparametrize=None)
    assert all(share_still_out() < 0.2 for _ in usual) and all(share_still_out() > 0.5 for _ in ablated)


@pytest.mark.parametrize("method", ["linear_gaussian", "langevin"])
def test_only_the_misfit_warns_of_a_run_too_short_to_check(target, method):
    sampler, _ = target("centred eight schools")
    usual, ablated = runs(sampler, "misfit_limits", 4, draws=5, method=method, reparametrize=None)
    assert all("far from its Gaussian fit" in tree["posterior"].attrs["warnings"] for tree in usual)
    assert not all(tree["posterior"].attrs["warnings"] for tree in ablated)


def test_a_walk_written_as_a_potential_mixes_through_its_neck():
    with pm.Model():
        step, walk = pm.HalfNormal("step", 0.3), pm.Flat("walk", shape=100)
        pm.Potential("steps", pm.logp(pm.Normal.dist(walk[:-1], step), walk[1:]))
        pm.Normal("y", walk, 0.5, observed=np.random.default_rng(0).normal(1, 0.5, 100))
        usual, ablated = runs(nsh.compile(), "sparse", 1, draws=500)

    def evaluations_per_draw(tree):
        return tree["sample_stats"]["n_evals"].sum() / nsh.summary(tree, var_names="step")["ess_tail"].item()

    assert max(map(evaluations_per_draw, usual)) < 25 < 100 < min(map(evaluations_per_draw, ablated))


def test_rates_with_vague_priors_and_no_events_are_warped_exactly():
    counts = np.random.default_rng(0).poisson(0.7, 20)
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", 0.03, 0.03, shape=20), observed=counts)
        usual, ablated = map(list, runs(nsh.compile(), "scans", 2))
    quantiles = {"rate": stats.gamma(counts + 0.03, scale=1 / 1.03).ppf(honesty.LEVELS[:, None])}
    assert all(honesty.verdict(tree, quantiles) == "right, silent" for tree in usual)
    exact, fitted = ([tree["sample_stats"]["misfit"].max() for tree in trees] for trees in (usual, ablated))
    assert max(exact) < 0.2 < min(fitted)


def test_a_dear_posterior_that_is_nearly_gaussian_warms_up_in_600_evaluations():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 6))
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("slope", shape=6), observed=rng.logistic(x[:, 0]) > 0)
        usual, ablated = runs(nsh.compile(), "frugality", 1, draws=200)
    [frugal], [full] = ([tree["posterior"] for tree in trees] for trees in (usual, ablated))
    assert frugal.attrs["warmup_evals"] < 600 < 2000 < full.attrs["warmup_evals"]
    ours, theirs = (posterior["slope"].values.reshape(-1, 6) for posterior in (frugal, full))
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.2 * theirs.std(0).min())
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.15)
