"""What a layer is, and how it wraps a compiled function to make another of the same signature."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from math import prod
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np

from nsh_pymc._native.jit import callback, compiled, interface, jit
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import SIGNATURE, Function, call

PULL_BACK, PUSH, INVERT = range(3)

_RECENT_LAYERS = 10  # Whose layout is remembered: a transport, and the candidates for one more layer.
_ADDRESS = 4  # The word of an array that points to its numbers.
_CACHE_LINE = 64  # Bytes around what a thread writes, so that it does not stall the others.


@interface
class Layer(Protocol):
    """A smooth bijection from z to x, as a NamedTuple of ints, floats and contiguous 64-bit arrays.

    Both vectors hold the d coordinates that move, then the context, then a mixture's label. Each method
    finds its output already a copy of its input, and writes only what it changes.
    """

    @property
    def scratch(self) -> Any:
        """The last field: a float array, or a NamedTuple of them. Each thread gets its own to fill."""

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
    mode: int
    inner: Function
    layer: Layer
    x: np.ndarray


def _run_stage(vector: Any, out: Any, size: int, table: Any) -> float:
    mode, inner, layer, x = table[0]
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


@dataclass(eq=False)
class _Same:
    """A layer or a part of one, as a key that only the very same one matches."""

    layer: Any

    def __hash__(self) -> int:
        return id(self.layer)

    def __eq__(self, other: Any) -> bool:
        return self.layer is other.layer


def _layout(value: Any) -> tuple[list[int], Hashable]:
    """A value's words as Numba lays them out in memory, and what decides that, as Numba's type of it would.

    An array has no owner, and so no reference count.
    """
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous and value.itemsize == 8
        return [0, 0, value.size, 8, value.ctypes.data, *value.shape, *value.strides], (
            value.dtype,
            value.ndim,
        )
    if isinstance(value, tuple):
        return _tuple_layout(_Same(value))
    if isinstance(value, float):
        return [np.float64(value).view(np.int64).item()], float
    assert isinstance(value, int | np.int64) and not isinstance(value, bool), type(value)
    return [int(value)], int


@lru_cache(maxsize=_RECENT_LAYERS)
def _tuple_layout(key: _Same) -> tuple[list[int], Hashable]:
    """Successive fits of a level share its prior, which has most of their fields."""
    words, kinds = zip(*map(_layout, key.layer), strict=True)
    return list(chain.from_iterable(words)), kinds


@lru_cache(maxsize=_RECENT_LAYERS)
def _room(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, np.ndarray, int]:
    """For arrays that lie end to end from address 0: their words, where their addresses are, their size."""
    words, places, size = list[int](), [], 0
    for shape in shapes:
        places.append(len(words) + _ADDRESS)
        words += _layout(np.empty(shape))[0]
        words[places[-1]], size = 8 * size, size + prod(shape)
    return np.array(words), np.array(places), size


_CODE: dict[type, tuple[int, Hashable]] = {}
"""For each class of layer: the address of its stage, and the kinds of field that this reads."""


@lru_cache(maxsize=_RECENT_LAYERS)
def _template(key: _Same, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A stage's words, with offsets in place of the addresses of its own arrays; their places; its size."""
    *shared, scratch = layer = key.layer
    shapes = tuple(array.shape for array in ([scratch] if isinstance(scratch, np.ndarray) else scratch))
    parts, kinds = zip(*map(_layout, shared), strict=True)
    kinds += tuple(map(len, shapes))
    if type(layer) not in _CODE:
        assert layer._fields[-1] == "scratch"
        stage = numba.typeof(_Stage(0, Function(), layer, np.empty(width)))
        signature = SIGNATURE.return_type(*SIGNATURE.args[:-1], numba.types.CPointer(stage))
        _CODE[type(layer)] = callback(_run_stage, signature).address, kinds
    assert kinds == _CODE[type(layer)][1], f"{type(layer).__name__}'s fields have changed their types."
    own, places, size = _room((*shapes, (width,)))
    words = np.concatenate([[0, *Function(), *chain.from_iterable(parts)], own])
    places = places + len(words) - len(own)
    words[places] += words.nbytes + _CACHE_LINE
    return words, places, words.size + size + 2 * _CACHE_LINE // words.itemsize


def wrap(layer: Layer, mode: int, inner: Function, width: int, held: list[object]) -> Function:
    """A function of z, for one thread at a time, which is valid while `held` lives.

    With PULL_BACK, `inner` is a log density, and so is the result. With PUSH, the result writes what `inner`
    writes at x, or x itself if there is no `inner`. With INVERT, it reads x and then the gradient there, and
    writes the same in white coordinates. Each adds the log-determinant to the value that it returns.
    """
    words, places, size = _template(_Same(layer), width)
    table = np.empty(size, np.int64)
    table[: words.size], address = words, table.ctypes.data
    table[0], table[1], table[2] = mode, *inner
    table[places] += address
    held += layer, table
    return Function(_CODE[type(layer)][0], address)


@jit
def map_rows(function: Function, rows: np.ndarray, out: np.ndarray, values: np.ndarray) -> None:
    """Call a function on each row."""
    for row in range(len(rows)):
        values[row] = call(function, rows[row], out[row])
