"""PyTensor's scalar operations, in terms of nodes."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.dist_math import I0e, I1e
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort

from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node


def maximum(a: Node, b: Node) -> Node:
    """NaN if either is. At a tie, `a` gets the gradient."""
    return (a >= b).apply("or", a.apply("ne", a)).select(a, b)


def minimum(a: Node, b: Node) -> Node:
    return (a <= b).apply("or", a.apply("ne", a)).select(a, b)


def truth(x: Node) -> Node:
    return x.apply("ne", 0)


def _decay(x: Node) -> Node:
    """The one exponential that sigmoid and softplus share, at both x and -x."""
    return (-x.apply("abs")).apply("exp")


def sigmoid(x: Node) -> Node:
    """1 / (1 + d) for x ≥ 0, and d / (1 + d) below, with d = exp(−|x|). Its derivative is their product."""
    decay = _decay(x)
    larger = 1 / (1 + decay)
    smaller = decay * larger
    result = x.graph.alias((x < 0).select(smaller, larger), (x, smaller * larger))
    result.limits = 0, 1
    return result


def _softplus(x: Node) -> Node:
    return x.graph.alias((x > 0).select(x, 0) + _decay(x).apply("log1p_unit"), (x, sigmoid(x)))


def logaddexp(a: Node, b: Node) -> Node:
    """log(eᵃ + eᵇ) = max(a, b) + log(1 + exp(−|a − b|))."""
    gap = a.apply("eq", b).select(0, a - b)  # Equal infinities have no difference.
    value = (gap > 0).select(a, b) + _decay(gap).apply("log1p_unit")
    return a.graph.alias(value, (a, sigmoid(gap)), (b, sigmoid(-gap)))


def _log1mexp(x: Node) -> Node:
    """As in Mächler (2012), "Accurately computing log(1 - exp(-|a|))"."""
    value = (x < -np.log(2)).select((-x.apply("exp")).apply("log1p"), (-x.apply("expm1")).apply("log"))
    return x.graph.alias(value, (x, -1 / (-x).apply("expm1").apply("abs")))


def _mod(a: Node, b: Node) -> Node:
    rest = a.apply("fmod", b)
    return rest.apply("ne", 0).apply("and", (rest < 0).apply("ne", b < 0)).select(rest + b, rest)


def _clip(x: Node, low: Node, high: Node) -> Node:
    result = (x < low).select(low, (x > high).select(high, x))
    if low.op == high.op == "const" and low.extra <= high.extra and result.op == "select":
        result.limits = low.extra, high.extra
    return result


def _sign(x: Node) -> Node:
    return x.graph.alias((x > 0).select(1, (x < 0).select(-1, x)))


def _named(op: str) -> Callable[..., Node]:
    return lambda first, *others: first.apply(op, *others)


_RENAMED = {"Sub": "sub", "TrueDiv": "div", "GammaLn": "lgamma", "Psi": "digamma", "RoundHalfToEven": "rint"}
_SAME = (
    "Neg Abs Pow Sqrt Exp Log Log1p Expm1 Tanh Floor Ceil Trunc Erf Erfc Erfcx LT LE EQ "
    "Erfinv Erfcinv GammaInc GammaIncC BetaInc Ive "
    "Sin Cos Tan Sinh Cosh ArcSin ArcCos ArcTan ArcTan2 ArcSinh ArcCosh ArcTanh"
)
_FUNCTIONS: dict[type, Callable[..., Node]] = {
    **{getattr(ps, name): _named(name.lower().replace("arc", "a")) for name in _SAME.split()},
    **{getattr(ps, name): _named(op) for name, op in _RENAMED.items()},
    ps.Add: lambda *terms: reduce(add, sorted(terms, key=lambda a: (a.size > 1, not a.is_known))),
    ps.Mul: lambda *terms: reduce(mul, sorted(terms, key=lambda a: (not a.is_known, a.size > 1))),
    I0e: _named("i0e"),
    I1e: _named("i1e"),
    ps.I0: lambda x: x.apply("i0e") * x.apply("abs").apply("exp"),
    ps.I1: lambda x: x.apply("i1e") * x.apply("abs").apply("exp"),
    ps.GT: lambda a, b: a > b,
    ps.GE: lambda a, b: a >= b,
    ps.IsNan: lambda x: x.apply("ne", x),
    ps.IsInf: lambda x: x.apply("abs").apply("eq", np.inf),
    ps.NEQ: _named("ne"),
    ps.Switch: _named("select"),
    ps.Identity: lambda x: x,
    ps.Second: lambda _, x: x,
    ps.Sqr: lambda x: x * x,
    ps.Reciprocal: lambda x: 1 / x,
    ps.Log2: lambda x: x.apply("log") / np.log(2),
    ps.Log10: lambda x: x.apply("log") / np.log(10),
    ps.Exp2: lambda x: x.graph.apply("pow", 2, x),
    ps.Maximum: lambda *terms: reduce(maximum, terms),
    ps.Minimum: lambda *terms: reduce(minimum, terms),
    ps.Clip: _clip,
    ps.Sign: _sign,
    ps.Mod: _mod,
    ps.IntDiv: lambda a, b: ((a - _mod(a, b)) / b).apply("rint"),
    ps.Sigmoid: sigmoid,
    ps.Softplus: _softplus,
    ps.Log1mexp: _log1mexp,
}
_LOGICAL: dict[type, Callable[..., Node]] = {
    ps.AND: lambda *terms: reduce(_named("and"), terms),
    ps.OR: lambda *terms: reduce(_named("or"), terms),
    ps.XOR: _named("ne"),
    ps.Invert: _named("not"),
    ps.Add: lambda *terms: reduce(_named("or"), terms),
    ps.Mul: lambda *terms: reduce(_named("and"), terms),
    ps.Cast: truth,
}


_EXACT: dict[type, Callable[..., Node]] = {
    ps.Add: lambda *terms: reduce(add, terms),
    ps.Mul: lambda *terms: reduce(_named("exact_mul"), terms),
    ps.TrueDiv: _named("exact_div"),
    ps.Log2: _named("log2"),
    ps.Log10: _named("log10"),
}
"""Slower forms, which round as NumPy's do."""
_CHOOSING = ps.Switch, ps.Second, ps.Identity, ps.Maximum, ps.Minimum, ps.Clip, ps.Sign, ps.Mod


def as_type(x: Node, dtype: str) -> Node:
    """What a variable of this type holds after `x` is stored in it. Integers wrap around, as in NumPy.

    Floats stay doubles, and an int64 is taken to be within the 2⁵³ that a double holds exactly.
    """
    if dtype == "bool":
        return truth(x)
    if "int" not in dtype or dtype == "int64":
        return x
    limits = np.iinfo(dtype)
    period = 2.0**limits.bits
    return x - ((x - limits.min) * (1 / period)).apply("floor") * period


def _composite(op: ps.Composite, is_exact: bool, *inputs: Node) -> Node:
    values = dict(zip(op.inputs, inputs, strict=True))

    def read(v: Variable) -> Node:
        return inputs[0].graph.const(v.data) if isinstance(v, Constant) else values[v]

    for node in toposort(op.outputs):
        values[node.outputs[0]] = function_of(node.op, node, is_exact)(*map(read, node.inputs))
    return read(op.outputs[0])


def function_of(op: Any, node: Any, is_exact: bool = False) -> Callable[..., Node]:
    """The function that a scalar op computes in PyTensor's `node`. All arithmetic is in double precision."""
    kind, first, dtype = type(op), node.inputs[0].dtype, node.outputs[0].dtype
    if dtype == "bool" and kind in _LOGICAL:
        return _LOGICAL[kind]
    if kind is ps.Composite and op.nout == 1:
        return partial(_composite, op, is_exact)
    if "complex" in dtype or not (kind in _FUNCTIONS or kind is ps.Cast):
        raise Unsupported(str(op))
    if kind is ps.Cast:
        function = _FUNCTIONS[ps.Trunc if "float" in first and "int" in dtype else ps.Identity]
    else:
        function = _EXACT[kind] if is_exact and kind in _EXACT else _FUNCTIONS[kind]
    if "int" not in dtype or kind in _CHOOSING or (kind is ps.Cast and np.can_cast(first, dtype)):
        return function
    return lambda *inputs: as_type(function(*inputs), dtype)
