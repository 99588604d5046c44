"""Linear algebra for matrices so small that a call to LAPACK would take longer than the work."""

import numpy as np

from nsh_pymc._native.jit import kernel

_ROUNDING = 1e-13


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@kernel
def copy(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(source.size):
        out[i] = source[i]


@kernel
def add(weight: float, source: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] += weight * source[i]


@kernel
def combine(origin: np.ndarray, weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """``out = origin + weights @ rows``."""
    for i in range(out.size):
        out[i] = origin[i]
    for j in range(weights.size):
        weight = weights[j]
        for i in range(out.size):
            out[i] += weight * rows[j, i]


@kernel
def project(rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """``out = rows @ vector``."""
    for j in range(out.size):
        total = 0.0
        for i in range(rows.shape[1]):
            total += rows[j, i] * vector[i]
        out[j] = total


@kernel
def cholesky(matrix: np.ndarray, out: np.ndarray) -> int:
    """Factor the lower triangle, and count the pivots that are not positive. Their columns stay zero."""
    lost = 0
    for i in range(len(out)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= out[i, k] * out[j, k]
            if j < i:
                out[i, j] = rest / out[j, j] if out[j, j] else 0.0
            elif rest > _ROUNDING * abs(matrix[i, i]):
                out[i, i] = np.sqrt(rest)
            else:
                out[i, i] = 0.0
                lost += 1
    return lost


@kernel
def solve(factor: np.ndarray, rows: np.ndarray) -> None:
    """``rows = inverse(factor) @ rows`` for a lower triangle. A zero pivot gives a zero row."""
    for j in range(len(factor)):
        for k in range(j):
            weight = factor[j, k]
            for i in range(rows.shape[1]):
                rows[j, i] -= weight * rows[k, i]
        weight = 1 / factor[j, j] if factor[j, j] else 0.0
        for i in range(rows.shape[1]):
            rows[j, i] *= weight


@kernel
def solve_transposed(factor: np.ndarray, rows: np.ndarray) -> None:
    """``rows = inverse(factor.T) @ rows`` for a lower triangle."""
    for j in range(len(factor) - 1, -1, -1):
        for i in range(rows.shape[1]):
            for k in range(j + 1, len(factor)):
                rows[j, i] -= factor[k, j] * rows[k, i]
            rows[j, i] /= factor[j, j]
