"""Kinds of one-step model, each against a filter that is written independently."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import nsh_pymc as nsh
from nsh_pymc._studies._reference_filters import bootstrap, forward_backward, grid_moments
from nsh_pymc._studies._tracking import Linear


def check(found, reference, limit):
    (mean, sd), (exact, exact_sd) = found, reference
    assert np.mean(((mean - exact) / exact_sd) ** 2) < limit
    assert np.mean(sd / exact_sd) == pytest.approx(1, abs=0.1)


def path(move, start, steps, rng):
    states = [np.asarray(start, float)]
    for _ in range(steps):
        states.append(np.asarray(move(states[-1], rng)))
    return np.array(states[1:])


def test_positive_and_vector_states_with_an_input(counter, new_counter):
    series, rng = counter[1], np.random.default_rng(0)
    pushes = iter(series["push"])

    def move(state, rng):
        gain = rng.lognormal(0.9 * np.log(state[:, :1]), 0.2)
        return np.hstack([gain, rng.normal(0.8 * state[:, 1:] + next(pushes), 0.3)])

    def log_likelihood(state, counts):
        rate = 5 * state[:, :1] * np.exp(state[:, 1:])
        return np.nansum(counts * np.log(rate) - rate, axis=1)

    reference = bootstrap(np.tile([1.0, 0, 0], (20_000, 1)), move, log_likelihood, series["counts"], rng)
    tree = new_counter().run(series, progressbar=False)
    found = [
        np.column_stack([tree[f"filtered/{k}_{part}"] for k in ("gain", "x")]) for part in ("mean", "sd")
    ]
    check(found, reference, 0.03)
    draws = tree["posterior"]
    np.testing.assert_allclose(draws["rate"], 5 * draws["gain"] * np.exp(draws["x"]))


def test_a_bounded_state(track):
    with pm.Model() as model:
        centre = 0.9 * pm.Data("x_prev", 0.5) + 0.05
        pm.Binomial("hits", 5, pm.Beta("x", 30 * centre, 30 * (1 - centre)), observed=pm.Data("y", 0))

    def move(x, rng):
        return rng.beta(30 * (0.9 * x + 0.05), 30 * (0.95 - 0.9 * x))

    def log_likelihood(x, y):
        return special.xlogy(y, x) + special.xlog1py(5 - y, -x)

    rng = np.random.default_rng(0)
    y = rng.binomial(5, path(move, 0.5, 200, rng))
    check(track(model, y), bootstrap(np.full(3000, 0.5), move, log_likelihood, y, rng), 0.05)


def test_a_nonlinear_deterministic_state_with_correlated_partly_missing_channels(track):
    noise = np.array([[0.09, 0.05], [0.05, 0.09]])

    def swing(x, kick, stack):
        speed = 0.98 * x[..., 1] - 0.2 * np.sin(x[..., 0]) + 0.1 * kick
        return stack([x[..., 0] + 0.2 * speed, speed], axis=-1)

    with pm.Model() as model:
        x = pm.Deterministic("x", swing(pm.Data("x_prev", np.array([1.0, 0])), pm.Normal("kick"), pt.stack))
        pm.MvNormal("seen", x, noise, observed=pm.Data("y", np.zeros(2)))

    def move(x, rng):
        return swing(x, rng.standard_normal(x.shape[:-1]), np.stack)

    def log_likelihood(x, y):
        seen = ~np.isnan(y)
        gap = (y - x)[:, seen]
        return -(gap @ np.linalg.inv(noise[np.ix_(seen, seen)]) * gap).sum(axis=1) / 2

    rng = np.random.default_rng(0)
    y = path(move, [1, 0], 150, rng) + rng.multivariate_normal([0, 0], noise, 150)
    y[rng.random(y.shape) < 0.3] = np.nan
    check(track(model, y), bootstrap(np.tile([1.0, 0], (4000, 1)), move, log_likelihood, y, rng), 0.02)


def test_an_angle_is_averaged_on_the_circle(track):
    with pm.Model() as model:
        pm.VonMises("seen", pm.VonMises("x", pm.Data("x_prev", 3.0), 50), 20, observed=pm.Data("y", 0.0))
    rng = np.random.default_rng(0)
    y = rng.vonmises(np.pi, 20, 200)
    mean, sd = track(model, y)
    assert (abs(mean) <= np.pi).all() and (mean < 0).any() and (mean > 0).any()
    # Angles this concentrated are nearly Gaussian, once the cut is moved to the far side.
    line = Linear(np.eye(1), np.eye(1) / 50, np.eye(1), 20**-0.5)
    exact, exact_sd = line.exact(y[:, None] % (2 * np.pi) - 3)
    check((mean % (2 * np.pi) - 3, sd), (exact[:, 0], exact_sd[:, 0]), 0.01)


def test_a_rare_jump_is_found_beyond_the_nearer_peak(track):
    with pm.Model() as model:
        before = pm.Data("x_prev", 0.0)
        x = pm.NormalMixture("x", [0.95, 0.05], pt.stack([before, before]), [0.1, 5])
        pm.Normal("seen", x, 0.5, observed=pm.Data("y", 0.0))
    # Under the narrow step alone, the mean would be 0.1.
    means = [track(model, [2.6], seed, n=100)[0][0] for seed in range(10)]
    assert np.mean(means) == pytest.approx(2.6 * 25 / 25.25, abs=0.2)


def test_a_scale_carried_as_a_state_matches_a_grid_or_warns():
    with pm.Model() as model:
        log_sd = pm.Deterministic("log_sd", pm.Data("log_sd_prev", -1.0))
        x = pm.Normal("x", 0.9 * pm.Data("x_prev", 0.0), pt.exp(log_sd))
        pm.Poisson("spikes", 3 * pt.exp(x), observed=pm.Data("y", 0))
    rng, grid, logs = np.random.default_rng(0), np.linspace(-4, 4, 161), np.linspace(-2.2, -0.4, 37)
    y = rng.poisson(3 * np.exp(path(lambda x, rng: rng.normal(0.9 * x, 0.3), 0, 600, rng)))
    likelihood = stats.poisson.logpmf(y[:, None], 3 * np.exp(grid))
    moves = (0.05 * stats.norm.pdf(grid[:, None], 0.9 * grid, sd) for sd in np.exp(logs))
    evidence = [forward_backward(1.0 * (grid == 0), move, likelihood).log_evidence.sum() for move in moves]
    [mean], [sd] = grid_moments(special.softmax(evidence + stats.norm.logpdf(logs, -1, 0.7))[None], logs)
    settings = {"previous": {"x": "x_prev", "log_sd": "log_sd_prev"}, "initial": {"log_sd": (-1, 0.7)}}
    last = nsh.Filter(model, **settings, random_seed=1).run({"y": y}, progressbar=False).isel(time=-1)
    assert last["filtered/log_sd_mean"] == pytest.approx(mean, abs=sd)
    assert last["filtered/log_sd_sd"] == pytest.approx(sd, rel=0.25)
    with pytest.warns(nsh.SamplingWarning, match="depends on the state log_sd.*unroll"):
        nsh.Filter(model, **settings, components=1)
