"""Noticing that the belief has lost the state.

Two kinds of Page's (1954) cumulative sums compare the filter with other explanations of the observations:

- `surprise` is the log Bayes factor of a wider belief. It grows when the state has jumped, and the likelihood
  says which way.
- A `lead` is the log likelihood ratio of a *rival*: a state that starts anywhere that the first belief or the
  dynamics allow, follows the observations with the filter's own gain, and is dropped once it falls behind. It
  grows when the likelihood is flat around the belief, or has only a lesser mode there.

Under the model such a ratio has a mean of at most 1, so a sum passes `THRESHOLD` with a probability of at
most e^-THRESHOLD each time that it starts. For the same reason there is seldom more than one rival while the
filter is right, though any that does well brings in others.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses, heaviest
from nsh_pymc._filtering.belief.joint import Joint
from nsh_pymc._filtering.belief.laplace import covariance
from nsh_pymc._filtering.belief.mixture import Dynamics, GaussianSum, predict
from nsh_pymc._filtering.matrices import clip, copy_rows, fill, gather
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, copy, dot, project
from nsh_pymc._native.target import call

THRESHOLD = float(np.log(1e6))

MOST_RIVALS = 64
"""At one time. They then take about half the evaluations of a step of the mixture."""

RANGE_SDS = 2.0
"""The range in which rivals start reaches this far to either side of the first belief and of later ones."""

_CEILING = 1.25 * THRESHOLD  # So that a sum is back under the threshold a few steps after its cause has gone.
_PROMISING = 2.0  # A lead that at most one rival in seven reaches while the filter is right.
_LEVEL = 1e-9  # A lead that says nothing, but keeps its place.
_PATIENCE = 30  # A rival that has not won in this many steps makes way for another.
_BEYOND = 0.5  # The scale of the rivals' logistic spread, in half ranges. A quarter fall outside the range.
_LONGEST_MOVE = 2.0  # Of a rival in one step, in the fit's sds. Far from the belief, its gain may not suit.


class LossDetector(NamedTuple):
    """`rival` holds the rivals' states end to end. Each has an `age`, and a `lead`, or 0 in a free place.

    `rivals` counts all that there have been, and `owed` those that wait for a place. `low` and `high` are the
    range in which they start. The rest is scratch.
    """

    rules: Rules
    surprise: np.ndarray
    lead: np.ndarray
    rival: np.ndarray
    rivals: np.ndarray
    owed: np.ndarray
    age: np.ndarray
    low: np.ndarray
    high: np.ndarray
    vectors: np.ndarray


@kernel
def _accumulate(rules: Rules, total: float, log_ratio: float) -> float:
    return 0.0 if np.isnan(log_ratio) else clip(rules.fading * total + log_ratio, 0.0, _CEILING)


@kernel
def recruit(detector: LossDetector, count: float) -> None:
    """See that so many more rivals start, as places come free."""
    detector.owed[0] = max(detector.owed[0], count)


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
def _new_rival(detector: LossDetector, belief: GaussianSum, time: int, out: np.ndarray) -> None:
    """The next point of a Kronecker sequence, so that watching leaves the filter's random numbers alone.

    Its last coordinate widens the range, for some, toward the reach of a random walk of so many steps. The
    belief's sd stands for the size of a step.
    """
    detector.rivals[0] += 1
    ratio, best = 2 ** (1 / (out.size + 2)), heaviest(belief.log_weight, belief.used[0])
    step, widening = ratio, ((detector.rivals[0] * ratio) % 1.0) ** 2
    for i in range(out.size):
        step *= ratio  # These powers are rationally independent.
        share, half = (detector.rivals[0] * step) % 1.0, (detector.high[i] - detector.low[i]) / 2
        reach = np.sqrt(time * dot(belief.factor[best, i], belief.factor[best, i]))
        if reach > half > 0 and detector.rules.rivals_roam:
            half *= (reach / half) ** widening
        out[i] = (detector.high[i] + detector.low[i]) / 2 + _BEYOND * half * np.log(share / (1 - share))


@kernel
def _widen_range(detector: LossDetector, belief: GaussianSum) -> None:
    for k in range(belief.used[0]):
        for i in range(detector.low.size if belief.log_weight[k] > -THRESHOLD else 0):
            sd = np.sqrt(dot(belief.factor[k, i], belief.factor[k, i]))
            detector.low[i] = min(detector.low[i], belief.mean[k, i] - RANGE_SDS * sd)
            detector.high[i] = max(detector.high[i], belief.mean[k, i] + RANGE_SDS * sd)


@kernel
def _correct(
    detector: LossDetector,
    hypotheses: Hypotheses,
    best: int,
    joint: Joint,
    carried: np.ndarray,
    rival: np.ndarray,
) -> None:
    """Move the `rival` that was just evaluated by Newton's step, with the curvature of hypothesis `best`."""
    gradient, step, offsets = detector.vectors[0], detector.vectors[1], joint.argument.size - joint.mean.size
    by_argument = joint.row[joint.row.size - joint.argument.size :]
    fill(0.0, gradient)
    copy(by_argument[:offsets], gradient)
    for i in range(gradient.size - offsets):
        add(by_argument[offsets + i], joint.factor[i], gradient[offsets : offsets + i + 1])
    project(hypotheses.axes[best], gradient, step)
    length = np.sqrt(dot(step, step))
    for j in range(step.size if 0 < length < np.inf else 0):
        for i in range(carried.size):
            rival[i] += min(1.0, _LONGEST_MOVE / length) * step[j] * hypotheses.jacobian[best, j, carried[i]]


@kernel
def observe(
    detector: LossDetector,
    hypotheses: Hypotheses,
    best: int,
    belief: GaussianSum,
    dynamics: Dynamics,
    joint: Joint,
    carried: np.ndarray,
    time: int,
    is_tiled: bool,
    n_evals: np.ndarray,
) -> bool:
    """Add a step, and return whether the filter is lost. The joint must be that of hypothesis `best`."""
    rules, lead, owed = detector.rules, detector.lead, detector.owed
    offsets, size = joint.argument.size - joint.mean.size, carried.size
    wider = 0.0 if is_tiled else _wider_belief(rules, hypotheses, offsets)  # Wider tiles are the same belief.
    detector.surprise[0] = _accumulate(rules, detector.surprise[0], wider)
    if not (size and rules.tries_rivals):
        return detector.surprise[0] > THRESHOLD

    _widen_range(detector, belief)
    own = 0.0
    for h in range(hypotheses.used[0]):
        own += np.exp(hypotheses.log_weight[h]) * hypotheses.likelihood[h]
    index = joint.row.size - joint.argument.size - joint.tangent.shape[1] - 1
    for k in range(lead.size):
        if not lead[k] and k and owed[0] < 1:  # The first place is always filled.
            continue
        rival = detector.rival[k * size : (k + 1) * size]
        if not lead[k]:
            detector.age[k], owed[0] = 0.0, max(owed[0] - 1, 0.0)
            _new_rival(detector, belief, time, rival)
        fill(0.0, joint.argument)
        predict(dynamics, rival, joint.argument[offsets:])
        n_evals[0] += 1
        is_possible = call(joint.model, joint.argument, joint.row) > -np.inf
        log_ratio = joint.row[index] - own if is_possible else -np.inf
        detector.age[k] += 1
        lead[k] = _accumulate(rules, lead[k], log_ratio)
        if detector.age[k] > _PATIENCE and lead[k] <= THRESHOLD:
            lead[k] = 0.0
        gather(joint.row, carried, rival)
        if lead[k] and rules.rivals_follow:
            _correct(detector, hypotheses, best, joint, carried, rival)
    longest = lead[heaviest(lead, lead.size)]
    recruit(detector, rules.recruits * (longest - _PROMISING))
    return max(detector.surprise[0], longest) > THRESHOLD


@kernel
def admit_rival(detector: LossDetector, belief: GaussianSum, like: int, places: int) -> None:
    """If it has won, add a component at the leading rival, as if one step in e^THRESHOLD were a jump.

    The component is shaped `like` another. Where there is room for only one, that one moves.
    """
    leader, size = heaviest(detector.lead, detector.lead.size), detector.low.size
    k, log_odds, rival = belief.used[0], detector.lead[leader] - THRESHOLD, detector.rival[leader * size :]
    if log_odds <= 0 or not detector.rules.admits_rivals:
        return
    for j in range(
        detector.lead.size
    ):  # The others go on, level with the new belief. One may be better still.
        detector.lead[j] = min(detector.lead[j], _LEVEL) * (j != leader)
    if k >= places:
        for i in range(size):  # Nothing would bring it back from a flat likelihood further out.
            belief.mean[like, i] = clip(rival[i], detector.low[i], detector.high[i])
        return
    belief.used[0] += 1
    belief.regime[k], belief.log_weight[k] = belief.regime[like], log_odds
    for j in range(k + 1):
        belief.log_weight[j] -= np.logaddexp(0.0, log_odds)
    copy(rival[:size], belief.mean[k])
    copy_rows(belief.factor[like], belief.factor[k])
    copy_rows(belief.axes[like], belief.axes[k])
    copy_rows(belief.tangent[like], belief.tangent[k])
    copy(belief.score[like], belief.score[k])
