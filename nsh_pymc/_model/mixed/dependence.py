"""Which discrete elements each element of a graph may depend on, whatever the point.

The answer can be too large, as for an op with no rule here, and that only costs time. It is never too small.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.shape import Reshape, SpecifyShape

from nsh_pymc._compiler.evaluate import perform
from nsh_pymc._model.mixed.example import Example, extent_inputs, is_map, key_of

REARRANGING = DimShuffle, Reshape, SpecifyShape, basic.ExtractDiag, basic.Split, extra_ops.Repeat
"""These move the elements of their first input, where the other inputs direct."""

_ELEMENTWISE = Elemwise, CheckAndRaise, ViewOp, DeepCopyOp
_NONE = np.zeros((), int)


class Dependence:
    """The elements are those of the flat vector from `first` on. `sets` holds sets of them; 0 is empty."""

    def __init__(self, example: Example, first: int) -> None:
        self._example, places = example, np.arange(example.point.size)
        self.sets = [frozenset[int](), *(frozenset([i]) for i in places[first:].tolist())]
        self._numbers = {members: number for number, members in enumerate(self.sets)}
        self._found: dict[Variable, np.ndarray] = {example.x: np.maximum(places - first + 1, 0)}

    def of(self, variable: Variable) -> np.ndarray:
        """The number of each element's set, in an array that broadcasts to the variable's shape."""
        for node in toposort([variable], self._found) if variable not in self._found else ():
            inputs = [self._found.get(v, _NONE) for v in node.inputs]
            if any(numbers.any() for numbers in inputs) and self._example.is_moving(node.outputs[0]):
                is_ragged = any(map(self._example.is_ragged, node.inputs + node.outputs))
                results = None if is_ragged else self._through(node, inputs)
                results = results or [self._all(inputs)] * len(node.outputs)
            else:
                results = [_NONE] * len(node.outputs)
            self._found.update(zip(node.outputs, map(np.asarray, results), strict=True))
        return self._found.get(variable, _NONE)

    def _full(self, variable: Variable) -> np.ndarray:
        return np.broadcast_to(self.of(variable), self._example.shape(variable))

    def _union(self, numbers: Iterable[int]) -> int:
        distinct = set(numbers) - {0}
        if len(distinct) < 2:
            return max(distinct, default=0)
        *others, largest = sorted((self.sets[number] for number in distinct), key=len)
        members = largest if all(other <= largest for other in others) else largest.union(*others)
        if self._numbers.setdefault(members, len(self.sets)) == len(self.sets):
            self.sets.append(members)
        return self._numbers[members]

    def _all(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(self._union(number for array in arrays for number in np.unique(array).tolist()))

    def _merged(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Element by element."""
        result, count = np.array(np.maximum(a, b)), len(self.sets)
        differ = (a != b) & (np.minimum(a, b) > 0)
        pairs, which = np.unique(np.asarray(a * count + b)[differ], return_inverse=True)
        result[differ] = np.array([self._union(divmod(pair, count)) for pair in pairs.tolist()], int)[which]
        return result

    def _along(self, array: np.ndarray, axes: Iterable[int]) -> np.ndarray:
        """Merged over some axes, which keep a length of 1."""
        axes = [axis % array.ndim for axis in axes]
        shape = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
        if not array.any():
            return np.zeros(shape, int)
        rows = np.moveaxis(array, axes, range(-len(axes), 0)).reshape(prod(shape), -1)
        return np.array([self._union(row) for row in rows.tolist()]).reshape(shape)

    def _through(self, node: Any, inputs: list[np.ndarray]) -> list[Any] | None:
        """For each output; or None if any element of it may depend on any of the inputs."""
        op, example, first = node.op, self._example, node.inputs[0]
        if isinstance(op, _ELEMENTWISE):
            return [reduce(self._merged, inputs)] * len(node.outputs)
        if isinstance(op, OpFromGraph):
            inner = op.fgraph.unfreeze()
            given = dict(zip(inner.inputs, node.inputs, strict=True))
            return [self.of(v) for v in clone_replace(inner.outputs, given, rebuild_strict=False)]
        if isinstance(op, CAReduce | Argmax):
            merged = self._along(self._full(first), range(first.ndim) if op.axis is None else op.axis)
            return [merged.reshape(example.shape(node.outputs[0]))]
        if isinstance(op, extra_ops.CumOp):
            return [self._along(self._full(first), [op.axis])]
        if isinstance(getattr(op, "core_op", op), Dot):
            rows, columns = map(self._full, node.inputs)
            return [self._merged(self._along(rows, [-1]), self._along(columns, [-2]))]
        if isinstance(op, Blockwise):
            batch = op.batch_ndim(node)
            cores = [self._along(self._full(v), range(batch, v.ndim)) for v in node.inputs]
            merged = reduce(self._merged, (core.reshape(core.shape[:batch]) for core in cores))
            return [merged.reshape(merged.shape + (1,) * (v.ndim - batch)) for v in node.outputs]
        if is_map(node):
            return self._mapped(node)
        if isinstance(op, basic.Join):
            return [np.concatenate([self._full(v) for v in node.inputs], op.axis)]
        if isinstance(op, basic.MakeVector):
            return [np.array(inputs)]
        if isinstance(op, subtensor.Subtensor | subtensor.AdvancedSubtensor):
            return self._read(node)
        if isinstance(op, subtensor.BaseSubtensor):
            return self._written(node)
        if any(map(example.is_moving, node.inputs[1:])):
            return None
        if isinstance(op, REARRANGING):
            return perform(node, self._full(first), *map(example.value, node.inputs[1:]))
        return inputs[:1] if isinstance(op, basic.Alloc) else None

    def _mapped(self, node: Any) -> list[Any] | None:
        """A step reads its own row of each sequence, and all of the other inputs."""
        if self._example.is_moving(node.inputs[0]):
            return None
        steps = int(self._example.value(node.inputs[0]))
        if any(self._example.shape(v)[0] != steps for v in node.outputs):
            return None
        rows = [
            self._along(self._full(v)[:steps], range(1, v.ndim)).ravel()
            for v in node.op.outer_seqs(node.inputs)
        ]
        merged = reduce(
            self._merged, rows, self._all([self.of(v) for v in node.op.outer_non_seqs(node.inputs)])
        )
        return [merged.reshape(-1, *(1,) * (v.ndim - 1)) for v in node.outputs]

    def _read(self, node: Apply) -> list[Any] | None:
        """An index that moves may pick anything along its axis."""
        example, array, key = self._example, self._full(node.inputs[0]), key_of(node)
        indices = {axis: v for axis, v in enumerate(key) if not isinstance(v, slice)}
        moving = [axis for axis, v in indices.items() if example.is_moving(v)]
        has_mask = any(v.dtype == "bool" for v in indices.values())
        if any(map(example.is_moving, extent_inputs(node))) or (moving and has_mask):
            return None
        values = list(key_of(node, [example.value(v) if i else None for i, v in enumerate(node.inputs)]))
        for axis in moving:
            values[axis] = np.zeros_like(values[axis])
        result = np.asarray((self._along(array, moving) if moving else array)[tuple(values)])
        after = (1,) * axes_after_indices(node)
        picks = (self._full(key[axis]) for axis in moving)
        return [reduce(self._merged, (pick.reshape(pick.shape + after) for pick in picks), result)]

    def _written(self, node: Any) -> list[Any] | None:
        example, (array, new, *indices) = self._example, node.inputs
        if any(map(example.is_moving, indices)):
            return None
        result, key = self._full(array).copy(), key_of(node, [None, None, *map(example.value, indices)])
        places = np.arange(result.size).reshape(result.shape)[key]
        arriving: dict[int, list[int]] = {}
        for place, number in np.broadcast(places, self._full(new)):
            kept = 0 if node.op.set_instead_of_inc else result.flat[place]
            arriving.setdefault(place, [kept]).append(number)
        result.flat[list(arriving)] = [self._union(numbers) for numbers in arriving.values()]
        return [result]


def axes_after_indices(node: Any) -> int:
    """How many axes of ``array[key]`` follow those that its integer indices make, by NumPy's rule."""
    axes = [axis for axis, entry in enumerate(key_of(node)) if not isinstance(entry, slice)]
    are_adjacent = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    return int(node.inputs[0].ndim - len(axes) - (axes[0] if are_adjacent else 0))
