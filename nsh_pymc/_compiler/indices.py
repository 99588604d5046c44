"""Range checks on indices. PyTensor's fused loops make none, and read or write beyond an array instead."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.subtensor import AdvancedIncSubtensor, BaseSubtensor, IncSubtensor

from nsh_pymc._compiler.data import Watch, data_of, is_data
from nsh_pymc._compiler.evaluate import Program, lowered, shapes_of


class _Use(NamedTuple):
    """Input number `position` of `node` indexes its first input, from `axis` on, on axes of `lengths`."""

    node: Apply
    position: int
    axis: int
    lengths: tuple[Variable, ...]

    @property
    def graphs(self) -> list[Variable]:
        return [self.node.inputs[self.position], *self.lengths]


def _uses(graphs: Sequence[Variable]) -> Iterator[_Use]:
    nodes: list[Any] = [node for node in toposort(graphs) if isinstance(node.op, BaseSubtensor)]
    for node, shape in zip(nodes, shapes_of([node.inputs[0] for node in nodes]), strict=True):
        first, axis = 1 + isinstance(node.op, IncSubtensor | AdvancedIncSubtensor), 0
        for entry in node.op.idx_list:
            index = None if isinstance(entry, slice) else node.inputs[first + entry]
            span = index.ndim if index is not None and index.dtype == "bool" else 1
            if index is not None:
                yield _Use(node, first + entry, axis, shape[axis : axis + span])
            axis += span


def names(graphs: Sequence[Variable]) -> str:
    """The nearest named variables from which `graphs` are computed."""
    nearest: Any = walk(graphs, lambda v: v.owner.inputs if v.owner and not v.name else None)
    return ", ".join(dict.fromkeys(repr(v.name) for v in nearest if v.name))


class Indices:
    """The indices in `graphs`. Those that depend on data alone are checked by `check`, the rest in the graph.

    The shared variables in `varying` count as parameters: they may change between one call and the next.
    """

    def __init__(self, graphs: Sequence[Any], varying: Collection[Variable] = ()) -> None:
        self._graphs = graphs = lowered(graphs)
        self._fixed: list[_Use] = []
        self._moving: list[_Use] = []
        for use in _uses(graphs):
            leaves = (v for v in ancestors(use.graphs) if v.owner is None)
            fixed = all(isinstance(v, Constant) or (is_data(v) and v not in varying) for v in leaves)
            (self._fixed if fixed else self._moving).append(use)
        self._programs = [Program(use.graphs) for use in self._fixed]
        self._watch = Watch(data_of(graph for use in self._fixed for graph in use.graphs))
        self._passed: int | None = None

    def _describe(self, use: _Use) -> str:
        index, array = names(use.graphs[:1]), names(use.node.inputs[:1])
        users = (v for v in self._graphs if v.name and use.node.outputs[0] in ancestors([v]))
        user = min(users, key=lambda v: len(list(ancestors([v]))), default=None)
        return (
            (f"The index from {index}" if index else "An index")
            + (f" into {array}" if array else "")
            + (f", in {user.name!r}," if user is not None else "")
        )

    def check(self) -> None:
        """Raise an IndexError if an index that depends on data alone is out of range."""
        version = self._watch.version()
        if version == self._passed:
            return
        for use, program in zip(self._fixed, self._programs, strict=True):
            index, *lengths = map(np.asarray, program())
            if index.dtype == bool:
                if index.shape != (shape := tuple(map(int, lengths))):
                    raise IndexError(f"{self._describe(use)} is a mask of shape {index.shape}, not {shape}.")
            elif index.size and not -lengths[0] <= index.min() <= index.max() < lengths[0]:
                raise IndexError(
                    f"{self._describe(use)} runs from {index.min()} to {index.max()}, which is out of range "
                    f"for an axis of length {lengths[0]}. Indices count from 0: subtract 1 from codes that "
                    "count from 1, or make them with pandas.factorize."
                )
        self._passed = version

    def guarded(self) -> list[Any]:
        """The graphs, made to raise an IndexError where any other index is out of range."""
        moving = {(use.node, use.position): use for use in self._moving}
        new: dict[Variable, Variable] = {}
        for node in toposort(self._graphs):
            inputs = [new.get(v, v) for v in node.inputs]
            for position in range(len(inputs)):
                if use := moving.get((node, position)):
                    inputs[position] = self._checked(use, inputs[position], inputs[0])
            if (op := _guard_inside(node.op)) is not node.op:
                new.update(zip(node.outputs, op.make_node(*inputs).outputs, strict=True))
            elif inputs != node.inputs:
                new.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
        return [new.get(graph, graph) for graph in self._graphs]

    def _checked(self, use: _Use, index: Any, array: Any) -> Any:
        value, shape = pt.as_tensor(index), array.shape[use.axis :]
        if value.dtype == "bool":
            inside = pt.eq(value.shape, shape[: value.ndim])
        else:
            inside = (value >= -shape[0]) & (value < shape[0])
        message = f"{self._describe(use)} went out of range. Clip it, or bound what it is computed from."
        return CheckAndRaise(IndexError, message)(index, inside.all())


def _guard_inside(op: Any) -> Any:
    """The op, with checks on the indices in its inner graph, as in a scan."""
    if isinstance(op, Blockwise):
        core = _guard_inside(op.core_op)
        return op if core is op.core_op else Blockwise(core, signature=op.signature)
    if not isinstance(op, Scan | OpFromGraph) or isinstance(op, SymbolicOp):
        return op
    inner = op.fgraph.unfreeze()
    indices = Indices(inner.outputs)
    indices.check()
    outputs = indices.guarded()
    if outputs == inner.outputs:
        return op
    return op.clone_with_inner_graph(FunctionGraph(inner.inputs, outputs))
