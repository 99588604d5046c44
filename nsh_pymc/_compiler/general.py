"""Any PyTensor graph as a C function, by way of PyTensor's own Numba backend."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Variable
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from nsh_pymc._native import compilers, jit
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import SIGNATURE, Function

# The table holds the addresses of the guard's flag and of the exception handler, then each array's address
# and shape. The address of a part of x counts from x.
_SOURCE = """
def native(x, out, size, table):
    runs = carray(pointer(table[0]), (1,), np.int64)[0] == 0
    for i in range({width}):
        runs &= np.isfinite(x[i])
    if runs:
        whole = carray(x, ({width},))
        succeeded, results = attempt(graph, (whole, {arrays}), table[1])
        if succeeded:
            if size == 0:
                return results[0].item()
            if size == {size}:
                start = 0
{copies}
                return results[0].item()
            attempt(wrong_size, (), table[1])
    for i in range(size):
        out[i] = np.nan
    return np.nan
"""
_COPY = """
                vector_{number} = results[{number}].ravel()
                for i in range(vector_{number}.size):
                    out[start + i] = vector_{number}[i]
                start += vector_{number}.size
"""
_OWN_CODE = sha256(
    b"".join(Path(f).read_bytes() for f in (__file__, jit.__file__, compilers.__file__))
).hexdigest()


@numba.njit
def _wrong_size() -> None:
    raise ValueError("The shape of a variable depends on the parameters' values, so it cannot be recorded.")


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), codegen


@intrinsic
def _attempt(context: Any, function: Any, arguments: Any, handler: Any) -> Any:
    """``True, function(*arguments)``; or False, after giving the exception to the object at `handler`.

    An exception cannot cross a C call. Numba's own `except` discards it, and crashes on one from Python code.
    """
    called = function.get_call_type(context, arguments.types, {})
    compiled = function.dispatcher.overloads[called.args]

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        context.add_linking_libs([compiled.library])
        is_variadic = inspect.getfullargspec(function.dispatcher.py_func).varargs
        values = [args[1]] if is_variadic else cgutils.unpack_tuple(builder, args[1], len(arguments))
        status, result = context.call_internal_no_propagate(builder, compiled.fndesc, called, values)
        with builder.if_then(status.is_error, likely=False):
            python = context.get_python_api(builder)
            lock = python.gil_ensure()
            context.call_conv.raise_error(builder, python, status)
            fetch = ir.FunctionType(python.pyobj, [])
            error = builder.call(python._get_function(fetch, "PyErr_GetRaisedException"), [])
            python.decref(python.call_function_objargs(builder.inttoptr(args[2], python.pyobj), [error]))
            python.decref(error)
            python.err_clear()
            python.gil_release(lock)
        return context.make_tuple(builder, signature.return_type, [status.is_ok, result])

    return numba.types.Tuple([numba.types.boolean, called.return_type])(function, arguments, handler), codegen


def _handle(guard: Guard, note: str | None, error: BaseException) -> None:
    is_numerical = isinstance(error, np.linalg.LinAlgError | ArithmeticError) and not error.__traceback__
    if note:
        error.add_note(note)
    if note or not is_numerical:  # Otherwise it is NaN by another name, which Numba's routines raise.
        guard.fail(error)


class General:
    """The function from `x` to `outputs`: a scalar, and arrays that are written end to end.

    It gives NaN, without running, unless `x` is finite. `parts` are more inputs, arrays of doubles that
    follow `x` in memory. `note` is as in `Native`.
    """

    def __init__(
        self,
        x: Variable,
        outputs: Sequence[Variable],
        check_bounds: bool,
        note: str | None,
        parts: Sequence[Variable] = (),
    ) -> None:
        checks = "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
        mode = get_mode("NUMBA").including(checks)
        function = pytensor.function([x, *parts], list(outputs), mode=mode, on_unused_input="ignore")
        self._shared = [spec.variable for spec in function.maker.inputs[1 + len(parts) :]]
        self._note = note
        arrays, slot = "", 2
        for variable in [*parts, *self._shared]:
            shape = "".join(f"table[{slot + 1 + axis}], " for axis in range(variable.type.ndim))
            dtype = "bool_" if variable.type.dtype == "bool" else variable.type.dtype
            start = "np.int64(whole.ctypes.data) + " * (variable in parts)
            arrays += f"carray(pointer({start}table[{slot}]), ({shape}), np.{dtype}), "
            slot += 1 + variable.type.ndim
        size = " + ".join(f"results[{i}].size" for i in range(1, len(outputs)))
        copies = "".join(_COPY.format(number=i) for i in range(1, len(outputs)))
        source = _SOURCE.format(width=x.type.shape[0], arrays=arrays, size=size, copies=copies)
        graph = function.vm.jit_fn
        key = CACHED_SRC_FUNCTIONS.get(graph.py_func)
        names = {"graph": graph, "attempt": _attempt, "pointer": _pointer, "wrong_size": _wrong_size}
        wrapper = compile_numba_function_src(
            source,
            "native",
            {"__name__": __name__, "np": np, "carray": numba.carray, **names},
            cache_key=key and sha256((key + source + __name__ + _OWN_CODE).encode()).hexdigest(),
        )
        options: dict[str, Any] = jit.OPTIONS | {"cache": key is not None}
        self._compiled: Any = numba.cfunc(SIGNATURE, **options)(wrapper)

    def bind(
        self, guard: Guard, data: Mapping[Variable, np.ndarray], parts: Sequence[tuple[int, ...]] = ()
    ) -> Function:
        """Each of `parts` is the offset of one from the start of x, in bytes, and then its shape."""
        arrays = [np.asarray(data[v], v.dtype, order="C") for v in self._shared]
        handler = partial(_handle, guard, self._note)
        entries = chain(*parts, *((array.ctypes.data, *array.shape) for array in arrays))
        table = np.array([guard.failed.ctypes.data, id(handler), *entries], np.int64)
        guard.hold(self, arrays, table, handler)
        return Function(self._compiled.address, table.ctypes.data)
