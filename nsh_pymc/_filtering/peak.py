"""A Gaussian fit to one step's target, by Newton's method.

The curvature is a difference of gradients one standard deviation either side of the peak. Unlike the second
derivative, that describes the bulk of a target with a flat top or a kink.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.joint import Joint, evaluate
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import cholesky, combine, copy, dot, project, solve

FOUND, IMPOSSIBLE, UNBOUNDED = range(3)

_NEAR = 0.5  # In sds. Curvature that was measured further than this from the peak is measured again,
_RESCALED = 2.0  # as is curvature that was measured over a span wrong by more than this factor.


class Peak(NamedTuple):
    """The fit is ``w = centre + z @ axes`` for standard normal z. Each step starts from the last one's axes.

    `row` is the evaluation at the centre and `slopes` (axis, row) its derivatives. `low` and `high` bound the
    outputs that were seen nearby, and `walled` says that the density vanishes nearby. `angles` index the
    outputs that lie on a circle. The rest is scratch.
    """

    centre: np.ndarray
    axes: np.ndarray
    logp: np.ndarray
    row: np.ndarray
    slopes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    walled: np.ndarray
    angles: np.ndarray
    reach: np.ndarray
    force: np.ndarray
    trial: np.ndarray
    curvature: np.ndarray
    factor: np.ndarray


def new_peak(d: int, outputs: int, width: int, angles: np.ndarray) -> Peak:
    rows = np.zeros(width), np.zeros((d, width)), *np.zeros((2, outputs))
    scratch = *np.ones((3, d)), *np.zeros((2, d, d))
    return Peak._make([np.zeros(d), np.eye(d), np.zeros(1), *rows, np.zeros(1, bool), angles, *scratch])


@kernel
def wrap(angle: float) -> float:
    return angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5)


@kernel
def unwrap(peak: Peak, row: np.ndarray) -> None:
    """Put each angle within half a turn of the peak's, so that it can be averaged."""
    for k in range(peak.angles.size):
        i = peak.angles[k]
        row[i] = peak.row[i] + wrap(row[i] - peak.row[i])


@kernel
def widen(low: np.ndarray, high: np.ndarray, row: np.ndarray) -> None:
    for i in range(low.size):
        low[i], high[i] = min(low[i], row[i]), max(high[i], row[i])


@kernel
def _begin(joint: Joint, peak: Peak, n_evals: np.ndarray, rng: np.random.Generator) -> bool:
    """Start at the prediction or, if the observation rules that out, at random points near and far."""
    for attempt in range(2000):
        radius = 1.05 ** (attempt % 200) / 4 if attempt else 0.0
        for i in range(peak.centre.size):
            peak.trial[i] = 0.0
            peak.force[i] = radius * rng.standard_normal() if attempt else 0.0
        combine(peak.trial, peak.force, peak.axes, peak.centre)
        n_evals[0] += 1
        peak.logp[0] = evaluate(joint, peak.centre)
        if peak.logp[0] > -np.inf:
            copy(joint.row, peak.row)
            return True
    return False


@kernel
def _climb(joint: Joint, peak: Peak, n_evals: np.ndarray, enough: float) -> float:
    """Take Newton's step, unless it is under `enough` sds, shortened until it gains. Return its length."""
    force = peak.force
    project(peak.axes, peak.row[peak.low.size :], force)
    length = np.sqrt(dot(force, force))
    gain = length**2
    while enough < length < np.inf:
        combine(peak.centre, force, peak.axes, peak.trial)
        n_evals[0] += 1
        logp = evaluate(joint, peak.trial)
        if logp > peak.logp[0] + 0.1 * gain:
            peak.logp[0] = logp
            copy(peak.trial, peak.centre)
            unwrap(peak, joint.row)
            copy(joint.row, peak.row)
            return length
        shrink = max(gain / (2 * (gain + peak.logp[0] - logp)), 0.1)  # To the top of the parabola.
        length, gain = length * shrink, gain * shrink
        for i in range(force.size):
            force[i] *= shrink
    return 0.0


@kernel
def _probe(joint: Joint, peak: Peak, n_evals: np.ndarray) -> None:
    """Fill `slopes` by central differences over `reach`, or over less beside a wall."""
    row, slopes, outputs = joint.row, peak.slopes, peak.low.size
    copy(peak.row[:outputs], peak.low)
    copy(peak.row[:outputs], peak.high)
    peak.walled[0] = False
    for j in range(len(slopes)):
        span = 0.0
        for i in range(row.size):
            slopes[j, i] = 0.0
        for sign in (1.0, -1.0):
            step = peak.reach[j]
            for _ in range(4):
                for i in range(peak.trial.size):
                    peak.trial[i] = peak.centre[i] + sign * step * peak.axes[j, i]
                n_evals[0] += 1
                if evaluate(joint, peak.trial) > -np.inf:
                    span += step
                    unwrap(peak, row)
                    widen(peak.low, peak.high, row)
                    for i in range(row.size):
                        slopes[j, i] += sign * (row[i] - peak.row[i])
                    break
                peak.walled[0] = True
                step /= 8
        if span:
            for i in range(row.size):
                slopes[j, i] *= 1 / span
        else:  # The axis is far too long.
            for i in range(peak.trial.size):
                peak.axes[j, i] *= step


@kernel
def _reshape(peak: Peak) -> float:
    """Whiten the axes and slopes by the curvature. Return the largest factor by which a span was wrong."""
    curvature, factor, d = peak.curvature, peak.factor, peak.centre.size
    for j in range(d):
        project(peak.axes, peak.slopes[j, peak.low.size :], curvature[j])
    for j in range(d):
        for k in range(j + 1):
            curvature[j, k] = -(curvature[j, k] + curvature[k, j]) / 2
        peak.force[j] = max(abs(curvature[j, j]), 1.0) / 4
    for _ in range(60):  # Where the target is not concave, add curvature until it is.
        if not cholesky(curvature, factor):
            break
        for j in range(d):
            curvature[j, j] += peak.force[j]
            peak.force[j] *= 2
    solve(factor, peak.axes)
    solve(factor, peak.slopes)
    worst = 1.0
    for j in range(d):
        peak.reach[j] *= factor[j, j]
        worst = max(worst, peak.reach[j], 1 / peak.reach[j])
    return worst


@kernel
def locate(joint: Joint, peak: Peak, n_evals: np.ndarray, rng: np.random.Generator) -> int:
    """Fit `peak` to the target, and return FOUND or why not."""
    return refine(joint, peak, n_evals) if _begin(joint, peak, n_evals, rng) else IMPOSSIBLE


@kernel
def refine(joint: Joint, peak: Peak, n_evals: np.ndarray) -> int:
    """Go on from `peak.centre`, whose `logp` and `row` are known."""
    for _ in range(3):
        if not _climb(joint, peak, n_evals, _NEAR):
            break
    stalled = 0
    for _ in range(200):
        for j in range(peak.reach.size):
            # Halfway to the last span, on a log scale, or too long and too short spans can alternate.
            peak.reach[j] = np.sqrt(peak.reach[j]) if stalled > 1 else 1.0
        _probe(joint, peak, n_evals)
        wrong = _reshape(peak)
        if not wrong < np.inf:
            break
        if _climb(joint, peak, n_evals, 0.1) < _NEAR:
            stalled += 1
            if wrong < _RESCALED or stalled > 20:
                return FOUND
    return UNBOUNDED
