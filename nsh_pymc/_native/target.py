"""Calls from a kernel into a model's compiled functions.

Every model is compiled to one C signature and is passed by address, so the kernels compile once for all
models.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nsh_pymc._native.jit import kernel

_VECTOR = types.CPointer(types.float64)
SIGNATURE = types.float64(_VECTOR, _VECTOR, types.int64, types.CPointer(types.int64))
"""``scalar = f(x, vector_out, len(vector_out), table)``; the table holds the data's addresses and shapes."""


class Function(NamedTuple):
    """The addresses of a function of `SIGNATURE` and of its table; 0 if there is no such function."""

    code: int = 0
    table: int = 0


class Target(NamedTuple):
    """A log density with and without its gradient. One function may serve as both."""

    with_gradient: Function
    value_only: Function


@intrinsic
def _invoke(context: Any, code: Any, x: Any, out: Any, size: Any, table: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = [context.get_value_type(kind) for kind in SIGNATURE.args]
        function = builder.inttoptr(args[0], ir.FunctionType(ir.DoubleType(), kinds).as_pointer())
        x, out, table = (builder.inttoptr(args[i + 1], kinds[i]) for i in (0, 1, 3))
        return builder.call(function, [x, out, args[3], table])

    return types.float64(code, x, out, size, table), codegen


@kernel
def call(function: Function, x: np.ndarray, out: np.ndarray) -> float:
    """Return the function's scalar and write its vector to `out`. Both arrays must be contiguous."""
    return _invoke(function.code, x.ctypes.data, out.ctypes.data, out.size, function.table)  # type: ignore


@kernel
def log_density(target: Target, x: np.ndarray, gradient: np.ndarray, n_evals: np.ndarray) -> float:
    """Evaluate and count. An empty `gradient` asks for the value alone. An infinite density counts as NaN."""
    n_evals[0] += 1
    value = call(target.with_gradient if gradient.size else target.value_only, x, gradient)
    return np.nan if value == np.inf else value
