"""PyTensor graphs run by NumPy, with no compilation: for shapes, checks, and work that is done once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from threading import RLock
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.xtensor.type import XTensorType

_FLAGS = RLock()


@contextmanager
def without_c() -> Iterator[None]:
    """Even in its Python mode, PyTensor would compile C for inner graphs, at about a second an operation."""
    with _FLAGS, pytensor.config.change_flags(cxx=""):
        yield


def perform(node: Apply, *inputs: Any) -> list[Any]:
    """The values of a node's outputs."""
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    with without_c() if isinstance(node.op, Blockwise | HasInnerGraph) else nullcontext():
        node.op.perform(node, list(inputs), outputs)
    return [value for (value,) in outputs]


def lowered(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs, with plain tensors in place of the labelled ones of `pymc.dims`, which cannot be run."""
    if not any(isinstance(v.type, XTensorType) for v in ancestors(graphs)):
        return list(graphs)
    copy = FunctionGraph(
        outputs=[pt.as_tensor(g, allow_xtensor_conversion=True) for g in graphs], copy_inputs=False
    )
    rewrite_graph(copy, include=("lower_xtensor",))
    return copy.outputs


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
