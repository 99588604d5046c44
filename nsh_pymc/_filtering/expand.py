"""From a mixture belief and an observation to hypotheses: a Gaussian sum filter (Alspach and Sorenson 1972).

Each component meets each case of the discrete variables. A second mode makes another hypothesis. Then, while
there is room, the one that is least Gaussian for its weight is split.
"""

import numpy as np

from nsh_pymc._filtering.hypotheses import GAUSSIAN, MAX_DEPTH, heaviest, move, summarise
from nsh_pymc._filtering.laplace import FOUND, IMPOSSIBLE, STARTS, locate, probe
from nsh_pymc._filtering.learn import measure_shift
from nsh_pymc._filtering.matrices import copy_rows, fill
from nsh_pymc._filtering.mixture import set_case, set_prior
from nsh_pymc._filtering.second_mode import find_second_mode, measure_jump
from nsh_pymc._filtering.split import PIECES, split
from nsh_pymc._filtering.tracker import GROSS_MISFIT, HOLD, Tracker
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy

_FEW_STARTS = 8  # A hypothesis may well be impossible. All starts are tried only if every one seems so.
_LEAST_LINES, _EAGERNESS = 0.1, 100.0  # Lines in search of a second mode, and more by the rate of success.
_APART = 2.0  # In sds. A second mode that is nearer is the first again.
_RELEVANT = (
    -5.0
)  # The log weight, relative to the heaviest, above which a hypothesis keeps the mixture going.
_WORTH_SPLITTING = 0.001  # The least misfit.


@kernel
def load(tracker: Tracker, h: int) -> None:
    """Make hypothesis `h` the joint's target."""
    found, joint, parent = tracker.found, tracker.joint, tracker.found.parent[h]
    set_prior(tracker.dynamics, tracker.belief, parent, joint)
    set_case(tracker.dynamics, tracker.belief.regime[parent], found.case[h], tracker.memory.data)
    joint.depth[0] = found.depth[h]
    copy_rows(found.windows[h, : found.depth[h]], joint.windows)


@kernel
def _fit(tracker: Tracker, h: int, starts: int, rng: np.random.Generator) -> int:
    """Fit hypothesis `h`, from its own centre and axes."""
    plan, joint, fit, found, learner = (
        tracker.plan,
        tracker.joint,
        tracker.fit,
        tracker.found,
        tracker.learner,
    )
    n_evals, learned = tracker.chain.n_evals, learner.columns.size
    load(tracker, h)
    copy(found.centre[h], fit.centre)
    copy_rows(found.axes[h], fit.axes)
    status = locate(joint, fit, starts, n_evals, rng)
    if status != FOUND:
        return status
    if learned:  # The score of a scale is quadratic, and its mean needs differences along the final axes.
        fill(1.0, fit.reach)
        probe(joint, fit, n_evals)
        measure_shift(joint, fit, learner, plan.carried, tracker.memory.data, found.shift[h], n_evals)
    summarise(joint, fit, plan.values, found, h)
    for i in range(learned):
        found.mean[h, fit.low.size - learned + i] += tracker.belief.score[found.parent[h], i]
    return FOUND if np.isfinite(found.log_weight[h]) else IMPOSSIBLE


@kernel
def _begin(tracker: Tracker, k: int, case: int, axes: np.ndarray) -> int:
    found, h = tracker.found, tracker.found.used[0]
    found.parent[h], found.case[h], found.depth[h] = k, case, 0
    found.log_prior[h] = tracker.belief.log_weight[k]
    fill(0.0, found.centre[h])
    copy_rows(axes, found.axes[h])
    return h


@kernel
def _add_second_mode(tracker: Tracker, h: int, rng: np.random.Generator) -> bool:
    """Look beyond hypothesis `h`, which was the last to be fitted."""
    found, search, fit = tracker.found, tracker.search, tracker.fit
    lines = _LEAST_LINES + _EAGERNESS * search.success_rate[0]
    values, n_evals = tracker.plan.values, tracker.chain.n_evals
    if (
        fit.angles.size
        or find_second_mode(tracker.joint, fit, search, values, lines, n_evals, rng) == -np.inf
    ):
        return False
    other = _begin(tracker, found.parent[h], found.case[h], found.axes[h])
    copy(search.other, found.centre[other])
    if _fit(tracker, other, 1, rng) != FOUND:
        return False
    copy(fit.centre, search.other)
    apart = measure_jump(found.centre[h], found.axes[h], search) > _APART
    found.used[0] += apart
    return apart


@kernel
def _split_worst(tracker: Tracker, rng: np.random.Generator) -> bool:
    """Split a hypothesis, if any is worth it."""
    found, joint, count = tracker.found, tracker.joint, tracker.found.used[0]
    worst, need = -1, _WORTH_SPLITTING
    for h in range(count):
        own = found.misfit[h]
        if own > need and found.depth[h] < MAX_DEPTH:
            worst, need = h, own
    if worst < 0 or count + PIECES > len(found.parent):
        return False
    split(found, worst, joint.argument.size - joint.mean.size, tracker.fit, tracker.search)
    for piece in range(count, count + PIECES):
        if _fit(tracker, piece, 1, rng) != FOUND:
            found.misfit[worst] = 0.0  # Leave it whole.
            return True
    move(found, count + PIECES - 1, worst)
    found.used[0] += PIECES - 1
    return True


@kernel
def expand(tracker: Tracker, rng: np.random.Generator) -> int:
    """Fill `tracker.found`. Return FOUND, or why there is no hypothesis."""
    plan, memory, belief, found = tracker.plan, tracker.memory, tracker.belief, tracker.found
    found.used[0], failure, needed = 0, IMPOSSIBLE, -np.inf
    for starts in (_FEW_STARTS, STARTS):
        for k in range(belief.used[0]):
            for case in range(len(tracker.dynamics.values)):
                h = _begin(tracker, k, case, belief.axes[k])
                status = _fit(tracker, h, starts, rng)
                failure = max(failure, status)
                if status == FOUND:
                    found.used[0] += 1
                    memory.non_gaussian[0] |= found.misfit[h] > GAUSSIAN
                    if _add_second_mode(tracker, h, rng) or found.misfit[h] > GROSS_MISFIT:
                        needed = max(needed, found.log_weight[h])
        if found.used[0]:
            break
    if not found.used[0]:
        return failure
    if needed > found.log_weight[heaviest(found.log_weight, found.used[0])] + _RELEVANT:
        memory.hold[0] = max(memory.hold[0], HOLD)
    room = plan.components * len(tracker.dynamics.regimes)
    for _ in range(room // max(found.centre.shape[1], 1) + max(room - belief.used[0], 0)):
        if not _split_worst(tracker, rng):
            break
    return FOUND
