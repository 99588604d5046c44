"""The log density as many small terms, each of which reads few discrete elements."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._model.mixed.example import Example, rebuilt


def _conditions(test: Variable) -> Iterator[Variable]:
    """Arrays that must be true throughout for the test to pass."""
    if test.owner and isinstance(test.owner.op, ScalarFromTensor | All | MakeVector):
        for part in test.owner.inputs:
            yield from _conditions(part)
    else:
        yield pt.as_tensor(test)


def _aligned(example: Example, condition: Any, value: Any) -> TensorVariable:
    """The condition for each element of `value`; or for all together, if their shapes do not match."""
    if not example.is_moving(condition) or example.is_ragged(condition) or example.is_ragged(value):
        return condition.all()
    own, whole = example.shape(condition)[: value.ndim], example.shape(value)
    if any(length not in (1, other) for length, other in zip(own[::-1], whole[::-1], strict=False)):
        return condition.all()
    if condition.ndim > value.ndim:
        condition = condition.all(tuple(range(value.ndim, condition.ndim)))
    return pt.specify_broadcastable(condition, *(axis for axis, length in enumerate(own) if length == 1))


def _with_local_checks(example: Example, graphs: Sequence[Variable], check_bounds: bool) -> list[Variable]:
    """PyMC lets one invalid parameter void a whole array, so that each element would depend on all."""

    def replace(node: Apply, inputs: list[Any]) -> Any:
        if not (isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf):
            return None
        result = inputs[0]
        for condition in (part for test in inputs[1:] for part in _conditions(test) if check_bounds):
            result = pt.switch(_aligned(example, condition, inputs[0]), result, -np.inf)
        return result.astype(inputs[0].dtype)

    return rebuilt(graphs, replace)


def _is_impossible(example: Example, graph: TensorVariable) -> bool:
    return not example.is_moving(graph) and bool(np.all(example.value(graph) == -np.inf))


def _opened(example: Example, graph: Any) -> list[Any] | None:
    """Arrays whose elements add up to those of `graph`, if it is linear in some sum; otherwise None."""
    if graph.owner is None or not example.is_moving(graph) or example.is_ragged(graph):
        return None
    op, inputs = getattr(graph.owner.op, "scalar_op", None), graph.owner.inputs

    def opened(part: TensorVariable) -> list[TensorVariable] | None:
        return _opened(example, part) if example.shape(part) == example.shape(graph) else None

    if isinstance(graph.owner.op, Sum):
        return _opened(example, inputs[0]) or [inputs[0].astype(graph.dtype)]
    if isinstance(graph.owner.op, DimShuffle):
        return _opened(example, inputs[0])
    if not isinstance(graph.owner.op, Elemwise):
        return None
    if isinstance(op, ps.Add | ps.Sub | ps.Neg) and any(found := [opened(part) for part in inputs]):
        signs = {ps.Sub: [1, -1], ps.Neg: [-1]}.get(type(op), [1] * len(inputs))
        addends = (
            parts or [pt.broadcast_to(v, example.shape(graph))]
            for v, parts in zip(inputs, found, strict=True)
        )
        return [sign * part for sign, parts in zip(signs, addends, strict=True) for part in parts]
    if isinstance(op, ps.Mul | ps.TrueDiv):
        for i in range(len(inputs) if isinstance(op, ps.Mul) else 1):
            others = inputs[:i] + inputs[i + 1 :]
            if all(prod(example.shape(v)) == 1 for v in others) and (parts := opened(inputs[i])):
                return [graph.owner.op(part, *(v.reshape(()) for v in others)) for part in parts]
    if isinstance(op, ps.Switch) and _is_impossible(example, inputs[2]) and (parts := opened(inputs[1])):
        return [*parts, pt.switch(inputs[0], 0.0, -np.inf)]
    return None


def split(example: Example, logps: Sequence[Variable], check_bounds: bool) -> list[TensorVariable]:
    """Arrays whose elements add up to those of `logps`."""
    graphs = _with_local_checks(example, logps, check_bounds)
    return [part for graph in graphs for part in _opened(example, graph) or [graph]]
