"""The parts of warm-up, one at a time."""

import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh
from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._adaptation.fitting import misfit
from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._adaptation.modes import search
from nsh_pymc._adaptation.separation import separated
from nsh_pymc._adaptation.warmup import Request, warm_up
from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._model.density import Density
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._transport.affine import identity
from nsh_pymc._transport.affine_fit import WIDENING, from_gradients
from nsh_pymc._transport.selection import learnt, structural
from nsh_pymc._transport.transport import Transport


def posterior(model):
    return posterior_of(Density(model), None, False, Guard(), np.random.default_rng(0))


def labelled(x):
    return np.pad(x, [(0, 0), (0, 1)])


@pytest.fixture(scope="module")
def normal_posterior(gaussian):
    return posterior(gaussian.model)


def test_gradients_give_a_gaussian_s_covariance_from_a_few_unmixed_draws(gaussian, normal_posterior):
    x = gaussian.mean + gaussian.sd * np.random.default_rng(0).normal(0.1, 0.01, (6, 3))
    draws = normal_posterior.evaluate(Transport(), labelled(x))
    fit = from_gradients(
        draws.moving, draws.gradient, identity(3), "auto", normal_posterior.work, widening=1e4
    )
    np.testing.assert_allclose(fit.marginal_sd(), gaussian.sd, rtol=1e-6)
    np.testing.assert_allclose(fit.mean, gaussian.mean, rtol=1e-6)
    assert misfit(Transport([fit]).whiten(draws)) < 1e-6


def test_a_low_rank_fit_finds_the_common_factor():
    rng, d = np.random.default_rng(0), 100
    covariance = np.eye(d) + 4
    x = rng.multivariate_normal(np.zeros(d), covariance, 400)
    fit = from_gradients(x, -x @ np.linalg.inv(covariance), identity(d), "auto", d, WIDENING)
    assert len(fit.stretch) < 10
    assert abs(fit.basis[np.argmax(fit.stretch)].sum()) > 0.99 * np.sqrt(d)


def test_a_climb_ends_at_the_mode_or_just_past_its_ceiling(gaussian, normal_posterior):
    start = labelled([gaussian.mean + 300 * gaussian.sd])
    [end], _, [found] = maximise(normal_posterior, Transport(), start)
    assert found and np.abs((end[:3] - gaussian.mean) / gaussian.sd).max() < 0.1
    _, [logp], [found] = maximise(normal_posterior, Transport(), start, ceiling=-5e5)
    assert not found and -5e5 < logp < -100


@pytest.mark.parametrize("first", [1e-4, 1e3])
def test_a_step_finds_its_goal_from_far_off(gaussian, normal_posterior, first):
    adapting = warmup_chains.with_gradient(first, 4, raw=True)
    [stretch] = warmup_chains.run_each(
        normal_posterior, [Transport()], [adapting], labelled([gaussian.mean]), 200
    )
    assert (
        0.002 < stretch.adaptation.step < 0.008
    )  # The narrowest sd is 0.004, and a step is stable up to twice it.


def test_warm_up_comes_in_from_hundreds_of_sds(gaussian, normal_posterior):
    warmup = warm_up(
        normal_posterior, labelled([gaussian.mean + 500 * gaussian.sd] * 4), Request(1000, True, True)
    )
    assert len(warmup.transport) == 1 and warmup.misfit() < 0.01 and warmup.modes == 1


@np.errstate(all="ignore")
def test_a_layer_is_chosen_only_where_it_helps(gaussian, normal_posterior, skewed):
    rng = np.random.default_rng(0)
    fit = warm_up(normal_posterior, labelled([gaussian.mean] * 4), Request(100, False, False)).transport
    normal = normal_posterior.evaluate(Transport(), fit.forward(labelled(rng.normal(size=(1000, 3)))))
    assert not learnt(structural(normal_posterior, normal)).transport

    gammas = posterior(skewed.model)
    draws = gammas.evaluate(
        Transport(), labelled(np.log(rng.gamma(skewed.shape, 1 / skewed.rate, (3000, 2))))
    )
    assert "warp of x" in learnt(structural(gammas, draws)).transport.describe(gammas.name)


def test_chains_in_different_modes_get_a_mixture():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-10, 10], 1)
    twins, noise = posterior(model), np.random.default_rng(0).normal(size=(200, 1))

    def found(centres):
        return separated(
            twins, twins.evaluate(Transport(), labelled(np.repeat(centres, 50)[:, None] + noise)), Transport()
        )

    assert found([10] * 4) is None
    transport, pilot = found([10, -10, 10, 10])
    np.testing.assert_allclose(transport[0].mean.ravel(), [10, -10], atol=0.01)
    assert pilot.x[::50, -1].tolist() == [0, 1, 0, 0]


def test_the_neck_of_a_funnel_that_no_graph_shows_never_wins():
    """With beta effects the density is unbounded as their concentration grows, and a climb ends there."""
    rng = np.random.default_rng(1)
    trials = rng.integers(15, 50, 70)
    with pm.Model():
        mean, concentration = pm.Uniform("mean"), pm.Pareto("concentration", 1.5, 1)
        rate = pm.Beta("rate", mean * concentration, (1 - mean) * concentration, shape=70)
        pm.Binomial("seen", trials, rate, observed=rng.binomial(trials, rng.beta(2.4, 14, 70)))
        sampler = nsh.compile()
    for seed in range(6):
        draws = sampler.sample(random_seed=seed, progressbar=False)["posterior"]
        assert not draws.attrs["warnings"] and 8 < draws["concentration"].median() < 30


def test_the_climb_on_a_long_series_ends_at_its_scales_and_not_in_the_neck():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.7, 3000).cumsum() + rng.normal(size=3000)
    with pm.Model() as model:
        step, noise, first = pm.HalfNormal("step"), pm.HalfNormal("noise"), pm.Normal.dist(0, 10)
        pm.Normal(
            "y", pm.GaussianRandomWalk("walk", sigma=step, init_dist=first, shape=3000), noise, observed=y
        )
    density = Density(model)
    series = posterior_of(density, Hierarchy(density), False, Guard(), rng)
    found = search(series, labelled(rng.uniform(-1, 1, (4, 3002))), tune=1000)
    assert np.exp(found.first.z[:2]) == pytest.approx([0.7, 1], rel=0.1) and len(found.modes) == 1


@np.errstate(all="ignore")
def test_a_warp_leaves_a_hard_boundary_within_reach():
    """The draws stop short of it, as those of a slow chain do."""
    x = labelled(np.random.default_rng(0).uniform(0.02, 0.98, (800, 1)))
    with pm.Model() as model:
        pm.Uniform("x", default_transform=None)
    flat = posterior(model)
    transport = learnt(structural(flat, flat.evaluate(Transport(), x))).transport
    assert transport and np.abs(transport.inverse(np.array([[0.0, 0], [1, 0]]))).max() < 3


def test_a_start_whose_effects_would_overflow_does_not_strand_the_search():
    with pm.Model():
        drift = pm.Exponential("tightness", 1) ** -2
        walk = pm.GaussianRandomWalk("walk", drift, 0.1, init_dist=pm.Normal.dist(), shape=200)
        pm.StudentT("y", 5, lam=pm.math.exp(-2 * walk), observed=np.random.default_rng(0).normal(size=200))
        start = {"tightness": 0.1, "walk": np.zeros(200)}
        posterior = nsh.sample(100, tune=200, initvals=start, random_seed=0, quiet=True)["posterior"]
    assert np.abs(posterior["walk"]).max() < 3 and posterior.attrs["warmup_evals"] < 20_000
