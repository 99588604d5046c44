"""Arrays of any shape, made of the elements of flat nodes.

Each element of each node has an address. Indexing, transposing, joining and broadcasting only rearrange an
array of addresses, which NumPy does while tracing. Code is made when arithmetic needs the elements as a node.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from math import prod
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._compiler.simd.algebra import simplify
from nsh_pymc._compiler.simd.known import Data, Known, Unsupported, value_of
from nsh_pymc._compiler.simd.nodes import Graph, Node
from nsh_pymc._compiler.simd.sums import total

_SCALARS = 3  # Arrays of up to this many elements are quicker as separate scalars than as part of a vector.
SHORT = 10
"""An axis up to this long, as of a mixture's components, is written out, and loops run over the others."""
_LONG = 16  # ... provided that those leave loops of at least this many elements.


class Tensor(NamedTuple):
    """An array that depends on parameters: the elements of `node` in order, or else those at `addresses`."""

    shape: tuple[int, ...]
    node: Node | None = None
    addresses: Any = None


type Array = Tensor | Data


def shape_of(array: Array) -> tuple[int, ...]:
    return array.shape if isinstance(array, Tensor | Known) else np.shape(array)


class Tensors:
    """Operations on arrays, each of which may be a `Tensor` or data."""

    def __init__(self) -> None:
        self.graph = Graph(simplify)
        self.tape = self.graph.tape
        self._scalars: float = _SCALARS
        self._is_in_loop = False
        self._bases: dict[Node, int] = {}
        self._starts, self._owners = [0], list[Node]()

    @contextmanager
    def in_scalars(self) -> Iterator[None]:
        """Meanwhile, `map` makes a node for each element."""
        before, self._scalars = self._scalars, np.inf
        try:
            yield
        finally:
            self._scalars = before

    @contextmanager
    def in_loop(self) -> Iterator[None]:
        """Meanwhile, a step of a loop is traced. `Stepwise` data follow one counter, so loops do not nest."""
        if self._is_in_loop:
            raise Unsupported("a long scan or a large batch, inside another")
        self._is_in_loop = True
        try:
            yield
        finally:
            self._is_in_loop = False

    def _base(self, node: Node) -> int:
        if node not in self._bases:
            self._bases[node] = self._starts[-1]
            self._starts.append(self._starts[-1] + node.size)
            self._owners.append(node)
        return self._bases[node]

    def _place(self, node: Node, shape: tuple[int, ...]) -> np.ndarray:
        base = self._base(node)
        return (
            np.broadcast_to(base, shape)
            if node.size == 1
            else np.arange(base, base + node.size).reshape(shape)
        )

    def _addresses(self, array: Array) -> Data:
        if isinstance(array, Tensor) and array.node is None:
            return array.addresses
        shape = shape_of(array)
        return self._place(self.flat(array), shape) if prod(shape) else np.zeros(shape, int)

    def rearrange(self, function: Callable[..., Any], arrays: Sequence[Array], *others: Any) -> Array:
        """``function(*arrays, *others)``, which must move elements and compute nothing."""
        if not any(isinstance(array, Tensor) for array in arrays):
            return self.tape.compute(function, *arrays, *others)
        addresses = self.tape.compute(function, *map(self._addresses, arrays), *others)
        shape = shape_of(addresses)
        if not prod(shape):
            return np.zeros(shape)
        return Tensor(
            shape, None if isinstance(addresses, Known) else self._view(np.ravel(addresses)), addresses
        )

    def at(self, array: Array, key: Any) -> Array:
        return self.rearrange(getitem, [array], key)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        if isinstance(array, Tensor) and array.node is not None:
            return Tensor(shape, array.node)
        return self.rearrange(np.reshape, [array], shape)

    def broadcast(self, array: Array, shape: tuple[int, ...]) -> Array:
        if prod(shape_of(array)) == prod(shape):
            return array if shape_of(array) == shape else self.reshape(array, shape)
        if prod(shape_of(array)) == 1 and 0 not in shape:
            return Tensor(shape, self.flat(array))
        return self.rearrange(np.broadcast_to, [array], shape)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return self.rearrange(lambda *parts: np.stack(np.broadcast_arrays(*parts), axis), arrays)

    def _view(self, addresses: np.ndarray) -> Node | None:
        """The node, if the addresses are one element or a run of elements of one node."""
        first, last, count = int(addresses[0]), int(addresses[-1]), len(addresses)
        owner = bisect_right(self._starts, first) - 1
        step = int(last > first)
        is_run = last - first == step * (count - 1) and (count <= 2 or (np.diff(addresses) == step).all())
        if is_run and last < self._starts[owner + 1]:
            return self.graph.slice(self._owners[owner], first - self._starts[owner], last - first + 1)
        return None

    def _owner_numbers(self, addresses: Any) -> np.ndarray:
        return np.searchsorted(self._starts, addresses, "right") - 1

    def flat(self, array: Array) -> Node:
        """The elements as one node. It may be a scalar, if they are all the same."""
        if not isinstance(array, Tensor):
            return self.graph.data(array)
        return array.node or self._pack(self.tape.compute(np.ravel, array.addresses))

    def _pack(self, addresses: Data) -> Node:
        graph = self.graph
        if not isinstance(addresses, Known) and (view := self._view(addresses)):
            return view
        numbers = self._owner_numbers(value_of(addresses))
        used, cuts = np.unique(numbers), np.flatnonzero(np.diff(numbers)) + 1
        if not isinstance(addresses, Known) and 0 < len(cuts) < 2 * len(used):
            runs = np.split(addresses, cuts)
            return graph.concat([graph.spread(self._pack(run), len(run)) for run in runs])
        owners = [self._owners[number] for number in used]
        starts, sizes = np.array([self._bases[o] for o in owners]), np.array([o.size for o in owners])
        offsets = np.cumsum(sizes) - sizes

        def positions(addresses: np.ndarray) -> np.ndarray:
            """In the owners laid end to end; -1 for an address of any other node."""
            which = np.searchsorted(starts, addresses, "right") - 1 if len(starts) > 1 else 0
            within = addresses - starts[which]
            return np.where((within >= 0) & (within < sizes[which]), within + offsets[which], -1)

        index = graph.index(self.tape.compute(positions, addresses))
        self.tape.holds(lambda index: index.min() >= 0, index)
        return graph.gather(graph.concat(owners), index)

    def map(self, function: Callable[..., Node], *arrays: Array) -> Array:
        """Apply a function of nodes to each element, with broadcasting."""
        shapes = [shape_of(array) for array in arrays]
        shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        if not prod(shape):
            return np.zeros(shape)
        axes = self._written_out(shape, arrays)
        if not axes:
            return Tensor(shape, function(*(self.flat(self.broadcast(array, shape)) for array in arrays)))
        addresses = np.empty(shape, int)
        for position in np.ndindex(*(shape[axis] for axis in axes)):
            key = [slice(None)] * len(shape)
            for axis, i in zip(axes, position, strict=True):
                key[axis] = slice(i, i + 1)
            block = addresses[tuple(key)]
            nodes = []
            for array, own in zip(arrays, shapes, strict=True):
                own_key = [
                    k if n > 1 else slice(None) for k, n in zip(key[len(key) - len(own) :], own, strict=True)
                ]
                part = self.at(array, tuple(own_key)) if prod(own) > 1 else array
                nodes.append(self.flat(self.broadcast(part, block.shape)))
            block[...] = self._place(function(*nodes), block.shape)
        return Tensor(shape, self._view(addresses.ravel()), addresses)

    def _written_out(self, shape: tuple[int, ...], arrays: Sequence[Array]) -> list[int]:
        size = prod(shape)
        axes = sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda axis: shape[axis])
        if size <= self._scalars:
            return axes
        tensors = [array for array in arrays if isinstance(array, Tensor)]
        if all(t.node is not None and (t.node.size in (1, size)) for t in tensors):
            return []
        while axes and prod(shape[axis] for axis in axes) > min(SHORT, size // _LONG):
            axes.pop()
        return axes

    def rows(self, array: Array, axes: Sequence[int]) -> Array:
        """With `axes` made into one last axis."""
        shape = shape_of(array)
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        if (order := [*kept, *axes]) != sorted(order):
            array = self.rearrange(np.transpose, [array], order)
        return self.reshape(array, (*(shape[axis] for axis in kept), prod(shape[axis] for axis in axes)))

    def fold(self, function: Callable[..., Node], array: Array) -> Array:
        """Combine the elements along the last axis, which is not empty. A long one is halved repeatedly."""
        length = shape_of(array)[-1]
        if length <= SHORT:
            parts = [self.at(array, (..., i)) for i in range(length)]
            return reduce(lambda a, b: self.map(function, a, b), parts)
        half = length // 2
        pairs = self.map(function, *(self.at(array, (..., slice(i, i + half))) for i in (0, half)))
        result = self.fold(function, pairs)
        return self.map(function, result, self.at(array, (..., -1))) if length % 2 else result

    def sum(self, array: Array) -> Array:
        """Add along the last axis."""
        shape, length = shape_of(array)[:-1], shape_of(array)[-1]
        if not isinstance(array, Tensor):
            return self.tape.compute(np.sum, array, -1)
        if prod(shape) == 1:
            return Tensor(shape, sum((total(*part) for part in self._parts(array)), self.graph.const(0)))
        if length <= SHORT:
            return self.fold(Node.__add__, array)
        if prod(shape) <= SHORT:
            return self.reshape(
                self.stack([self.sum(self.at(array, key)) for key in np.ndindex(shape)]), shape
            )
        index = self.graph.index(np.repeat(np.arange(prod(shape)), length))
        return Tensor(shape, self.graph.scatter(self.flat(array), index, prod(shape)))

    def _parts(self, tensor: Tensor) -> list[tuple[Node, int]]:
        """The elements in any order, as nodes and their sizes."""
        if tensor.node is not None or isinstance(tensor.addresses, Known):
            return [(self.flat(tensor), prod(tensor.shape))]
        addresses = np.sort(tensor.addresses, axis=None)
        cuts = [0, *(np.flatnonzero(np.diff(self._owner_numbers(addresses))) + 1), len(addresses)]
        return [(self._pack(addresses[start:end]), int(end - start)) for start, end in pairwise(cuts)]
