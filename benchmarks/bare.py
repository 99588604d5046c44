"""The time of a model's compiled density, with no sampler around it."""

from time import perf_counter

import numba
import numpy as np
import pymc as pm

from nsh_pymc._model.density import Density
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function, call


@numba.njit
def _repeat(function: Function, x: np.ndarray, gradient: np.ndarray, count: int) -> None:
    for _ in range(count):
        call(function, x, gradient)


def seconds_per_evaluation(model: pm.Model, gradient: bool = False) -> float:
    """The best of five batches, each of at least 20 ms."""
    density = Density(model)
    guard = Guard()
    target = density.bind(guard, value_only=not gradient)
    function = target.with_gradient if gradient else target.value_only
    x, out = density.flatten(model.initial_point()) + 0.1, np.empty(density.size * gradient)

    def timed(count: int) -> float:
        began = perf_counter()
        _repeat(function, x, out, count)
        return perf_counter() - began

    count, _ = 1, timed(1)
    while timed(count) < 0.02:
        count *= 2
    return min(timed(count) for _ in range(5)) / count
