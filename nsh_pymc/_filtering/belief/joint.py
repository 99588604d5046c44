"""The target of one time step: the model's density times one Gaussian belief about the previous state.

A position is w = (v, u). The model reads v, the offsets of its free variables, and the previous state
``mean + factor @ u``, where u is standard normal. Without propagation there is no u. With linear dynamics
there is no v, and `mean` and `factor` describe the prediction. Each evaluation fills a *row*: the model's
outputs, of which the scores of learned parameters come last, and then the gradient with respect to w.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from nsh_pymc._native.jit import callback, kernel
from nsh_pymc._native.linalg import add, combine, dot, project
from nsh_pymc._native.target import SIGNATURE, Function, Target, call


class Joint(NamedTuple):
    """`tangent` (u, parameter) is the gradient in u of the scores of all earlier steps.

    Each of the first `depth` rows (a, b) of `windows` multiplies the density by exp(-(a·w - b)²/2).
    """

    model: Function
    mean: np.ndarray
    factor: np.ndarray
    tangent: np.ndarray
    argument: np.ndarray
    row: np.ndarray
    windows: np.ndarray
    depth: np.ndarray


class ChainAxes(NamedTuple):
    """The chain's coordinates z, as ``w = origin + z @ axes``."""

    origin: np.ndarray
    axes: np.ndarray
    w: np.ndarray


@kernel
def set_argument(joint: Joint, w: np.ndarray) -> None:
    """Give the model what it reads at `w`."""
    offsets = joint.argument.size - joint.mean.size
    u = w[offsets:]
    for i in range(offsets):
        joint.argument[i] = w[i]
    for i in range(joint.mean.size):
        joint.argument[offsets + i] = joint.mean[i] + dot(u[: min(i + 1, u.size)], joint.factor[i])


@kernel
def evaluate(joint: Joint, w: np.ndarray) -> float:
    """The log density, or -inf if anything in the row is not finite.

    It is log p(v, y | mean + factor @ u) - |u|² / 2, less the windows' terms.
    """
    mean, factor, tangent, windows = joint.mean, joint.factor, joint.tangent, joint.windows
    argument, row = joint.argument, joint.row
    offsets, carried = argument.size - mean.size, len(tangent)
    u, gradient = w[offsets:], row[row.size - argument.size :]
    set_argument(joint, w)
    logp = call(joint.model, argument, row)

    by_state, scores = gradient[offsets:], row[row.size - argument.size - tangent.shape[1] :]
    for i in range(carried):
        # An exact state may be at a pole.
        derivative = by_state[i] if factor[i, i] or np.isfinite(by_state[i]) else 0.0
        by_state[i] = -u[i]
        add(derivative, factor[i], by_state[: i + 1])
        logp -= u[i] ** 2 / 2
        add(u[i], tangent[i], scores[: tangent.shape[1]])
    for k in range(joint.depth[0]):
        gap = dot(w, windows[k]) - windows[k, w.size]
        logp -= gap**2 / 2
        add(-gap, windows[k], gradient[: w.size])
    total = logp
    for i in range(w.size):
        total += gradient[i]
    return logp if np.isfinite(total) else -np.inf


@intrinsic
def _pointer(context: Context, address: Type) -> tuple[Signature, Callable[..., ir.Value]]:
    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), codegen


pointer: Any = _pointer


def _along_axes(z: Any, gradient: Any, d: int, table: Any) -> float:
    """`table` is laid out by `as_target`."""
    width = table[2]
    size = table[3]
    inputs = table[4]
    carried = table[5]
    learned = table[6]
    windows = table[7]
    joint = Joint(
        model=Function(table[0], table[1]),
        mean=numba.carray(pointer(table[8]), (inputs,), np.float64),
        factor=numba.carray(pointer(table[9]), (inputs, inputs), np.float64),
        tangent=numba.carray(pointer(table[10]), (carried, learned), np.float64),
        argument=numba.carray(pointer(table[11]), (size,), np.float64),
        row=numba.carray(pointer(table[12]), (width,), np.float64),
        windows=numba.carray(pointer(table[13]), (windows, d + 1), np.float64),
        depth=numba.carray(pointer(table[14]), (1,), np.int64),
    )
    origin = numba.carray(pointer(table[15]), (d,), np.float64)
    axes = numba.carray(pointer(table[16]), (d, d), np.float64)
    w = numba.carray(pointer(table[17]), (d,), np.float64)
    combine(origin, numba.carray(z, (d,)), axes, w)
    logp = evaluate(joint, w)
    project(axes, joint.row[width - size :], numba.carray(gradient, (d,)))
    return logp


def as_target(joint: Joint, chain_axes: ChainAxes) -> tuple[Target, object]:
    """The joint density in the chain's coordinates, and an object to hold while it is in use."""
    sizes = joint.row.size, joint.argument.size, joint.mean.size, *joint.tangent.shape, len(joint.windows)
    table = np.array(
        [*joint.model, *sizes, *(array.ctypes.data for array in (*joint[1:], *chain_axes))], np.int64
    )
    function = Function(callback(_along_axes, SIGNATURE).address, table.ctypes.data)
    return Target(function, function), table
