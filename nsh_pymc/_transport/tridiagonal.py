"""Conditional standardisation with one lag, as in random walks, AR(1) series and pairs of correlated effects.

It is the joint layer's map for this pattern, twice as fast: each recurrence stays in a register, and only one
of them divides. The precision is factored as L diag(p) L', so that ``e = L'⁻¹ (w / p + z / √p)`` for ``w =
L⁻¹ η``.
"""

from collections.abc import Callable

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._transport.conditional import RESOLUTION, Conditional, Message, Work, multiply, pass_back, read
from nsh_pymc._transport.effects import Prior


@kernel
def _row(prior: Prior, slots: np.ndarray, i: int) -> tuple[float, float, float]:
    """B's diagonal and the entry to its left, and c. Beyond the last row they are 0."""
    if i == prior.offset.size:
        return 0.0, 0.0, 0.0
    return slots[prior.whitening[i, 0]], slots[prior.whitening[i, 1]], slots[prior.offset[i]]


@kernel
def _condition(prior: Prior, message: Message, work: Work, z: np.ndarray) -> None:
    """Fill `factor` with 1/√p and with L's entry left of the diagonal, and `mean` with w."""
    read(prior, message, work, z)
    slots, p, w = work.result[prior.parents.size :], 1.0, 0.0
    b, left, c = _row(prior, slots, np.int64(0))
    for i in range(prior.offset.size):
        next_b, below, next_c = _row(prior, slots, i + 1)
        off_diagonal = work.gain[i] * message.precision[i, 1] + b * left
        lower = off_diagonal / p
        p = work.gain[i] * message.precision[i, 0] + b * b + below * below - lower * off_diagonal
        w = work.natural[i] + b * c + below * next_c - lower * w
        work.factor[i, 0], work.factor[i, 1], work.mean[i] = 1 / np.sqrt(p), lower, w
        b, left, c = next_b, below, next_c


@kernel
def _condition_backward(prior: Prior, message: Message, work: Work, z: np.ndarray) -> None:
    """From the derivatives in ``w / p + z / √p``, which `natural_bar` holds, to those in what `read` gave."""
    slots, slots_bar = work.result[prior.parents.size :], work.argument[prior.parents.size :]
    lower, p_bar, w_bar = 0.0, 0.0, 0.0
    for i in range(prior.offset.size - 1, -1, -1):
        sd, w, outer = work.factor[i, 0], work.mean[i], work.natural_bar[i]
        variance, next_p_bar, next_w_bar, off_bar = sd * sd, p_bar, w_bar, 0.0
        p_bar = -variance * (outer * (w * variance + z[prior.coordinates[i]] * sd / 2) + 0.5)
        w_bar = outer * variance - lower * next_w_bar
        if i + 1 < prior.offset.size:  # What joins this row to the next.
            ratio_bar = -variance * (outer * work.effect[i + 1] + next_w_bar * w)
            off_bar = ratio_bar - 2 * lower * next_p_bar
            p_bar += lower * (lower * next_p_bar - ratio_bar)
            work.log_gain_bar[i + 1] += work.gain[i + 1] * message.precision[i + 1, 1] * off_bar
            b, left, c = _row(prior, slots, i + 1)
            slots_bar[prior.whitening[i + 1, 0]] += 2 * b * next_p_bar + left * off_bar + c * next_w_bar
            slots_bar[prior.whitening[i + 1, 1]] += 2 * left * p_bar + b * off_bar + c * w_bar
            slots_bar[prior.offset[i + 1]] += b * next_w_bar + left * w_bar
        work.log_gain_bar[i], work.natural_bar[i] = work.gain[i] * message.precision[i, 0] * p_bar, w_bar
        lower = work.factor[i, 1]
    b, _, c = _row(prior, slots, np.int64(0))
    slots_bar[prior.whitening[0, 0]] += 2 * b * p_bar + c * w_bar
    slots_bar[prior.offset[0]] += b * w_bar


class Tridiagonal(Conditional):
    """The layer for a level whose bands have one lag. Where a row has none, that entry is 0."""

    __slots__ = ()

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        _, prior, message, work = self
        _condition(prior, message, work, z)
        slots, effect, lower, product, logarithm = work.result[prior.parents.size :], 0.0, 0.0, 1.0, 0.0
        for i in range(prior.offset.size - 1, -1, -1):
            sd, place, innovation = work.factor[i, 0], prior.coordinates[i], slots[prior.innovation[i, 0]]
            effect = sd * (sd * work.mean[i] + z[place]) - lower * effect
            work.effect[i], x[place], lower = effect, innovation * effect, work.factor[i, 1]
            if i + 1 < prior.offset.size:
                x[prior.coordinates[i + 1]] += slots[prior.innovation[i + 1, 1]] * effect
            if sd < RESOLUTION * abs(effect):
                logarithm = -np.inf
            product, logarithm = multiply(product, logarithm, innovation * sd)
        return logarithm + np.log(product)

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        _, prior, message, work = self
        slots, slots_bar = work.result[prior.parents.size :], work.argument[prior.parents.size :]
        effect_bar = 0.0
        for i in range(prior.offset.size):
            place, innovation = prior.coordinates[i], slots[prior.innovation[i, 0]]
            slots_bar[prior.innovation[i, 0]] += gradient[place] * work.effect[i] + 1 / innovation
            effect_bar = innovation * gradient[place] - work.factor[i, 1] * effect_bar
            if i + 1 < prior.offset.size:
                outer = gradient[prior.coordinates[i + 1]]
                slots_bar[prior.innovation[i + 1, 1]] += outer * work.effect[i]
                effect_bar += slots[prior.innovation[i + 1, 1]] * outer
            work.natural_bar[i], gradient[place] = effect_bar, effect_bar * work.factor[i, 0]
        _condition_backward(prior, message, work, z)
        pass_back(prior, message, work, gradient)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _, prior, message, work = self
        _condition(prior, message, work, x)
        slots, effect = work.result[prior.parents.size :], 0.0
        for i in range(prior.offset.size):
            place, sd = prior.coordinates[i], work.factor[i, 0]
            effect = (x[place] - slots[prior.innovation[i, 1]] * effect) / slots[prior.innovation[i, 0]]
            z[place] = effect / sd - sd * work.mean[i]
            if i:
                z[prior.coordinates[i - 1]] += work.factor[i, 1] * effect / work.factor[i - 1, 0]

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"banded {super().describe(name)}"
