"""Standardisation of coupled effects by a sparse factor that is linearised in the global parameters.

It takes two triangular solves an evaluation, where a fresh factor of a map would take dozens of gradients.
With nothing that follows, it is the preconditioner of Monnahan et al. (2026, arXiv 2603.02437).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import add, copy, dot, project
from nsh_pymc._transport.sparse import cholesky
from nsh_pymc._transport.sparse.pattern import Pattern

_SQUARINGS, _DEGREE = 10, 6  # These give an exponential to twelve digits, for arguments up to 25.


@kernel
def _levelled(log_odds: Any, centre: Any) -> tuple[Any, Any]:
    """The change from the centre in a probability's angle, over its derivative there; and its derivative.

    The probability, its root and its complement's root are all smooth in that angle, even at the bounds.
    """
    change, unit = np.sinh((log_odds - centre) / 4) / np.cosh((log_odds + centre) / 4), np.cosh(centre / 2)
    return 4 * unit * np.arctan(change), unit / np.cosh(log_odds / 2)


class Slopes(NamedTuple):
    """How a factor changes with the features ``t = loadings @ u``. Its slopes are each (feature, ...).

    u is the coordinates `others` less their `centre`. One that is `bounded` (1, or else 0) is log odds, and
    its u levels off at the bounds, as whatever depends on it does.

    `outer` and `inner` are of the logarithms of the scales on either side of the factor, and `entries` of
    what lies below its diagonal. Those three may have rows for only the first features. `shift` has a row
    for each u, and then one for each of the `monomials` (term, 3) of features, in which -1 stands for a 1.
    """

    others: np.ndarray
    centre: np.ndarray
    bounded: np.ndarray
    loadings: np.ndarray
    outer: np.ndarray
    inner: np.ndarray
    entries: np.ndarray
    monomials: np.ndarray
    shift: np.ndarray


class Work(NamedTuple):
    """The shift is linear in the `terms`. `rates` are u's derivatives, and a `bar` is the log density's."""

    features: np.ndarray
    features_bar: np.ndarray
    terms: np.ndarray
    rates: np.ndarray
    factor: np.ndarray
    outer: np.ndarray
    inner: np.ndarray
    white: np.ndarray
    effect: np.ndarray
    white_bar: np.ndarray
    scale_bar: np.ndarray


@kernel
def _combine(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for j in range(out.size):
        out[j] = 0.0
    for k in range(len(rows)):
        add(weights[k], rows[k], out)


@kernel
def _exponentiate(values: np.ndarray) -> float:
    """In place, by a series and repeated squaring, which vectorises. Return the sum of the logarithms."""
    total = 0.0
    for j in range(values.size):
        total += values[j]
        small, rise = abs(values[j]) / 2**_SQUARINGS, 0.0
        for power in range(_DEGREE, 0, -1):
            rise = (1 + rise) * small * (1 / power)
        for _ in range(_SQUARINGS):  # Of 1 + rise, whose last digits the 1 would round away.
            rise *= 2 + rise
        values[j] = 1 + rise if values[j] > 0 else 1 / (1 + rise)
    return total


@kernel
def _condition(layer: "Linearised", z: np.ndarray) -> float:
    """Fill in the scales and the factor, and put the shift in `white`. Return the log-determinant."""
    slopes, work, count, t = layer.slopes, layer.scratch, layer.slopes.others.size, layer.scratch.features
    for k in range(count):
        value, centre = z[slopes.others[k]], slopes.centre[k]
        work.terms[k], work.rates[k] = (
            _levelled(value, centre) if slopes.bounded[k] else (value - centre, 1.0)
        )
    project(slopes.loadings, work.terms, t[:-1])
    t[-1] = 1.0
    for k in range(len(slopes.monomials)):
        a, b, c = slopes.monomials[k, 0], slopes.monomials[k, 1], slopes.monomials[k, 2]
        work.terms[count + k] = t[a] * t[b] * t[c]
    _combine(work.terms, slopes.shift, work.white)
    _combine(work.features, slopes.outer, work.outer)
    _combine(work.features, slopes.inner, work.inner)
    copy(layer.factor, work.factor)
    for k in range(len(slopes.entries)):
        add(work.features[k], slopes.entries[k], work.factor[layer.places.size :])
    return layer.log_volume + _exponentiate(work.outer) + _exponentiate(work.inner)


@kernel
def _add_projections(rows: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(rows)):
        out[k] += dot(rows[k], vector)


@kernel
def _pass_back(layer: "Linearised", gradient: np.ndarray) -> None:
    """Add to `gradient` what reaches it through the shift and through the features."""
    slopes, work, count = layer.slopes, layer.scratch, layer.slopes.others.size
    t, bar = work.features, work.features_bar
    for k in range(len(slopes.monomials)):
        a, b, c = slopes.monomials[k, 0], slopes.monomials[k, 1], slopes.monomials[k, 2]
        along = dot(slopes.shift[count + k], work.white_bar)
        bar[a] += along * t[b] * t[c]
        bar[b] += along * t[a] * t[c]
        bar[c] += along * t[a] * t[b]
    for k in range(count):
        along = dot(slopes.shift[k], work.white_bar)
        for feature in range(len(slopes.loadings)):
            along += bar[feature] * slopes.loadings[feature, k]
        gradient[slopes.others[k]] += along * work.rates[k]


class Linearised(NamedTuple):
    """``x = mean + outer L'⁻¹ inner (shift + z)`` at `places`, which are in the order of elimination.

    All but the `mean` follow the `slopes`. At their centre the scales are 1, and L is the `factor`, whose
    log-determinant is minus `log_volume`. Make one with `linearised`.
    """

    places: np.ndarray
    pattern: Pattern
    factor: np.ndarray
    log_volume: float
    mean: np.ndarray
    slopes: Slopes
    scratch: Work

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        total, work = _condition(self, z), self.scratch
        for j in range(work.effect.size):
            work.white[j] += z[self.places[j]]
            work.effect[j] = work.inner[j] * work.white[j]
        cholesky.solve_transposed(self.pattern, work.factor, work.effect)
        for j in range(work.effect.size):
            x[self.places[j]] = self.mean[j] + work.outer[j] * work.effect[j]
        return total

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        places, pattern, slopes, work = self.places, self.pattern, self.slopes, self.scratch
        for k in range(work.features.size):
            work.features_bar[k] = 0.0
        for j in range(places.size):
            work.white_bar[j] = work.outer[j] * gradient[places[j]]
            work.scale_bar[j] = work.white_bar[j] * work.effect[j] + 1
        _add_projections(slopes.outer, work.scale_bar, work.features_bar)
        cholesky.solve(pattern, work.factor, work.white_bar)
        if len(slopes.entries):  # The factor has been used, so its room takes its derivatives.
            cholesky.outer_product(pattern, work.effect, work.white_bar, work.factor)
            for k in range(len(slopes.entries)):
                work.features_bar[k] -= dot(slopes.entries[k], work.factor[places.size :])
        for j in range(places.size):
            work.white_bar[j] *= work.inner[j]
            gradient[places[j]], work.scale_bar[j] = work.white_bar[j], work.white_bar[j] * work.white[j] + 1
        _add_projections(slopes.inner, work.scale_bar, work.features_bar)
        _pass_back(self, gradient)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _condition(self, x)
        work, rest = self.scratch, self.scratch.effect
        for j in range(rest.size):
            rest[j] = (x[self.places[j]] - self.mean[j]) / work.outer[j]
        cholesky.multiply_transposed(self.pattern, work.factor, rest)
        for j in range(rest.size):
            z[self.places[j]] = rest[j] / work.inner[j] - work.white[j]

    def following(self, **slopes: np.ndarray) -> "Linearised":
        """With some of its slopes replaced."""
        return linearised(self.places, self.pattern, self.factor, self.mean, self.slopes._replace(**slopes))

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a linearised sparse factor for {name(self.places)}"


def features(slopes: Slopes, x: np.ndarray) -> np.ndarray:
    """At points (row, width), with a last column of ones."""
    values = x[:, slopes.others]
    u = np.where(slopes.bounded, _levelled.py_func(values, slopes.centre)[0], values - slopes.centre)
    return np.column_stack([u @ slopes.loadings.T, np.ones(len(x))])


def still(others: np.ndarray, centre: np.ndarray, bounded: np.ndarray, pattern: Pattern) -> Slopes:
    """Slopes with which nothing changes."""
    n, count = len(pattern.begins), len(others)
    scales, entries, monomials = np.zeros((0, n)), np.zeros((0, pattern.rows.size - n)), np.zeros((0, 3), int)
    return Slopes(
        others,
        centre,
        bounded.astype(int),
        np.zeros((0, count)),
        scales,
        scales,
        entries,
        monomials,
        np.zeros((count, n)),
    )


def linearised(
    places: np.ndarray, pattern: Pattern, factor: np.ndarray, mean: np.ndarray, slopes: Slopes
) -> Linearised:
    n, slopes = len(places), Slopes._make(map(np.ascontiguousarray, slopes))
    sizes = [len(slopes.loadings) + 1] * 2 + [len(slopes.shift), len(slopes.others), factor.size] + [n] * 6
    log_volume = float(np.log(factor[:n]).sum())
    return Linearised(places, pattern, factor, log_volume, mean, slopes, Work._make(map(np.empty, sizes)))
