"""The functions of a draw and its gradient whose mean is zero.

By Stein's (1972) identity, ``h (a·g) + a·∇h`` has mean zero for any direction a and any smooth h, where g is
the gradient of the log density. These are the zero-variance control variates of Mira, Solgi and Imparato
(2013). All their polynomials would be too many, so each output gets those in a few coordinates: its own, u,
with the score s along it; some `partners`, v, with scores t; and the radius.

A polynomial that was fitted in the bulk can be wild in the tails. So the higher terms are those of the
density times a taper, each multiplied by that taper. Their mean is still zero, and they vanish far out.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import jit, kernel

GAUSSIAN_TERMS, OWN_TERMS, PARTNER_TERMS = 2, 10, 9
"""The first two are all that a linear output of a Gaussian needs. They alone are not tapered."""

_SATURATION = 6.0  # In sds. Powers level off here, so that no term has a heavier tail than its score.


def lowest_order(moment: int, partners: int) -> list[int]:
    """The places of the scores s and t, for moment 0, or of those times u, for moment 1."""
    return [moment, *range(OWN_TERMS + 2 * moment, OWN_TERMS + PARTNER_TERMS * partners, PARTNER_TERMS)]


class Common(NamedTuple):
    """What every output uses, with the draws last.

    `radial` is the term for the field z, and `radius` is |z|², less its mean and over its sd, `spread`.
    `lengths` holds the squared length of each partner's direction. The gradient of the `taper`'s logarithm
    is ``-pull z``, and all scores include it.
    """

    v: np.ndarray
    t: np.ndarray
    lengths: np.ndarray
    radial: np.ndarray
    radius: np.ndarray
    spread: float
    taper: np.ndarray
    pull: np.ndarray


@kernel
def _softened(x: float) -> tuple[float, float]:
    """x (1 + (x/k)⁴)^(-1/4), which levels off at the saturation k; and its derivative."""
    square = (x / _SATURATION) * (x / _SATURATION)
    inverse = 1 / (1 + square * square)
    factor = np.sqrt(np.sqrt(inverse))
    return x * factor, factor * inverse


@kernel
def _fill(u: np.ndarray, s: np.ndarray, overlaps: np.ndarray, common: Common, out: np.ndarray) -> None:
    """Write to `out` (term, draw) the terms h (a·g) + a·∇h of one output, given its u and s (draw,).

    With w, y and r the softened u, v and radius, the pairs of a direction a and a function h are:

    - the output's direction, with 1 and u (first without the taper), w², w³, r and w r;
    - the radial field z, with 1 and w;
    - each partner's direction, with 1, v, u, w², y² and w y;
    - the output's direction again, with each partner's v, y² and w y.

    `overlaps` holds the product of the output's direction with each partner's, and last with itself.
    """
    length = overlaps[-1]
    for i in range(u.size):
        w, dw = _softened(u[i])
        r, dr = _softened(common.radius[i])
        dr *= 2 * u[i] / common.spread
        out[0, i] = s[i] + common.pull[i] * u[i]
        out[1, i] = u[i] * out[0, i] + length
        out[2, i] = s[i]
        out[3, i] = u[i] * s[i] + length
        out[4, i] = w * (w * s[i] + 2 * dw * length)
        out[5, i] = w * w * (w * s[i] + 3 * dw * length)
        out[6, i] = common.radial[i]
        out[7, i] = w * common.radial[i] + dw * u[i]
        out[8, i] = r * s[i] + dr
        out[9, i] = w * out[8, i] + r * dw * length
    for k in range(len(common.v)):
        first, overlap, own = OWN_TERMS + PARTNER_TERMS * k, overlaps[k], common.lengths[k]
        for i in range(u.size):
            v, t = common.v[k, i], common.t[k, i]
            w, dw = _softened(u[i])
            y, dy = _softened(v)
            out[first, i] = t
            out[first + 1, i] = v * t + own
            out[first + 2, i] = u[i] * t + overlap
            out[first + 3, i] = v * s[i] + overlap
            out[first + 4, i] = w * (w * t + 2 * dw * overlap)
            out[first + 5, i] = y * (y * t + 2 * dy * own)
            out[first + 6, i] = y * (y * s[i] + 2 * dy * overlap)
            out[first + 7, i] = y * (w * s[i] + dw * length) + w * dy * overlap
            out[first + 8, i] = w * (y * t + dy * own) + y * dw * overlap
    for term in range(GAUSSIAN_TERMS, len(out)):
        for i in range(u.size):
            out[term, i] *= common.taper[i]


@jit
def fill(u: np.ndarray, s: np.ndarray, overlaps: np.ndarray, common: Common, out: np.ndarray) -> None:
    """One output's terms, as `out` (term, draw)."""
    _fill(u, s, overlaps, common, out)


@jit
def combine(
    u: np.ndarray,
    s: np.ndarray,
    overlaps: np.ndarray,
    common: Common,
    coefficients: np.ndarray,
    terms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` (moment, output, draw) the terms times `coefficients` (moment, output, term)."""
    for j in range(len(u)):
        _fill(u[j], s[j], overlaps[j], common, terms)
        for moment in range(len(out)):
            for term in range(len(terms)):
                coefficient = coefficients[moment, j, term]
                if coefficient != 0:
                    for i in range(terms.shape[1]):
                        out[moment, j, i] += coefficient * terms[term, i]
