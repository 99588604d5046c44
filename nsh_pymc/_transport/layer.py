"""What a layer is, and how it wraps a compiled function to make another of the same signature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np

from nsh_pymc._native.jit import callback, compiled, interface, jit
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import SIGNATURE, Function, call

PULL_BACK, PUSH, INVERT = range(3)

_RECENT_LAYERS = 10  # Whose layout is remembered: a transport, and the candidates for one more layer.
_CACHE_LINE = 64  # Bytes around what a thread writes, so that it does not stall the others.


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
    mode: int
    inner: Function
    x: np.ndarray
    layer: Layer


def _run_stage(vector: Any, out: Any, size: int, table: Any) -> float:
    mode, inner, x, layer = table[0]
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


def _words(value: Any, words: list[int]) -> list[int]:
    """Append a value as Numba lays it out in memory. An array has no owner, and so no reference count."""
    if isinstance(value, tuple):
        for field in value:
            _words(field, words)
    elif isinstance(value, np.ndarray):
        assert value.flags.c_contiguous and value.itemsize == 8
        words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
    else:
        words.append(np.float64(value).view(np.int64).item() if isinstance(value, float) else value)
    return words


@dataclass(eq=False)
class _Same:
    """A layer, as a key that only the very same one matches."""

    layer: Any

    def __hash__(self) -> int:
        return id(self.layer)

    def __eq__(self, other: Any) -> bool:
        return self.layer is other.layer


def _fields(value: Any) -> Any:
    """What decides a value's layout in memory, as Numba's type of it would. This is far quicker to find."""
    if isinstance(value, tuple):
        return type(value), *map(_fields, value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    assert isinstance(value, int | float | np.int64) and not isinstance(value, bool), type(value)
    return isinstance(value, float)


_CODE: dict[type, tuple[int, Any]] = {}
"""For each class of layer: the address of its stage, and the `_fields` that this was compiled to read."""


@lru_cache(maxsize=_RECENT_LAYERS)
def _template(key: _Same, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A stage's words, with offsets in place of the addresses of its own arrays; their places; its size."""
    layer, shared = key.layer, key.layer.scratch
    is_single = isinstance(shared, np.ndarray)
    shapes = [(width,), *(array.shape for array in ([shared] if is_single else shared))]
    ends = list(accumulate(map(prod, shapes)))
    memory = np.empty(ends[-1] + 1)
    x, *own = (
        memory[end - prod(shape) :][: prod(shape)].reshape(shape)
        for shape, end in zip(shapes, ends, strict=True)
    )
    stage = _Stage(0, Function(), x, layer._replace(scratch=own[0] if is_single else shared._make(own)))
    if type(layer) not in _CODE:
        signature = SIGNATURE.return_type(*SIGNATURE.args[:-1], numba.types.CPointer(numba.typeof(stage)))
        _CODE[type(layer)] = callback(_run_stage, signature).address, _fields(stage)
    assert _fields(stage) == _CODE[type(layer)][1], (
        f"{type(layer).__name__}'s fields have changed their types."
    )
    words, base = np.array(_words(stage, [])), memory.ctypes.data
    places = np.flatnonzero((base <= words) & (words < base + memory.nbytes))
    words[places] += words.nbytes + _CACHE_LINE - base
    return words, places, words.size + memory.size + 2 * _CACHE_LINE // words.itemsize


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
