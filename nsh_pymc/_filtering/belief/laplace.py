"""A Gaussian fit at a mode of one step's target, by Newton's method: a Laplace approximation.

The curvature is a difference of gradients one standard deviation either side of the mode. Unlike the second
derivative, that describes the bulk of a target with a flat top or a kink. The same evaluations show how far
the target is from Gaussian.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.joint import Joint, evaluate
from nsh_pymc._filtering.matrices import fill, scale, wrap
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, combine, copy, dot, project

FOUND, IMPOSSIBLE, UNBOUNDED = range(3)

NEAR = 0.5
"""In sds. Curvature that was measured further than this from the mode is measured again."""

_ARRIVED = 0.1  # In sds. A shorter Newton step is not worth an evaluation.
_ARMIJO = 0.1  # The share of its promised gain that a step must deliver.
_QUASI_NEWTON_STEPS = 3  # On the last fit's curvature, before any is measured. More where measuring is dear.
_MAX_ROUNDS, _MAX_STALLS = 200, 20  # Of measuring the curvature: in all, and without moving.
_RADII, _RADIUS_GROWTH = 200, 1.05  # Random starts sweep from a quarter of an sd to 4,000 sds.
_RETREAT = 8.0  # A probe that meets a wall is shortened by this factor.
_DOUBLINGS = 60  # Of the damping that makes a curvature positive. More would pass double precision.


class Laplace(NamedTuple):
    """The fit is ``w = centre + z @ axes`` for standard normal z. The axes are always a lower triangle.

    `row` is the evaluation at the centre. `jacobian` and `second_difference` (axis, row) are its first and
    second differences, over `span` sds, and `quartic` is the fourth-order part of the log density there.
    `low` and `high` bound the outputs that were seen nearby, and `walled` says that the density vanishes
    nearby. `narrowed` says that the belief was far vaguer than the fit, so that the mode may be one of
    several. `angles` index the outputs that lie on a circle. The rest is scratch.
    """

    rules: Rules
    centre: np.ndarray
    axes: np.ndarray
    logp: np.ndarray
    row: np.ndarray
    jacobian: np.ndarray
    second_difference: np.ndarray
    quartic: np.ndarray
    span: np.ndarray
    low: np.ndarray
    high: np.ndarray
    walled: np.ndarray
    narrowed: np.ndarray
    angles: np.ndarray
    work: np.ndarray
    trial: np.ndarray
    curvature: np.ndarray
    factor: np.ndarray


def new_laplace(d: int, outputs: int, width: int, angles: np.ndarray, rules: Rules) -> Laplace:
    shapes = dict.fromkeys(("centre", "quartic", "span", "work", "trial"), (d,))
    shapes |= dict.fromkeys(("axes", "curvature", "factor"), (d, d))  # type: ignore[arg-type]
    shapes |= dict.fromkeys(("jacobian", "second_difference"), (d, width))  # type: ignore[arg-type]
    shapes |= {"logp": (1,), "row": (width,), "low": (outputs,), "high": (outputs,)}
    walled, narrowed = np.zeros((2, 1), bool)
    return Laplace(
        rules=rules,
        walled=walled,
        narrowed=narrowed,
        angles=angles,
        **{k: np.zeros(v) for k, v in shapes.items()},
    )


@kernel
def unwrap(angles: np.ndarray, near: np.ndarray, row: np.ndarray) -> None:
    """Put each angle of `row` within half a turn of its value in `near`, so that it can be averaged."""
    for k in range(angles.size):
        i = angles[k]
        row[i] = near[i] + wrap(row[i] - near[i])


@kernel
def widen(low: np.ndarray, high: np.ndarray, row: np.ndarray) -> None:
    for i in range(low.size):
        low[i], high[i] = min(low[i], row[i]), max(high[i], row[i])


@kernel
def covariance(jacobian: np.ndarray, a: int, b: int) -> float:
    """Of outputs a and b under a fit: entry (a, b) of J'J, for the Jacobian J (axis, output)."""
    total = 0.0
    for j in range(len(jacobian)):
        total += jacobian[j, a] * jacobian[j, b]
    return total


@kernel
def _climb(joint: Joint, fit: Laplace, n_evals: np.ndarray, enough: float) -> float:
    """Take Newton's step, unless it is under `enough` sds, shortened until it gains. Return its length."""
    step = fit.work
    project(fit.axes, fit.row[fit.low.size :], step)
    length = np.sqrt(dot(step, step))
    gain = length**2
    while enough < length < np.inf:
        combine(fit.centre, step, fit.axes, fit.trial)
        n_evals[0] += 1
        logp = evaluate(joint, fit.trial)
        if logp > fit.logp[0] + _ARMIJO * gain:
            fit.logp[0] = logp
            copy(fit.trial, fit.centre)
            unwrap(fit.angles, fit.row, joint.row)
            copy(joint.row, fit.row)
            return length
        shrink = max(gain / (2 * (gain + fit.logp[0] - logp)), _ARMIJO)  # To the top of the parabola.
        length, gain = length * shrink, gain * shrink
        scale(shrink, step)
    return 0.0


@kernel
def probe(joint: Joint, fit: Laplace, n_evals: np.ndarray) -> None:
    """Take central differences over `span`, or over less beside a wall."""
    row, outputs = joint.row, fit.low.size
    copy(fit.row[:outputs], fit.low)
    copy(fit.row[:outputs], fit.high)
    fit.walled[0] = False
    for j in range(len(fit.axes)):
        first, second, span, fall = fit.jacobian[j], fit.second_difference[j], 0.0, 0.0
        fill(0.0, first)
        fill(0.0, second)
        for sign in (1.0, -1.0):
            step = fit.span[j]
            for _ in range(fit.rules.wall_retreats):
                copy(fit.centre, fit.trial)
                add(sign * step, fit.axes[j], fit.trial)
                n_evals[0] += 1
                logp = evaluate(joint, fit.trial)
                if logp > -np.inf:
                    span, fall = span + step, fall + fit.logp[0] - logp
                    unwrap(fit.angles, fit.row, row)
                    widen(fit.low, fit.high, row)
                    for i in range(row.size):
                        first[i] += sign * (row[i] - fit.row[i])
                        second[i] += row[i] - fit.row[i]
                    break
                fit.walled[0] = True
                step /= _RETREAT
        if span:
            fit.quartic[j] = fall / 2 + dot(fit.axes[j], first[outputs:]) * span / 8
            scale(1 / span, first)
        else:  # The axis is far too long.
            scale(step, fit.axes[j])


@kernel
def _whiten(fit: Laplace) -> float:
    """Whiten the axes and the Jacobian by the curvature. Return the largest factor by which a span was wrong.

    With minus the Hessian along the axes factored as L L', the new axes are L⁻¹ @ axes.
    """
    curvature, factor, d = fit.curvature, fit.factor, fit.centre.size
    for j in range(d):
        for k in range(d):
            curvature[j, k] = dot(fit.axes[k, : k + 1], fit.jacobian[j, fit.low.size :])
    for j in range(d):
        for k in range(j + 1):
            curvature[j, k] = -(curvature[j, k] + curvature[k, j]) / 2
        fit.work[j] = max(abs(curvature[j, j]), 1.0) / 4
    for _ in range(_DOUBLINGS):  # Where the target is not concave, add curvature until it is.
        if not cholesky(curvature, factor):
            break
        for j in range(d):
            curvature[j, j] += fit.work[j]
            fit.work[j] *= 2
    worst = 1.0
    for j in range(d):  # Forward substitution, of only the entries that are needed.
        axis, first = fit.axes[j], fit.jacobian[j, : fit.low.size]
        for k in range(j):
            add(-factor[j, k], fit.axes[k], axis[: k + 1])
            add(-factor[j, k], fit.jacobian[k], first)
        scale(1 / factor[j, j] if factor[j, j] else 0.0, axis)
        scale(1 / factor[j, j] if factor[j, j] else 0.0, first)
        fit.span[j] *= factor[j, j]
        worst = max(worst, fit.span[j], 1 / fit.span[j])
    return worst


@kernel
def locate(joint: Joint, fit: Laplace, starts: int, n_evals: np.ndarray, rng: np.random.Generator) -> int:
    """Fit the mode nearest `fit.centre`, with `fit.axes` as a first guess. Return FOUND, or why not.

    If the observation rules that start out, try random ones near and far.
    """
    for attempt in range(starts if fit.centre.size else 1):
        radius = _RADIUS_GROWTH ** (attempt % _RADII) / 4
        for i in range(fit.centre.size):
            fit.work[i] = radius * rng.standard_normal() if attempt else 0.0
        combine(fit.centre, fit.work, fit.axes, fit.trial)
        n_evals[0] += 1
        fit.logp[0] = evaluate(joint, fit.trial)
        if fit.logp[0] > -np.inf:
            copy(fit.trial, fit.centre)
            copy(joint.row, fit.row)
            return _newton(joint, fit, n_evals)
    return IMPOSSIBLE


@kernel
def _narrowest(joint: Joint, fit: Laplace) -> float:
    """The least share of the belief's sd that the axes leave."""
    least = 1.0
    for j in range(joint.argument.size - joint.mean.size, fit.centre.size):
        least = min(least, fit.axes[j, j])
    return least


@kernel
def _newton(joint: Joint, fit: Laplace, n_evals: np.ndarray) -> int:
    for _ in range(max(_QUASI_NEWTON_STEPS, fit.centre.size // 2) * fit.rules.quasi_newton):
        if not _climb(joint, fit, n_evals, NEAR):
            break
    stalls, guessed = 0, _narrowest(joint, fit)
    for _ in range(_MAX_ROUNDS):
        fill(1.0, fit.span)
        probe(joint, fit, n_evals)
        wrong = _whiten(fit)
        if not wrong < np.inf:
            break
        if _climb(joint, fit, n_evals, _ARRIVED) < NEAR:
            stalls += 1
            if wrong < fit.rules.remeasure_ratio or stalls > _MAX_STALLS:
                fit.narrowed[0] = _narrowest(joint, fit) < guessed / fit.rules.narrowed
                return FOUND
    return UNBOUNDED
