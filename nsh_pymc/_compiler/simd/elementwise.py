"""Code for one elementwise operation, on scalars or on vectors."""

from collections.abc import Callable
from operator import and_, invert, or_

from nsh_pymc._compiler.simd import vector_math, vector_special
from nsh_pymc._compiler.simd.ir import Value
from nsh_pymc._compiler.simd.machine import Processor

SERIES = vector_math.FUNCTIONS | vector_special.FUNCTIONS
"""The functions that have a vector form. The others call a library, lane by lane."""
_ARITHMETIC = ("add", "sub", "mul", "div")
# Without the fence, LLVM's code for Arm would fuse the product into a sum that follows.
_EXACT: dict[str, Callable[..., Value]] = {
    "exact_mul": lambda a, b: (a * b).intrinsic("arithmetic.fence"),
    "exact_div": Value.__truediv__,
}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
}
_COMPARISONS = {"lt": Value.__lt__, "le": Value.__le__, "eq": Value.eq, "ne": Value.ne}
_LOGIC: dict[str, Callable[..., Value]] = {"and": and_, "or": or_, "not": invert}


def number(value: Value) -> Value:
    return value.select(1, 0) if value.kind == "i1" else value


def _truth(value: Value) -> Value:
    return value if value.kind == "i1" else value.ne(0)


def fusable(op: str, a: Value, b: Value) -> Value:
    return a.code.pure(f"f{op} contract {a}, {b.name}", "double", a.lanes)


def elementwise(op: str, args: list[Value], processor: Processor) -> Value:
    if op in ("alias", "spread"):
        return args[0]
    if op in _LOGIC:
        return _LOGIC[op](*map(_truth, args))
    if op == "select":
        return _truth(args[0]).select(*map(number, args[1:]))
    args = [number(a) for a in args]
    if op in _ARITHMETIC:
        return fusable(op, *args)
    if op in _EXACT:
        return _EXACT[op](*args)
    if op in _COMPARISONS:
        return _COMPARISONS[op](*args)
    if op in _INTRINSICS:
        return args[0].intrinsic(_INTRINSICS[op])
    if op == "neg":
        return -args[0]
    if args[0].lanes > 1 and op in SERIES and (op != "pow" or processor.has_fma):
        return SERIES[op](*args)
    return vector_math.library(op.removesuffix("_unit"), *args)
