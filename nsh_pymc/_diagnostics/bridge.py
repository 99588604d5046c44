"""A normalising constant by bridge sampling (Meng and Wong 1996).

Let r be the ratio of an unnormalised target to a normalised proposal. With N draws of the target and M of
the proposal, the optimal bridge gives the Z at which

    Σ over the proposal's draws of  N r / (N r + M Z)  =  Σ over the target's draws of  M Z / (N r + M Z).

Either sum counts the draws that could have come from the other side, and so measures the overlap.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, softmax

from nsh_pymc._diagnostics.correlation import autocovariance

_ROUNDING = 1e-10  # Relative. It is all the error that is left where the proposal is exact.
_MARGIN = 50.0  # In nats beyond the ratios, where one sum has vanished.


class Bridge(NamedTuple):
    """`overlap` is the effective number of terms in the poorer of the two sums."""

    log_constant: float
    standard_error: float
    overlap: float


def _autocorrelation_time(x: np.ndarray) -> float:
    """Of (chain, draw), by Geyer's (1992) initial positive sequence. To be safe, it is at least 1."""
    if x.shape[1] < 2 or not np.ptp(x) > _ROUNDING * np.abs(x).max():
        return 1.0
    covariance = autocovariance(x)
    pairs = covariance[: len(covariance) // 2 * 2].reshape(-1, 2).sum(1) / covariance[0]
    return float(max(2 * pairs[np.cumprod(pairs > 0) > 0].sum() - 1, 1))


def bridge(at_target: np.ndarray, at_proposal: np.ndarray) -> Bridge:
    """From log r at the target's draws (chain, draw), and at independent draws of the proposal.

    N is the chains' effective size, and the standard error is Frühwirth-Schnatter's (2004).
    """
    size = at_target.size / _autocorrelation_time(at_target)
    target, proposal = (r + np.log(size / at_proposal.size) for r in (at_target, at_proposal))
    if not np.isfinite(proposal).any():
        return Bridge(np.nan, np.nan, 0.0)

    def imbalance(log_z: float) -> float:
        theirs = logsumexp(log_expit(log_z - target)) + np.log(size / target.size)
        return float(logsumexp(log_expit(proposal - log_z)) - theirs)

    ends = np.append(target, proposal[np.isfinite(proposal)])
    log_z = brentq(imbalance, ends.min() - _MARGIN, ends.max() + _MARGIN)
    ours, theirs = (softmax(log_expit(gap)) for gap in (proposal - log_z, log_z - target))
    variances = ours.size * ours.var(), _autocorrelation_time(theirs) * theirs.size * theirs.var()
    overlap = 1 / max(1 / ours.size + variances[0], 1 / theirs.size + variances[1])  # Kish's (1965) size.
    return Bridge(log_z, np.hypot(np.sqrt(sum(variances)), _ROUNDING * (1 + abs(log_z))), overlap)
