"""Models that several files share, since compiling one takes seconds."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh
from benchmarks import honesty


@pytest.fixture(scope="session")
def target():
    """Gives a hard target's sampler and its true quantiles, by name."""

    @cache
    def build(name):
        model, quantiles = honesty.build(name)
        return nsh.compile(model), quantiles

    return build


@pytest.fixture(scope="session")
def gaussian():
    """Shifted, correlated and badly scaled."""
    mean, sd = np.array([100.0, -0.05, 3.0]), np.array([30.0, 0.01, 1.0])
    correlation = np.array([[1, 0.9, -0.4], [0.9, 1, -0.2], [-0.4, -0.2, 1]])
    precision = np.linalg.inv(correlation * np.outer(sd, sd))
    with pm.Model() as model:
        gap = pm.Flat("x", shape=3) - mean
        pm.Potential("density", -(precision * gap * gap[:, None]).sum() / 2)
    return SimpleNamespace(model=model, sampler=nsh.compile(model), mean=mean, sd=sd)


@pytest.fixture(scope="session")
def skewed():
    """Two gammas, which are skewed in their logarithms too."""
    shape, rate = np.array([4.0, 9.0]), np.array([0.01, 50.0])
    with pm.Model() as model:
        pm.Gamma("x", shape, rate)
    return SimpleNamespace(model=model, sampler=nsh.compile(model), shape=shape, rate=rate)


@pytest.fixture(scope="session")
def _regression():
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        x, y = pm.Data("x", np.zeros(1)), pm.Data("y", np.zeros(1))
        beta, sigma = pm.Normal("beta", dims="term"), pm.LogNormal("sigma", 0, 0.5)
        line = pm.Deterministic("line", beta[0] + beta[1] * x)
        pm.Normal("seen", line, sigma, observed=y, shape=x.shape)
    return SimpleNamespace(model=model, sampler=nsh.compile(model))


@pytest.fixture
def regression(_regression):
    x = np.linspace(-1, 1, 50)
    pm.set_data({"x": x, "y": 1 + 2 * x + np.random.default_rng(0).normal(size=50)}, _regression.model)
    return _regression
