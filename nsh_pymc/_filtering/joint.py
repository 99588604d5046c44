"""The target of one time step: the model's density times the Gaussian belief about the previous state.

A position is w = (v, u). The model reads v, its free variables, and the previous state ``mean + factor @ u``,
where u is standard normal. Without propagation there is no u. Each evaluation fills a *row*: the model's
outputs, of which the scores of learned parameters come last, and then the gradient with respect to w.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from nsh_pymc._native.jit import callback, kernel
from nsh_pymc._native.linalg import combine, project
from nsh_pymc._native.target import SIGNATURE, Function, Target, call


class Joint(NamedTuple):
    """`tangent` (u, parameter) is the slope in u of the scores of all earlier steps."""

    model: Function
    mean: np.ndarray
    factor: np.ndarray
    tangent: np.ndarray
    argument: np.ndarray
    row: np.ndarray


class Frame(NamedTuple):
    """The chain's coordinates z, as ``w = origin + z @ axes``."""

    origin: np.ndarray
    axes: np.ndarray
    w: np.ndarray


@kernel
def evaluate(joint: Joint, w: np.ndarray) -> float:
    """The log density, or -inf if anything in the row is not finite."""
    model, mean, factor, tangent, argument, row = joint
    free, carried = argument.size - mean.size, len(tangent)
    for i in range(free):
        argument[i] = w[i]
    for i in range(mean.size):
        total = mean[i]
        for j in range(min(i + 1, carried)):
            total += factor[i, j] * w[free + j]
        argument[free + i] = total
    logp = call(model, argument, row)

    slopes = row[row.size - mean.size :]
    scores = row[row.size - argument.size - tangent.shape[1] :]
    for j in range(carried):
        u = w[free + j]
        logp -= u * u / 2
        total = -u
        if factor[j, j]:  # A state that is known exactly may lie where its slope is infinite.
            for i in range(j, carried):
                total += factor[i, j] * slopes[i]
        slopes[j] = total
        for i in range(tangent.shape[1]):
            scores[i] += u * tangent[j, i]
    total = logp
    for i in range(row.size - argument.size, row.size - mean.size + carried):
        total += row[i]
    return logp if np.isfinite(total) else -np.inf


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), codegen


pointer: Any = _pointer


def _in_frame(z: Any, gradient: Any, d: int, table: Any) -> float:
    width, size, c, carried, learned = table[2], table[3], table[4], table[5], table[6]
    joint = Joint(
        Function(table[0], table[1]),
        numba.carray(pointer(table[7]), (c,), np.float64),
        numba.carray(pointer(table[8]), (c, c), np.float64),
        numba.carray(pointer(table[9]), (carried, learned), np.float64),
        numba.carray(pointer(table[10]), (size,), np.float64),
        numba.carray(pointer(table[11]), (width,), np.float64),
    )
    moving = size - c + carried
    origin = numba.carray(pointer(table[12]), (moving,), np.float64)
    axes = numba.carray(pointer(table[13]), (moving, moving), np.float64)
    w = numba.carray(pointer(table[14]), (moving,), np.float64)
    combine(origin, numba.carray(z, (moving,)), axes, w)
    logp = evaluate(joint, w)
    project(axes, joint.row[width - size :], numba.carray(gradient, (d,)))
    return logp


def as_target(joint: Joint, frame: Frame) -> tuple[Target, object]:
    """The joint density in the frame's coordinates, and an object to hold while it is in use."""
    sizes = joint.row.size, joint.argument.size, joint.mean.size, *joint.tangent.shape
    table = np.array([*joint.model, *sizes, *(array.ctypes.data for array in (*joint[1:], *frame))], np.int64)
    function = Function(callback(_in_frame, SIGNATURE).address, table.ctypes.data)
    return Target(function, function), table
