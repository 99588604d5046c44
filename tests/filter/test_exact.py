"""Evidence, smoothing, forecasts and discrete states, where the exact answer is known."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import nsh_pymc as nsh
from benchmarks.filter_tasks import switching
from nsh_pymc._studies._reference_filters import forward_backward, grid_moments

STAY = np.array([[0.95, 0.05], [0.1, 0.9]])


def kalman(world, y):
    reference = KalmanSmoother(3, 3, design=world.loadings, obs_cov=world.noise**2 * np.eye(3), tolerance=0)
    reference["transition"], reference["selection"] = world.dynamics, np.eye(3)
    reference["state_cov"] = world.process
    reference.bind(np.ascontiguousarray(y))
    reference.initialize_known(np.zeros(3), world.process)
    return reference.smooth()


def sds(covariances):
    return np.sqrt(np.diagonal(covariances))


@pytest.fixture(scope="module")
def general(linear):
    """The linear world, written so that its dynamics are not taken in closed form."""
    world = linear[0]
    with pm.Model() as model:
        noise = np.linalg.cholesky(world.process) @ pm.Normal("noise", shape=3)
        x = pm.Deterministic("x", world.dynamics @ pm.Data("x_prev", np.zeros(3)) + noise)
        pm.Normal("seen", world.loadings @ x, world.noise, observed=pm.Data("y", np.zeros(3)))
    return model


@pytest.mark.parametrize("components", ["auto", 4])
@pytest.mark.parametrize("closed_form", [True, False])
def test_evidence_smoother_and_forecast_are_kalmans(linear, general, closed_form, components):
    world, model, y = linear
    exact = kalman(world, np.concatenate([y[:100], np.full((5, 3), np.nan)]))
    tracker = nsh.Filter(model if closed_form else general, {"x": "x_prev"}, components=components)
    tree, ahead = tracker.smooth({"y": y[:100]}, progressbar=False), tracker.forecast(5)
    for found, wanted in (
        (tree["sample_stats/log_evidence"], exact.llf_obs[:100]),
        (tree["belief/covariance"], exact.filtered_state_cov.T[:100]),
        (tree["smoothed/x_mean"], exact.smoothed_state.T[:100]),
        (tree["smoothed/x_sd"], sds(exact.smoothed_state_cov)[:100]),
        (ahead["filtered/x_mean"], exact.filtered_state.T[100:]),
        (ahead["filtered/x_sd"], sds(exact.filtered_state_cov)[100:]),
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-8)
    assert tracker.time == 100
    assert (tree["sample_stats/n_components"] == 1).all()


def test_smoothed_draws_are_whole_paths(linear):
    world, model, y = linear
    exact = kalman(world, y[40:80])
    tree = nsh.Filter(model, {"x": "x_prev"}, n=2000, random_seed=1).smooth(
        {"y": y[40:80]}, progressbar=False
    )
    gaps = tree["posterior/x"].data[0] - exact.smoothed_state.T
    lagged = np.einsum("dti,dtj->ijt", gaps[:, 1:], gaps[:, :-1]) / 2000
    scale = sds(exact.smoothed_state_cov).max()
    np.testing.assert_allclose(gaps.mean(0), 0, atol=0.1 * scale)
    np.testing.assert_allclose(lagged, exact.smoothed_state_autocov[..., :-1], atol=0.12 * scale**2)


def test_a_hidden_markov_model_is_the_forward_backward_algorithm():
    rates, y = np.array([1.0, 4.0]), np.random.default_rng(0).poisson(np.repeat([1, 4, 1], 20))
    with pm.Model() as model:
        s = pm.Categorical("s", pt.as_tensor(STAY)[pm.Data("s_prev", np.array(0))])
        pm.Poisson("seen", pt.as_tensor(rates)[s], observed=pm.Data("y", 0))
    tracker = nsh.Filter(model, {"s": "s_prev"}, n=500, initial={"s": [0.3, 0.7]}, random_seed=1)
    tree = tracker.smooth({"y": y}, progressbar=False)
    exact = forward_backward(np.array([0.3, 0.7]), STAY.T, stats.poisson.logpmf(y[:, None], rates))
    assert tree["filtered/s_probability"].dims == ("time", "value")
    np.testing.assert_allclose(tree["filtered/s_probability"], exact.filtered, atol=1e-10)
    np.testing.assert_allclose(tree["smoothed/s_probability"], exact.smoothed, atol=1e-10)
    np.testing.assert_allclose(tree["sample_stats/log_evidence"], exact.log_evidence, atol=1e-10)
    np.testing.assert_allclose(tree["posterior/s"].mean(["chain", "draw"]), exact.smoothed[:, 1], atol=0.09)


def test_a_switching_model_matches_a_grid():
    model, y, (grid, regimes), exact = switching(0, 200)
    tree = nsh.Filter(model, {"x": "x_prev", "s": "s_prev"}, random_seed=1).smooth(
        {"y": y}, progressbar=False
    )
    for group, probabilities in (("filtered", exact.filtered), ("smoothed", exact.smoothed)):
        mean, sd = grid_moments(probabilities, grid)
        assert np.mean(((tree[group]["x_mean"] - mean) / sd) ** 2) < 0.005
        np.testing.assert_allclose(tree[group]["s_probability"][:, 1], probabilities @ regimes, atol=0.08)
    assert tree["sample_stats/log_evidence"].sum() == pytest.approx(exact.log_evidence.sum(), abs=0.3)
