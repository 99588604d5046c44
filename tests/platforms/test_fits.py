"""A hierarchy and a filter against exact answers: the least that a new platform or version must get right."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh


def test_a_centred_hierarchy():
    rng = np.random.default_rng(0)
    seen = rng.normal(1, 1.2, 40)
    with pm.Model():
        effects = pm.Normal("effects", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=40)
        pm.Normal("y", effects, 1, observed=pm.Data("seen", seen))
        tree = nsh.sample(2000, chains=2, random_seed=1, progressbar=False)

    mu, tau = np.meshgrid(np.linspace(-1, 3, 101), np.linspace(0.005, 2.995, 300))
    weights = stats.norm.pdf(seen[:, None, None], mu, np.hypot(1, tau)).prod(0)
    weights *= stats.norm.pdf(mu, 0, 5) * stats.norm.pdf(tau, 0, 2)
    for name, grid in ("mu", mu), ("tau", tau):
        mean = np.average(grid, weights=weights)
        sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        draws = tree["posterior"][name].values
        assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.1 * sd)
    assert not tree["posterior"].attrs["warnings"]
    assert tree["sample_stats"]["n_evals"].mean() < 4  # As written, with its funnel, it takes many more.


def test_a_filter():
    seen = np.random.default_rng(0).normal(size=50).cumsum()
    with pm.Model() as step:
        x = pm.Normal("x", 0.9 * pm.Data("x_prev", 0.0), 1)
        pm.Normal("seen", x, 2, observed=pm.Data("y", 0.0))
    tracker = nsh.Filter(step, {"x": "x_prev"}, n=10, components=1, random_seed=1)
    tree = tracker.run({"y": seen}, progressbar=False)

    mean, variance, exact = 0.0, 0.0, []
    for y in seen:  # Kalman's filter.
        mean, variance = 0.9 * mean, 0.81 * variance + 1
        gain = variance / (variance + 4)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
        exact.append((mean, variance**0.5))
    found = np.c_[tree["filtered"]["x_mean"], tree["filtered"]["x_sd"]]
    np.testing.assert_allclose(found, exact, atol=1e-4)
