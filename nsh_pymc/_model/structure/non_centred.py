"""How a model turns a variable of standard noise into effects."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._model.mixed.gates import gate_of
from nsh_pymc._model.structure.slots import Reader

Clients = dict[Any, list[Any]]


class Use(NamedTuple):
    """The effects are the variable times `gain`, then summed or multiplied by `factor` along `axis`.

    `gain` broadcasts to the variable, and `factor` is lower triangular.
    """

    gain: Any = None
    axis: int | None = None
    factor: Any = None


def clients_of(model: pm.Model) -> Clients:
    """The nodes that read each part of the density, other than for its shape."""
    clients = defaultdict(list)
    for node in applys_between([], model.basic_RVs + model.potentials):
        if not isinstance(node.op, Shape | Shape_i):
            for variable in node.inputs:
                clients[variable].append(node)
    return clients


def _gain(
    reader: Reader, rv: Variable, factor: TensorVariable, axes: list[Any] | None, shape: tuple[int, ...]
) -> Any:
    """`factor` in the variable's axes, if it is positive and varies with other variables alone."""
    if not (parents := reader.parents(factor)) or rv in parents:
        return None
    values = reader.values(factor)
    if not (values > 0).all():
        return None
    if values[0].size == 1:
        return factor.reshape(())
    if axes is None or any(
        n not in (1, 1 if a == "x" else shape[a]) for a, n in zip(axes, values.shape[1:], strict=True)
    ):
        return None
    fixed = pt.specify_shape(factor, values.shape[1:])
    return fixed.dimshuffle([axes.index(a) if a in axes else "x" for a in range(len(shape))])


def _factor(reader: Reader, rv: TensorVariable, matrix: TensorVariable) -> Any:
    """`matrix`, if it is a Cholesky factor that varies with other variables alone."""
    if matrix.ndim != 2 or not (parents := reader.parents(matrix)) or rv in parents:
        return None
    values = reader.values(matrix)
    square = values.shape[1] == values.shape[2] <= reader.most_order
    return (
        matrix if square and not np.triu(values, 1).any() and (values.diagonal(0, 1, 2) > 0).all() else None
    )


def use_of(
    reader: Reader, clients: Clients, rv: TensorVariable, shape: tuple[int, ...], same_axes: bool
) -> Use:
    """Follow the variable for as long as it has one reader, and that is linear in it.

    Its coordinates have `shape`. Unless they have the `same_axes` as it, only a single gain can be read.
    """
    use, at = Use(), rv
    axes: list[Any] | None = (
        list(range(rv.ndim)) if same_axes else None
    )  # The variable's axis at each of `at`'s.
    while len(clients[at]) == 1:
        [node] = clients[at]
        op, others = node.op, [v for v in node.inputs if v is not at]
        scalar_op = getattr(op, "scalar_op", None)
        if (gate := gate_of(reader, node, at)) is not None:
            if (gain := _gain(reader, rv, gate, axes, shape)) is not None:
                use = use._replace(gain=gain if use.gain is None else use.gain * gain)
            break
        if isinstance(op, DimShuffle):
            axes = axes and [a if a == "x" else axes[a] for a in op.new_order]
        elif isinstance(op, Subtensor | AdvancedSubtensor) and node.inputs[0] is at:
            axes = None
        elif isinstance(scalar_op, ps.Mul) or (isinstance(scalar_op, ps.TrueDiv) and node.inputs[0] is at):
            for other in others:
                other = pt.as_tensor(other, allow_xtensor_conversion=True)
                factor = other if isinstance(scalar_op, ps.Mul) else 1 / other
                if (gain := _gain(reader, rv, factor, axes, shape)) is not None:
                    use = use._replace(gain=gain if use.gain is None else use.gain * gain)
        elif axes and use.axis is None and isinstance(op, CumOp) and op.mode == "add":
            if axes[op.axis or 0] == "x":
                break
            use = use._replace(axis=axes[op.axis or 0])
        elif axes and use.axis is None and isinstance(getattr(op, "core_op", op), Dot):
            on_right = node.inputs[1] is at
            factor = _factor(reader, rv, others[0] if on_right else others[0].mT)
            axis = axes[-2 if on_right else -1]
            return use if factor is None or axis == "x" else use._replace(axis=axis, factor=factor)
        elif not (isinstance(op, ViewOp | SpecifyShape) or isinstance(scalar_op, ps.Identity)):
            break
        at = node.outputs[0]
    return use
