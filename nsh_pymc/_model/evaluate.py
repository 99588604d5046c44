"""PyTensor graphs run by NumPy, with no compilation: for shapes, checks, and work that is done once."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.rewriting.shape import ShapeFeature


def perform(node: Apply, *inputs: Any) -> list[Any]:
    """The values of a node's outputs."""
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), outputs)
    return [value for (value,) in outputs]


def shapes_of(variables: Sequence[Variable]) -> list[tuple[Variable, ...]]:
    """Graphs of the variables' shapes that, where possible, do not compute the variables."""
    inference = ShapeFeature()
    return [inference.shape_tuple(variable) for variable in variables]


class Program:
    """Graphs to evaluate. Shared variables are read at each call."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self._outputs = list(outputs)
        self._nodes = list(toposort(outputs))
        self._leaves: list[Any] = [v for v in ancestors(outputs) if v.owner is None]

    def __call__(self, given: Mapping[Variable, Any] | None = None) -> list[Any]:
        values = dict(given or {})
        for leaf in self._leaves:
            if leaf not in values:
                values[leaf] = leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)
        for node in self._nodes:
            values.update(zip(node.outputs, perform(node, *(values[v] for v in node.inputs)), strict=True))
        return [values[output] for output in self._outputs]
