import numpy as np
import pymc as pm
import pytest

import nsh_pymc as nsh
from nsh_pymc._studies._tracking import Linear, moments


@pytest.fixture(scope="session")
def track():
    """Filter `y` with a model whose state is `x`, and return the means and sds."""

    def run(model, y, seed=1, **keywords):
        tracker = nsh.Filter(model, {"x": "x_prev"}, random_seed=seed, **keywords)
        return moments(tracker.run({"y": y}, progressbar=False))

    return run


@pytest.fixture(scope="session")
def linear():
    """A three-state world, its model, and a series with a fifth of its values and steps 50 to 69 missing."""
    rng = np.random.default_rng(3)
    world = Linear.random(3, rng)
    y = world.simulate(400, rng, missing=0.2)[1]
    y[50:70] = np.nan
    return world, world.model(), y


@pytest.fixture(scope="session")
def counter():
    """A model with a positive and a labelled vector state, an input and a deterministic; and a series."""
    with pm.Model(coords={"cell": ["a", "b"]}) as model:
        gain = pm.LogNormal("gain", 0.9 * pm.math.log(pm.Data("gain_prev", 1.0)), 0.2)
        x = pm.Normal("x", 0.8 * pm.Data("x_prev", np.zeros(2)) + pm.Data("push", 0.0), 0.3, dims="cell")
        rate = pm.Deterministic("rate", 5 * gain * pm.math.exp(x), dims="cell")
        pm.Poisson("spikes", rate, observed=pm.Data("counts", np.zeros(2, int), dims="cell"))
    rng = np.random.default_rng(0)
    series = {"counts": rng.poisson(5, (30, 2)).astype(float), "push": rng.normal(0, 0.1, 30)}
    series["counts"][[4, 9, 9], [0, 0, 1]] = np.nan
    return model, series


@pytest.fixture
def new_counter(counter):
    previous = {"gain": "gain_prev", "x": "x_prev"}
    return lambda **keywords: nsh.Filter(counter[0], **{"previous": previous, "random_seed": 1} | keywords)
