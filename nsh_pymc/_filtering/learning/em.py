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

from nsh_pymc._filtering.belief.joint import Joint, evaluate
from nsh_pymc._filtering.matrices import clear, clip, fill
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, dot, solve, solve_transposed
from nsh_pymc._native.target import Function

COUPLED = 16
"""Up to this many parameters, steps and standard errors allow for the correlation between their scores."""

_NUDGE = 1e-3  # The span of finite differences, relative to a step that would matter.
_LONGEST_STEP = 0.1  # In units of a parameter's size, beyond which its curvature says little.
_FIRST_GAIN, _GAIN_STEPS, _GAIN_DECAY = 0.2, 25, 0.85  # A power in (1/2, 1], as Robbins and Monro require.


class Learner(NamedTuple):
    """The parameters are ``data[columns]``, of rough size `scale`. Those `steering` enter the `dynamics`.

    That function gives the carried state alone, and so is quicker than the model.

    `power`, `curvature` and `correlation` are running averages over `steps` steps, and `squares` and
    `fourths` are sums of powers of the score. `information` and `variance` describe the errors, as do the
    matrices `cross_information` and `error` for few parameters. `array` numbers the `pm.Data` that each is
    in. The rest is scratch.
    """

    rules: Rules
    rate: float
    columns: np.ndarray
    steering: np.ndarray
    dynamics: Function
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
    perturbation: np.ndarray
    unit: np.ndarray
    step: np.ndarray
    matrices: np.ndarray
    pooled: np.ndarray
    states: np.ndarray
    directions: np.ndarray
    bends: np.ndarray


def steps_until(gain: float) -> int:
    """After which the gain has fallen to this, at the default learning rate."""
    return int(_GAIN_STEPS * max((_FIRST_GAIN / gain) ** (1 / _GAIN_DECAY) - 1, 0))


@kernel
def _size(learner: Learner, i: int) -> float:
    return max(learner.scale[i], abs(learner.before[i]))


@kernel
def choose_perturbations(learner: Learner, data: np.ndarray, every: bool, rng: np.random.Generator) -> None:
    """Random signs let one difference estimate every curvature at once (Spall 1992).

    Unless it is for `every` parameter, only those that steer are needed.
    """
    for k in range(learner.columns.size if every else learner.steering.size):
        i = k if every else learner.steering[k]
        learner.before[i] = data[learner.columns[i]]
        span = _NUDGE / np.sqrt(learner.curvature[i] + _size(learner, i) ** -2.0)
        learner.perturbation[i] = span if rng.random() < 0.5 else -span


@kernel
def _decorrelate(learner: Learner, scores: np.ndarray, fresh: float) -> None:
    """Divide `step` by the correlation of the scores, which is shrunk while it rests on few steps."""
    correlation, factor, power = learner.correlation, learner.matrices[0], learner.power
    ridge = learner.rules.ridge + learner.rules.ridge_steps * fresh * len(factor)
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
    factor, kept, work, cap = (
        learner.matrices[0],
        learner.matrices[1],
        learner.matrices[2],
        learner.perturbation,
    )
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
    decay = learner.rules.informative_steps
    return np.exp(-steps / decay) * total / size if size > 1 and decay else 0.0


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
    """Move the parameters, given the outputs' `mean`, that of the `fitted` Gaussians, and a draw's `row`.

    The step is gain · D R⁻¹ D s, for the mean score s (parameter,), the scores' correlation R, and the
    diagonal D = `unit` of each parameter's information to the power -1/2.
    """
    columns, power, curvature, time = learner.columns, learner.power, learner.curvature, learner.steps[0]
    for i in range(columns.size):
        data[columns[i]] += learner.perturbation[i]
    n_evals[0] += 1
    evaluate(joint, w)
    first = mean.size - columns.size
    scores = mean[first:]
    gain = min(learner.rate * _FIRST_GAIN / (1 + time / _GAIN_STEPS) ** _GAIN_DECAY, 1.0)
    fresh, caution = max(1 / (time + 1), gain / 2), 1 + gain / learner.rules.bold_gain
    _pool(learner)
    for i in range(columns.size):
        bend = abs((joint.row[first + i] - row[first + i]) / learner.perturbation[i])
        learner.unit[i] = learner.step[i, 0] = 0.0
        if np.isfinite(scores[i] ** 2 + bend):
            earlier = min(caution * power[i], curvature[i])
            power[i] += fresh * (scores[i] ** 2 - power[i])
            curvature[i] += fresh * (bend - curvature[i])
            information = min(caution * power[i], curvature[i])
            if learner.rules.lags_information:
                information = max(earlier, information / 2)
            learner.squares[i] += scores[i] ** 2
            learner.fourths[i] += scores[i] ** 4
            prior = learner.rules.prior_precision / ((time + 1) * _size(learner, i) ** 2)
            learner.unit[i] = 1 / np.sqrt(information + prior + _borrowed(learner, i))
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
        data[column] = before if attempt == learner.rules.retreats - 1 else (before + data[column]) / 2
