"""What lies beyond where some chains went, which no check of their own draws could show."""

import numpy as np
from scipy.special import chdtri, gammaln

from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

_LAST_DIGITS = 1e-10  # A chain needs the six digits beyond this to measure a gradient and a curvature.
_SPAN = 6.0  # The outer radius of the search over the inner.
_GAUSSIAN_TAIL = 1e-4  # The share of a Gaussian that lies beyond the inner radius, at most.
# Beyond that d, random directions find little, and fewer are tried.
_POINTS, _WIDE, _WIDE_POINTS = 192, 512, 32
_OUTWARD = 100.0  # Over this factor, even a Cauchy density falls by nine nats.


def unvisited_mass(posterior: Posterior, transport: Transport, white: Draws) -> float:
    """The share of the posterior in a shell outside both the pilot and nearly all of a standard Gaussian.

    It is found by importance sampling, with uniform directions and log-uniform radii. So it sees a wide
    component under a Gaussian core, and seldom a thin ridge. The largest weight is left out, since it alone
    often overstates a tail that the chains handle well.
    """
    d = posterior.d
    count = posterior.afforded(_POINTS) if d <= _WIDE else _WIDE_POINTS
    radii2 = np.einsum("ni,ni->n", white.moving, white.moving)
    radii = np.sqrt(max(radii2.max(), chdtri(d, _GAUSSIAN_TAIL))) * _SPAN ** (
        (np.arange(count) + 0.5) / count
    )
    directions, z = posterior.rng.standard_normal((count, d)), np.tile(white.x[-1], (count, 1))
    z[:, :d] = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    logp = posterior.evaluate(transport, z, with_gradient=False).logp

    # Both masses are in units of the unit sphere's area. That within is exact for a Gaussian, else too large.
    weights = np.sort(np.where(np.isnan(logp), -np.inf, logp) + d * np.log(radii))[:-1]
    beyond = np.logaddexp.reduce(weights) + np.log(np.log(_SPAN) / count)
    within = np.mean(white.logp + radii2 / 2) + (d / 2 - 1) * np.log(2) + gammaln(d / 2)
    return float(np.exp(beyond - np.logaddexp(beyond, within)))


def is_improper(posterior: Posterior, pilot: Draws, extent: float, has_mode: bool) -> bool:
    """Whether the chains have run off for good, from starts of this `extent`.

    A vague proper posterior can be as wide, but it has a mode, and its density falls farther out. A plateau
    can pass for a mode too, as under complete separation, so a mode alone proves nothing. Along a flat ridge,
    as with collinear predictors, the density falls only once the ridge is thinner than its last digits.
    """
    far = posterior.options.warmup.runaway * extent
    is_far = ~(np.abs(pilot.moving).max(0) < far)
    if not (is_far.any() and has_mode):
        return bool(is_far.any())

    def falls(factors: np.ndarray) -> bool:
        x = pilot.x.copy()
        x[:, : posterior.d] *= factors
        return bool(np.mean(posterior.evaluate(Transport(), x, False).logp > pilot.logp - 1) <= 0.5)

    nudges = _LAST_DIGITS * posterior.rng.standard_normal(pilot.moving.shape)
    is_long = np.ptp(pilot.moving, axis=0) > far
    return not falls(np.where(is_far, _OUTWARD, 1)) or falls(1 + nudges * is_long)


def distances(white: Draws) -> np.ndarray:
    """Each draw's largest white coordinate, as in the statistic `distance`."""
    return np.abs(white.moving).max(1, initial=0)


def is_outside(
    logp: np.ndarray, distance: np.ndarray, seen_logp: np.ndarray, seen_distance: np.ndarray
) -> np.ndarray:
    """Which points lie where the draws that were seen never went, as far as those two statistics show.

    A narrow mode with any mass has a higher density than all that was seen, and a distant one lies farther
    out.
    """
    return ~((seen_logp.min() <= logp) & (logp <= seen_logp.max()) & (distance <= seen_distance.max()))


def some_of(is_chosen: np.ndarray, most: int) -> np.ndarray:
    """A few of the chosen rows, evenly spaced, so that a place gets them as it held the chains."""
    rows = np.flatnonzero(is_chosen)
    return np.unique(rows[((np.arange(most) + 0.5) / most * len(rows)).astype(int)]) if rows.size else rows
