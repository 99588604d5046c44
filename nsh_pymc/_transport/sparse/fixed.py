"""Standardisation of coupled effects by one sparse factor, whose scales alone follow the global parameters.

It takes two triangular solves an evaluation, where a fresh factor of a map would take dozens of gradients.
With nothing that follows, it is the preconditioner of Monnahan et al. (2026, arXiv 2603.02437).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import add, dot
from nsh_pymc._transport.sparse import cholesky
from nsh_pymc._transport.sparse.pattern import Pattern


@kernel
def _condition(layer: "Fixed", z: np.ndarray) -> float:
    """Fill the scratch rows with the shift and the scale. Return the log-determinant."""
    shift, scale, total = layer.scratch[0], layer.scratch[1], layer.log_volume
    for j in range(shift.size):
        shift[j] = scale[j] = 0.0
    for k in range(layer.others.size):
        u = z[layer.others[k]] - layer.centre[k]
        add(u, layer.shift[k], shift)
        add(u, layer.log_scale[k], scale)
    for j in range(scale.size):
        total += scale[j]
        scale[j] = np.exp(scale[j])
    return total


class Fixed(NamedTuple):
    """``x = mean + L'⁻¹ (u @ shift + exp(u @ log_scale) z)`` at `places`, in the order of elimination.

    u is the `others` less their `centre`, and `log_volume` is minus the log-determinant of the `factor` L.
    """

    places: np.ndarray
    pattern: Pattern
    factor: np.ndarray
    log_volume: float
    mean: np.ndarray
    others: np.ndarray
    centre: np.ndarray
    shift: np.ndarray
    log_scale: np.ndarray
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        total, effect, scale = _condition(self, z), self.scratch[0], self.scratch[1]
        for j in range(effect.size):
            effect[j] += scale[j] * z[self.places[j]]
        cholesky.solve_transposed(self.pattern, self.factor, effect)
        for j in range(effect.size):
            x[self.places[j]] = self.mean[j] + effect[j]
        return total

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        shift_bar, scale, log_scale_bar = self.scratch[0], self.scratch[1], self.scratch[2]
        for j in range(scale.size):
            shift_bar[j] = gradient[self.places[j]]
        cholesky.solve(self.pattern, self.factor, shift_bar)
        for j in range(scale.size):
            place = self.places[j]
            gradient[place] = scale[j] * shift_bar[j]
            log_scale_bar[j] = gradient[place] * z[place] + 1
        for k in range(self.others.size):
            gradient[self.others[k]] += dot(self.shift[k], shift_bar) + dot(self.log_scale[k], log_scale_bar)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _condition(self, x)
        shift, scale, effect = self.scratch[0], self.scratch[1], self.scratch[2]
        for j in range(effect.size):
            effect[j] = x[self.places[j]] - self.mean[j]
        cholesky.multiply_transposed(self.pattern, self.factor, effect)
        for j in range(effect.size):
            z[self.places[j]] = (effect[j] - shift[j]) / scale[j]

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a fixed sparse factor for {name(self.places)}"
