"""The partial derivatives of each elementwise operation."""

from collections.abc import Callable

import numpy as np

from nsh_pymc._compiler.simd.nodes import Node

_ERF_FACTOR = 2 / np.sqrt(np.pi)
_LEAST_REFLECTED = 1e-6  # Below this, 1 − x keeps fewer than ten digits of x.
_SHAPE_STEP = 2e-3  # Near the fifth root of SciPy's precision, where rounding and truncation errors balance.


def _power_partials(out: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return b * a.apply("pow", b - 1), a.apply("eq", 0).select(0, a.apply("log") * out)


def _times_log(factor: Node, x: Node) -> Node:
    return factor.apply("eq", 0).select(0, factor * x.apply("log"))


def _gamma_density(shape: Node, x: Node) -> Node:
    return (_times_log(shape - 1, x) - x - shape.apply("lgamma")).apply("exp")


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    log_beta = a.apply("lgamma") + b.apply("lgamma") - (a + b).apply("lgamma")
    return (_times_log(a - 1, x) + _times_log(b - 1, 1 - x) - log_beta).apply("exp")


def _tail(op: str, args: list[Node], is_upper: Node) -> Node:
    """An incomplete gamma or beta function, or 1 minus that where `is_upper`, without a subtraction."""
    if op == "betainc":
        a, b, x = args
        return is_upper.select(b, a).apply(op, is_upper.select(a, b), is_upper.select(1 - x, x))
    shape, x = args  # The form that is not wanted returns at once from an argument of 0.
    upper = shape.apply("gammaincc" if op == "gammainc" else "gammainc", is_upper.select(x, 0))
    return is_upper.select(upper, shape.apply(op, is_upper.select(0, x)))


def _in_shape(out: Node, position: int) -> Node:
    """The derivative of an incomplete gamma or beta function f in a shape a, which has no closed form.

    Let g be the smaller of f and 1 − f. Then g′ is g times the five-point difference of log g, which is
    smooth far into the tail, on a scale of min(a, √a). The error is about 10⁻¹⁰ of g over that scale.
    """
    args, shape, is_upper = list(out.args), out.args[position], out > 0.5
    if out.op == "betainc":
        is_upper = is_upper.apply("and", args[-1] > _LEAST_REFLECTED)
    step, tails = _SHAPE_STEP * (shape < 1).select(shape, shape.apply("sqrt")), {}
    for k in range(-2, 3):
        args[position] = shape + k * step
        tails[k] = _tail(out.op, args, is_upper)
    change = 8 * (tails[1] / tails[-1]).apply("log") - (tails[2] / tails[-2]).apply("log")
    derivative = is_upper.select(-tails[0], tails[0]) * change / (12 * step)
    return (tails[2] > 0).apply("and", tails[-2] > 0).select(derivative, 0)


def _bessel_derivative(out: Node, order: Node, x: Node) -> Node:
    return ((order - 1).apply("ive", x) + (order + 1).apply("ive", x)) / 2 - _sign(x) * out


def _sign(x: Node) -> Node:
    return (x > 0) - (x < 0)


PARTIALS: dict[str, Callable[..., tuple[Node | float | tuple[Node, Node] | None, ...]]] = {
    "add": lambda out, a, b: (1, 1),
    "sub": lambda out, a, b: (1, -1),
    "mul": lambda out, a, b: (2 * a, 0) if a is b else (b, a),
    "div": lambda out, a, b: (1 / b, (out, -(1 / b))),
    "exact_mul": lambda out, a, b: (b, a),
    "exact_div": lambda out, a, b: (1 / b, (out, -(1 / b))),
    "neg": lambda out, a: (-1,),
    "spread": lambda out, a: (1,),
    "abs": lambda out, a: (_sign(a),),
    "fmod": lambda out, a, b: (1, ((out - a) / b).apply("rint")),
    "pow": _power_partials,
    "sqrt": lambda out, a: (0.5 / out,),
    "exp": lambda out, a: (out,),
    "expm1": lambda out, a: (a.apply("exp"),),
    "log": lambda out, a: (1 / a,),
    "log2": lambda out, a: (1 / np.log(2) / a,),
    "log10": lambda out, a: (1 / np.log(10) / a,),
    "log1p": lambda out, a: (1 / (1 + a),),
    "lgamma": lambda out, a: (a.apply("digamma"),),
    "erf": lambda out, a: (_ERF_FACTOR * (-(a * a)).apply("exp"),),
    "erfc": lambda out, a: (-_ERF_FACTOR * (-(a * a)).apply("exp"),),
    "erfcx": lambda out, a: (2 * a * out - _ERF_FACTOR,),
    "erfinv": lambda out, a: ((out * out).apply("exp") / _ERF_FACTOR,),
    "erfcinv": lambda out, a: ((out * out).apply("exp") / -_ERF_FACTOR,),
    "gammainc": lambda out, shape, x: (_in_shape(out, 0), _gamma_density(shape, x)),
    "gammaincc": lambda out, shape, x: (_in_shape(out, 0), -_gamma_density(shape, x)),
    "betainc": lambda out, a, b, x: (_in_shape(out, 0), _in_shape(out, 1), _beta_density(a, b, x)),
    "i0e": lambda out, a: (a.apply("i1e") - _sign(a) * out,),
    "i1e": lambda out, a: (_bessel_derivative(out, a.graph.const(1), a),),
    "ive": lambda out, order, x: (None, _bessel_derivative(out, order, x)),
    "sin": lambda out, a: (a.apply("cos"),),
    "cos": lambda out, a: (-a.apply("sin"),),
    "tan": lambda out, a: (1 + out * out,),
    "asin": lambda out, a: (1 / (1 - a * a).apply("sqrt"),),
    "acos": lambda out, a: (-1 / (1 - a * a).apply("sqrt"),),
    "atan": lambda out, a: (1 / (1 + a * a),),
    "atan2": lambda out, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda out, a: (a.apply("cosh"),),
    "cosh": lambda out, a: (a.apply("sinh"),),
    "tanh": lambda out, a: (1 - out * out,),
    "asinh": lambda out, a: (1 / (a * a + 1).apply("sqrt"),),
    "acosh": lambda out, a: (1 / (a * a - 1).apply("sqrt"),),
    "atanh": lambda out, a: (1 / (1 - a * a),),
}
"""From the result and the arguments, the derivative with respect to each argument, or None if it has none.

A pair is a product, whose factors an adjoint must take one at a time, since alone it would overflow sooner.
"""
