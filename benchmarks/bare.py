"""The time of a model's compiled density, with no sampler around it."""

from time import thread_time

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


def seconds_per_call(functions: list[Function], x: np.ndarray, size: int) -> list[float]:
    """CPU time for each function: the best of seven batches of at least 20 ms, taken in turn."""
    out = np.empty(size)

    def timed(function: Function, count: int) -> float:
        began = thread_time()
        _repeat(function, x, out, count)
        return (thread_time() - began) / count

    counts = []
    for function in functions:
        count, _ = 1, timed(function, 1)
        while timed(function, count) * count < 0.02:
            count *= 2
        counts.append(count)
    return np.min([list(map(timed, functions, counts)) for _ in range(7)], axis=0).tolist()


def seconds_per_evaluation(model: pm.Model, gradient: bool = False) -> float:
    density, guard = Density(model), Guard()
    target = density.bind(guard, value_only=not gradient)
    function = target.with_gradient if gradient else target.value_only
    x = density.flatten(model.initial_point()) + 0.1
    return seconds_per_call([function], x, density.size * gradient)[0]
