"""Our compiler against PyTensor on random graphs, and on the kinds of graph that it once got wrong."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from benchmarks import fuzz
from nsh_pymc._compiler.simd import derivatives

ROWS = np.arange(90)
GROUP, Y = ROWS % 3, np.random.default_rng(0).normal(size=90)
PERIOD = pytensor.shared(49.0)


@pytest.mark.parametrize("first", range(0, 18, 6))
def test_random_graphs_on_new_data_and_each_width_of_vector(first):
    assert sum(fuzz.compare(seed) for seed in range(first, first + 6)) > 6


def test_the_comparison_can_fail(monkeypatch):
    monkeypatch.setitem(derivatives.PARTIALS, "exp", lambda out, a: (1.001 * out,))
    with pytest.raises(AssertionError, match="we have"):
        compare(lambda x: pt.exp(x), np.ones(4))


def laps(x):
    def step(level, count):
        return level / 2 + x[0], count + (level > -99), pt.floor((count + 1) / PERIOD)

    zero = pt.zeros((), "float64")
    level, _, lap = pytensor.scan(step, None, [zero, zero, None], n_steps=100, return_updates=False)
    return level * lap


def narrow(x, dtype):
    return (30 * x + 90).astype("int64").astype(dtype)


GRAPHS = {
    "a scalar added under a mask": lambda x: pt.sin(pt.full((90,), x[0])[GROUP == 0].inc(x[1])),
    "a scalar added at repeated indices": lambda x: pt.sin(x[GROUP].inc(x[1])),
    "copies of a scalar in long sums": lambda x: pt.sin(pt.full((12, 12), x[0]).sum(1) * Y[:12]),
    "NaN in a group with no rows": lambda x: (pt.log(x[GROUP]) - Y) ** 2,
    "infinity in a group with no rows": lambda x: (Y / (x + 1)[GROUP] - 1) ** 2,
    "a NaN probability": lambda x: pm.logp(pm.Bernoulli.dist(pt.sigmoid(pt.sqrt(x))), 1),
    "a NaN rate": lambda x: pm.logp(pm.Poisson.dist(pt.exp(pt.sqrt(x[3]))), 2),
    "a narrow cast": lambda x: x * narrow(3 * x, "uint8") + narrow(x, "int8"),
    "narrow arithmetic": lambda x: x * (narrow(x, "int8") * np.int8(3)) + (narrow(x, "uint8") - np.uint8(99)),
    "narrow sums": lambda x: x * narrow(x, "int8").cumsum() + narrow(x, "uint8")[GROUP].inc(np.uint8(9)),
    "a whole quotient in a scan": laps,
    "a whole quotient after a clip": lambda x: x * pt.floor(pt.clip(99 * x, 0, 49) / PERIOD),
    "a quotient that is compared": lambda x: x * (pt.maximum(x, 49) / PERIOD >= 1),
    "a whole product, less a number": lambda x: x * pt.floor(pt.maximum(x, 10) * 0.3 - PERIOD / 49 * 3),
    "a remainder that cancels": lambda x: (x[3] * 0.7) % (1 + abs(x[3] * 0.7)) - 1,
    "a quotient whose square overflows": lambda x: pt.log(x[1] / pt.exp(-720 * x[0])),
    "a whole logarithm": lambda x: x * pt.floor(pt.log10(pt.maximum(x, 1000))),
}


def compare(function, point):
    x = pt.tensor("x", shape=point.shape)
    value = function(x).sum()
    return fuzz.Comparison(x, [value, pytensor.grad(value, x)], point.size).at(point)


@pytest.mark.parametrize("name", GRAPHS)
def test_kinds_of_graph_that_were_wrong(name):
    value = compare(GRAPHS[name], np.array([0.5, 1.5, 2.5, -1]))
    assert value == -np.inf if name.startswith("a NaN") else np.isfinite(value)
