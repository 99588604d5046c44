"""A search for mass beyond the reach of the warm-up's chains, which no check of their draws could show."""

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp

from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.climb import survey
from nsh_pymc._adaptation.kernels.state import Chain, Fit
from nsh_pymc._adaptation.loops import Draws
from nsh_pymc._native.target import Target

_SPAN = 6.0  # The outer radius of the search over the inner.


def unvisited_mass(target: Target, fit: Fit, chain: Chain, pilot: Draws, rng: np.random.Generator) -> float:
    """The share of the posterior in a shell outside both the pilot and all but 1e-4 of the fit.

    It is found by importance sampling, with uniform directions and log-uniform radii. So it sees a wide
    component under a Gaussian core, and seldom a thin ridge. The largest weight is left out, since it alone
    often overstates a tail that the chains handle well.
    """
    d = len(fit.mean)
    count = 192 if d <= 512 else 32
    radii2 = (fits.whiten(fit, pilot.x[:, :d]) ** 2).sum(1)
    radii = np.sqrt(max(radii2.max(), chdtri(d, 1e-4))) * _SPAN ** ((np.arange(count) + 0.5) / count)
    z = rng.standard_normal((count, d))
    x, logp = np.tile(pilot.x[-1], (count, 1)), np.empty(count)
    x[:, :d] = fits.colour(fit, z * (radii / np.linalg.norm(z, axis=1))[:, None])
    survey(target, fit, chain, x, np.empty((count, 0)), logp)

    # Both masses are in units of the unit sphere's area. That within is exact for a Gaussian, else too large.
    weights = np.sort(np.nan_to_num(logp, nan=-np.inf) + d * np.log(radii))[:-1]
    beyond = logsumexp(weights) + np.log(np.log(_SPAN) / count)
    within = np.mean(pilot.logp + radii2 / 2) + (d / 2 - 1) * np.log(2) + gammaln(d / 2)
    return float(np.exp(beyond - np.logaddexp(beyond, within)))
