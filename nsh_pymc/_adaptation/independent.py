"""Pilot draws with no chain, for a posterior that is nearly Gaussian.

Independent draws of the fit cost one evaluation each, where a cautious chain's cost four. Resampled by their
importance weights (Rubin 1988), they are draws of the posterior, for as long as those weights are even.
"""

import numpy as np
from scipy.special import softmax

from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Posterior
from nsh_pymc._transport.transport import Draws, Transport

_DRAWS = 200  # As many as the second window has, which give a misfit to a tenth.
_FULL_RANK, _SPARE = 128, 12  # Up to this d, there are enough for a dense fit, with so many to spare.


def from_fit(posterior: Posterior, transport: Transport, point: np.ndarray) -> Draws:
    """Points of the model that are standard normal in white coordinates, in the context of this `point`."""
    least = 2 * posterior.d + _SPARE if posterior.d <= _FULL_RANK else 0
    count = WARMUP_CHAINS * -(-max(least, posterior.afforded(_DRAWS)) // WARMUP_CHAINS)
    z = np.tile(point, (count, 1))
    z[:, : posterior.d] = posterior.rng.standard_normal((count, posterior.d))
    return warmup_chains.in_model(posterior, transport, z)


def resampled(white: Draws) -> np.ndarray:
    """The rows of such draws that systematic resampling keeps (Kitagawa 1996)."""
    weights = softmax(white.logp + np.vecdot(white.moving, white.moving) / 2)
    marks = (np.arange(len(weights)) + 0.5) / len(weights)
    return np.minimum(np.searchsorted(weights.cumsum(), marks), len(weights) - 1)
