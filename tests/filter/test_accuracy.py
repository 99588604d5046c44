"""The filter against exact filters."""

import numpy as np
import pymc as pm
import pytest
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import nsh_pymc as nsh
from nsh_pymc._studies._reference_filters import bootstrap
from nsh_pymc._studies._tracking import Linear, Volatility


def excess(mean, exact, sd):
    return np.mean(((mean - exact) / sd) ** 2)


@pytest.mark.parametrize("n", [1, 2, 10])
def test_linear_gaussian_is_the_kalman_filter(linear, track, n):
    world, model, y = linear
    exact, exact_sd = world.exact(y)
    mean, sd = track(model, y, n=n)
    assert excess(mean, exact, exact_sd) < 1e-4
    np.testing.assert_allclose(sd, exact_sd, rtol=1e-6)


def test_ten_states(track):
    rng = np.random.default_rng(10)
    world = Linear.random(10, rng)
    y = world.simulate(100, rng, missing=0.3)[1]
    np.testing.assert_allclose(track(world.model(), y), world.exact(y), atol=1e-6)


@pytest.mark.parametrize("decoder", ["mean", "weighted"])
def test_other_decoders_converge(linear, track, decoder):
    world, model, y = linear
    few, many = (excess(track(model, y, n=n, decoder=decoder)[0], *world.exact(y)) for n in (10, 100))
    assert 0.05 < few < 0.16
    assert many < few / 5


def test_draws_follow_the_posterior(linear):
    world, model, y = linear
    tree = nsh.Filter(model, {"x": "x_prev"}, random_seed=1).run({"y": y}, progressbar=False)
    exact, sd = world.exact(y)
    z = (tree["posterior/x"].data - exact) / sd
    assert abs(z.mean()) < 0.03
    assert z.std() == pytest.approx(1, abs=0.03)


def test_without_propagation_an_occlusion_adds_no_uncertainty(linear, track):
    world, model, y = linear
    sd = track(model, y, propagate=False)[1]
    np.testing.assert_allclose(sd[50:70], np.tile(np.diag(world.process) ** 0.5, (20, 1)), rtol=1e-6)
    assert (track(model, y)[1][69] > 1.5 * sd[69]).all()


def test_nile_against_statsmodels(track):
    flow = nile.load_pandas().data["volume"].to_numpy(copy=True)
    flow[20:40] = np.nan
    reference = UnobservedComponents(flow, "local level")
    reference.initialize_known(np.array([1000.0]), np.array([[1000.0**2 + 38**2]]))
    exact = reference.filter([123**2, 38**2])
    with pm.Model() as model:
        pm.Normal("flow", pm.Normal("x", pm.Data("x_prev", 0.0), 38), 123, observed=pm.Data("y", 0.0))
    mean, sd = track(model, flow, initial={"x": (1000, 1000)})
    np.testing.assert_allclose(mean, exact.filtered_state[0], rtol=1e-6)
    np.testing.assert_allclose(sd**2, exact.filtered_state_cov[0, 0], rtol=1e-6)


def test_volatility_beats_thirty_particles(track):
    world, rng = Volatility(), np.random.default_rng(0)
    y = world.simulate(1500, rng)[1]
    exact = world.exact(y)
    mean, sd = track(world.model(), y)
    rival = bootstrap(np.zeros(30), world.move, world.log_likelihood, y, rng)[0]
    assert excess(mean, *exact) < excess(rival, *exact) / 3
    assert np.mean(sd / exact[1]) == pytest.approx(1, abs=0.03)
