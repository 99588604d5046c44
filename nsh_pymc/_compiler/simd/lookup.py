"""Tables that are read at positions which depend on parameters, as in interpolation."""

from math import prod

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.subtensor import Subtensor

from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.scalars import minimum
from nsh_pymc._compiler.simd.tensors import Array, Tensor, Tensors, shape_of

_ZERO_OUTSIDE = 1  # SciPy's code for ext="zeros".


def _take(table: Node, positions: Node) -> Node:
    """Nothing checks the positions when the code runs, so the caller must know that they are in range."""
    return table if table.size == 1 else table.graph.make("take", [table, positions], positions.size)


def _range(node: Node) -> tuple[float, float]:
    """Bounds on a whole number, from those of a search or a clip and the constants added to it."""
    if node.op == "const":
        return node.extra, node.extra
    if node.op in ("add", "sub") and node.limits == (-np.inf, np.inf) and any(a.is_known for a in node.args):
        (a, b), (c, d) = map(_range, node.args)
        return (a + c, b + d) if node.op == "add" else (a - d, b - c)
    return node.limits


def rows_at(tensors: Tensors, table: Array, index: Tensor) -> Array:
    """``table[index]``. An index that may be out of range is left to PyTensor, which can raise an error."""
    (length, *rest), positions = shape_of(table), tensors.flat(index)
    low, high = _range(positions)
    if not (0 <= low <= high < length and (width := prod(rest))):
        raise Unsupported("an index that depends on parameters")
    first = Tensor((*index.shape, 1), (positions > 0).select(positions * width, 0))
    elements = tensors.flat(tensors.map(Node.__add__, first, np.arange(width)))
    return Tensor((*index.shape, *rest), _take(tensors.flat(table), elements))


def batch_of_rows(tensors: Tensors, op: Subtensor, table: Array, *indices: Array) -> Array:
    """``table[i]`` for each i of a batch. The leading axes of `table` must have length 1."""
    if op.idx_list != (0,) or prod(shape_of(table)[: (ndim := len(shape_of(indices[0])))]) != 1:
        raise Unsupported(str(op))
    table, [index] = tensors.reshape(table, shape_of(table)[ndim:]), indices
    return rows_at(tensors, table, index) if isinstance(index, Tensor) else tensors.at(table, index)


def _count_before(table: Node, length: int, values: Node, side: str) -> Node:
    """How many elements of a sorted table come before each value, by binary search. NaN comes last."""
    count = table.graph.const(0)
    for bit in reversed(range(length.bit_length())):
        trial = minimum(count + 2**bit, table.graph.const(length))
        count = values.apply("le" if side == "left" else "lt", _take(table, trial - 1)).select(count, trial)
    count.limits = 0, length
    return count


def searchsorted(tensors: Tensors, op: SearchsortedOp, table: Array, values: Array, *sorter: Array) -> Array:
    """Leading axes of `table` must have length 1."""
    length = shape_of(table)[-1]
    if sorter or not 0 < length == prod(shape_of(table)) or not prod(shape_of(values)):
        raise Unsupported(str(op))
    return Tensor(shape_of(values), _count_before(tensors.flat(table), length, tensors.flat(values), op.side))


def spline(tensors: Tensors, op: SplineWrapper, array: Array) -> Array:
    """The broken line of `pm.Interpolated`: (y₀ (x₁ − x) + y₁ (x − x₀)) / (x₁ − x₀) between two knots."""
    knots, heights = op.spline.get_knots(), op.spline.get_coeffs()
    if len(knots) != len(heights) or op.spline.ext != _ZERO_OUTSIDE:
        raise Unsupported("a spline that is not a broken line")
    data, x = tensors.graph.data, tensors.flat(array)
    piece = minimum(
        _count_before(data(knots[1:]), len(knots) - 1, x, "right"), data(np.array(len(knots) - 2))
    )
    x0, x1, y0, y1 = (_take(data(a), piece + i) for a in (knots, heights) for i in (0, 1))
    is_outside = (x < knots[0]).apply("or", x > knots[-1])
    return Tensor(shape_of(array), is_outside.select(0, (y0 * (x1 - x) + y1 * (x - x0)) / (x1 - x0)))
