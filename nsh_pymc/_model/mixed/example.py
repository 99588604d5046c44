"""Graphs of the flat vector, evaluated at one point to learn their shapes and their fixed parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    BaseSubtensor,
    IncSubtensor,
    unflatten_index_variables,
)

from nsh_pymc._compiler.evaluate import perform

_SHAPED_BY_SHAPES = (
    *(Elemwise, DimShuffle, CAReduce, Argmax, Dot, Blockwise, CheckAndRaise),
    *(basic.Join, extra_ops.CumOp),
)
_SHAPED_BY_VALUES = basic.ARange, basic.Nonzero, extra_ops.Unique


def key_of(node: Apply, inputs: Sequence[Any] | None = None) -> tuple[Any, ...]:
    """What stands between the brackets of an op that reads or writes part of an array."""
    first = 1 + isinstance(node.op, IncSubtensor | AdvancedIncSubtensor)
    return unflatten_index_variables((inputs or node.inputs)[first:], node.op.idx_list)


def extent_inputs(node: Apply) -> list[Variable]:
    """The masks and the bounds of slices in such an op's key."""
    slices = [entry for entry in key_of(node) if isinstance(entry, slice)]
    masks = [entry for entry in key_of(node) if not isinstance(entry, slice) and entry.dtype == "bool"]
    return masks + [v for entry in slices for v in (entry.start, entry.stop, entry.step) if v is not None]


def is_map(node: Apply) -> bool:
    """Whether it is a scan that carries nothing from step to step, as the density of a Markov chain is."""
    if not isinstance(node.op, Scan) or node.op.info.as_while or node.op.info.n_nit_sot < len(node.outputs):
        return False
    return all(None not in v.type.shape[1:] for v in node.outputs)


def rebuilt(graphs: Sequence[Variable], replace: Callable[[Apply, list[Any]], Any]) -> list[Variable]:
    """The graphs with ``replace(node, its new inputs)`` for each node's output, unless that is None."""
    new: dict[Variable, Variable] = {}
    for node in toposort(graphs):
        inputs, output = [new.get(v, v) for v in node.inputs], node.outputs[0]
        if (other := replace(node, inputs)) is not None:
            new[output] = output.type.filter_variable(other)
        elif inputs != node.inputs:
            new.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return [new.get(graph, graph) for graph in graphs]


class Example:
    """Graphs of `x` at `point`, on the data as they are now. Nothing is computed until it is asked for."""

    def __init__(self, x: Variable, point: np.ndarray) -> None:
        self.x, self.point = x, point
        self._values: dict[Variable, Any] = {x: point}
        self._shapes = ShapeFeature()
        self._moving, self._ragged, self._seen = {x}, set[Variable](), set[Variable]()

    def is_moving(self, variable: Variable) -> bool:
        """Whether its value can differ at another point."""
        self._classify(variable)
        return variable in self._moving

    def is_ragged(self, variable: Variable) -> bool:
        """Whether its shape can, as that of ``y[:k]`` does."""
        self._classify(variable)
        return variable in self._ragged

    def shape(self, variable: Any) -> tuple[int, ...]:
        static = getattr(variable.type, "shape", ())
        if None not in static:
            return static
        if variable in self._values or variable.owner is None:
            return np.shape(self.value(variable))
        return tuple(int(self.value(length)) for length in self._shapes.shape_tuple(variable))

    def value(self, variable: Any) -> Any:
        for node in toposort([variable], self._values) if variable not in self._values else ():
            inputs = [self.value(v) for v in node.inputs]
            with np.errstate(all="ignore"):
                results = inputs[:1] if isinstance(node.op, CheckAndRaise) else perform(node, *inputs)
            self._values.update(zip(node.outputs, results, strict=True))
        if variable in self._values:
            return self._values[variable]
        return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)

    def _classify(self, variable: Variable) -> None:
        for node in toposort([variable], self._seen) if variable not in self._seen else ():
            self._seen.update(node.outputs)
            has_ragged = not self._ragged.isdisjoint(node.inputs)
            moving = [v for v in node.inputs if v in self._moving]
            if has_ragged or (moving and not isinstance(node.op, Shape | Shape_i)):
                self._moving.update(node.outputs)
                if has_ragged or _may_shape(node, moving):
                    self._ragged.update(v for v in node.outputs if None in getattr(v.type, "shape", ()))


def _may_shape(node: Apply, moving: list[Variable]) -> bool:
    """Whether the values of these inputs may set the shape of an output."""
    if isinstance(node.op, _SHAPED_BY_SHAPES + _SHAPED_BY_VALUES):
        return isinstance(node.op, _SHAPED_BY_VALUES)
    if isinstance(node.op, BaseSubtensor):
        return any(v in moving for v in extent_inputs(node))
    if is_map(node):
        return node.inputs[0] in moving
    if isinstance(node.op, Reshape | SpecifyShape | basic.Alloc):
        return any(v in moving for v in node.inputs[1:])
    return any("float" not in getattr(v, "dtype", "") for v in moving)
