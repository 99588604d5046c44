"""What a layer is, and how it wraps a compiled function to make another of the same signature."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, cast

import numba
import numpy as np

from nsh_pymc._native.jit import callback, compiled, interface, jit
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import SIGNATURE, Function, call

PULL_BACK, PUSH, INVERT = range(3)


@interface
class Layer(Protocol):
    """A smooth bijection from z to x, as a NamedTuple of ints, floats and contiguous 64-bit arrays.

    Both vectors hold the d coordinates that move, then the context, then a mixture's label. Each method
    finds its output already a copy of its input, and writes only what it changes.
    """

    @property
    def scratch(self) -> Any:
        """An array, or a NamedTuple of them, of which each thread gets its own. `forward` may fill it."""

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        """Return the log-determinant."""

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        """Turn a log density's gradient in x into that in z, with the log-determinant's added."""

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None: ...

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        """Say what the layer does. `name` gives the variables that hold some coordinates."""


class _Stage(NamedTuple):
    layer: Layer
    mode: int
    inner: Function
    x: np.ndarray


def _run_stage(vector: Any, out: Any, size: int, table: Any) -> float:
    layer, mode, inner, x = table[0]
    z, result = numba.carray(vector, (x.size,)), numba.carray(out, (size,))
    gradient = result
    if mode == INVERT:
        copy(numba.carray(vector, (size,)), result)
        layer.inverse(z, result[: x.size])
        z, gradient = result[: x.size], result[x.size :]
    copy(z, x)
    value = layer.forward(z, x)
    if inner.code:
        value += call(inner, x, result)
    elif mode == PUSH:
        copy(x[:size], result)
    if mode != PUSH and gradient.size:
        layer.pull_back(z, x, gradient)
    return value


def _words(value: Any) -> Iterator[int]:
    """A value as Numba lays it out in memory. An array is given no owner, so it has no reference count."""
    if isinstance(value, tuple):
        for field in value:
            yield from _words(field)
    elif isinstance(value, np.ndarray):
        assert value.flags.c_contiguous and value.itemsize == 8
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
    else:
        yield np.float64(value).view(np.int64).item() if isinstance(value, float) else value


_CODE: dict[type, int] = {}


def wrap(layer: Layer, mode: int, inner: Function, width: int, held: list[Any]) -> Function:
    """A function of z, for one thread at a time, which is valid while `held` lives.

    With PULL_BACK, `inner` is a log density, and so is the result. With PUSH, the result writes what `inner`
    writes at x, or x itself if there is no `inner`. With INVERT, it reads x and then the gradient there, and
    writes the same in white coordinates. Each adds the log-determinant to the value that it returns.
    """
    shared = layer.scratch
    own = (
        np.empty_like(shared) if isinstance(shared, np.ndarray) else shared._make(map(np.empty_like, shared))
    )
    stage = _Stage(cast(Any, layer)._replace(scratch=own), mode, inner, np.empty(width))
    if type(layer) not in _CODE:
        signature = SIGNATURE.return_type(*SIGNATURE.args[:-1], numba.types.CPointer(numba.typeof(stage)))
        _CODE[type(layer)] = callback(_run_stage, signature).address
    table = np.fromiter(_words(stage), np.int64)
    held += stage, table
    return Function(_CODE[type(layer)], table.ctypes.data)


@jit
def map_rows(function: Function, rows: np.ndarray, out: np.ndarray, values: np.ndarray) -> None:
    """Call a function on each row."""
    for row in range(len(rows)):
        values[row] = call(function, rows[row], out[row])
