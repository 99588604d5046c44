"""How the scores of all steps so far depend on the state, which the belief carries to the next step.

That regression is the derivative of the belief's log density by the parameters. Its linear part, the
`tangent`, is their effect on the belief's mean. Its quadratic part, the `bend`, is that on its variances.
"""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses
from nsh_pymc._filtering.belief.joint import Joint, evaluate, set_argument
from nsh_pymc._filtering.belief.laplace import Laplace, covariance, probe
from nsh_pymc._filtering.belief.mixture import GaussianSum
from nsh_pymc._filtering.learning.em import Learner
from nsh_pymc._filtering.matrices import clear, copy_rows, fill
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, combine, copy, dot, solve
from nsh_pymc._native.target import call


@kernel
def measure_shift(joint: Joint, w: np.ndarray, learner: Learner, data: np.ndarray, shift: np.ndarray) -> None:
    """Fill `shift` (state, parameter), the derivative of the carried state at `w`."""
    here, there = learner.states[0], learner.states[1]
    if not (learner.steering.size and len(joint.tangent)):
        return
    set_argument(joint, w)
    call(learner.dynamics, joint.argument, here)
    for k in range(learner.steering.size):
        i = learner.steering[k]
        data[learner.columns[i]] += learner.perturbation[i]
        call(learner.dynamics, joint.argument, there)
        data[learner.columns[i]] = learner.before[i]
        for j in range(here.size):
            shift[j, i] = (there[j] - here[j]) / learner.perturbation[i]


@kernel
def measure_scores(joint: Joint, fit: Laplace, n_evals: np.ndarray) -> None:
    """For a fit that gives the scores' mean with no draws.

    The score of a scale is quadratic, so its mean needs second differences along the final axes.
    """
    fill(1.0, fit.span)
    probe(joint, fit, n_evals)


@kernel
def carry_scores(
    memory: float, hypotheses: Hypotheses, carried: np.ndarray, mean: np.ndarray, belief: GaussianSum
) -> None:
    """Regress the scores, whose overall mean ends `mean`, on each component of the new belief.

    `memory` is the share of them that is kept.
    """
    learned = belief.score.shape[1]
    first = mean.size - learned
    for k in range(belief.used[0]):
        fill(0.0, belief.score[k])
        clear(belief.tangent[k])
    for h in range(hypotheses.used[0] if learned else 0):
        k, jacobian, scores = hypotheses.component[h], hypotheses.jacobian[h], hypotheses.mean[h, first:]
        weight = memory * np.exp(hypotheses.log_weight[h] - belief.log_weight[k])
        for j in range(belief.tangent.shape[1]):
            add(weight, hypotheses.shift[h, j], belief.tangent[k, j])
            for axis in range(len(jacobian)):
                add(weight * jacobian[axis, carried[j]], jacobian[axis, first:], belief.tangent[k, j])
        for i in range(learned if hypotheses.used[0] > 1 else 0):
            excess = weight * (scores[i] - mean[first + i])
            belief.score[k, i] += excess if np.isfinite(excess) else 0.0
            for j in range(belief.tangent.shape[1]):
                belief.tangent[k, j, i] += excess * (hypotheses.mean[h, carried[j]] - belief.mean[k, j])
    for k in range(belief.used[0] if belief.tangent.shape[1] else 0):
        _zero_unless_finite(belief.tangent[k])
        solve(belief.factor[k], belief.tangent[k])


@kernel
def _zero_unless_finite(rows: np.ndarray) -> None:
    for j in range(len(rows)):
        row = rows[j]
        for i in range(row.size):
            row[i] = row[i] if abs(row[i]) < np.inf else 0.0


@kernel
def add_bend(bend: np.ndarray, offsets: int, hypotheses: Hypotheses) -> None:
    """Add Σ bend[i] (u[i]² - 1) / 2 to the scores of the one hypothesis."""
    axes, first = hypotheses.axes[0], hypotheses.mean.shape[1] - bend.shape[1]
    for i in range(len(bend)):
        u, variance = hypotheses.centre[0, offsets + i], covariance(axes, offsets + i, offsets + i)
        add((u**2 + variance - 1) / 2, bend[i], hypotheses.mean[0, first:])
        for j in range(len(axes)):
            add(u * axes[j, offsets + i], bend[i], hypotheses.jacobian[0, j, first:])


@kernel
def carry_bend(
    joint: Joint,
    fit: Laplace,
    learner: Learner,
    carried: np.ndarray,
    factor: np.ndarray,
    data: np.ndarray,
    bend: np.ndarray,
    n_evals: np.ndarray,
) -> None:
    """Replace `bend` (axis, parameter) by second differences along the axes of the new belief's `factor`.

    Call this before `carry_scores`, while the joint is that of the `fit`.
    """
    directions, new, shift = learner.directions, learner.bends[0], learner.bends[1]
    offsets, first = joint.argument.size - joint.mean.size, fit.low.size - bend.shape[1]
    for k in range(carried.size):
        copy(fit.jacobian[:, carried[k]], directions[k])
    solve(factor, directions)
    clear(new)
    for k in range(carried.size):
        for i in range(len(bend)):
            add(dot(directions[k], fit.axes[:, offsets + i]) ** 2, bend[i], new[k])
        for sign in (1.0, -1.0):
            fill(0.0, fit.work)
            add(sign, directions[k], fit.work)
            combine(fit.centre, fit.work, fit.axes, fit.trial)
            n_evals[0] += 1
            if evaluate(joint, fit.trial) == -np.inf:
                fill(np.nan, new[k])
            add(1.0, joint.row[first:], new[k])
            add(-1.0, fit.row[first:], new[k])
            clear(shift)
            measure_shift(joint, fit.trial, learner, data, shift)
            solve(factor, shift)
            add(sign, shift[k], new[k])
    _zero_unless_finite(new)
    copy_rows(new, bend)
