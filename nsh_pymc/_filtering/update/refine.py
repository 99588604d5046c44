"""Fitting hypotheses, and replacing those that are not Gaussian by their slices."""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import MAX_DEPTH, heaviest, log_total, move, summarise
from nsh_pymc._filtering.belief.laplace import FOUND, IMPOSSIBLE, UNBOUNDED, locate
from nsh_pymc._filtering.belief.mixture import set_case, set_prior
from nsh_pymc._filtering.learning.scores import measure_scores, measure_shift
from nsh_pymc._filtering.matrices import clip, copy_rows
from nsh_pymc._filtering.update.split import middle_slice, next_slice
from nsh_pymc._filtering.update.workspace import Workspace
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy

_SIDE = 8  # Slices to either side. If the mass goes on beyond them, the windows were too narrow,
_WIDENING, _ATTEMPTS = 2.5, 4  # and are widened by this factor, so many times.
MOST_SLICES = 2 * _SIDE + 1

_LEAST_DEPARTURE = 0.01  # A non-Gaussianity below this is not worth the evaluations of a split.
_MOST_DEPARTURE = 3.0  # Beyond this a fit says only that it is wrong, and not by how much.
_SLICE_DEPARTURE, _NARROWEST = 0.3, 0.35  # Windows aim at this one, and are at least so many sds wide.
_DEPTH = 5.0  # Slices go on outward while their log weight is within this of the heaviest hypothesis's.


@kernel
def load(workspace: Workspace, h: int) -> None:
    """Make hypothesis `h` the joint's target."""
    hypotheses, joint, parent = workspace.hypotheses, workspace.joint, workspace.hypotheses.parent[h]
    set_prior(workspace.dynamics, workspace.belief, parent, joint)
    set_case(workspace.dynamics, workspace.belief.regime[parent], hypotheses.case[h], workspace.memory.data)
    joint.depth[0] = hypotheses.depth[h]
    copy_rows(hypotheses.windows[h, : hypotheses.depth[h]], joint.windows)


@kernel
def fit_hypothesis(workspace: Workspace, h: int, starts: int, rng: np.random.Generator) -> int:
    """From its own centre and axes. Return FOUND, or why not."""
    plan, joint, fit, hypotheses = workspace.plan, workspace.joint, workspace.fit, workspace.hypotheses
    learner, n_evals, learned = workspace.learner, workspace.chain.n_evals, workspace.learner.columns.size
    load(workspace, h)
    copy(hypotheses.centre[h], fit.centre)
    copy_rows(hypotheses.axes[h], fit.axes)
    status = locate(joint, fit, starts, n_evals, rng)
    if status != FOUND:
        return status
    if learned:
        measure_scores(joint, fit, n_evals)
        measure_shift(joint, fit.centre, learner, workspace.memory.data, hypotheses.shift[h])
    summarise(joint, fit, plan.values, hypotheses, h)
    for i in range(learned):
        hypotheses.mean[h, fit.low.size - learned + i] += workspace.belief.score[hypotheses.parent[h], i]
    return FOUND if np.isfinite(hypotheses.log_weight[h]) else IMPOSSIBLE


@kernel
def _add_slices(workspace: Workspace, h: int, width: float, floor: float, rng: np.random.Generator) -> int:
    """Add the slices of `h`, outward to a wall or until they are light. UNBOUNDED means that they go on."""
    hypotheses, joint, middle = workspace.hypotheses, workspace.joint, workspace.hypotheses.used[0]
    middle_slice(hypotheses, h, width, joint.argument.size - joint.mean.size, workspace.fit, workspace.search)
    if fit_hypothesis(workspace, middle, 1, rng) != FOUND:
        return IMPOSSIBLE
    hypotheses.used[0] += 1
    best = hypotheses.log_weight[middle]
    for side in (1.0, -1.0):
        last = middle
        for _ in range(_SIDE):
            next_slice(hypotheses, last, side, workspace.search.line)
            last = hypotheses.used[0]
            if fit_hypothesis(workspace, last, 1, rng) != FOUND:
                break
            hypotheses.used[0] += 1
            best = max(best, hypotheses.log_weight[last])
            if hypotheses.log_weight[last] < min(best, floor):
                break
        else:
            return UNBOUNDED
    return FOUND


@kernel
def _split(workspace: Workspace, h: int, rng: np.random.Generator) -> None:
    """Replace `h` by its slices, or else leave it whole."""
    hypotheses, used = workspace.hypotheses, workspace.hypotheses.used[0]
    top = hypotheses.log_weight[heaviest(hypotheses.log_weight, used)]
    harm = hypotheses.non_gaussianity[h] * np.exp((hypotheses.log_weight[h] - top) / 2)
    width = clip(_SLICE_DEPARTURE / harm, _NARROWEST, 1.0)
    for _ in range(_ATTEMPTS):
        status = _add_slices(workspace, h, width, top - _DEPTH, rng)
        if status == FOUND:
            hypotheses.used[0] -= 1
            move(hypotheses, hypotheses.used[0], h)
            return
        hypotheses.used[0], width = used, width * _WIDENING
        if status == IMPOSSIBLE:
            break
    hypotheses.non_gaussianity[h] = 0.0


@kernel
def _worst(workspace: Workspace, power: float, least: float) -> int:
    """The hypothesis with the most non-Gaussianity times weight to this `power`, or -1 if under `least`."""
    hypotheses, worst = workspace.hypotheses, -1
    total = log_total(hypotheses.log_weight, hypotheses.used[0])
    for h in range(hypotheses.used[0]):
        share = np.exp(power * (hypotheses.log_weight[h] - total))
        harm = min(hypotheses.non_gaussianity[h], _MOST_DEPARTURE) * share
        if harm > least and hypotheses.depth[h] < MAX_DEPTH:
            worst, least = h, harm
    return worst


@kernel
def refine(workspace: Workspace, rng: np.random.Generator) -> None:
    """Split what spoils this step's estimate, while there is room, and a few others whatever their weight.

    Of those others there is one for each free place in the belief and, in one dimension, one for each
    component. In many dimensions, a split along a line helps less and costs more.
    """
    hypotheses, places = workspace.hypotheses, workspace.plan.components * len(workspace.dynamics.regimes)
    d = max(hypotheses.centre.shape[1], 1)
    spare = places // d + max(places - workspace.belief.used[0], 0)
    while hypotheses.used[0] + MOST_SLICES <= len(hypotheses.parent):
        h = _worst(workspace, 0.5, workspace.rules.split_tolerance)
        if h < 0 and workspace.rules.splits_tails and spare > 0:
            h = _worst(workspace, 0.0, _LEAST_DEPARTURE)
        if h < 0:
            break
        _split(workspace, h, rng)
        spare -= 1
