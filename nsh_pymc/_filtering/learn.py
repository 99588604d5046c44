"""Online EM, in which each M-step is part of a Newton step on the draws' average log density.

The score includes what the new observation says about earlier states, through `Joint.tangent`. Without that,
process noise could not be told from observation noise.

A parameter's information is the lesser of two running averages. The squared score is right near the optimum,
where EM's own curvature is too high and makes it creep. That curvature is right far away, where the score is
huge.
"""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._filtering.decode import fitted
from nsh_pymc._filtering.joint import Joint, evaluate
from nsh_pymc._filtering.peak import Peak
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import cholesky, solve, solve_transposed

_MEMORY = 0.95  # Of the tangent, per step.
_NUDGE = 1e-3  # The span of finite differences, relative to a step that would matter.
_COUPLED = 16  # Up to this many parameters, steps allow for the correlation between their scores.


class Learner(NamedTuple):
    """The parameters are ``data[columns]``, of rough size `scale`. Those that `steer` enter the dynamics.

    `power`, `curvature` and `correlation` are running averages. The rest is scratch, in which `shift` (state,
    parameter) is the slope of the carried state at fixed noise.
    """

    rate: float
    columns: np.ndarray
    steer: np.ndarray
    scale: np.ndarray
    power: np.ndarray
    curvature: np.ndarray
    correlation: np.ndarray
    before: np.ndarray
    nudge: np.ndarray
    unit: np.ndarray
    step: np.ndarray
    factor: np.ndarray
    shift: np.ndarray


def new_learner(rate: float, columns: np.ndarray, steer: np.ndarray, carried: int) -> Learner:
    p = columns.size
    k = p * (p <= _COUPLED)
    shapes: tuple[Any, ...] = p, p, p, (k, k), p, p, p, (p, 1), (k, k), (carried, p)
    return Learner(rate, columns, steer, *map(np.zeros, shapes))


@kernel
def _size(learner: Learner, i: int) -> float:
    return max(learner.scale[i], abs(learner.before[i]))


@kernel
def differentiate(
    joint: Joint,
    peak: Peak,
    learner: Learner,
    w: np.ndarray,
    carried: np.ndarray,
    data: np.ndarray,
    n_evals: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Fill `shift`. Then leave in `joint.row` the evaluation at the draw `w`, with every parameter nudged."""
    columns, before, nudge = learner.columns, learner.before, learner.nudge
    for i in range(columns.size):
        before[i] = data[columns[i]]
        span = _NUDGE / np.sqrt(learner.curvature[i] + _size(learner, i) ** -2.0)
        nudge[i] = span if rng.random() < 0.5 else -span
        if learner.steer[i] and len(joint.tangent):
            data[columns[i]] += nudge[i]
            n_evals[0] += 1
            evaluate(joint, peak.centre)
            data[columns[i]] = before[i]
            for j in range(carried.size):
                learner.shift[j, i] = (joint.row[carried[j]] - peak.row[carried[j]]) / nudge[i]
    for i in range(columns.size):
        data[columns[i]] += nudge[i]
    n_evals[0] += 1
    evaluate(joint, w)


@kernel
def _decorrelate(learner: Learner, scores: np.ndarray, fresh: float) -> None:
    """Divide `step` by the correlation of the scores, which is shrunk while it rests on few steps."""
    correlation, factor, power = learner.correlation, learner.factor, learner.power
    ridge = 0.03 + 30 * fresh * len(factor)
    for i in range(len(factor)):
        for j in range(i + 1):
            product = scores[i] * scores[j] / np.sqrt(power[i] * power[j])
            correlation[i, j] += fresh * ((product if np.isfinite(product) else 0.0) - correlation[i, j])
    for i in range(len(factor)):
        for j in range(i):
            norm = np.sqrt(correlation[i, i] * correlation[j, j]) * (1 + ridge)
            factor[i, j] = correlation[i, j] / norm if norm else 0.0
        factor[i, i] = 1.0
    cholesky(factor, factor)
    solve(factor, learner.step)
    solve_transposed(factor, learner.step)


@kernel
def improve(
    joint: Joint,
    peak: Peak,
    learner: Learner,
    mean: np.ndarray,
    row: np.ndarray,
    data: np.ndarray,
    time: int,
    n_evals: np.ndarray,
) -> None:
    """Move the parameters, and back again as far as the model needs to stay valid.

    Call this after `differentiate`, with the outputs' `mean` and the `row` of the draw that was nudged.
    """
    columns, power, curvature, before = learner.columns, learner.power, learner.curvature, learner.before
    first = mean.size - columns.size
    scores = mean[first:]
    gain = min(learner.rate * 0.2 / (1 + time / 25) ** 0.85, 1.0)
    fresh = max(1 / (time + 1), gain / 2)
    caution = 1 + gain / 0.01  # Early steps are plain EM's, as bolder ones can drive an sd to 0 for good.
    for i in range(columns.size):
        bend = abs((joint.row[first + i] - row[first + i]) / learner.nudge[i])
        learner.unit[i] = learner.step[i, 0] = 0.0
        if np.isfinite(scores[i] ** 2 + bend):
            # Only a huge score may shorten its own step, or every sd would be pulled toward 0.
            information = min(caution * power[i], curvature[i])
            power[i] += fresh * (scores[i] ** 2 - power[i])
            curvature[i] += fresh * (bend - curvature[i])
            information = max(information, min(caution * power[i], curvature[i]) / 2)
            prior = 10 / ((time + 1) * _size(learner, i) ** 2)
            learner.unit[i] = 1 / np.sqrt(information + prior)
            learner.step[i, 0] = scores[i] * learner.unit[i]
    _decorrelate(learner, scores, fresh)
    for i in range(columns.size):
        size = _size(learner, i)
        change = min(max(gain * learner.step[i, 0] * learner.unit[i], -0.1 * size), 0.1 * size)
        data[columns[i]] = before[i] + change
    for attempt in range(6):
        n_evals[0] += 1
        if evaluate(joint, peak.centre) > -np.inf:
            break
        for i in range(columns.size):
            data[columns[i]] = before[i] if attempt == 5 else (before[i] + data[columns[i]]) / 2


@kernel
def carry_scores(joint: Joint, peak: Peak, learner: Learner, carried: np.ndarray) -> None:
    """The slope of the new belief's mean in each parameter, in units of u."""
    tangent = joint.tangent
    first = peak.low.size - tangent.shape[1]
    for j in range(len(tangent)):
        for i in range(tangent.shape[1]):
            slope = _MEMORY * (fitted(peak, carried[j], first + i) + learner.shift[j, i])
            tangent[j, i] = slope if np.isfinite(slope) else 0.0
    solve(joint.factor, tangent)
