"""A search for mass beyond the reach of the warm-up's chains, which no check of their draws could show."""

import numpy as np
from scipy.special import chdtri, gammaln

from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

_SPAN = 6.0  # The outer radius of the search over the inner.
_GAUSSIAN_TAIL = 1e-4  # The share of a Gaussian that lies beyond the inner radius, at most.
# Beyond that d, random directions find little, and fewer are tried.
_POINTS, _WIDE, _WIDE_POINTS = 192, 512, 32


def unvisited_mass(posterior: Posterior, transport: Transport, white: Draws) -> float:
    """The share of the posterior in a shell outside both the pilot and nearly all of a standard Gaussian.

    It is found by importance sampling, with uniform directions and log-uniform radii. So it sees a wide
    component under a Gaussian core, and seldom a thin ridge. The largest weight is left out, since it alone
    often overstates a tail that the chains handle well.
    """
    d = posterior.d
    count, radii2 = _POINTS if d <= _WIDE else _WIDE_POINTS, np.einsum("ni,ni->n", white.moving, white.moving)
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
