"""Identities that save work on elementwise operations. Known arguments of a sum or product come first."""

from collections.abc import Callable

import numpy as np

from nsh_pymc._compiler.simd.nodes import Node

_MAX_MULTIPLIED_POWER = 4  # Each multiplication rounds, so higher powers go to `pow`.


def simplify(op: str, *args: Node) -> Node | None:
    rule = _RULES.get(op)
    return (rule and rule(*args)) or _before_gathering(op, args)


def _before_gathering(op: str, args: tuple[Node, ...]) -> Node | None:
    """f(a[i], b[i]) is f(a, b)[i], which is once a group and not once a row."""
    first, *others = [a for a in args if a.size > 1] or [args[0]]
    if first.op != "gather" or first.args[0].size >= first.size:
        return None
    if any(
        a.op != "gather" or a.extra is not first.extra or a.args[0].size != first.args[0].size for a in others
    ):
        return None
    return first.graph.gather(
        first.graph.apply(op, *(a.args[0] if a.size > 1 else a for a in args)), first.extra
    )


def _add(a: Node, b: Node) -> Node | None:
    if a.equals(0):
        return b
    return a - b.args[0] if b.op == "neg" else b - a.args[0] if a.op == "neg" else None


def _sub(a: Node, b: Node) -> Node | None:
    return a if b.equals(0) else -b if a.equals(0) else a + b.args[0] if b.op == "neg" else None


def _mul(a: Node, b: Node) -> Node | None:
    if a.equals(0) or a.equals(1) or a.equals(-1):
        return a if a.equals(0) else b if a.equals(1) else -b
    if a.op == "neg" or b.op == "neg":
        return -(a.args[0] * b if a.op == "neg" else a * b.args[0])
    if a.size == 1 < b.size and b.op == "mul" and b.args[0].size == 1 and b.differentiable:
        return (a * b.args[0]) * b.args[1]
    return None


def _scaled_data(node: Node) -> tuple[Node, Node] | None:
    """The factors of a product of positive data and a scalar."""
    if node.op == "mul" and node.args[0].op == "data" and node.args[1].size == 1 < node.size:
        data, scalar = node.args
        if node.graph.tape.holds(lambda a: 0 < a.min() <= a.max() < np.inf, data.extra):
            return data, scalar
    return None


def _div(a: Node, b: Node) -> Node | None:
    """A product is quicker, but rounds twice. Where the last bit can matter, the tracer uses `exact_div`."""
    if b.equals(1):
        return a
    if factors := _scaled_data(b):
        return a * (1 / factors[0]) / factors[1]
    if a.size > 1 and (b.size == 1 or b.is_known or (b.op == "gather" and b.args[0].size < b.size)):
        return a * (1 / b)
    return None


def _signed_exp(node: Node) -> tuple[Node, Node] | None:
    """s and v, if it is a scalar s × exp(v) as a determinant is, whose logarithm must not overflow."""
    if node.op == "mul" and node.size == 1:
        for sign, power in node.args, node.args[::-1]:
            if power.op == "exp" and not (sign.differentiable or sign.is_known):
                return sign, power.args[0]
    return None


def _abs(a: Node) -> Node | None:
    if parts := _signed_exp(a):
        return parts[0].apply("abs") * parts[1].apply("exp")
    return a.args[0].apply("abs") if a.op == "neg" else None


def _log(a: Node) -> Node | None:
    if a.op == "exp":
        return a.args[0]
    if parts := _signed_exp(a):
        return parts[0].apply("log") + parts[1]
    if factors := _scaled_data(a):
        return factors[0].apply("log") + factors[1].apply("log")
    return None


def _pow(a: Node, b: Node) -> Node | None:
    if b.op != "const":
        return None
    power = b.extra
    if abs(power) == 0.5:
        return a.apply("sqrt") if power > 0 else 1 / a.apply("sqrt")
    if not (abs(power) <= _MAX_MULTIPLIED_POWER and power.is_integer()):
        return None
    if power <= 0:
        return 1 / a.apply("pow", -power) if power else a.graph.const(1)
    half = a.apply("pow", power // 2)
    return half * half * a if power % 2 else half * half


def _truth(node: Node) -> bool | None:
    """Whether a condition is true or false throughout, if the data settle it."""
    if node.is_known and node.graph.tape.holds(np.all, node.extra):
        return True
    if node.is_known and node.graph.tape.holds(lambda a: not np.any(a), node.extra):
        return False
    return None


def _select(condition: Node, a: Node, b: Node) -> Node | None:
    return a if a is b else {True: a, False: b, None: None}[_truth(condition)]


def _and(a: Node, b: Node) -> Node | None:
    if a is b:
        return a
    for this, other in (a, b), (b, a):
        if (truth := _truth(this)) is not None:
            return other if truth else a.graph.const(0)
    return None


def _or(a: Node, b: Node) -> Node | None:
    for this, other in (a, b), (b, a):
        if (truth := _truth(this)) is not None:
            return a.graph.const(1) if truth else other
    return None


def _limits(node: Node) -> tuple[float, float]:
    return (
        (node.extra, node.extra) if node.op == "const" else (0, np.inf) if node.op == "exp" else node.limits
    )


def _le(a: Node, b: Node) -> Node | None:
    """If their ranges settle the order, only NaN fails it, and so makes a parameter invalid."""
    if -np.inf < _limits(a)[1] <= _limits(b)[0] < np.inf:
        return _is_number(a).apply("and", _is_number(b))
    return None


def _is_number(node: Node) -> Node:
    """Whether an exponential or a sigmoid is not NaN, which its argument shows sooner."""
    source = node.args[0] if node.op == "exp" else node.extra[0][0] if node.op == "alias" else node
    return source.apply("eq", source)


def _lt(a: Node, b: Node) -> Node | None:
    return a.graph.const(0) if _limits(a)[0] >= _limits(b)[1] else None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
    "abs": _abs,
    "log": _log,
    "pow": _pow,
    "select": _select,
    "and": _and,
    "or": _or,
    "le": _le,
    "lt": _lt,
}
