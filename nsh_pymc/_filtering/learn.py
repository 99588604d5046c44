"""Online EM (Cappé and Moulines 2009), in which each M-step is part of a Newton step on the mean log density.

The score includes what the new observation says about earlier states, through `Joint.tangent`. Without that,
process noise could not be told from observation noise.

A parameter's information is the lesser of two running averages. The squared score is right near the optimum,
where EM's own curvature is too high and makes it creep. That curvature is right far away, where the score is
huge. Neither is right before the parameter has been put to the test: a neuron that is rarely driven has
almost no information, and Newton's steps would push it away from the data for good. So an element of an array
borrows the mean information of the others until it has had enough informative steps of its own.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.hypotheses import Hypotheses
from nsh_pymc._filtering.joint import Joint, evaluate
from nsh_pymc._filtering.laplace import Laplace, covariance
from nsh_pymc._filtering.matrices import clear, clip, fill
from nsh_pymc._filtering.mixture import Mixture
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, dot, solve, solve_transposed

COUPLED = 16
"""Up to this many parameters, steps and standard errors allow for the correlation between their scores."""

RETREATS = 6
"""A step that makes the model invalid is halved, and at this attempt undone."""

_MEMORY = 0.95  # Of the earlier scores, per step.
_NUDGE = 1e-3  # The span of finite differences, relative to a step that would matter.
_FIRST_GAIN, _GAIN_STEPS, _GAIN_DECAY = 0.2, 25, 0.85  # A power in (1/2, 1], as Robbins and Monro require.
_BOLD_GAIN = 0.01  # Above this gain steps are plain EM's, as bolder ones can drive an sd to 0 for good.
_PRIOR_PRECISION = 10.0  # Of a parameter before any data, in units of its size.
_LONGEST_STEP = 0.1  # In the same units.
_INFORMATIVE_STEPS = 10.0  # What is borrowed falls by a factor of e with each so many.
_RIDGE, _RIDGE_STEPS = 0.03, 30  # Correlations are halved while they rest on this many steps a parameter.


class Learner(NamedTuple):
    """The parameters are ``data[columns]``, of rough size `scale`. Those that `steer` enter the dynamics.

    `power`, `curvature` and `correlation` are running averages over `steps` steps, and `squares` and
    `fourths` are sums of powers of the score. `information` and `variance` describe the errors, as do the
    matrices `cross_information` and `error` for few parameters. `array` numbers the `pm.Data` that each is
    in. The rest is scratch.
    """

    rate: float
    columns: np.ndarray
    steer: np.ndarray
    array: np.ndarray
    scale: np.ndarray
    steps: np.ndarray
    power: np.ndarray
    curvature: np.ndarray
    squares: np.ndarray
    fourths: np.ndarray
    correlation: np.ndarray
    information: np.ndarray
    cross_information: np.ndarray
    variance: np.ndarray
    error: np.ndarray
    before: np.ndarray
    nudge: np.ndarray
    unit: np.ndarray
    step: np.ndarray
    matrices: np.ndarray
    pooled: np.ndarray


@kernel
def _size(learner: Learner, i: int) -> float:
    return max(learner.scale[i], abs(learner.before[i]))


@kernel
def choose_nudges(learner: Learner, data: np.ndarray, rng: np.random.Generator) -> None:
    """Random signs let one difference estimate every curvature at once (Spall 1992)."""
    for i in range(learner.columns.size):
        learner.before[i] = data[learner.columns[i]]
        span = _NUDGE / np.sqrt(learner.curvature[i] + _size(learner, i) ** -2.0)
        learner.nudge[i] = span if rng.random() < 0.5 else -span


@kernel
def measure_shift(
    joint: Joint,
    fit: Laplace,
    learner: Learner,
    carried: np.ndarray,
    data: np.ndarray,
    shift: np.ndarray,
    n_evals: np.ndarray,
) -> None:
    """Fill `shift` (state, parameter), the slope of the carried state at the mode."""
    for i in range(learner.columns.size):
        if learner.steer[i] and len(joint.tangent):
            data[learner.columns[i]] += learner.nudge[i]
            n_evals[0] += 1
            evaluate(joint, fit.centre)
            data[learner.columns[i]] = learner.before[i]
            for j in range(carried.size):
                shift[j, i] = (joint.row[carried[j]] - fit.row[carried[j]]) / learner.nudge[i]


@kernel
def _decorrelate(learner: Learner, scores: np.ndarray, fresh: float) -> None:
    """Divide `step` by the correlation of the scores, which is shrunk while it rests on few steps."""
    correlation, factor, power = learner.correlation, learner.matrices[0], learner.power
    ridge = _RIDGE + _RIDGE_STEPS * fresh * len(factor)
    for i in range(len(factor)):
        for j in range(i + 1):
            product = scores[i] * scores[j] / np.sqrt(power[i] * power[j])
            correlation[i, j] += fresh * ((product if np.isfinite(product) else 0.0) - correlation[i, j])
    for i in range(len(factor)):
        for j in range(i):
            factor[i, j] = _correlation(learner, i, j) / (1 + ridge)
        factor[i, i] = 1.0
    cholesky(factor, factor)
    solve(factor, learner.step)
    solve_transposed(factor, learner.step)


@kernel
def _correlation(learner: Learner, i: int, j: int) -> float:
    norm = np.sqrt(learner.correlation[i, i] * learner.correlation[j, j])
    return learner.correlation[max(i, j), min(i, j)] / norm if norm else 0.0


@kernel
def _track_errors(learner: Learner, scores: np.ndarray, gain: float, fresh: float) -> None:
    """Pass the errors' covariance through the linearised step, and add the noise of the step itself.

    A step of gain G multiplies an error by 1 - G I, where I is the Fisher information of one observation.
    That is the mean square of the fit's `scores`. Those of the draws would add their Monte Carlo noise to it.
    """
    unit, change, error, cross = learner.unit, learner.step[:, 0], learner.error, learner.cross_information
    factor, kept, work, cap = learner.matrices[0], learner.matrices[1], learner.matrices[2], learner.nudge
    for i in range(unit.size if np.isfinite(dot(scores, scores)) else 0):
        learner.information[i] += fresh * (scores[i] ** 2 - learner.information[i])
        for j in range(len(cross)):
            cross[i, j] += fresh * (scores[i] * scores[j] - cross[i, j])
    for i in range(unit.size):
        information = min(learner.information[i], learner.curvature[i])
        cap[i] = np.sqrt(information / learner.information[i]) if information else 0.0
        learner.variance[i] *= (1 - min(gain * unit[i] ** 2 * information, 1.0)) ** 2
        learner.variance[i] += change[i] ** 2
    for i in range(len(error)):
        for j in range(len(error)):
            kept[i, j] = unit[i] * cap[i] * cross[i, j] * cap[j]
    solve(factor, kept)
    solve_transposed(factor, kept)
    for i in range(len(error)):
        for j in range(len(error)):
            kept[i, j] = (i == j) - gain * unit[i] * kept[i, j]
        fill(0.0, work[i])
        for j in range(len(error)):
            add(kept[i, j], error[j], work[i])
    for i in range(len(error)):
        for j in range(len(error)):
            error[i, j] = dot(work[i], kept[j]) + change[i] * change[j]
        learner.variance[i] = error[i, i]


@kernel
def _pool(learner: Learner) -> None:
    """Fill `pooled` with each array's total information and its size."""
    clear(learner.pooled)
    for i in range(learner.array.size):
        learner.pooled[learner.array[i], 0] += min(learner.power[i], learner.curvature[i])
        learner.pooled[learner.array[i], 1] += 1


@kernel
def _borrowed(learner: Learner, i: int) -> float:
    """Informative steps are counted by Kish's effective sample size, with squared scores for weights."""
    total, size = learner.pooled[learner.array[i], 0], learner.pooled[learner.array[i], 1]
    steps = learner.squares[i] ** 2 / learner.fourths[i] if 0 < learner.fourths[i] < np.inf else 0.0
    return np.exp(-steps / _INFORMATIVE_STEPS) * total / size if size > 1 else 0.0


@kernel
def improve(
    joint: Joint,
    learner: Learner,
    mean: np.ndarray,
    fitted: np.ndarray,
    w: np.ndarray,
    row: np.ndarray,
    data: np.ndarray,
    n_evals: np.ndarray,
) -> None:
    """Move the parameters, given the outputs' `mean`, that of the `fitted` Gaussians, and a draw's `row`."""
    columns, power, curvature, time = learner.columns, learner.power, learner.curvature, learner.steps[0]
    for i in range(columns.size):
        data[columns[i]] += learner.nudge[i]
    n_evals[0] += 1
    evaluate(joint, w)
    first = mean.size - columns.size
    scores = mean[first:]
    gain = min(learner.rate * _FIRST_GAIN / (1 + time / _GAIN_STEPS) ** _GAIN_DECAY, 1.0)
    fresh, caution = max(1 / (time + 1), gain / 2), 1 + gain / _BOLD_GAIN
    _pool(learner)
    for i in range(columns.size):
        bend = abs((joint.row[first + i] - row[first + i]) / learner.nudge[i])
        learner.unit[i] = learner.step[i, 0] = 0.0
        if np.isfinite(scores[i] ** 2 + bend):
            # Only a huge score may shorten its own step, or every sd would be pulled toward 0.
            information = min(caution * power[i], curvature[i])
            power[i] += fresh * (scores[i] ** 2 - power[i])
            curvature[i] += fresh * (bend - curvature[i])
            information = max(information, min(caution * power[i], curvature[i]) / 2)
            learner.squares[i] += scores[i] ** 2
            learner.fourths[i] += scores[i] ** 4
            prior = _PRIOR_PRECISION / ((time + 1) * _size(learner, i) ** 2) + _borrowed(learner, i)
            learner.unit[i] = 1 / np.sqrt(information + prior)
            learner.step[i, 0] = scores[i] * learner.unit[i]
    _decorrelate(learner, scores, fresh)
    for i in range(columns.size):
        longest = _LONGEST_STEP * _size(learner, i)
        learner.step[i, 0] = clip(gain * learner.step[i, 0] * learner.unit[i], -longest, longest)
        data[columns[i]] = learner.before[i] + learner.step[i, 0]
    _track_errors(learner, fitted[first:], gain, fresh)
    learner.steps[0] += 1


@kernel
def retreat(learner: Learner, attempt: int, data: np.ndarray) -> None:
    for i in range(learner.columns.size):
        column, before = learner.columns[i], learner.before[i]
        data[column] = before if attempt == RETREATS - 1 else (before + data[column]) / 2


@kernel
def carry_scores(found: Hypotheses, carried: np.ndarray, mean: np.ndarray, belief: Mixture) -> None:
    """Regress the scores, whose overall mean ends `mean`, on each component of the new belief."""
    learned = belief.score.shape[1]
    first = mean.size - learned
    for k in range(belief.used[0]):
        fill(0.0, belief.score[k])
        clear(belief.tangent[k])
    for h in range(found.used[0]):
        k = found.owner[h]
        weight = _MEMORY * np.exp(found.log_weight[h] - belief.log_weight[k])
        for i in range(learned):
            excess = found.mean[h, first + i] - mean[first + i] if found.used[0] > 1 else 0.0
            belief.score[k, i] += weight * excess if np.isfinite(excess) else 0.0
            for j in range(belief.tangent.shape[1]):
                slope = covariance(found.slopes[h], carried[j], first + i) + found.shift[h, j, i]
                slope += excess * (found.mean[h, carried[j]] - belief.mean[k, j])
                belief.tangent[k, j, i] += weight * slope if np.isfinite(slope) else 0.0
    for k in range(belief.used[0] if belief.tangent.shape[1] else 0):
        solve(belief.factor[k], belief.tangent[k])
