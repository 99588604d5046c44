"""The gamma and error functions on whole vectors."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import factorial, fsum, inf, log, pi, sqrt

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from nsh_pymc._compiler.simd.ir import Value
from nsh_pymc._compiler.simd.vector_math import SMALLEST_NORMAL, exp, log_of_normal, polynomial, unless

_STIRLING_FROM = 10  # Here, the eight Bernoulli numbers below reach double precision.
_BERNOULLI = list(enumerate(special.bernoulli(16)))[2::2]
_ERF_SERIES = [2 / sqrt(pi) * (-1) ** k / (factorial(k) * (2 * k + 1)) for k in range(13)]
_ERF_SERIES_UP_TO = 0.5  # Beyond this, 1 - erfc loses nothing.
_ERFCX_CENTRE, _ERFCX_DEGREE = 3.75, 23  # Shepherd and Laframboise's centre; later terms are below rounding.
_GAUSSIAN_LIMIT = 28.0  # Beyond this, exp(x²) is infinite and exp(-x²) is 0.


def _raised(x: Value) -> tuple[Value, Value, Value]:
    """z = x + k, large enough for Stirling's series; x (x + 1) ... (z - 1); and that product's derivative."""
    product, derivative = x, x.like(1)
    for k in range(1, _STIRLING_FROM):
        product, derivative = product * (x + k), derivative.multiply_add(x + k, product)
    is_small = x < _STIRLING_FROM
    return is_small.select(x + _STIRLING_FROM, x), is_small.select(product, 1), is_small.select(derivative, 0)


def lgamma(x: Value) -> Value:
    """Below 10, where it has its zeros, the error is a few ulp of log Γ(20): about 1e-14."""
    z, product, _ = _raised(x)
    series = polynomial((1 / z) * (1 / z), [b / (k * (k - 1)) for k, b in _BERNOULLI]) * (1 / z)
    result = (z - 0.5).multiply_add(log_of_normal(z) - 1, series + (log(2 * pi) - 1) / 2) - log_of_normal(
        product
    )
    return unless(~((x >= SMALLEST_NORMAL) & (x < inf)), result, "lgamma", x)


def digamma(x: Value) -> Value:
    z, product, derivative = _raised(x)
    series = polynomial((1 / z) * (1 / z), [b / k for k, b in _BERNOULLI]).multiply_add(1 / z, 0.5) * (1 / z)
    result = log_of_normal(z) - series - derivative / product
    return unless(~((x >= SMALLEST_NORMAL) & (x < inf)), result, "digamma", x)


@cache
def _erfcx_series() -> list[float]:
    """Of (1 + 2x) erfcx(x), in t = (x - centre) / (x + centre), as in Shepherd and Laframboise (1981).

    It is fitted at many Chebyshev points, so that SciPy's rounding errors average out. Angles are in degrees
    and sums are exact, so that the fit adds no error of its own, with or without a long double.
    """
    count = 4096
    angles = 180 * (np.arange(count) + 0.5) / count
    x = _ERFCX_CENTRE * special.cotdg(angles / 2) ** 2
    values = special.erfcx(x) * (1 + 2 * x)
    waves = special.cosdg(np.outer(np.arange(_ERFCX_DEGREE + 1), angles))
    terms = np.array([Fraction(fsum(wave * values)) * 2 / count for wave in waves])
    terms[0] /= 2
    return [float(term) for term in chebyshev.cheb2poly(terms)]


def _erfcx_of_size(x: Value) -> Value:
    t = 1 - 2 * _ERFCX_CENTRE / (abs(x) + _ERFCX_CENTRE)
    return 0.5 * polynomial(t, _erfcx_series()) / (abs(x) + 0.5)


def _exp_of_square(x: Value, sign: float) -> Value:
    """exp(±x²). As exp magnifies errors, x is split so that the square of its leading half is exact."""
    x = (abs(x) > _GAUSSIAN_LIMIT).select(_GAUSSIAN_LIMIT, x)
    high = (x.reinterpret() & -(2**27)).reinterpret()
    return exp(sign * high * high, sign * (x - high) * (x + high))


def erfcx(x: Value) -> Value:
    return (x < 0).select(2 * _exp_of_square(x, 1) - _erfcx_of_size(x), _erfcx_of_size(x))


def erfc(x: Value) -> Value:
    tail = _exp_of_square(x, -1) * _erfcx_of_size(x)
    return (x < 0).select(2 - tail, tail)


def erf(x: Value) -> Value:
    far = (1 - _exp_of_square(x, -1) * _erfcx_of_size(x)).intrinsic("copysign", x)
    return (abs(x) < _ERF_SERIES_UP_TO).select(x * polynomial(x * x, _ERF_SERIES), far)


FUNCTIONS: dict[str, Callable[..., Value]] = {f.__name__: f for f in (lgamma, digamma, erf, erfc, erfcx)}
