"""Conditional standardisation of effects with a banded precision (Osmundsen, Kleppe and Liesenfeld 2021).

That serves random walks, autoregressions and, as blocks along the diagonal, multivariate normals. With the
precision C C' and natural mean η of prior and message together, ``e = C'⁻¹ (C⁻¹ η + z)``.
"""

from collections.abc import Callable

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._transport.conditional import RESOLUTION, Conditional, Message, Work, multiply, pass_back, read
from nsh_pymc._transport.effects import Prior


@kernel
def _solve(factor: np.ndarray, lags: np.ndarray, v: np.ndarray) -> None:
    for i in range(lags.size):
        rest = v[i]
        for lag in range(1, lags[i] + 1):
            rest -= factor[i, lag] * v[i - lag]
        v[i] = rest / factor[i, 0]


@kernel
def _solve_transposed(factor: np.ndarray, lags: np.ndarray, v: np.ndarray) -> None:
    for i in range(lags.size - 1, -1, -1):
        v[i] /= factor[i, 0]
        for lag in range(1, lags[i] + 1):
            v[i - lag] -= factor[i, lag] * v[i]


@kernel
def _cholesky(band: np.ndarray, lags: np.ndarray) -> None:
    for i in range(lags.size):
        for lag in range(lags[i], -1, -1):
            rest = band[i, lag]
            for k in range(1, lags[i] - lag + 1):
                rest -= band[i, lag + k] * band[i - lag, k]
            band[i, lag] = rest / band[i - lag, 0] if lag else np.sqrt(rest)


@kernel
def _cholesky_backward(factor: np.ndarray, lags: np.ndarray, bar: np.ndarray) -> None:
    """Turn derivatives in the factor into those in the matrix (Smith 1995)."""
    for i in range(lags.size - 1, -1, -1):
        for lag in range(lags[i] + 1):
            rest_bar = bar[i, lag] / (factor[i - lag, 0] * (1 if lag else 2))
            if lag:
                bar[i - lag, 0] -= rest_bar * factor[i, lag]
            for k in range(1, lags[i] - lag + 1):
                bar[i, lag + k] -= rest_bar * factor[i - lag, k]
                bar[i - lag, k] -= rest_bar * factor[i, lag + k]
            bar[i, lag] = rest_bar


@kernel
def _condition(prior: Prior, message: Message, work: Work, z: np.ndarray) -> None:
    """Fill `factor` with C, and `mean` with C⁻¹ η."""
    read(prior, message, work, z)
    slots, lags, band = work.result[prior.parents.size :], prior.lags, work.factor
    copy(work.natural, work.mean)
    for i in range(lags.size):
        for lag in range(lags[i] + 1):
            band[i, lag] = work.gain[i] * message.precision[i, lag]
        for lag in range(lags[i] + 1):
            b = slots[prior.whitening[i, lag]]
            work.mean[i - lag] += b * slots[prior.offset[i]]
            for k in range(lags[i] - lag + 1):
                band[i - lag, k] += b * slots[prior.whitening[i, lag + k]]
    _cholesky(band, lags)
    _solve(band, lags, work.mean)


class Banded(Conditional):
    """The layer for a level with any lag in its bands."""

    __slots__ = ()

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        _, prior, message, work = self
        _condition(prior, message, work, z)
        slots, lags, product, logarithm = work.result[prior.parents.size :], prior.lags, 1.0, 0.0
        for i in range(lags.size):
            work.effect[i] = work.mean[i] + z[prior.coordinates[i]]
        _solve_transposed(work.factor, lags, work.effect)
        for i in range(lags.size):
            total = 0.0
            for lag in range(lags[i] + 1):
                total += slots[prior.innovation[i, lag]] * work.effect[i - lag]
            x[prior.coordinates[i]] = total
            if RESOLUTION * abs(work.effect[i]) * work.factor[i, 0] > 1:
                logarithm = -np.inf
            product, logarithm = multiply(
                product, logarithm, slots[prior.innovation[i, 0]] / work.factor[i, 0]
            )
        return logarithm + np.log(product)

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        _, prior, message, work = self
        slots, slots_bar = work.result[prior.parents.size :], work.argument[prior.parents.size :]
        lags, effect, bar, natural_bar = prior.lags, work.effect, work.factor_bar, work.natural_bar
        for i in range(lags.size):
            natural_bar[i], outer = 0.0, gradient[prior.coordinates[i]]
            slots_bar[prior.innovation[i, 0]] += 1 / slots[prior.innovation[i, 0]]
            for lag in range(lags[i] + 1):
                natural_bar[i - lag] += slots[prior.innovation[i, lag]] * outer
                slots_bar[prior.innovation[i, lag]] += outer * effect[i - lag]
        _solve(work.factor, lags, natural_bar)
        for i in range(lags.size):
            gradient[prior.coordinates[i]] = natural_bar[i]
        _solve_transposed(work.factor, lags, natural_bar)
        for i in range(lags.size):
            for lag in range(lags[i] + 1):
                white_bar = gradient[prior.coordinates[i - lag]]
                bar[i, lag] = -effect[i] * white_bar - natural_bar[i] * work.mean[i - lag]
            bar[i, 0] -= 1 / work.factor[i, 0]
        _cholesky_backward(work.factor, lags, bar)

        for i in range(lags.size):
            work.log_gain_bar[i] = 0.0
            for lag in range(lags[i] + 1):
                work.log_gain_bar[i] += work.gain[i] * message.precision[i, lag] * bar[i, lag]
                b, b_bar = slots[prior.whitening[i, lag]], slots[prior.offset[i]] * natural_bar[i - lag]
                slots_bar[prior.offset[i]] += b * natural_bar[i - lag]
                for k in range(lags[i] - lag + 1):
                    b_bar += bar[i - lag, k] * slots[prior.whitening[i, lag + k]]
                    slots_bar[prior.whitening[i, lag + k]] += bar[i - lag, k] * b
                slots_bar[prior.whitening[i, lag]] += b_bar
        pass_back(prior, message, work, gradient)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _, prior, message, work = self
        _condition(prior, message, work, x)
        slots, lags, effect = work.result[prior.parents.size :], prior.lags, work.effect
        for i in range(lags.size):
            rest = x[prior.coordinates[i]]
            for lag in range(1, lags[i] + 1):
                rest -= slots[prior.innovation[i, lag]] * effect[i - lag]
            effect[i] = rest / slots[prior.innovation[i, 0]]
            z[prior.coordinates[i]] = -work.mean[i]
            for lag in range(lags[i] + 1):
                z[prior.coordinates[i - lag]] += work.factor[i, lag] * effect[i]

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"banded {super().describe(name)}"
