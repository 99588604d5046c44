"""Elementary functions on whole vectors, within a few ulp, and right for NaN, infinities and subnormals.

Each reduces its argument to a short interval, as in Cody and Waite (1980), and sums a Taylor series there, up
to the last term that a double can show. Scalars, and rare arguments, go to the C library.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from math import factorial, inf, ldexp, log, nan, sqrt

import numpy as np

from nsh_pymc._compiler.simd.ir import Value
from nsh_pymc._compiler.simd.symbols import FROM_SCIPY, PREFIX

_LN2_HIGH = ldexp(round(ldexp(log(2), 32)), -32)  # Short enough that its product with an exponent is exact.
_LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))
_MANTISSA_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS  # Adding this rounds to a whole number, and leaves that in the low bits.
_EXP_RANGE = -746.0, 710.0  # Beyond these, exp is 0 or infinite.
SMALLEST_NORMAL = 2.0**-1022
_EXP_SERIES = [1 / factorial(k) for k in range(2, 14)]
_ATANH_SERIES = [2 / k for k in range(3, 25, 2)]


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def library(name: str, *args: Value) -> Value:
    """A C function, lane by lane."""
    code, lanes = args[0].code, args[0].lanes
    scalars = [[a.lane(i) for a in args] for i in range(lanes)]
    skip_dispatch = [code.constant([0], "i32")] if name in FROM_SCIPY else []  # Cython's hidden argument.
    return code.vector([code.call(PREFIX + name, each[0], *each, *skip_dispatch) for each in scalars], lanes)


def unless(rare: Value, result: Value, name: str, *args: Value) -> Value:
    """`result`, or the library's in the lanes that are `rare`."""
    code = result.code
    rare = rare & code.active if code.active else rare
    lanes = code.pure(
        f"bitcast {code.pure(f'freeze {rare}', 'i1', rare.lanes)} to i{rare.lanes}", f"i{rare.lanes}"
    )
    place = code.variable(result)
    with code.when(lanes.ne(0)):
        place.store(rare.select(library(name, *args), result))
    return place.load("double", result.lanes)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd terms, which the processor works on together."""
    square, halves = x * x, []
    for terms in coefficients[::2], coefficients[1::2]:
        total = x.like(terms[-1])
        for term in terms[-2::-1]:
            total = total.multiply_add(square, term)
        halves.append(total)
    return halves[1].multiply_add(x, halves[0])


def _exp_parts(x: Value, correction: Value | None = None) -> tuple[Value, Value, Value]:
    """q, and two powers of 2 whose product is exp(x) / (1 + q). One power alone could overflow."""
    low, high = _EXP_RANGE
    x = (x < low).select(low, x)
    x = (x > high).select(high, x)
    n = x.multiply_add(1 / log(2), _ROUNDER) - _ROUNDER
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    r = r + correction if correction else r
    half = n.multiply_add(0.5, _ROUNDER + _BIAS)
    rest = (n + (_ROUNDER + _BIAS)) - (half - (_ROUNDER + _BIAS))
    first, second = ((part.reinterpret() << _MANTISSA_BITS).reinterpret() for part in (half, rest))
    return (r * r).multiply_add(polynomial(r, _EXP_SERIES), r), first, second


def exp(x: Value, correction: Value | None = None) -> Value:
    q, first, second = _exp_parts(x, correction)
    return q.multiply_add(first, first) * second


def expm1(x: Value) -> Value:
    q, first, second = _exp_parts(x)
    scale = first * second
    return x.eq(0).select(x, (scale < inf).select(q.multiply_add(scale, scale - 1), exp(x)))


def tanh(x: Value) -> Value:
    saturated = 20.0  # From here on, the result rounds to 1.
    grown = expm1(2 * (abs(x) > saturated).select(saturated, abs(x)))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _split(x: Value) -> tuple[Value, Value, Value]:
    """m in [√½, √2), e and 2⁻ᵉ, where x = m 2ᵉ is positive and normal."""
    bits = x.reinterpret() + (_bits(1) - _bits(sqrt(0.5)))
    m = ((bits & (2**_MANTISSA_BITS - 1)) + _bits(sqrt(0.5))).reinterpret()
    biased = bits >> _MANTISSA_BITS
    e = (biased | _bits(_ROUNDER)).reinterpret() - (_ROUNDER + _BIAS)
    return m, e, ((2 * _BIAS - biased) << _MANTISSA_BITS).reinterpret()


def _log_of_parts(f: Value, e: Value) -> Value:
    """log(2ᵉ (1 + f)), from log(1 + f) = 2 atanh(s), where s = f / (2 + f) and so 2s = f - sf."""
    s = f / (2 + f)
    excess = (s * s).multiply_add(polynomial(s * s, _ATANH_SERIES[:-1]), -f)
    return e.multiply_add(_LN2_HIGH, s.multiply_add(excess, e * _LN2_LOW) + f)


def _log_limits(x: Value, result: Value) -> Value:
    return (x > 0).select((x < inf).select(result, inf), x.eq(0).select(-inf, nan))


def log_(x: Value) -> Value:
    is_subnormal = x < SMALLEST_NORMAL
    m, e, _ = _split(is_subnormal.select(x * 2.0**_MANTISSA_BITS, x))
    return _log_limits(x, _log_of_parts(m - 1, e - is_subnormal.select(_MANTISSA_BITS, 0)))


def log_of_normal(x: Value) -> Value:
    m, e, _ = _split(x)
    return _log_of_parts(m - 1, e)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    m, e, scale = _split(rounded)
    lost = (x < 2.0**_MANTISSA_BITS).select((x - (rounded - 1)) * scale, 0)
    return x.eq(0).select(x, _log_limits(rounded, _log_of_parts((m - 1) + lost, e)))


def log1p_unit(x: Value) -> Value:
    is_large = x > sqrt(2) - 1
    return _log_of_parts(is_large.select(x.multiply_add(0.5, -0.5), x), is_large.select(1, 0))


def _exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    return a * b, a.intrinsic("fma", b, -(a * b))


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    return larger + smaller, (larger - (larger + smaller)) + smaller


def power(x: Value, y: Value) -> Value:
    """exp(y log x). As exp magnifies errors, the logarithm is a sum of two doubles (Dekker 1971)."""
    m, e, _ = _split(x)
    divisor, divisor_low = _exact_sum(m.like(2), m - 1)
    s = (m - 1) / divisor
    s_low = ((-s).intrinsic("fma", divisor, m - 1) - s * divisor_low) / divisor
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    third, third_low = _exact_product(cube, x.like(2 / 3))
    third_low += (cube_low + square_low * s) * (2 / 3) + cube * float(Decimal(2) / 3 - Decimal(2 / 3))
    tail = cube * square * polynomial(square, _ATANH_SERIES[1:]) + 2 * s_low / (1 - square)
    high, low = _exact_sum(e * _LN2_HIGH, 2 * s)
    high, lower = _exact_sum(high, third)
    high, low = _exact_sum(high, e.multiply_add(_LN2_LOW, third_low + tail) + low + lower)
    exponent, error = _exact_product(y, high)
    is_usual = (x >= SMALLEST_NORMAL) & (x < inf) & (abs(exponent) < -_EXP_RANGE[0])
    return unless(~is_usual, exp(exponent, y.multiply_add(low, error)), "pow", x, y)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log_,
    "log1p": log1p,
    "log1p_unit": log1p_unit,
    "pow": power,
}
