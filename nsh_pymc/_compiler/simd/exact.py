"""Which operations must round just as PyTensor's do.

a × (1/b) is quicker than a/b, and differs from it in the last bit at most. That is of no account unless a
step function reads the result: floor(49 × (1/49)) is 0. The same goes for a fused multiply-add, and for the
order of a sum's terms.
"""

from collections.abc import Sequence
from typing import Any

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i

_STEPS = ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.Sign, ps.IntDiv, ps.Mod


def _read_for_value(variable: Variable) -> list[Variable]:
    """A parameter check only bounds its argument, and a shape does not read its values."""
    node = variable.owner
    if node is None or isinstance(node.op, Shape | Shape_i):
        return []
    return node.inputs[:1] if isinstance(node.op, CheckAndRaise) else node.inputs


def _is_step(node: Apply) -> bool:
    op = getattr(node.op, "core_op", node.op)
    op = getattr(op, "scalar_op", op)
    if isinstance(op, HasInnerGraph):
        return any(map(_is_step, toposort(op.inner_outputs)))
    is_whole = "float" not in getattr(node.outputs[0].type, "dtype", "float")
    return isinstance(op, _STEPS) or (isinstance(op, ps.ScalarOp) and is_whole)


def exact_nodes(outputs: Sequence[Variable]) -> set[Apply]:
    """The roundings, comparisons and casts to integers among the graphs' nodes, and all that they read."""
    needed: Any = walk(outputs, _read_for_value)
    found: Any = walk([v for v in needed if v.owner and _is_step(v.owner)], _read_for_value)
    return {v.owner for v in found if v.owner}
