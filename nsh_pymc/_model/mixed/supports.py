"""Bounds on the values of discrete variables, and of the indices that are computed from them."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import _logprob
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._compiler.data import is_data
from nsh_pymc._compiler.evaluate import Program, lowered, perform, shapes_of
from nsh_pymc._model.mixed.dependence import REARRANGING
from nsh_pymc._model.mixed.example import Example, key_of
from nsh_pymc._posterior.sweep_plan import Supports

_COUNTS = pm.Poisson, pm.NegativeBinomial, pm.Geometric, pm.DiscreteWeibull
_SUCCESSES = pm.Binomial, pm.BetaBinomial
_VIEWS = ViewOp, ScalarFromTensor, TensorFromScalar
_MOVES = *REARRANGING, Subtensor, AdvancedSubtensor, *_VIEWS
_ANY = -np.inf, np.inf


def _fixed(model: pm.Model, graph: Variable, otherwise: float) -> Any:
    """The value of a bound, unless it depends on a random variable or on the state of a scan."""
    roots = (v for v in ancestors([graph]) if v.owner is None or v in model.basic_RVs)
    is_fixed = all(isinstance(v, Constant) or is_data(v) for v in roots)
    return Program(lowered([graph]))()[0] if is_fixed else otherwise


def _sources(graph: Any) -> list[Any]:
    """The graphs from whose elements this one takes its own, as a mixture or a Markov chain does."""
    op, inputs = graph.owner.op, graph.owner.inputs
    if isinstance(op, Join | MakeVector):
        return list(inputs)
    if isinstance(op, _MOVES) or type(op).__name__ == "PartialObservedRV":
        return inputs[:1]
    has_own_density = isinstance(op, CustomSymbolicDistRV) and type(op) in _logprob.registry
    if has_own_density or not isinstance(op, OpFromGraph | Scan):
        return []
    inner, number = op.fgraph.unfreeze(), graph.index
    given = zip(inner.inputs, inputs, strict=False)
    if isinstance(op, Scan):
        given = zip(op.inner_non_seqs(inner.inputs), op.outer_non_seqs(inputs), strict=True)
        [number] = op.get_oinp_iinp_iout_oout_mappings()["inner_out_from_outer_out"][number]
    return [clone_replace(inner.outputs[number], dict(given), rebuild_strict=False)]


def _declared(model: pm.Model, rv: TensorVariable) -> tuple[Any, Any, bool]:
    """What the variable's distribution says of it."""
    op = rv.owner and rv.owner.op
    if isinstance(op, pm.Bernoulli) or rv.dtype == "bool":
        return 0, 1, True
    if isinstance(op, pm.Categorical):
        [shape] = shapes_of([op.dist_params(rv.owner)[0]])
        return 0, _fixed(model, shape[-1], np.inf) - 1, True
    if isinstance(op, pm.DiscreteUniform):
        lower, upper = op.dist_params(rv.owner)
        return _fixed(model, lower, -np.inf), _fixed(model, upper, np.inf), True
    if isinstance(op, _SUCCESSES):
        return 0, _fixed(model, op.dist_params(rv.owner)[0], np.inf), False
    if isinstance(op, (*_COUNTS, pm.HyperGeometric, pm.Multinomial, pm.DirichletMultinomial)):
        return 0, np.inf, False
    if isinstance(op, TruncatedRV):
        return _fixed(model, rv.owner.inputs[-2], -np.inf), _fixed(model, rv.owner.inputs[-1], np.inf), False
    if op and (parts := [_declared(model, source) for source in _sources(rv)]):
        lows, highs, are_labels = zip(*parts, strict=True)
        return min(map(np.min, lows)), max(map(np.max, highs)), all(are_labels)
    return *_ANY, False


def lookups_in(graphs: Sequence[Variable]) -> Iterator[tuple[Apply, dict[int, Any]]]:
    """The nodes that index an array by integers, each with its indices by axis."""
    for node in toposort(graphs):
        if isinstance(node.op, Subtensor | AdvancedSubtensor):
            indices = {axis: v for axis, v in enumerate(key_of(node)) if not isinstance(v, slice)}
            if all(v.dtype != "bool" for v in indices.values()):
                yield node, indices


def _places(example: Example, graph: Variable) -> np.ndarray | None:
    """Where its elements lie in the flat vector, if it only rearranges that."""
    if graph is example.x:
        return np.arange(example.point.size)
    node = graph.owner
    if node is None or any(map(example.is_moving, node.inputs[1:])):
        return None
    if isinstance(getattr(node.op, "scalar_op", None), ps.Cast) or isinstance(node.op, _VIEWS):
        return _places(example, node.inputs[0])
    if isinstance(node.op, _MOVES) and (places := _places(example, node.inputs[0])) is not None:
        return np.asarray(
            perform(node, places, *map(example.value, node.inputs[1:]))[node.outputs.index(graph)]
        )
    return None


def read_supports(
    model: pm.Model, shapes: dict[Variable, tuple[int, ...]], example: Example, logps: Sequence[Variable]
) -> Supports:
    """`shapes` are those of the value variables in the flat vector.

    An element of unknown distribution that is used as an index is taken to be a label for that axis.
    """
    columns, is_discrete = [], []
    for value, shape in shapes.items():
        discrete = value in model.discrete_value_vars
        declared = _declared(model, model.values_to_rvs[value]) if discrete else (*_ANY, False)
        columns.append([np.broadcast_to(np.asarray(part, float), shape).ravel() for part in declared])
        is_discrete += [discrete] * len(columns[-1][0])
    low, high, is_label = np.concatenate(columns, axis=1)
    is_unknown = np.isinf(low) & np.isinf(high) & is_discrete
    for node, indices in lookups_in(logps) if is_unknown.any() else ():
        for axis, index in indices.items():
            if (places := _places(example, index)) is not None and not example.is_ragged(node.inputs[0]):
                places, last = places[is_unknown[places]], example.shape(node.inputs[0])[axis] - 1
                low[places], high[places], is_label[places] = 0, np.minimum(high[places], last), True
    return Supports(low, high, (is_label > 0) & np.isfinite(high - low))


def _through(example: Example, node: Any, ends: list[Any]) -> Any:
    """The limits of a node's output, from those of its inputs."""
    op, scalar = node.op, getattr(node.op, "scalar_op", None)
    if isinstance(scalar, ps.Add):
        return reduce(np.add, (low for low, _ in ends)), reduce(np.add, (high for _, high in ends))
    if isinstance(scalar, ps.Sub):
        return ends[0][0] - ends[1][1], ends[0][1] - ends[1][0]
    if isinstance(scalar, ps.Mul):
        return reduce(lambda a, b: _hull([p * q for p in a for q in b]), ends)
    if isinstance(scalar, ps.Switch | ps.Clip):  # One gives a branch, and the other lies within its bounds.
        return _hull([*ends[1], *ends[2]])
    if isinstance(scalar, ps.Cast | ps.Identity) or isinstance(op, _VIEWS):
        return ends[0]
    if isinstance(op, Join | MakeVector):
        join = partial(np.concatenate, axis=op.axis) if isinstance(op, Join) else np.stack
        return tuple(join(parts) for parts in zip(*ends, strict=True))
    if getattr(op, "set_instead_of_inc", False) and not any(map(example.is_moving, node.inputs[2:])):
        both, key = np.array(ends[0]), key_of(node, [None, None, *map(example.value, node.inputs[2:])])
        both[0][key], both[1][key] = ends[1]
        return both
    return (ends[0][0].min(), ends[0][1].max()) if isinstance(op, _MOVES) and ends[0][0].size else _ANY


def _hull(arrays: list[Any]) -> tuple[Any, Any]:
    return reduce(np.minimum, arrays), reduce(np.maximum, arrays)


@np.errstate(invalid="ignore")
def limits(example: Example, supports: Supports, graph: TensorVariable) -> list[np.ndarray]:
    """Lower and upper bounds on each element, by interval arithmetic on integers. NaN means unknown."""
    if not example.is_moving(graph):
        return [np.asarray(example.value(graph), float)] * 2
    ends: Any = (0, 1) if graph.dtype == "bool" else _ANY
    if (places := _places(example, graph)) is not None:
        ends = supports.low[places], supports.high[places]
    elif "int" in graph.dtype and all(
        hasattr(v, "dtype") and not example.is_ragged(v) for v in graph.owner.inputs
    ):
        ends = _through(example, graph.owner, [limits(example, supports, v) for v in graph.owner.inputs])
    return [np.broadcast_to(np.asarray(end, float), example.shape(graph)) for end in ends]
