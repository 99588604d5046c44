"""Every layer's inverse, log-determinant and gradient, against finite differences."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

from nsh_pymc._drivers.binding import posterior_of
from nsh_pymc._model.density import Density
from nsh_pymc._model.structure.levels import Hierarchy
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._transport import dependence, forms, message, ridge, warp
from nsh_pymc._transport.affine import affine
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.transport import Draws, Transport, apply


@pytest.fixture(scope="module", params=[1, 2], ids=["one lag", "two lags"])
def posterior(request):
    return every_effect(request.param)


@cache
def every_effect(lags):
    """Every kind of effect that is read from a graph, in two levels, and one that is not."""
    with pm.Model() as model:
        mu, sd, rho = pm.Normal("mu"), pm.HalfNormal("sd"), pm.Normal("rho", 0, 0.3, shape=1 + lags)
        factor = pt.stack([[sd, 0], [mu, 1 + sd]])
        region = pm.StudentT("region", 4, mu=mu, sigma=sd, shape=2)
        start = pm.Normal.dist(1, 2)
        effects = [
            pm.Normal("town", region[[0, 0, 1]], sd),
            pm.LogNormal("ratio", mu, sd, shape=2),
            pm.ZeroSumNormal("contrast", sd, shape=3),
            pm.Normal("raw", shape=2) / sd,
            pm.MvNormal("pair", pt.stack([mu, 1]), chol=factor, shape=(2, 2)),
            pm.Normal("raw_pair", shape=(3, 2)) @ factor.T,
            pm.GaussianRandomWalk("walk", mu, sd, init_dist=start, shape=(2, 3)),
            sd * pm.Normal("raw_walk", shape=3).cumsum(),
            pm.AR("series", rho, sd, constant=True, init_dist=start, shape=5),
        ]
        pm.Normal(
            "y", pt.concatenate([e.ravel() for e in effects]), pt.exp(mu / 4), observed=np.linspace(-1, 2, 34)
        )
        unread, stiffness = pm.Flat("unread", shape=12), pm.HalfNormal("stiffness")
        pm.Potential("ring", -stiffness * ((unread - pt.roll(unread, 1)) ** 2).sum())
        pm.Normal("z", unread + effects[-1][-1], observed=np.cos(np.arange(12)))
    density = Density(model)
    return posterior_of(density, Hierarchy(density), False, Guard(), np.random.default_rng(0))


def points(posterior, count):
    rng = np.random.default_rng(count)
    return np.pad(rng.normal(0, 0.4, (count, posterior.d)), [(0, 0), (0, 1)])


def random_fit(d, rng):
    basis = np.linalg.qr(rng.normal(size=(d, 3)))[0].T
    return affine(rng.normal(0, 0.1, d), rng.uniform(0.8, 1.2, d), basis, rng.uniform(0.5, 2, 3))


def conditional(posterior, rng):
    layers, draws = Transport(), posterior.evaluate(Transport(), points(posterior, 60))
    for number in range(len(posterior.levels)):
        layers = layers.then(message.fit(View(posterior, layers, layers.whiten(draws)), number))
    banded = {2: "Tridiagonal", 3: "Joint"}[layers[0].prior.whitening.shape[1]]
    assert [type(layer).__name__ for layer in layers] == [banded, "Conditional"]
    sent = layers[0].terms if banded == "Joint" else layers[0].message
    assert sent.growth.any() and sent.slopes.any()
    return layers


def jointly(posterior, rng):
    [layer] = forms.jointly(posterior, posterior.evaluate(Transport(), points(posterior, 60))).transport
    assert len(layer.terms.growth) == 2 and len(layer.places) == len(layer.prior.offset) + 12
    return Transport([layer])


def linearised(posterior, rng):
    view = View(posterior, Transport(), posterior.evaluate(Transport(), points(posterior, 60)))
    [layer] = forms.linearised(view).transport
    n, count = len(layer.places), len(layer.slopes.others)
    shapes = {
        "outer": (2, n),
        "inner": (2, n),
        "entries": (1, layer.factor.size - n),
        "shift": (count + 2, n),
    }
    slopes = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    slopes["bounded"] = np.arange(count) % 2
    return Transport(
        [
            layer.following(
                loadings=rng.normal(size=(2, count)), monomials=np.array([[0, 0, 1], [0, 1, -1]]), **slopes
            )
        ]
    )


def warped(posterior, rng):
    """The knots lie within the points, so that both tails are tried too."""
    log_slopes = np.outer([0.5, -0.3, 0.0], np.linspace(-1, 1, 25)) + np.linspace(-1, 1, 25) ** 2 / 4
    return Transport([warp.warp(np.array([0, 1, 7]), 0.3, rng.normal(0, 0.1, 3), log_slopes)])


def dependent(posterior, rng):
    x = rng.normal(0, 0.4, (300, posterior.d))
    x[:, 2:5] = x[:, 2:5] * np.exp(x[:, :1]) + np.sin(3 * x[:, :1])
    return Transport([dependence.fit(Draws(x, -x, x[:, 0]), 0, np.arange(2, 5))])


def traced(posterior, rng):
    """Some points lie beyond the knots."""
    x = rng.normal(0, 0.3, (5, posterior.d))
    x[:, 1] = np.linspace(-0.5, 0.4, 5)
    return Transport([ridge.ridge(1, np.array([0, 2, 4]), x, np.tril(rng.uniform(0.5, 1.5, (5, 3, 3))))])


LAYERS = {
    "affine": lambda posterior, rng: Transport([random_fit(posterior.d, rng)]),
    "conditional": conditional,
    "joint": jointly,
    "linearised": linearised,
    "warp": warped,
    "dependence": dependent,
    "ridge": traced,
    "mixture": lambda posterior, rng: Transport(
        [mixture([random_fit(posterior.d, rng) for _ in "ab"], np.array([1, 2]))]
    ),
}


@pytest.fixture(scope="module", params=LAYERS)
def transport(request, posterior):
    return LAYERS[request.param](posterior, np.random.default_rng(1))


def slopes(function, z, d):
    """The central differences (coordinate, ...) of a function of rows."""
    steps = 1e-6 * np.eye(d, len(z))
    return (function(z + steps) - function(z - steps)) / 2e-6


def test_every_effect_is_read(posterior):
    names = [posterior.name(level.prior.coordinates) for level in posterior.levels]
    assert names == ["town, ratio, contrast, raw, pair, raw_pair, walk, raw_walk, series", "region"]


def test_the_inverse_undoes_it(posterior, transport):
    z = points(posterior, 20)
    x = transport.forward(z)
    assert not np.allclose(x, z)
    np.testing.assert_allclose(transport.inverse(x), z, atol=1e-9)


def test_the_log_determinant_is_the_jacobian_s(posterior, transport):
    """Under a mixture the label is part of the point, so it is the sum over labels that keeps the volume."""
    d, held, labels = posterior.d, [], len(getattr(transport[-1], "log_weight", [0]))
    push = transport.push(Function(), posterior.width, held)
    for x in transport.forward(points(posterior, 3)):
        z = transport.inverse(np.array([[*x[:d], label] for label in range(labels)]))
        volumes = [np.linalg.slogdet(slopes(transport.forward, row, d)[:, :d])[1] for row in z]
        assert logsumexp(apply(push, z, 0)[1] - volumes) == pytest.approx(0, abs=1e-6)


def test_the_gradient_is_the_density_s(posterior, transport):
    white = posterior.evaluate(transport, points(posterior, 3))
    for z, gradient, logp in zip(white.x, white.gradient, white.logp, strict=True):
        rounding = np.spacing(abs(logp)) / 1e-6  # What two ulp of the density do to a central difference.
        expected = slopes(lambda rows: posterior.evaluate(transport, rows, False).logp, z, posterior.d)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5 + rounding)


def test_stored_draws_are_whitened_as_if_evaluated(posterior, transport):
    white = posterior.evaluate(transport, points(posterior, 5))
    again = transport.whiten(posterior.evaluate(Transport(), transport.forward(white.x)))
    for ours, expected in zip(again, white, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-7, atol=1e-7)


def test_a_layer_whose_fields_change_their_types_is_refused():
    """Its bytes would be read by code that was compiled for the first types."""
    fit, z = affine(np.zeros(2), np.ones(2)), np.zeros((1, 3))
    Transport([fit]).forward(z)
    with pytest.raises(AssertionError, match="changed their types"):
        Transport([fit._replace(mean=np.zeros(2, int))]).forward(z)
