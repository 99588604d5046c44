"""The vector functions against NumPy's extended precision, or SciPy."""

import math

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from nsh_pymc._compiler.native import Native
from nsh_pymc._compiler.simd import program
from nsh_pymc._compiler.simd.machine import processor

RNG = np.random.default_rng(0)
TINY, HUGE = np.finfo(float).smallest_subnormal, np.finfo(float).max
EDGES = np.array(
    [
        0,
        TINY,
        1e-310,
        2.0**-1022,
        1e-17,
        0.5,
        1,
        2,
        3,
        709.78,
        709.79,
        745.1,
        746,
        2.0**53,
        HUGE,
        np.inf,
        np.nan,
    ]
)
SIZES = np.r_[
    EDGES,
    10 ** RNG.uniform(-323, 308, 5000),
    10 ** RNG.uniform(-3, 3, 20_000),
    RNG.uniform(0, 2, 20_000),
    1 + RNG.normal(0, 1e-6, 100),
]
POINTS = np.r_[SIZES, -SIZES]
IS_EXTENDED = np.finfo(np.longdouble).eps < np.finfo(float).eps  # It is not on Windows and Apple Silicon.
ROUNDING = 0 if IS_EXTENDED else 2  # The reference's own, in ulp.

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["this processor", "no extensions"], autouse=True)
def _processor(request, monkeypatch):
    if request.param == "no extensions":
        monkeypatch.setattr(program, "processor", lambda: processor()._replace(name="generic", features=""))


def vectorised(evaluate, function, *columns):
    x = pt.vector(shape=(sum(map(len, columns)),))
    size = len(columns[0])
    native = Native(x, 0.0, function(*(x[i * size : (i + 1) * size] for i in range(len(columns)))))
    result = evaluate(native, np.concatenate(columns), size)[1]
    assert native.refusal is None
    return result


def ulps(found, exact):
    rounded = exact.astype(float)
    is_finite = np.isfinite(rounded) & (abs(rounded) < HUGE)
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    return np.max(abs(found - exact)[is_finite] / np.spacing(abs(rounded[is_finite])))


@pytest.mark.parametrize(
    ("function", "exact", "limit"),
    [
        (pt.exp, np.exp, 1.5),
        (pt.log, np.log, 1.5),
        (pt.log1p, np.log1p, 2),
        (pt.expm1, np.expm1, 2.5),
        (pt.tanh, np.tanh, 3.5),
        (pt.sigmoid, lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))), 3.5),
        (pt.softplus, lambda x: np.logaddexp(0, x), 3.5),
    ],
)
def test_a_few_ulp_everywhere(evaluate, function, exact, limit):
    found, expected = vectorised(evaluate, function, POINTS), exact(POINTS.astype(np.longdouble))
    assert ulps(found, expected) <= limit + ROUNDING
    assert (np.signbit(found) == np.signbit(expected))[POINTS == 0].all()


def test_powers(evaluate):
    bases = np.r_[10 ** RNG.uniform(-300, 300, 10_000), RNG.uniform(0.5, 2, 20_000)]
    powers = RNG.uniform(-750, 715, len(bases)) / np.log(bases)
    edge_bases, edge_powers = (a.ravel() for a in np.meshgrid(*[np.r_[EDGES, -EDGES]] * 2))
    x, y = np.r_[bases, edge_bases], np.r_[powers, edge_powers]
    assert ulps(vectorised(evaluate, pt.pow, x, y), x.astype(np.longdouble) ** y) <= 2 + ROUNDING


@pytest.mark.parametrize("name", ["erf", "erfc", "erfcx"])
def test_error_functions(evaluate, name):
    """SciPy's own lose digits as x² grows, so the C library is the reference where it can be."""
    with np.errstate(all="ignore"):
        erfc, wide = np.vectorize(math.erfc)(POINTS), POINTS.astype(np.longdouble)
        erfcx = np.where(POINTS > 1, special.erfcx(POINTS), np.exp(wide**2) * erfc)
    exact = {"erf": np.vectorize(math.erf)(POINTS), "erfc": erfc, "erfcx": erfcx}[name]
    points = slice(None) if IS_EXTENDED or name != "erfcx" else ~(POINTS < -1)
    assert ulps(vectorised(evaluate, getattr(pt, name), POINTS)[points], exact[points]) <= 7 + ROUNDING


@pytest.mark.parametrize(("function", "exact"), [(pt.gammaln, special.gammaln), (pt.psi, special.psi)])
def test_gamma_functions(evaluate, function, exact):
    points = POINTS[
        ~((abs(POINTS) < 2.0**-1022) & (POINTS != 0)) & ~(POINTS < -100)
    ]  # There, libraries differ.
    np.testing.assert_allclose(vectorised(evaluate, function, points), exact(points), rtol=2e-15, atol=2e-14)
