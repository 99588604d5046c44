"""Noticing that the belief has lost the state.

Two of Page's (1954) cumulative sums compare the filter with other explanations of the observations:

- `surprise` is the log Bayes factor of a wider belief. It grows when the state has jumped, and the likelihood
  says which way.
- `lead` is the log likelihood ratio of a *rival*: a state from anywhere in the range visited so far, replaced
  once it falls behind. It grows when the likelihood is flat around the belief, and high elsewhere.

Under the model such a ratio has a mean of at most 1, so a sum passes `THRESHOLD` with a probability of at
most e^-THRESHOLD each time that it starts.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses
from nsh_pymc._filtering.belief.joint import Joint
from nsh_pymc._filtering.belief.laplace import covariance
from nsh_pymc._filtering.belief.mixture import Dynamics, GaussianSum, predict
from nsh_pymc._filtering.matrices import clip, copy_rows, fill, gather
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import call

THRESHOLD = float(np.log(1e6))

_CEILING = 1.25 * THRESHOLD  # So that a sum is back under the threshold a few steps after its cause has gone.
_PATIENCE = 30  # A rival that has not won in this many steps makes way for another.
_RANGE_SDS = 2.0  # The range visited reaches this far to either side of each belief.
_BEYOND = 0.5  # The scale of the rivals' logistic spread, in half ranges. A quarter fall outside the range.


class LossDetector(NamedTuple):
    """The two sums, the rival, how many there have been and this one's age, and the range visited."""

    rules: Rules
    surprise: np.ndarray
    lead: np.ndarray
    rival: np.ndarray
    rivals: np.ndarray
    age: np.ndarray
    low: np.ndarray
    high: np.ndarray


@kernel
def _accumulate(rules: Rules, total: np.ndarray, log_ratio: float) -> None:
    total[0] = 0.0 if np.isnan(log_ratio) else clip(rules.fading * total[0] + log_ratio, 0.0, _CEILING)


@kernel
def _wider_belief(rules: Rules, hypotheses: Hypotheses, offsets: int) -> float:
    """The log Bayes factor, which is a posterior mean of the ratio of the two priors of u.

    Along an axis where u is N(m, v), and with s = 1 - 1 / wider, that mean is
    exp(s m² / (2 (1 - s v))) / √(wider (1 - s v)). Light hypotheses are left out, as their fits end too soon.
    """
    total, shrink, d = 0.0, 1 - 1 / rules.wider, hypotheses.centre.shape[1]
    for h in range(hypotheses.used[0]):
        for j in range(offsets, d if hypotheses.log_weight[h] > -rules.negligible else 0):
            left = 1 - shrink * min(covariance(hypotheses.axes[h], j, j), 1.0)
            exponent = hypotheses.log_weight[h] + shrink * hypotheses.centre[h, j] ** 2 / (2 * left)
            total += np.exp(exponent) / np.sqrt(rules.wider * left)
    return np.log(total / (d - offsets)) if total else 0.0


@kernel
def _new_rival(detector: LossDetector, belief: GaussianSum) -> None:
    """The next point of a Kronecker sequence, so that watching leaves the filter's random numbers alone."""
    detector.rivals[0] += 1
    detector.age[0] = detector.lead[0] = 0.0
    step = 1.0
    for i in range(detector.rival.size):
        for k in range(belief.used[0]):
            if belief.log_weight[k] > -THRESHOLD:
                sd = np.sqrt(dot(belief.factor[k, i], belief.factor[k, i]))
                detector.low[i] = min(detector.low[i], belief.mean[k, i] - _RANGE_SDS * sd)
                detector.high[i] = max(detector.high[i], belief.mean[k, i] + _RANGE_SDS * sd)
        step *= 2 ** (1 / (detector.rival.size + 1))  # These powers are rationally independent.
        share = (detector.rivals[0] * step) % 1.0
        spread = _BEYOND * np.log(share / (1 - share))
        detector.rival[i] = (
            detector.high[i] + detector.low[i] + spread * (detector.high[i] - detector.low[i])
        ) / 2


@kernel
def observe(
    detector: LossDetector,
    hypotheses: Hypotheses,
    belief: GaussianSum,
    dynamics: Dynamics,
    joint: Joint,
    carried: np.ndarray,
    n_evals: np.ndarray,
) -> bool:
    """Add a step, and return whether the filter is lost."""
    offsets = joint.argument.size - joint.mean.size
    _accumulate(detector.rules, detector.surprise, _wider_belief(detector.rules, hypotheses, offsets))
    if carried.size and detector.rules.tries_rivals:
        detector.age[0] += 1
        if not detector.lead[0] or (detector.age[0] > _PATIENCE and detector.lead[0] <= THRESHOLD):
            _new_rival(detector, belief)
        fill(0.0, joint.argument)
        predict(dynamics, detector.rival, joint.argument[offsets:])
        n_evals[0] += 1
        possible = call(joint.model, joint.argument, joint.row) > -np.inf
        index = joint.row.size - joint.argument.size - joint.tangent.shape[1] - 1
        log_ratio = joint.row[index] if possible else -np.inf
        for h in range(hypotheses.used[0]):
            log_ratio -= np.exp(hypotheses.log_weight[h]) * hypotheses.likelihood[h]
        _accumulate(detector.rules, detector.lead, log_ratio - detector.rules.allowance)
        gather(joint.row, carried, detector.rival)
    return max(detector.surprise[0], detector.lead[0]) > THRESHOLD


@kernel
def admit_rival(detector: LossDetector, belief: GaussianSum, like: int, places: int) -> None:
    """If it leads, add a component at the rival, as if one step in e^THRESHOLD were a jump.

    The component is shaped `like` another. Where there is room for only one, that one moves.
    """
    k, log_odds = belief.used[0], detector.lead[0] - THRESHOLD
    if log_odds <= 0 or not detector.rules.admits_rivals:
        return
    detector.lead[0] = 0.0
    if k >= places:
        for i in range(
            detector.rival.size
        ):  # Nothing would bring it back from a flat likelihood further out.
            belief.mean[like, i] = clip(detector.rival[i], detector.low[i], detector.high[i])
        return
    belief.used[0] += 1
    belief.regime[k], belief.log_weight[k] = belief.regime[like], log_odds
    for j in range(k + 1):
        belief.log_weight[j] -= np.logaddexp(0.0, log_odds)
    copy(detector.rival, belief.mean[k])
    copy_rows(belief.factor[like], belief.factor[k])
    copy_rows(belief.axes[like], belief.axes[k])
    copy_rows(belief.tangent[like], belief.tangent[k])
    copy(belief.score[like], belief.score[k])
