"""A monotone warp of single coordinates, for skew and for heavy or light tails."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, exprel, ndtr, ndtri

from nsh_pymc._native.jit import compiled
from nsh_pymc._transport.proposal import AUTOCORRELATION, Proposal, View

KNOTS = 25
"""So many that the kinks between them are far smaller than a leapfrog step's own error."""

_BINS = 14  # Of the draws, at even steps of their normal scores.
_BEYOND = 3  # The draws outside the outermost bins.
_DEGREE = 4  # The highest of the polynomial. The first degree is skew, and the second is the tails' weight.
_EVIDENCE = 3.0  # The chi-square that each degree must save, beside that for the choice among coordinates.
# Minus a coordinate's covariance with its gradient is 1 (Stein 1981), unless its density ends at a boundary.
_STEIN = 0.6
_MOST_SQUEEZE = 4.0  # Of T' there. A uniform law's boundaries then lie just beyond two sds.


class Warp(NamedTuple):
    """``x = T(z)`` for some `coordinates`, where log T' is linear between even knots from -span to span.

    Each other array is (coordinate, piece), with a piece beyond each outer knot, and describes a piece at the
    knot where it starts: T, T', its logarithm, and the rate at which that grows. The rate never falls
    outward in the outer pieces, so T covers the whole line.
    """

    coordinates: np.ndarray
    span: float
    value: np.ndarray
    slope: np.ndarray
    log_slope: np.ndarray
    rate: np.ndarray
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        total, gap = 0.0, 2 * self.span / (KNOTS - 1)
        for j in range(self.coordinates.size):
            i = self.coordinates[j]
            place = (z[i] + self.span) / gap + 1
            piece = int(min(place, KNOTS)) if place > 0 else 0
            offset, rate = z[i] + self.span - gap * max(piece - 1, 0), self.rate[j, piece]
            growth = np.expm1(rate * offset)
            x[i] = self.value[j, piece] + self.slope[j, piece] * (growth / rate if rate else offset)
            self.scratch[j, 0], self.scratch[j, 1] = self.slope[j, piece] * (1 + growth), rate
            total += self.log_slope[j, piece] + rate * offset
        return total

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        for j in range(self.coordinates.size):
            i = self.coordinates[j]
            gradient[i] = gradient[i] * self.scratch[j, 0] + self.scratch[j, 1]

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        gap = 2 * self.span / (KNOTS - 1)
        for j in range(self.coordinates.size):
            i, piece = self.coordinates[j], 0
            for knot in range(1, KNOTS + 1):
                piece += x[i] >= self.value[j, knot]
            rise, rate = (x[i] - self.value[j, piece]) / self.slope[j, piece], self.rate[j, piece]
            z[i] = gap * max(piece - 1, 0) - self.span + (np.log1p(rate * rise) / rate if rate else rise)

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a warp of {name(self.coordinates)} for skew and tails"


def warp(coordinates: np.ndarray, span: float, median: np.ndarray, log_slope: np.ndarray) -> Warp:
    """From T(0) and log T' at each knot, (coordinate, knot)."""
    gap = 2 * span / (KNOTS - 1)
    rate = np.diff(log_slope) / gap
    rises = np.exp(log_slope[:, :-1]) * gap * exprel(rate * gap)
    value = np.cumsum(np.hstack([np.zeros((len(rate), 1)), rises]), axis=1)
    value += (median - value[:, KNOTS // 2])[:, None]
    value, log_slope = (np.hstack([array[:, :1], array]) for array in (value, log_slope))
    rate = np.hstack([np.minimum(rate[:, :1], 0), rate, np.maximum(rate[:, -1:], 0)])
    value, log_slope, rate = map(np.ascontiguousarray, (value, log_slope, rate))
    return Warp(coordinates, span, value, np.exp(log_slope), log_slope, rate, np.empty((len(rate), 2)))


class _Design(NamedTuple):
    """The regression of log spacings on orthonormal polynomials of the normal score."""

    ranks: np.ndarray
    span: float
    expected: np.ndarray
    projection: np.ndarray
    at_knots: np.ndarray


@cache
def _design(count: int) -> _Design:
    span = -ndtri(_BEYOND / count)
    ranks = np.unique(np.round(ndtr(np.linspace(-span, span, _BINS + 1)) * (count - 1)).astype(int))
    scores, sizes = ndtri((ranks + 0.625) / (count + 0.25)), np.diff(ranks)  # Blom's plotting positions.
    root = np.sqrt(sizes / AUTOCORRELATION)[:, None]
    powers = np.vander((scores[1:] + scores[:-1]) / 2, _DEGREE + 1, increasing=True)
    basis, triangle = np.linalg.qr(root * powers)
    # The polynomial is known only between the middles of the outer bins.
    span = float(scores[-2:].mean())
    at_knots = np.vander(np.linspace(-span, span, KNOTS), _DEGREE + 1, increasing=True)
    expected = np.log(np.diff(scores)) + digamma(sizes) - np.log(sizes)
    return _Design(ranks, span, expected, root * basis, np.linalg.solve(triangle.T, at_knots.T))


def propose(view: View) -> Iterator[Proposal]:
    """Fit log T' to the logarithms of the spacings between quantiles (Pyke 1965).

    Their errors are independent, with known variance however heavy the tails, so a chi-square chooses each
    coordinate's degree. A coordinate of degree 0 is left alone.

    At a hard boundary the quantiles close up just as in a light tail, but the gradient does not grow. A warp
    that squeezed there would put the gap between the last draw and the boundary beyond the chains' reach.
    """
    x = view.draws.moving
    design = _design(len(x))
    ordered = np.sort(np.ascontiguousarray(x.T))
    spacings = np.diff(ordered[:, design.ranks])
    usable = (spacings > 0).all(1)
    terms = (np.log(np.where(usable[:, None], spacings, 1)) - design.expected) @ design.projection
    saved = np.cumsum(terms[:, 1:] ** 2 - _EVIDENCE, axis=1) - 2 * np.log(x.shape[1])
    chosen = np.flatnonzero(usable & (saved.max(1) > 0))
    if chosen.size:
        degrees = 1 + saved[chosen].argmax(1)
        log_slope = (terms[chosen] * (np.arange(_DEGREE + 1) <= degrees[:, None])) @ design.at_knots
        if view.posterior.has_gradient:
            is_walled = -np.mean((x - x.mean(0)) * view.draws.gradient, axis=0)[chosen, None] < _STEIN
            least = log_slope[:, [KNOTS // 2]] - np.log(_MOST_SQUEEZE)
            log_slope = np.where(is_walled, np.maximum(log_slope, least), log_slope)
        layer = warp(chosen, design.span, ordered[chosen, len(x) // 2], log_slope)
        yield Proposal((layer,), degrees.sum())
