"""An unrolled model's density against one written by hand, and its posterior against exact ones."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import applys_between
from scipy import special, stats

import nsh_pymc as nsh
from benchmarks import filter_tasks as tasks
from nsh_pymc._studies._reference_filters import grid_moments

X, normal, QUIET = {"x": "x_prev"}, stats.norm.logpdf, {"progressbar": False, "random_seed": 1, "cores": 1}


def density(model, **point):
    return model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point)


@pytest.fixture(scope="module")
def level():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("slope", 0.8) * pm.Data("x_prev", 0.5) + pm.Data("push", 0.1), 0.3)
        pm.Normal("seen", x + pm.Data("offset", 0.0), 0.5, observed=pm.Data("y", 0.0))
    return model


@pytest.mark.parametrize("lengths", [[6], [3, 3], [1, 3, 2]])
@pytest.mark.parametrize("has_input", [False, True])
def test_trials_with_a_prior_and_an_unknown_start(level, lengths, has_input):
    x, y, push, first = np.random.default_rng(0).standard_normal((4, 6))
    push, first, ends = push if has_input else np.full(6, 0.1), first[: len(lengths)], np.cumsum(lengths)
    series = {"y": y} | ({"push": push} if has_input else {})
    trials = [{k: v[end - n : end] for k, v in series.items()} for n, end in zip(lengths, ends, strict=True)]
    model = nsh.unroll(level, X, trials, priors={"slope": pm.Normal.dist(0, 2)}, initial={"x": (1, 3)})
    before = np.roll(x, 1)
    before[ends - lengths] = first
    wanted = normal(x, 0.7 * before + push, 0.3).sum() + normal(y, x, 0.5).sum()
    path = {"x_by_trial": x.reshape(2, 3)} if "x_by_trial" in model.named_vars else {"x": x}
    found = density(model, slope=0.7, x_initial=first, **path)
    assert found == pytest.approx(wanted + normal(0.7, 0, 2) + normal(first, 1, 3).sum())
    assert [rv.name for rv in model.observed_RVs] == ["seen"]


def test_positive_and_vector_states_with_missing_counts(counter):
    (step, series), rng = counter, np.random.default_rng(0)
    model = nsh.unroll(step, {"gain": "gain_prev", "x": "x_prev"}, series)
    log_gain, x = rng.normal(0, 0.2, 30), rng.normal(0, 0.3, (30, 2))
    wanted = (normal(log_gain, 0.9 * np.r_[0, log_gain[:-1]], 0.2) - log_gain).sum()
    wanted += normal(x, 0.8 * np.vstack([[0, 0], x[:-1]]) + series["push"][:, None], 0.3).sum()
    wanted += np.nansum(stats.poisson.logpmf(series["counts"], 5 * np.exp(log_gain[:, None] + x)))
    assert density(model, gain_log__=log_gain, x=x) == pytest.approx(wanted)
    assert model.named_vars_to_dims["rate"] == ("time", "cell")


def test_bounded_and_simplex_states():
    with pm.Model() as step:
        pm.TruncatedNormal("x", pm.Data("x_prev", 1.0), 0.5, lower=0, upper=4)
        p = pm.Dirichlet("p", 20 * pm.Data("p_prev", np.ones(3) / 3))
        pm.Multinomial("seen", 5, p, observed=pm.Data("y", np.array([1, 2, 2])))
    model = nsh.unroll(step, X | {"p": "p_prev"}, {"y": [[1, 2, 2], [0, 0, 5]]})
    wanted = stats.truncnorm.logpdf(2, [-2, -4], [6, 4], [1, 2], 0.5).sum()
    wanted += 2 * stats.dirichlet.logpdf(third := np.ones(3) / 3, 20 * third)
    wanted += stats.multinomial.logpmf([[1, 2, 2], [0, 0, 5]], 5, third).sum()
    assert density(model, x_interval__=np.zeros(2), p_simplex__=np.zeros((2, 2))) == pytest.approx(wanted)


def test_deterministic_states_begin_each_trial_afresh():
    with pm.Model() as step:
        lagged = pm.Deterministic("lagged", before := pm.Data("x_prev", 1.0))
        drift = pm.Data("gain", 0.5) * pt.sin(before) + 0.2 * pm.Data("lagged_prev", 2.0)
        x = pm.Deterministic("x", drift + pm.Normal("kick"))
        pm.Normal("seen", x + lagged, 1, observed=pm.Data("y", 0.0))
    kick, y = np.random.default_rng(0).standard_normal((2, 5))
    trials, priors = [{"y": y[:3]}, {"y": y[3:]}], {"gain": pm.Normal.dist()}
    model = nsh.unroll(step, X | {"lagged": "lagged_prev"}, trials, priors=priors)
    wanted = normal(kick).sum() + normal(0.7)
    for trial in range(3), range(3, 5):
        now, last = 1, 2
        for t in trial:
            now, last = 0.7 * np.sin(now) + 0.2 * last + kick[t], now
            wanted += normal(y[t], now + last)
    assert density(model, kick=kick, gain=0.7) == pytest.approx(wanted)


def test_a_parameters_posterior_is_that_of_the_filters_evidence(level):
    y, grid, evidence = np.sin(np.arange(60) / 4), np.linspace(0.3, 0.999, 36), []
    y[20:25] = np.nan
    for slope in grid:
        pm.set_data({"slope": slope}, level)
        evidence.append(nsh.Filter(level, X).score({"y": y}).item())
    [mean], [sd] = grid_moments(special.softmax(evidence)[None], grid)
    model = nsh.unroll(level, X, {"y": y}, priors={"slope": pm.Uniform.dist(0.29, 1.009)})
    slope = nsh.sample(model=model, **QUIET)["posterior/slope"]
    assert slope.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert slope.std() == pytest.approx(sd, rel=0.1)


@pytest.mark.thorough
def test_a_switching_models_paths_are_the_smoothers():
    step, y, (grid, regimes), exact = tasks.switching(0, 20)
    posterior = nsh.sample(4000, model=nsh.unroll(step, X | {"s": "s_prev"}, {"y": y}), **QUIET)["posterior"]
    mean, sd = grid_moments(exact.smoothed, grid)
    np.testing.assert_allclose((posterior["x"].mean(("chain", "draw")) - mean) / sd, 0, atol=0.25)
    np.testing.assert_allclose(posterior["s"].mean(("chain", "draw")), exact.smoothed @ regimes, atol=0.1)


def test_the_graph_does_not_grow_with_the_series(level):
    models = (nsh.unroll(level, X, {"y": np.ones(n), "push": np.ones(n)}) for n in (10, 10_000))
    short, long = (len(list(applys_between([], [model.logp()]))) for model in models)
    assert short == long


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"priors": {"y": pm.Normal.dist()}}, "priors names 'y'"),
        ({"priors": {"slope": (0, 1)}}, "must be a PyMC distribution"),
        ({"priors": {"slope": pm.Normal.dist(shape=2)}}, "does not fit the shape"),
        ({"data": {"y": []}}, "one time step or more"),
        ({"data": {"y": [np.inf]}}, "y is infinite"),
    ],
)
def test_mistakes_are_named(level, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nsh.unroll(level, X, **{"data": {"y": [1.0]}} | keywords)
