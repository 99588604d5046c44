"""Pilot draws with no chain, for a posterior that is nearly Gaussian.

Independent draws of the fit cost one evaluation each, where a cautious chain's cost four. Resampled by their
importance weights (Rubin 1988), they are draws of the posterior, for as long as those weights are even.
"""

from math import ceil

import numpy as np
from scipy.special import softmax

from nsh_pymc._adaptation import fitting, laplace, warmup_chains
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._transport import forms
from nsh_pymc._transport.affine_fit import WIDENING
from nsh_pymc._transport.transport import Draws, Transport

_DRAWS = 200  # As many as the second window has, which give a misfit to a tenth.
_REFITTED_MISFIT = 0.6  # Up to this, moving a fit from the mode to the mean may make it good.


def from_fit(posterior: Posterior, transport: Transport, point: np.ndarray) -> Draws:
    """Points of the model that are standard normal in white coordinates, in the context of this `point`."""
    each = ceil(max(laplace.enough_points(posterior.d), posterior.afforded(_DRAWS)) / WARMUP_CHAINS)
    z = np.tile(point, (WARMUP_CHAINS * each, 1))
    z[:, : posterior.d] = posterior.rng.standard_normal((len(z), posterior.d))
    return warmup_chains.in_model(posterior, transport, z)


def resampled(weights: np.ndarray, count: int) -> np.ndarray:
    """The rows that systematic resampling keeps (Kitagawa 1996)."""
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.minimum(np.searchsorted(weights.cumsum(), marks), len(weights) - 1)


def fitted(
    posterior: Posterior, transport: Transport, drawn: Draws, reparametrize: bool
) -> tuple[Transport, Draws, float] | None:
    """A better transport, pilot draws, and a misfit on new draws; or None if chains are needed.

    They are not if the posterior is nearly Gaussian at the points that were `drawn` from the transport, or
    at those from its refit. A sparse layer is kept as it is, since only chains can compare forms.
    """
    near_gaussian = posterior.options.warmup.near_gaussian
    layers = "structural" if reparametrize and not forms.is_sparse(transport) else "keep"
    for most in _REFITTED_MISFIT, near_gaussian:
        white = transport.whiten(drawn)
        rows = resampled(softmax(white.logp + np.vecdot(white.moving, white.moving) / 2), len(white.x))
        if (held_out := max(fitting.misfit(white), fitting.misfit(white.rows(rows)))) > most:
            break
        transport, white = fitting.refit(posterior, drawn, transport, WIDENING, layers=layers)
        if fitting.misfit(white) > near_gaussian:
            break
        if held_out <= near_gaussian:
            return transport, drawn.rows(rows), held_out
        drawn = from_fit(posterior, transport, white.x[0])
    return None
