"""Fitting hypotheses, and replacing those that are not Gaussian by their slices."""

import numpy as np

from nsh_pymc._filtering.hypotheses import MAX_DEPTH, heaviest, log_total, move, summarise
from nsh_pymc._filtering.laplace import FOUND, IMPOSSIBLE, UNBOUNDED, locate, probe
from nsh_pymc._filtering.learn import measure_shift
from nsh_pymc._filtering.matrices import clip, copy_rows, fill
from nsh_pymc._filtering.mixture import set_case, set_prior
from nsh_pymc._filtering.split import middle_slice, next_slice
from nsh_pymc._filtering.tracker import Tracker
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy

_SIDE = 8  # Slices to either side. If the mass goes on beyond them, the windows were too narrow,
_WIDENING, _ATTEMPTS = 2.5, 4  # and are widened by this factor, so many times.
MOST_SLICES = 2 * _SIDE + 1

_TOLERANCE = 0.07  # Of misfit times the root of the weight, above which a hypothesis spoils the estimate.
_LEAST_MISFIT = 0.01  # Below this no cut is worth its evaluations.
_LARGEST_MISFIT = 3.0  # Beyond this a fit says only that it is wrong, and not by how much.
_MISFIT_OF_A_SLICE, _NARROWEST = 0.3, 0.35  # Windows aim at this misfit, and are at least so many sds wide.
# A step that has spent this many fits' evaluations makes no cut that it can do without.
_FITS_PER_PLACE = 6.5
_PAST_THE_TOP = 1.0  # A march goes on at least until a slice's log weight is this far below the best one's.
_THOROUGH, _BRIEF = 5.0, 2.0  # It also goes on while within this much of the heaviest hypothesis.


@kernel
def load(tracker: Tracker, h: int) -> None:
    """Make hypothesis `h` the joint's target."""
    found, joint, parent = tracker.found, tracker.joint, tracker.found.parent[h]
    set_prior(tracker.dynamics, tracker.belief, parent, joint)
    set_case(tracker.dynamics, tracker.belief.regime[parent], found.case[h], tracker.memory.data)
    joint.depth[0] = found.depth[h]
    copy_rows(found.windows[h, : found.depth[h]], joint.windows)


@kernel
def fit_hypothesis(tracker: Tracker, h: int, starts: int, rng: np.random.Generator) -> int:
    """From its own centre and axes. Return FOUND, or why not."""
    plan, joint, fit, found = tracker.plan, tracker.joint, tracker.fit, tracker.found
    learner, n_evals, learned = tracker.learner, tracker.chain.n_evals, tracker.learner.columns.size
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
def _march(tracker: Tracker, h: int, width: float, floor: float, rng: np.random.Generator) -> int:
    """Add the slices of `h`, outward to a wall or until they are light. UNBOUNDED means that they go on."""
    found, joint, middle = tracker.found, tracker.joint, tracker.found.used[0]
    middle_slice(found, h, width, joint.argument.size - joint.mean.size, tracker.fit, tracker.search)
    if fit_hypothesis(tracker, middle, 1, rng) != FOUND:
        return IMPOSSIBLE
    found.used[0] += 1
    best = found.log_weight[middle]
    for side in (1.0, -1.0):
        last = middle
        for _ in range(_SIDE):
            next_slice(found, last, side, tracker.search.line)
            last = found.used[0]
            if fit_hypothesis(tracker, last, 1, rng) != FOUND:
                break
            found.used[0] += 1
            best = max(best, found.log_weight[last])
            if found.log_weight[last] < min(best - _PAST_THE_TOP, floor):
                break
        else:
            return UNBOUNDED
    return FOUND


@kernel
def _cut(tracker: Tracker, h: int, depth: float, rng: np.random.Generator) -> None:
    """Replace `h` by its slices, down to `depth` below the heaviest log weight. Or else leave it whole."""
    found, used = tracker.found, tracker.found.used[0]
    top = found.log_weight[heaviest(found.log_weight, used)]
    harm = found.misfit[h] * np.exp((found.log_weight[h] - top) / 2)
    width = clip(_MISFIT_OF_A_SLICE / harm, _NARROWEST, 1.0)
    for _ in range(_ATTEMPTS):
        status = _march(tracker, h, width, top - depth, rng)
        if status == FOUND:
            found.used[0] -= 1
            move(found, found.used[0], h)
            return
        found.used[0], width = used, width * _WIDENING
        if status == IMPOSSIBLE:
            break
    found.misfit[h] = 0.0


@kernel
def _worst(tracker: Tracker, power: float, least: float) -> int:
    """The hypothesis with the most misfit times weight to this `power`, or -1 if none has the `least`."""
    found, worst = tracker.found, -1
    total = log_total(found.log_weight, found.used[0])
    for h in range(found.used[0]):
        harm = min(found.misfit[h], _LARGEST_MISFIT) * np.exp(power * (found.log_weight[h] - total))
        if harm > least and found.depth[h] < MAX_DEPTH:
            worst, least = h, harm
    return worst


@kernel
def refine(tracker: Tracker, rng: np.random.Generator) -> None:
    """Cut what spoils this step's estimate, while there is room, and a few others whatever their weight.

    Those keep the far tails right, from which a lost filter recovers. There is one for each free place in the
    belief and, in one dimension, for each component. In many, a cut along a line helps less and costs more.
    """
    found, places = tracker.found, tracker.plan.components * len(tracker.dynamics.regimes)
    d = max(found.centre.shape[1], 1)
    spare = places // d + max(places - tracker.belief.used[0], 0)
    budget = _FITS_PER_PLACE * places * (2 * d + 1)
    while found.used[0] + MOST_SLICES <= len(found.parent):
        h, depth = _worst(tracker, 0.5, _TOLERANCE), _THOROUGH
        if h < 0 and spare > 0 and tracker.chain.n_evals[0] < budget:
            h, depth = _worst(tracker, 0.0, _LEAST_MISFIT), _BRIEF
        if h < 0:
            break
        _cut(tracker, h, depth, rng)
        spare -= 1
