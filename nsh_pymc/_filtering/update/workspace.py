"""All that the filter's compiled loops read and write."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses
from nsh_pymc._filtering.belief.joint import ChainAxes, Joint
from nsh_pymc._filtering.belief.laplace import Laplace
from nsh_pymc._filtering.belief.merge import Merging
from nsh_pymc._filtering.belief.mixture import Dynamics, GaussianSum
from nsh_pymc._filtering.learning.em import Learner
from nsh_pymc._filtering.matrices import clear, wrap
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._filtering.update.cubature import Cubature
from nsh_pymc._filtering.update.decode import StepDraws
from nsh_pymc._filtering.update.lost import LossDetector
from nsh_pymc._filtering.update.modes import ModeSearch
from nsh_pymc._kernels.state import Chain
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import Target

HANDED_OVER = -1
"""What a loop returns when the other one is to go on. Otherwise it returns the status of its last fit."""

TOO_VAGUE = -2
"""What the mixture's loop returns when the belief is to be tiled before this step."""

TRACKING, SCORING, FITTING, FORECASTING, TRAINING = range(5)
"""The tasks. The first and last learn, and the first two notice being lost. `FITTING` makes no draws, so
that the evidence is a smooth function of the parameters, and it records the scores.
"""


class Plan(NamedTuple):
    """What stays fixed.

    The step is `step_size` or, if `adaptive`, at most that. A `raw` chain moves in the model's own units.
    The belief has at most `components` in each regime or, if `auto`, one while that is enough. With a rival
    that makes `places`, which only tiles exceed. `values`, `carried`, `shown` and `reported` are as in
    `OneStep`. `observed` are the data's columns without which the evidence is 1. The loops stop between steps
    once `halt` is set. `task` changes only between calls.
    """

    target: Target
    step_size: float
    adaptive: bool
    raw: bool
    decoder: int
    components: int
    places: int
    auto: bool
    values: int
    carried: np.ndarray
    shown: np.ndarray
    reported: np.ndarray
    observed: np.ndarray
    halt: np.ndarray
    task: np.ndarray


class Memory(NamedTuple):
    """The model's data, the count of steps, the step size, the lag-1 correlation and the last draw.

    `hold` counts down the steps left to the mixture. `non_gaussian` says that a step ever was, without which
    no hypothesis can have been lost. The belief may be `vague` if it was so at first or a step had no
    observation, until it has several components. A single Gaussian has a `skew` (see `cubature`) and, in
    `FITTING`, a `bend` (see `learning.scores`), which is empty unless it is wanted.
    """

    data: np.ndarray
    time: np.ndarray
    step_size: np.ndarray
    correlation: np.ndarray
    last: np.ndarray
    hold: np.ndarray
    non_gaussian: np.ndarray
    vague: np.ndarray
    skew: np.ndarray
    bend: np.ndarray


class Workspace(NamedTuple):
    """It is pinned, as are its parts but the chain."""

    rules: Rules
    plan: Plan
    memory: Memory
    dynamics: Dynamics
    belief: GaussianSum
    joint: Joint
    fit: Laplace
    hypotheses: Hypotheses
    search: ModeSearch
    cubature: Cubature
    chain_axes: ChainAxes
    chain: Chain
    draws: StepDraws
    learner: Learner
    detector: LossDetector
    merging: Merging


class History(NamedTuple):
    """The results, with time first.

    `components` (component, time, number) is the exception, so that unused ones take no memory. The last
    pools any that have no place. Its numbers are the weight, the regime, and then the state's means and sds.
    `learned` and `scores` have no columns unless they are wanted.
    """

    draws: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    covariance: np.ndarray
    probabilities: np.ndarray
    learned: np.ndarray
    learned_se: np.ndarray
    scores: np.ndarray
    log_evidence: np.ndarray
    acceptance_rate: np.ndarray
    step_size: np.ndarray
    n_evals: np.ndarray
    n_components: np.ndarray
    lost: np.ndarray
    diverging: np.ndarray
    components: np.ndarray


@kernel
def hold_for_one_mode(workspace: Workspace) -> int:
    """The steps of the mixture after a target that is far from Gaussian, but shows no second mode."""
    rules, is_linear = workspace.rules, workspace.dynamics.matrix.size > 0
    return rules.brief_hold if rules.cubature and is_linear and len(workspace.cubature.nodes) else rules.hold


@kernel
def forget_skew(memory: Memory) -> None:
    for a in range(len(memory.skew)):
        clear(memory.skew[a])


@kernel
def finish(
    plan: Plan,
    memory: Memory,
    learner: Learner,
    draws: StepDraws,
    angles: np.ndarray,
    log_evidence: float,
    history: History,
    t: int,
) -> None:
    """Record the means, the draws, the evidence and what was learned, and count the step."""
    for k in range(angles.size):
        draws.mean[angles[k]] = wrap(draws.mean[angles[k]])
        for j in range(len(draws.rows)):
            draws.rows[j, angles[k]] = wrap(draws.rows[j, angles[k]])
    for i in range(plan.reported.size):
        history.mean[t, i] = draws.mean[plan.reported[i]]
        for j in range(len(draws.rows)):
            history.draws[t, j, i] = draws.rows[j, plan.reported[i]]
    for i in range(history.learned.shape[1]):
        history.learned[t, i] = memory.data[learner.columns[i]]
        history.learned_se[t, i] = np.sqrt(learner.variance[i])
    copy(draws.mean[draws.mean.size - history.scores.shape[1] :], history.scores[t])
    blind = plan.observed.size > 0
    for i in range(plan.observed.size):
        blind &= np.isnan(memory.data[plan.observed[i]])
    history.log_evidence[t] = 0.0 if blind else log_evidence
    memory.vague[0] |= blind
    memory.time[0] += 1
