"""From a mixture belief and an observation to hypotheses: a Gaussian sum filter (Alspach and Sorenson 1972).

Each component meets each case of the discrete variables, and each mode of the result makes a hypothesis.
Those that are not Gaussian are then split into slices.
"""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import (
    GAUSSIAN,
    Hypotheses,
    discount_overlaps,
    heaviest,
    move,
    squared_distance,
)
from nsh_pymc._filtering.belief.laplace import FOUND, IMPOSSIBLE
from nsh_pymc._filtering.matrices import copy_rows, fill
from nsh_pymc._filtering.update.lost import THRESHOLD
from nsh_pymc._filtering.update.modes import find_second_mode, note_search, usual_effort
from nsh_pymc._filtering.update.refine import fit_hypothesis, refine
from nsh_pymc._filtering.update.workspace import TOO_VAGUE, Workspace, hold_for_one_mode
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy

_RESTART_SPREAD = 1.5  # In the belief's sds, as it is in its tails that modes are missed.
_DRAWS = 10  # Each hypothesis gets as many lines as a chain of this many draws would.
_APART = 2.0  # In sds. A mode that is nearer to another is that one again.


@kernel
def _begin(workspace: Workspace, k: int, case: int, axes: np.ndarray) -> int:
    hypotheses, h = workspace.hypotheses, workspace.hypotheses.used[0]
    hypotheses.parent[h], hypotheses.case[h], hypotheses.depth[h], hypotheses.mode_number[h] = k, case, 0, 0
    hypotheses.log_prior[h] = workspace.belief.log_weight[k]
    fill(0.0, hypotheses.centre[h])
    copy_rows(axes, hypotheses.axes[h])
    return h


@kernel
def _keep_if_new(workspace: Workspace, first: int, rng: np.random.Generator) -> bool:
    """Fit the hypothesis just begun, and keep it if it adds a mode to those from `first` on."""
    hypotheses, h = workspace.hypotheses, workspace.hypotheses.used[0]
    if fit_hypothesis(workspace, h, 1, rng) != FOUND:
        return False
    for known in range(first, h):
        near = squared_distance(hypotheses, known, hypotheses.mode[h], workspace.search.jump) < _APART**2
        if near or hypotheses.log_weight[h] < hypotheses.log_weight[known] - workspace.rules.negligible:
            return False
    hypotheses.mode_number[first], hypotheses.mode_number[h] = 1, 1 + h - first
    hypotheses.used[0] += 1
    return True


@kernel
def _add_modes(workspace: Workspace, h: int, rng: np.random.Generator) -> None:
    """Look beyond hypothesis `h`, which was the last to be fitted."""
    hypotheses, search, joint = workspace.hypotheses, workspace.search, workspace.joint
    rules = workspace.rules
    offsets, departure = joint.argument.size - joint.mean.size, hypotheses.non_gaussianity[h]
    shares = workspace.plan.places // workspace.belief.used[0]  # Unused places give theirs. Tiles need none.
    is_doubtful = workspace.fit.narrowed[0] or (shares > 1 and departure > rules.gross)
    restarts = min(rules.restarts * shares, rules.most_restarts)
    restarts *= len(joint.tangent) > 0 and departure > GAUSSIAN and is_doubtful
    lines = _DRAWS * usual_effort(search)
    values, n_evals, k = workspace.plan.values, workspace.chain.n_evals, hypotheses.parent[h]
    if find_second_mode(joint, workspace.fit, search, values, lines, n_evals, rng) > -np.inf:
        copy(search.other, hypotheses.centre[_begin(workspace, k, hypotheses.case[h], hypotheses.axes[h])])
        _keep_if_new(workspace, h, rng)
    for _ in range(restarts):
        start = hypotheses.centre[_begin(workspace, k, hypotheses.case[h], workspace.belief.axes[k])]
        for j in range(offsets, start.size):
            start[j] = _RESTART_SPREAD * rng.standard_normal()
        note_search(search, _keep_if_new(workspace, h, rng))


@kernel
def _drop_hopeless(hypotheses: Hypotheses) -> None:
    """Drop those that are as unlikely as a state that the filter has lost."""
    floor = hypotheses.log_weight[heaviest(hypotheses.log_weight, hypotheses.used[0])] - THRESHOLD
    for h in range(hypotheses.used[0] - 1, -1, -1):
        if hypotheses.log_weight[h] < floor:
            hypotheses.used[0] -= 1
            move(hypotheses, hypotheses.used[0], h)


@kernel
def expand(workspace: Workspace, rng: np.random.Generator) -> int:
    """Fill `workspace.hypotheses`. Return FOUND, TOO_VAGUE, or why there is no hypothesis."""
    memory, belief, hypotheses = workspace.memory, workspace.belief, workspace.hypotheses
    hypotheses.used[0], failure, needed, several = 0, IMPOSSIBLE, -np.inf, -np.inf
    rules = workspace.rules
    for starts in (rules.few_starts, rules.starts):
        for k in range(belief.used[0]):
            for case in range(len(workspace.dynamics.values)):
                h = _begin(workspace, k, case, belief.axes[k])
                status = fit_hypothesis(workspace, h, starts, rng)
                failure = max(failure, status)
                if status == FOUND:
                    hypotheses.used[0] += 1
                    memory.non_gaussian[0] |= hypotheses.non_gaussianity[h] > GAUSSIAN
                    if not workspace.fit.angles.size:  # Each turn would be another mode.
                        _add_modes(workspace, h, rng)
                    if hypotheses.mode_number[h] or hypotheses.non_gaussianity[h] > rules.gross:
                        needed = max(needed, hypotheses.log_weight[h])
                    if hypotheses.mode_number[h]:
                        several = max(several, hypotheses.log_weight[h])
        if hypotheses.used[0]:
            break
    if not hypotheses.used[0]:
        return failure
    floor = hypotheses.log_weight[heaviest(hypotheses.log_weight, hypotheses.used[0])] - rules.negligible
    if needed > floor:
        memory.hold[0] = max(memory.hold[0], rules.hold if several > floor else hold_for_one_mode(workspace))
    may_tile = (
        rules.tiles and memory.vague[0] and belief.used[0] == 1 and len(belief.mean) > workspace.plan.places
    )
    if may_tile and (needed > -np.inf or (workspace.fit.angles.size and workspace.fit.narrowed[0])):
        return TOO_VAGUE
    refine(workspace, rng)
    if rules.discounts_overlaps:
        discount_overlaps(hypotheses, workspace.search.jump)
    if belief.used[0] > workspace.plan.places:
        _drop_hopeless(hypotheses)
    return FOUND
