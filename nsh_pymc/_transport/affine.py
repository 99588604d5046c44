"""The affine layer, which is a Gaussian fit: the last layer of a transport, and the preconditioner."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel


@kernel
def stretch_in_place(basis: np.ndarray, stretch: np.ndarray, v: np.ndarray, inverse: bool) -> None:
    """Multiply `v` by S, or by its inverse."""
    for k in range(stretch.size):
        along = 0.0
        for i in range(basis.shape[1]):
            along += basis[k, i] * v[i]
        along *= (1 / stretch[k] if inverse else stretch[k]) - 1
        for i in range(basis.shape[1]):
            v[i] += along * basis[k, i]


class Affine(NamedTuple):
    """``x = mean + scale * (S z)``; make one with `affine`.

    The symmetric matrix S multiplies each orthonormal row of `basis` (rank, d) by its `stretch` (rank,), and
    leaves other directions alone. Rank 0 is a diagonal fit and rank d a dense one.
    """

    mean: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray
    log_volume: float
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        stretch_in_place(self.basis, self.stretch, x, np.bool_(False))
        for i in range(self.mean.size):
            x[i] = self.mean[i] + self.scale[i] * x[i]
        return self.log_volume

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        for i in range(self.mean.size):
            gradient[i] *= self.scale[i]
        stretch_in_place(self.basis, self.stretch, gradient, np.bool_(False))

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        for i in range(self.mean.size):
            z[i] = (x[i] - self.mean[i]) / self.scale[i]
        stretch_in_place(self.basis, self.stretch, z, np.bool_(True))

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        rank = len(self.stretch)
        kind = "diagonal" if rank == 0 else "dense" if rank == len(self.mean) else f"rank-{rank}"
        return f"a {kind} affine fit"

    def stretched(self, rows: np.ndarray, power: int) -> np.ndarray:
        """`rows` (..., d) times a power of S."""
        return rows + (rows @ self.basis.T * (self.stretch**power - 1)) @ self.basis

    def to_white(self, x: np.ndarray) -> np.ndarray:
        return self.stretched((x - self.mean) / self.scale, -1)

    def from_white(self, z: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * self.stretched(z, 1)

    def marginal_sd(self) -> np.ndarray:
        variance = 1 + (self.stretch**2 - 1) @ self.basis**2
        return self.scale * np.sqrt(np.maximum(variance, np.finfo(float).eps))

    def rescaled(self, factor: float | np.ndarray) -> "Affine":
        return affine(self.mean, self.scale * factor, self.basis, self.stretch)


def affine(
    mean: np.ndarray, scale: np.ndarray, basis: np.ndarray | None = None, stretch: np.ndarray | None = None
) -> Affine:
    if basis is None or stretch is None:
        basis, stretch = np.zeros((0, len(mean))), np.zeros(0)
    mean, scale, basis, stretch = (np.array(a, float, order="C") for a in (mean, scale, basis, stretch))
    return Affine(
        mean, scale, basis, stretch, float(np.log(scale).sum() + np.log(stretch).sum()), np.empty(0)
    )


def identity(d: int) -> Affine:
    return affine(np.zeros(d), np.ones(d))
