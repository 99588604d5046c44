"""PyTensor graphs as C functions that the kernels can call."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba.extending import intrinsic
from pytensor.graph.basic import Variable
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from nsh_pymc._native.guard import Guard
from nsh_pymc._native.jit import OPTIONS
from nsh_pymc._native.target import SIGNATURE, Function

# An exception cannot cross a C call: Numba would print it and return 0, a plausible log density.
_SOURCE = """
def native(x, out, size, table):
    try:
        scalar, vector = graph({arguments})
        if size == 0:
            return scalar.item()
        if size == vector.size:
            for i in range(size):
                out[i] = vector[i]
            return scalar.item()
    except Exception:
        pass
    for i in range(size):
        out[i] = np.nan
    return np.nan
"""


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), codegen


class Native:
    """A graph from one float64 vector of fixed length to a scalar and a vector, compiled once.

    The graph's shared variables (`pm.Data`), listed in `shared`, are read through a table that `bind` makes.
    """

    def __init__(self, x: Variable, scalar: Any, vector: Any = ()) -> None:
        outputs = [pt.as_tensor(scalar).astype("float64"), pt.as_tensor(vector).astype("float64")]
        function = pm.compile([x], outputs, mode="NUMBA", on_unused_input="ignore", random_seed=False)
        self.shared = [spec.variable for spec in function.maker.inputs[1:]]
        arguments, slot = [f"carray(x, ({x.type.shape[0]},))"], 0
        for variable in self.shared:
            if not isinstance(variable.type, pt.TensorType):
                raise ValueError(
                    f"The model reads {variable}, which is random or is not a dense array. Minibatches, "
                    "simulators, random deterministics and sparse shared data need PyMC's own samplers."
                )
            shape = "".join(f"table[{slot + 1 + axis}], " for axis in range(variable.ndim))
            dtype = "bool_" if variable.dtype == "bool" else variable.dtype
            arguments.append(f"carray(pointer(table[{slot}]), ({shape}), np.{dtype})")
            slot += 1 + variable.ndim
        source = _SOURCE.format(arguments=", ".join(arguments))
        graph = function.vm.jit_fn
        key = CACHED_SRC_FUNCTIONS.get(graph.py_func)
        wrapper = compile_numba_function_src(
            source,
            "native",
            {"__name__": __name__, "graph": graph, "np": np, "carray": numba.carray, "pointer": _pointer},
            cache_key=key and sha256((key + source).encode()).hexdigest(),
        )
        options: dict[str, Any] = OPTIONS | {"cache": key is not None}
        self._compiled: Any = numba.cfunc(SIGNATURE, **options)(wrapper)

    def bind(self, guard: Guard, values: Mapping[Variable, np.ndarray] | None = None) -> Function:
        """The function on the data as they are now, or on `values`. It is valid while `guard` lives."""
        values = values or {}
        arrays = [
            np.asarray(values[v] if v in values else v.get_value(borrow=True), v.dtype, order="C")
            for v in self.shared
        ]
        table = np.array([item for a in arrays for item in (a.ctypes.data, *a.shape)], np.int64)
        guard.hold(self, arrays, table)
        return Function(self._compiled.address, table.ctypes.data)
