"""Small matrix operations that only the filter needs."""

import numpy as np

from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, copy


@kernel
def fill(value: float, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = value


@kernel
def scale(factor: float, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] *= factor


@kernel
def copy_rows(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(source)):
        copy(source[i], out[i])


@kernel
def clear(out: np.ndarray) -> None:
    for i in range(len(out)):
        fill(0.0, out[i])


@kernel
def gather(source: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
    """``out = source[which]``."""
    for i in range(which.size):
        out[i] = source[which[i]]


@kernel
def add_outer(weight: float, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """``out += weight * outer(a, b)``."""
    for i in range(len(out)):
        if a[i]:
            add(weight * a[i], b, out[i])


@kernel
def add_gram(weight: float, rows: np.ndarray, which: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """``out += weight * rows[:, which].T @ rows[:, which]``."""
    for j in range(len(rows)):
        gather(rows[j], which, work)
        add_outer(weight, work, work, out)


@kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def wrap(angle: float) -> float:
    return angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5)
