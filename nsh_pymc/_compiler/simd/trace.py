"""PyTensor's operations, in terms of `Tensors`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.dist_math import SplineWrapper
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.type import DenseTensorType

from nsh_pymc._compiler.evaluate import perform
from nsh_pymc._compiler.simd import lookup, matrices
from nsh_pymc._compiler.simd.exact import exact_nodes
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.scalars import as_type, function_of, logaddexp, maximum
from nsh_pymc._compiler.simd.scan import looped, scan
from nsh_pymc._compiler.simd.tensors import SHORT, Array, Tensor, Tensors, shape_of

_ACCUMULATING = math.Sum, math.Dot, extra_ops.CumOp, subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor
"""Their rules compute in doubles, whatever the type of the result."""


class Tracer(Tensors):
    """Runs graphs. If it is `for_gradient`, it refuses ops whose gradient is not that of their value."""

    def __init__(self, check_bounds: bool, for_gradient: bool) -> None:
        super().__init__()
        self.check_bounds, self.for_gradient = check_bounds, for_gradient
        self.is_exact = False
        """Whether the node that is being run, or one whose inner graph it is in, is among `exact_nodes`."""

    def run(
        self,
        outputs: Sequence[Variable],
        inputs: Mapping[Variable, Array],
        apply: Callable[..., list[Array]] | None = None,
    ) -> list[Array]:
        """`apply` stands in for the method of that name, but not in inner graphs."""
        values, apply = dict(inputs), apply or self.apply

        def read(variable: Variable) -> Any:
            return variable.data if isinstance(variable, Constant) else values[variable]

        exact, is_all_exact = exact_nodes(outputs), self.is_exact
        try:
            for node in toposort(outputs):
                self.is_exact = is_all_exact or node in exact
                values.update(zip(node.outputs, apply(node, *map(read, node.inputs)), strict=True))
        finally:
            self.is_exact = is_all_exact
        return [read(output) for output in outputs]

    def apply(self, node: Apply, *inputs: Array) -> list[Array]:
        results = self._apply(node, *inputs)
        if isinstance(results, Tensor) and isinstance(getattr(node.op, "core_op", node.op), _ACCUMULATING):
            results = _stored(self, results, node.outputs[0].type.dtype)
        return results if isinstance(results, list) else [results]

    def _apply(self, node: Apply, *inputs: Array) -> Array | list[Array]:
        op: Any = node.op
        if isinstance(op, CheckAndRaise):
            return _check(self, op, *inputs)
        if isinstance(op, OpFromGraph):
            return _inline(self, op, *inputs)
        if type(op) in (Shape, Shape_i):
            lengths = np.array(shape_of(inputs[0]), np.int64)
            return lengths if type(op) is Shape else np.asarray(lengths[op.i])
        if type(op) is basic.AllocEmpty:
            return np.zeros([self.tape.fix(length) for length in inputs], op.dtype)
        if not any(isinstance(value, Tensor) for value in inputs):
            return self._on_data(node, inputs)
        if isinstance(op, Blockwise):
            return _batch(self, node, op.core_op, *inputs)
        if type(op) in _CORE_RULES:
            return _CORE_RULES[type(op)](self, op, *inputs)
        if matrices.is_sparse_dot(op):
            return matrices.sparse_dot(self, *inputs)
        if type(op) not in _RULES:
            raise Unsupported(str(op))
        return _RULES[type(op)](self, node, op, *inputs)

    def _on_data(self, node: Any, inputs: Sequence[Any]) -> list[Array]:
        def output(number: int, *values: Any) -> Any:
            # A number that was traced as a node has lost its type.
            typed = [
                np.asarray(x, v.dtype) if isinstance(v.type, DenseTensorType) else x
                for v, x in zip(node.inputs, values, strict=True)
            ]
            return perform(node, *typed)[number]

        try:
            return [self.tape.compute(partial(output, i), *inputs) for i in range(len(node.outputs))]
        except (NotImplementedError, MethodNotDefined):
            raise Unsupported(f"{node.op}, which has no Python form") from None


def _stored(tracer: Tracer, array: Array, dtype: str) -> Array:
    return array if "float" in dtype or dtype == "int64" else tracer.map(lambda x: as_type(x, dtype), array)


def _check(tracer: Tracer, op: Any, value: Array, *conditions: Array) -> Array:
    is_bound = isinstance(op, CheckParameterValue)
    if is_bound and not tracer.check_bounds:
        return value
    if is_bound and op.can_be_replaced_by_ninf:
        return tracer.map(lambda x, *tests: reduce(_both, tests).select(x, -np.inf), value, *conditions)
    for test in map(tracer.flat, conditions):
        if not (test.is_known and tracer.tape.holds(np.all, test.extra)):
            raise Unsupported(f"{op}, which may raise")
    return value


def _both(a: Node, b: Node) -> Node:
    return a.apply("and", b)


def _inline(tracer: Tracer, op: Any, *inputs: Array) -> Array | list[Array]:
    name = f"{type(op).__module__}.{type(op).__name__}"  # Older versions of PyTensor lack these two classes.
    if name == "pytensor.tensor.special.LogAddExp" and len(inputs) == 2:
        return tracer.map(logaddexp, *inputs)
    if name == "pytensor.tensor.special.LogSumExp" and shape_of(rows := tracer.rows(inputs[0], op.axis))[-1]:
        return _logsumexp(tracer, rows)
    has_own_gradient = op.pullback_overrides is not None or not name.startswith("pytensor.")
    if tracer.for_gradient and has_own_gradient:
        raise Unsupported(f"the gradient of {op}")
    return tracer.run(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))


def _logsumexp(tracer: Tracer, rows: Array) -> Array:
    """m + log Σ exp(x − m) along the last axis, where m is the largest x if that is finite, and else 0."""
    if shape_of(rows)[-1] <= 2:
        return tracer.fold(logaddexp, rows)
    largest = tracer.fold(maximum, rows)
    shift = tracer.map(lambda x: x.graph.alias((x.apply("abs") < np.inf).select(x, 0)), largest)
    terms = tracer.map(
        lambda x, shift: (x - shift).apply("exp"), rows, tracer.reshape(shift, (*shape_of(shift), 1))
    )
    return tracer.map(lambda total, shift: total.apply("log") + shift, tracer.sum(terms), shift)


def _elemwise(tracer: Tracer, node: Any, op: Elemwise, *inputs: Array) -> Array:
    shapes = [shape_of(value) for value in inputs]
    for axis in range(node.outputs[0].ndim):
        if (
            len({own[axis] for own, v in zip(shapes, node.inputs, strict=True) if v.type.shape[axis] != 1})
            > 1
        ):
            raise ValueError(
                f"The model combines arrays of shapes {shapes}: do its data have matching lengths?"
            )
    return tracer.map(function_of(op.scalar_op, node, tracer.is_exact), *inputs)


def _reduce(tracer: Tracer, node: Any, op: CAReduce, array: Array) -> Array:
    rows = tracer.rows(array, range(len(shape_of(array))) if op.axis is None else op.axis)
    if isinstance(op, math.Sum):
        return tracer.sum(rows)
    if isinstance(op, math.All | math.Any):
        is_all = isinstance(op, math.All)
        if shape_of(rows)[-1] <= 3:
            tests = rows if node.inputs[0].dtype == "bool" else tracer.map(lambda x: x.apply("ne", 0), rows)
            return tracer.fold(lambda a, b: a.apply("and" if is_all else "or", b), tests)
        count = tracer.sum(tracer.map(lambda x: x.apply("not") if is_all else x.apply("ne", 0), rows))
        return tracer.map(lambda count: count.apply("eq" if is_all else "ne", 0), count)
    return tracer.fold(function_of(op.scalar_op, node), rows)


def _indices(op: subtensor.BaseSubtensor, inputs: Sequence[Array]) -> Callable[..., Any]:
    if any(isinstance(index, Tensor) for index in inputs):
        raise Unsupported("an index that depends on parameters")
    return lambda *values: subtensor.unflatten_index_variables(values, op.idx_list)


def _subtensor(
    tracer: Tracer, node: Apply, op: subtensor.BaseSubtensor, array: Array, *indices: Array
) -> Array:
    if op.idx_list == (0,) and isinstance(indices[0], Tensor) and node.inputs[-1].type.dtype != "bool":
        return lookup.rows_at(tracer, array, indices[0])
    key = _indices(op, indices)
    return tracer.rearrange(lambda array, *values: array[key(*values)], [array], *indices)


def _inc_subtensor(tracer: Tracer, node: Apply, op: Any, array: Array, new: Array, *indices: Array) -> Array:
    key, whole = _indices(op, indices), shape_of(array)
    if "float" in node.inputs[1].type.dtype and "float" not in node.outputs[0].type.dtype:
        raise Unsupported("real numbers written into an array of whole ones")

    def put(array: np.ndarray, new: np.ndarray, *values: Any) -> np.ndarray:
        result = np.array(array)
        result[key(*values)] = new
        return result

    if op.set_instead_of_inc:
        return tracer.rearrange(put, [array, new], *indices)
    if type(op) is subtensor.IncSubtensor or op.ignore_duplicates:
        added = tracer.map(Node.__add__, _subtensor(tracer, node, op, array, *indices), new)
        return tracer.rearrange(put, [array, added], *indices)
    positions = _subtensor(tracer, node, op, np.arange(prod(whole)).reshape(whole), *indices)
    if not prod(shape_of(positions)):
        return array
    terms = tracer.flat(tracer.broadcast(new, shape_of(positions)))
    sums = tracer.graph.scatter(terms, tracer.graph.index(positions), prod(whole))  # type: ignore[arg-type]
    return tracer.map(Node.__add__, array, Tensor(whole, sums))


def _fixed(tracer: Tracer, values: Sequence[Array]) -> list[Any]:
    if any(isinstance(value, Tensor) for value in values):
        raise Unsupported("a shape that depends on parameters")
    return [tracer.tape.fix(value) for value in values]


def _move(tracer: Tracer, node: Apply, op: Op, array: Array, *others: Array) -> list[Array]:
    """For ops that rearrange their first input whatever its type, and so can rearrange addresses."""
    others = tuple(_fixed(tracer, others))
    return [
        tracer.rearrange(lambda array, i=i: perform(node, np.asarray(array), *others)[i], [array])
        for i in range(len(node.outputs))
    ]


def _fill_diagonal(tracer: Tracer, node: Apply, op: Op, array: Array, value: Array, *offset: Array) -> Array:
    if "float" not in node.outputs[0].type.dtype:
        raise Unsupported(str(op))
    return tracer.rearrange(lambda *given: perform(node, *given)[0], [array, value], *_fixed(tracer, offset))


def _reshape(tracer: Tracer, node: Apply, op: Op, array: Array, *others: Array) -> Array | list[Array]:
    if isinstance(op, DimShuffle) and list(op.shuffle) != sorted(op.shuffle):
        return _move(tracer, node, op, array)
    [blank] = perform(node, np.broadcast_to(False, shape_of(array)), *_fixed(tracer, others))
    return tracer.reshape(array, blank.shape)


def _view(tracer: Tracer, node: Apply, op: Op, array: Array) -> Array:
    return array


def _cumulative(tracer: Tracer, node: Apply, op: extra_ops.CumOp, array: Array) -> Array:
    lengths = shape_of(array)
    if op.mode == "add" and prod(lengths) == lengths[op.axis] > SHORT:
        size = prod(lengths)
        return Tensor(
            lengths, tracer.graph.make("cumsum", [tracer.graph.spread(tracer.flat(array), size)], size, False)
        )
    if op.mode == "add" and lengths[op.axis] > max(
        SHORT, prod(lengths) // lengths[op.axis]
    ):  # A few long series.
        across = next(axis for axis, length in enumerate(lengths) if axis != op.axis and length > 1)
        rows = (tracer.at(array, (slice(None),) * across + (i, None)) for i in range(lengths[across]))
        sums = (tracer.at(_cumulative(tracer, node, op, row), (slice(None),) * across + (0,)) for row in rows)
        return tracer.stack(list(sums), across)
    parts = [tracer.at(array, (slice(None),) * op.axis + (i,)) for i in range(lengths[op.axis])]
    combine = partial(tracer.map, Node.__add__ if op.mode == "add" else Node.__mul__)
    return tracer.stack(list(accumulate(parts, combine)), op.axis)


def _batch(tracer: Tracer, node: Apply, op: Op, *inputs: Array) -> Array | list[Array]:
    """All members at once if the op's rule can, or else written out if they are few, or else in a loop."""
    if rule := _BATCHED.get(type(op)):
        with suppress(Unsupported):
            return rule(tracer, op, *inputs)
    ndim, core = node.op.batch_ndim(node), node.op._create_dummy_core_node(node.inputs)
    batch = np.broadcast_shapes(*(shape_of(x)[:ndim] for x in inputs))
    count, shared, sequences = prod(batch), {}, []
    if not all(prod(shape_of(x)) for x in inputs):
        raise Unsupported(f"an empty batch of {op}")
    for i, x in enumerate(inputs):
        own = shape_of(x)[ndim:]
        if prod(shape_of(x)[:ndim]) == 1:
            shared[i] = tracer.reshape(x, own)
        else:
            sequences.append(tracer.reshape(tracer.broadcast(x, batch + own), (count, *own)))

    def member(items: list[Array], *_: object) -> list[Array]:
        rest = iter(items)
        return tracer.apply(core, *(shared[i] if i in shared else next(rest) for i in range(len(inputs))))

    if count > SHORT:
        results = looped(tracer, member, sequences, [[] for _ in node.outputs], count)
    else:
        members = [member([tracer.at(x, i) for x in sequences]) for i in range(count)]
        results = [tracer.stack(parts) for parts in zip(*members, strict=True)]
    return [tracer.reshape(result, batch + shape_of(result)[1:]) for result in results]


def _scalar(tracer: Tracer, node: Apply, op: ps.ScalarOp, *inputs: Array) -> Array:
    return tracer.map(function_of(op, node), *inputs)


type _Rule = Callable[..., Array | list[Array]]

_BATCHED: dict[type, matrices.Rule] = {
    **matrices.BATCHED,
    extra_ops.SearchsortedOp: lookup.searchsorted,
    subtensor.Subtensor: lookup.batch_of_rows,
}
_CORE_RULES: dict[type, matrices.Rule] = {
    **matrices.RULES,
    extra_ops.SearchsortedOp: lookup.searchsorted,
    SplineWrapper: lookup.spline,
}
_RULES: dict[type, _Rule] = {
    **dict.fromkeys([extra_ops.FillDiagonal, extra_ops.FillDiagonalOffset], _fill_diagonal),
    **dict.fromkeys([math.Sum, math.Prod, math.Max, math.Min, math.All, math.Any], _reduce),
    **dict.fromkeys([subtensor.Subtensor, subtensor.AdvancedSubtensor], _subtensor),
    **dict.fromkeys([subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor], _inc_subtensor),
    **dict.fromkeys([DimShuffle, Reshape, SpecifyShape], _reshape),
    **dict.fromkeys([basic.ExtractDiag, basic.Split, extra_ops.Repeat], _move),
    **dict.fromkeys([basic.ScalarFromTensor, basic.TensorFromScalar, ViewOp, DeepCopyOp], _view),
    **dict.fromkeys([ps.Cast, ps.AND, ps.OR], _scalar),
    Elemwise: _elemwise,
    extra_ops.CumOp: _cumulative,
    basic.Alloc: lambda tracer, node, op, x, *lengths: tracer.broadcast(
        x, tuple(map(int, _fixed(tracer, lengths)))
    ),
    basic.MakeVector: lambda tracer, node, op, *items: tracer.stack(items),
    basic.Join: lambda tracer, node, op, *parts: tracer.rearrange(
        lambda *a: np.concatenate(a, op.axis), parts
    ),
    Scan: lambda tracer, node, op, *inputs: scan(tracer, tracer.run, op, inputs),
}
