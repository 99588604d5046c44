"""One operation that our compiler does not know, which PyTensor compiles alone and our code calls."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple, cast

import pytensor
import pytensor.tensor as pt
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import ScalarType
from pytensor.tensor.subtensor import BaseSubtensor
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._compiler.evaluate import shapes_of
from nsh_pymc._compiler.general import General
from nsh_pymc._compiler.indices import Indices, names
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.tensors import Array, Tensor, shape_of
from nsh_pymc._compiler.simd.trace import Tracer
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

_LOG = logging.getLogger("nsh_pymc")
_MAX_CALLS = 3  # Each takes a second or two to compile, so with more the whole graph would be as quick.


def _part(like: Variable) -> tuple[TensorVariable, Variable]:
    """An array of doubles, and the same with the type of `like`."""
    kind = like.type
    if not isinstance(kind, DenseTensorType | ScalarType) or "complex" in kind.dtype:
        raise Unsupported("an operation on what is not a dense array of real numbers")
    part = pt.tensor(dtype="float64", shape=getattr(kind, "shape", ()))
    typed = part.astype(kind.dtype)
    return part, pt.scalar_from_tensor(typed) if isinstance(kind, ScalarType) else typed


class _Alone:
    """Functions of a flat vector that holds a flag, a node's inputs, its outputs, and their adjoints.

    `forward` reads no further than the inputs, and gives the outputs. `backward` gives the adjoints of the
    flag and the inputs. Neither runs if the flag is NaN, and both serve arrays of any length. `active` marks
    the inputs and outputs that the gradient passes through.
    """

    def __init__(self, node: Apply, active: Sequence[bool], check_bounds: bool, note: str | None) -> None:
        self._options, moving = (check_bounds, note), [v for v in node.inputs if not isinstance(v, Constant)]
        self._parts, typed = zip(*map(_part, [*moving, *node.outputs, *node.outputs]), strict=True)
        rest = iter(typed)
        self._node = node.clone_with_new_inputs([next(rest) if v in moving else v for v in node.inputs])
        self._inputs = typed[: len(moving)]
        self._outputs, self._adjoints = ([next(rest) for _ in node.outputs] for _ in range(2))
        flags = zip([*self._node.inputs, *self._node.outputs], active, strict=True)
        self._active = {v for v, flag in flags if flag and "float" in v.type.dtype}

    def _compiled(self, arrays: Sequence[Variable], parts: Sequence[Variable]) -> General:
        outputs = Indices([pt.constant(0.0), *map(pt.as_tensor, arrays)]).guarded()
        if any(isinstance(v, SharedVariable) for v in ancestors(outputs)):
            raise Unsupported(f"the gradient of {self._node.op}, which has data of its own")
        return General(pt.tensor(dtype="float64", shape=(1,)), outputs, *self._options, parts)

    @cached_property
    def forward(self) -> General:
        return self._compiled(self._node.outputs, self._parts[: len(self._inputs)])

    @cached_property
    def backward(self) -> General:
        node, active = self._node, self._active
        adjoints = {v: own for v, own in zip(node.outputs, self._adjoints, strict=True) if v in active}
        wanted = [v for v in self._inputs if v in active]
        try:
            found = pytensor.grad(None, wanted, known_grads=adjoints, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            raise Unsupported(f"the gradient of {node.op}") from None
        gradients = dict(zip(wanted, cast(list[Variable], found), strict=True))
        arrays = [pt.constant(0.0), *(gradients.get(v, pt.zeros_like(v)) for v in self._inputs)]
        # A gradient often applies its op again, whose outputs are at hand.
        again = [n for n in toposort(arrays) if n.op == node.op and n.inputs == node.inputs]
        known = {v: output for n in again for v, output in zip(n.outputs, self._outputs, strict=True)}
        return self._compiled(graph_replace(arrays, known, strict=False), self._parts)


class Foreign(NamedTuple):
    """One of the two functions, on `inputs` and `outputs` of these shapes. Calling it binds it to a guard."""

    alone: _Alone
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]
    is_backward: bool = False

    def __call__(self, guard: Guard) -> Function:
        general = self.alone.backward if self.is_backward else self.alone.forward
        shapes = self.inputs + 2 * self.is_backward * self.outputs
        starts = accumulate(map(prod, shapes), initial=1)
        return general.bind(guard, {}, [(8 * start, *s) for start, s in zip(starts, shapes, strict=False)])

    def pullback(self, node: Node, adjoint: Node) -> Node:
        graph, _ = node.graph, self.alone.backward  # It may refuse, which must happen while tracing.
        given = graph.concat([node.args[0], node, graph.spread(adjoint, node.size)])
        return graph.make("foreign", [given], node.args[0].size, self._replace(is_backward=True))


def _output_shapes(tracer: Tracer, node: Apply, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
    """Those that the op infers from its inputs' shapes and from data."""
    given = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
    values, shapes = dict(zip(given, inputs, strict=True)), []
    for shape in shapes_of(node.clone_with_new_inputs(given).outputs):
        lengths = tracer.run(shape or (), values)
        if any(isinstance(length, Tensor) for length in lengths):
            raise Unsupported("a shape that depends on parameters")
        shapes.append(tuple(int(tracer.tape.fix(length)) for length in lengths))
    return shapes


def _is_black_box(op: Op) -> bool:
    """Whether it runs a user's code."""
    op = getattr(op, "core_op", op)
    op = getattr(op, "scalar_op", op)
    if isinstance(op, HasInnerGraph):
        return any(_is_black_box(node.op) for node in toposort(op.inner_outputs))
    return isinstance(op, FromFunctionOp) or not type(op).__module__.startswith(("pytensor.", "pymc."))


class Fallback:
    """Traces `outputs`, with a call for each operation that the tracer refuses. `note` is as in `Native`."""

    def __init__(self, outputs: Sequence[Variable], check_bounds: bool, note: str | None) -> None:
        self._outputs, self._options = outputs, (check_bounds, note)
        self._compiled: dict[tuple[Apply, tuple[bool, ...]], _Alone] = {}

    @property
    def has_black_box(self) -> bool:
        return any(_is_black_box(node.op) for node, _ in self._compiled)

    def run(self, tracer: Tracer, x: Node, inputs: Mapping[Variable, Array], may_call: bool) -> list[Array]:
        reasons: list[str] = []

        def apply(node: Apply, *given: Array) -> list[Array]:
            try:
                return tracer.apply(node, *given)
            except Unsupported as refusal:
                read = names(node.inputs)
                reasons.append(f"{refusal}, applied to {read}" if read else str(refusal))
            # An op with no Python form could not be checked. A wild index must raise an error that names it.
            is_apt = type(node.op).perform is not Op.perform and not isinstance(node.op, BaseSubtensor)
            if may_call and is_apt and len(reasons) <= _MAX_CALLS:
                with suppress(Unsupported):
                    return self._call(tracer, x, node, given)
            raise Unsupported(reasons[-1])

        results = tracer.run(self._outputs, inputs, apply)
        for reason in reasons:
            _LOG.info("PyTensor compiles one operation alone, because of %s.", reason)
        return results

    def _call(self, tracer: Tracer, x: Node, node: Apply, inputs: Sequence[Array]) -> list[Array]:
        graph, shapes, used = (
            tracer.graph,
            _output_shapes(tracer, node, inputs),
            set(ancestors(self._outputs)),
        )
        if not (x.size and all(map(prod, shapes))):
            raise Unsupported("an empty array")
        active = (
            *(isinstance(a, Tensor) and tracer.flat(a).differentiable for a in inputs),
            *(v in used for v in node.outputs),
        )
        if (node, active) not in self._compiled:
            self._compiled[node, active] = _Alone(node, active, *self._options)
        arrays = [a for v, a in zip(node.inputs, inputs, strict=True) if not isinstance(v, Constant)]
        flag = graph.alias(graph.sum(x - x, x.size))  # A user's op never sees a point that is not finite.
        given = graph.concat(
            [flag, *(graph.spread(tracer.flat(a), n) for a in arrays if (n := prod(shape_of(a))))]
        )
        foreign = Foreign(self._compiled[node, active], tuple(map(shape_of, arrays)), tuple(shapes))
        ends = [0, *accumulate(map(prod, shapes))]
        result = graph.make("foreign", [given], ends[-1], foreign)
        return [
            Tensor(s, graph.slice(result, a, b - a)) for s, (a, b) in zip(shapes, pairwise(ends), strict=True)
        ]
