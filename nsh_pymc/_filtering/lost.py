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

from nsh_pymc._filtering.hypotheses import Hypotheses
from nsh_pymc._filtering.joint import Joint
from nsh_pymc._filtering.laplace import covariance
from nsh_pymc._filtering.matrices import clip, copy_rows, fill, gather
from nsh_pymc._filtering.mixture import Dynamics, Mixture, predict
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import call

THRESHOLD = float(np.log(1e6))

_MEMORY = 0.95  # Per step, so that old evidence fades and a found filter says so.
_CEILING = 1.25 * THRESHOLD  # So that a sum is back under the threshold a few steps after its cause has gone.
_ALLOWANCE = 0.1  # Taken from a rival at each step, so that one that is no better soon makes way,
_PATIENCE = 30  # as does one that has not won in this many steps.
_WIDER = 4.0  # The wider belief has this many times the variance, along one axis at a time.
_SLIGHT = -5.0  # A hypothesis of less log weight is left out: its fit does not reach so far.
_RANGE_SDS = 2.0  # The range visited reaches this far to either side of each belief.
_BEYOND = 0.5  # The scale of the rivals' logistic spread, in half ranges. A quarter fall outside the range.


class Watch(NamedTuple):
    """The two sums, the rival, how many there have been and this one's age, and the range visited."""

    surprise: np.ndarray
    lead: np.ndarray
    rival: np.ndarray
    rivals: np.ndarray
    age: np.ndarray
    low: np.ndarray
    high: np.ndarray


@kernel
def _accumulate(total: np.ndarray, log_ratio: float) -> None:
    total[0] = clip(_MEMORY * total[0] + log_ratio, 0.0, _CEILING) if log_ratio == log_ratio else 0.0


@kernel
def _wider_belief(found: Hypotheses, offsets: int) -> float:
    """The log Bayes factor, which is a posterior mean of the ratio of the two priors of u."""
    total, shrink, d = 0.0, 1 - 1 / _WIDER, found.centre.shape[1]
    for h in range(found.used[0]):
        for j in range(offsets, d if found.log_weight[h] > _SLIGHT else 0):
            left = 1 - shrink * min(covariance(found.axes[h], j, j), 1.0)
            exponent = found.log_weight[h] + shrink * found.centre[h, j] ** 2 / (2 * left)
            total += np.exp(exponent) / np.sqrt(_WIDER * left)
    return np.log(total / (d - offsets)) if total else 0.0


@kernel
def _new_rival(watch: Watch, belief: Mixture) -> None:
    """The next point of a Kronecker sequence, so that watching leaves the filter's random numbers alone."""
    watch.rivals[0] += 1
    watch.age[0] = watch.lead[0] = 0.0
    step = 1.0
    for i in range(watch.rival.size):
        for k in range(belief.used[0]):
            if belief.log_weight[k] > -THRESHOLD:
                sd = np.sqrt(dot(belief.factor[k, i], belief.factor[k, i]))
                watch.low[i] = min(watch.low[i], belief.mean[k, i] - _RANGE_SDS * sd)
                watch.high[i] = max(watch.high[i], belief.mean[k, i] + _RANGE_SDS * sd)
        step *= 2 ** (1 / (watch.rival.size + 1))  # These powers are rationally independent.
        share = (watch.rivals[0] * step) % 1.0
        spread = _BEYOND * np.log(share / (1 - share))
        watch.rival[i] = (watch.high[i] + watch.low[i] + spread * (watch.high[i] - watch.low[i])) / 2


@kernel
def observe(
    watch: Watch,
    found: Hypotheses,
    belief: Mixture,
    dynamics: Dynamics,
    joint: Joint,
    carried: np.ndarray,
    n_evals: np.ndarray,
) -> bool:
    """Add a step, and return whether the filter is lost."""
    offsets = joint.argument.size - joint.mean.size
    _accumulate(watch.surprise, _wider_belief(found, offsets))
    if carried.size:
        watch.age[0] += 1
        if not watch.lead[0] or (watch.age[0] > _PATIENCE and watch.lead[0] <= THRESHOLD):
            _new_rival(watch, belief)
        fill(0.0, joint.argument)
        predict(dynamics, watch.rival, joint.argument[offsets:])
        n_evals[0] += 1
        possible = call(joint.model, joint.argument, joint.row) > -np.inf
        index = joint.row.size - joint.argument.size - joint.tangent.shape[1] - 1
        log_ratio = joint.row[index] if possible else -np.inf
        for h in range(found.used[0]):
            log_ratio -= np.exp(found.log_weight[h]) * found.likelihood[h]
        _accumulate(watch.lead, log_ratio - _ALLOWANCE)
        gather(joint.row, carried, watch.rival)
    return max(watch.surprise[0], watch.lead[0]) > THRESHOLD


@kernel
def admit_rival(watch: Watch, belief: Mixture, like: int) -> None:
    """If it leads, add a component at the rival, as if one step in e^THRESHOLD were a jump.

    The component is shaped `like` another. Where there is room for only one, that one moves.
    """
    k, log_odds = belief.used[0], watch.lead[0] - THRESHOLD
    if log_odds <= 0:
        return
    watch.lead[0] = 0.0
    if k == len(belief.mean):
        for i in range(watch.rival.size):  # Nothing would bring it back from a flat likelihood further out.
            belief.mean[like, i] = clip(watch.rival[i], watch.low[i], watch.high[i])
        return
    belief.used[0] += 1
    belief.regime[k], belief.log_weight[k] = belief.regime[like], log_odds
    for j in range(k + 1):
        belief.log_weight[j] -= np.logaddexp(0.0, log_odds)
    copy(watch.rival, belief.mean[k])
    copy_rows(belief.factor[like], belief.factor[k])
    copy_rows(belief.axes[like], belief.axes[k])
    copy_rows(belief.tangent[like], belief.tangent[k])
    copy(belief.score[like], belief.score[k])
