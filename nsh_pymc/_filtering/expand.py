"""From a mixture belief and an observation to hypotheses: a Gaussian sum filter (Alspach and Sorenson 1972).

Each component meets each case of the discrete variables, and each mode of the result makes a hypothesis.
Those that are not Gaussian are then cut into slices.
"""

import numpy as np

from nsh_pymc._filtering.hypotheses import GAUSSIAN, discount_overlaps, heaviest, squared_distance
from nsh_pymc._filtering.laplace import FOUND, IMPOSSIBLE, STARTS
from nsh_pymc._filtering.matrices import copy_rows, fill
from nsh_pymc._filtering.refine import fit_hypothesis, refine
from nsh_pymc._filtering.second_mode import NEGLIGIBLE, find_second_mode, note_search
from nsh_pymc._filtering.tracker import GROSS_MISFIT, HOLD, Tracker
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy

RESTARTS = 4
"""Fits from other previous states, for each component. They find modes that the lines miss."""

_FEW_STARTS = 8  # A hypothesis may well be impossible. All starts are tried only if every one seems so.
_LEAST_LINES, _EAGERNESS = 0.1, 100.0  # Lines in search of a second mode, and more by the rate of success.
_RESTARTS_PER_LINE = 0.4  # A restart costs several lines.
_MOST_LENDERS = 6  # With 24 restarts, a mode that draws in a tenth of them is missed once in twelve.
_RESTART_SPREAD = 1.5  # In the belief's sds, as it is in its tails that modes are missed.
_APART = 2.0  # In sds. A mode that is nearer to another is that one again.
_RELEVANT = 5.0  # A hypothesis whose log weight is within this of the heaviest keeps the mixture going.


@kernel
def _begin(tracker: Tracker, k: int, case: int, axes: np.ndarray) -> int:
    found, h = tracker.found, tracker.found.used[0]
    found.parent[h], found.case[h], found.depth[h], found.lineage[h] = k, case, 0, 0
    found.log_prior[h] = tracker.belief.log_weight[k]
    fill(0.0, found.centre[h])
    copy_rows(axes, found.axes[h])
    return h


@kernel
def _keep_if_new(tracker: Tracker, first: int, rng: np.random.Generator) -> bool:
    """Fit the hypothesis just begun, and keep it if it adds a mode to those from `first` on."""
    found, h = tracker.found, tracker.found.used[0]
    if fit_hypothesis(tracker, h, 1, rng) != FOUND:
        return False
    for known in range(first, h):
        near = squared_distance(found, known, found.mode[h], tracker.search.jump) < _APART**2
        if near or found.log_weight[h] < found.log_weight[known] - NEGLIGIBLE:
            return False
    found.lineage[first], found.lineage[h] = 1, 1 + h - first
    found.used[0] += 1
    return True


@kernel
def _add_modes(tracker: Tracker, h: int, rng: np.random.Generator) -> None:
    """Look beyond hypothesis `h`, which was the last to be fitted."""
    found, search, joint = tracker.found, tracker.search, tracker.joint
    lines, offsets = _LEAST_LINES + _EAGERNESS * search.success_rate[0], joint.argument.size - joint.mean.size
    restarts = 0
    if len(joint.tangent) and found.misfit[h] > GAUSSIAN:
        shares = len(tracker.belief.mean) // tracker.belief.used[0]  # Unused components lend their restarts.
        if tracker.fit.doubtful[0] or (shares > 1 and found.misfit[h] > GROSS_MISFIT):
            restarts = RESTARTS * min(shares, _MOST_LENDERS)
        elif offsets:
            restarts = min(int(_RESTARTS_PER_LINE * lines + rng.random()), RESTARTS)
    values, n_evals, k = tracker.plan.values, tracker.chain.n_evals, found.parent[h]
    if find_second_mode(joint, tracker.fit, search, values, lines, n_evals, rng) > -np.inf:
        copy(search.other, found.centre[_begin(tracker, k, found.case[h], found.axes[h])])
        _keep_if_new(tracker, h, rng)
    for _ in range(restarts):
        start = found.centre[_begin(tracker, k, found.case[h], tracker.belief.axes[k])]
        for j in range(offsets, start.size):
            start[j] = _RESTART_SPREAD * rng.standard_normal()
        note_search(search, _keep_if_new(tracker, h, rng))


@kernel
def expand(tracker: Tracker, rng: np.random.Generator) -> int:
    """Fill `tracker.found`. Return FOUND, or why there is no hypothesis."""
    memory, belief, found = tracker.memory, tracker.belief, tracker.found
    found.used[0], failure, needed = 0, IMPOSSIBLE, -np.inf
    for starts in (_FEW_STARTS, STARTS):
        for k in range(belief.used[0]):
            for case in range(len(tracker.dynamics.values)):
                h = _begin(tracker, k, case, belief.axes[k])
                status = fit_hypothesis(tracker, h, starts, rng)
                failure = max(failure, status)
                if status == FOUND:
                    found.used[0] += 1
                    memory.non_gaussian[0] |= found.misfit[h] > GAUSSIAN
                    if not tracker.fit.angles.size:  # Each turn would be another mode.
                        _add_modes(tracker, h, rng)
                    if found.lineage[h] or found.misfit[h] > GROSS_MISFIT:
                        needed = max(needed, found.log_weight[h])
        if found.used[0]:
            break
    if not found.used[0]:
        return failure
    if needed > found.log_weight[heaviest(found.log_weight, found.used[0])] - _RELEVANT:
        memory.hold[0] = max(memory.hold[0], HOLD)
    refine(tracker, rng)
    discount_overlaps(found, tracker.search.jump)
    return FOUND
