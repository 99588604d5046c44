"""A quasi-Newton climb, compiled so that a dozen of them cost less than one call to SciPy's."""

import numpy as np

from nsh_pymc._adaptation.kernels.state import (
    Chain,
    Fit,
    Point,
    apply_stretch,
    copy,
    copy_point,
    dot,
    whiten_gradient,
)
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.target import Target, log_density


@kernel
def _evaluate(target: Target, fit: Fit, chain: Chain, point: Point) -> float:
    """Fill in the point. Where the model has no gradient, central differences stand in for it."""
    if target.with_gradient.code:
        point.logp[0] = log_density(target, point.x, point.gradient, chain.n_evals)
    else:
        nothing = point.gradient[:0]
        point.logp[0] = log_density(target, point.x, nothing, chain.n_evals)
        for i in range(point.gradient.size):
            centre, step = point.x[i], 1e-3 * fit.scale[i]
            point.x[i] = centre + step
            above = log_density(target, point.x, nothing, chain.n_evals)
            point.x[i] = centre - step
            point.gradient[i] = (above - log_density(target, point.x, nothing, chain.n_evals)) / (2 * step)
            point.x[i] = centre
    whiten_gradient(fit, point, chain.scratch)
    return point.logp[0] if dot(point.force, point.force) < np.inf else np.nan


@jit
def survey(
    target: Target, fit: Fit, chain: Chain, x: np.ndarray, gradient: np.ndarray, logp: np.ndarray
) -> None:
    """Fill in `gradient` and `logp` at each row of `x`; logp is NaN where the gradient is not finite.

    A `gradient` with no columns asks for the values alone.
    """
    for row in range(len(x)):
        if not gradient.size:
            logp[row] = log_density(target, x[row], gradient[row], chain.n_evals)
            continue
        copy(x[row], chain.current.x)
        logp[row] = _evaluate(target, fit, chain, chain.current)
        copy(chain.current.gradient, gradient[row])


@kernel
def _add(weight: float, v: np.ndarray, out: np.ndarray) -> None:
    for i in range(v.size):
        out[i] += weight * v[i]


@jit
def climb(
    target: Target,
    fit: Fit,
    chain: Chain,
    steps: np.ndarray,
    changes: np.ndarray,
    weights: np.ndarray,
    limit: int,
) -> bool:
    """Take `chain.current` uphill by L-BFGS in white coordinates. Return whether it reached a summit.

    `steps` and `changes` (memory, d) and `weights` (memory,) are work space.
    """
    here, trial, direction, memory = chain.current, chain.proposal, chain.velocity, len(steps)
    if not _evaluate(target, fit, chain, here) > -np.inf:
        return False
    size, count = 1 / max(1.0, np.sqrt(dot(here.force, here.force))), 0
    for _ in range(limit):
        if chain.halt[0]:
            break
        copy(here.force, direction)
        oldest = max(0, count - memory)
        for age in range(count - 1, oldest - 1, -1):
            k = age % memory
            weights[k] = dot(steps[k], direction) / dot(steps[k], changes[k])
            _add(-weights[k], changes[k], direction)
        for i in range(direction.size):
            direction[i] *= size
        for age in range(oldest, count):
            k = age % memory
            _add(weights[k] - dot(changes[k], direction) / dot(steps[k], changes[k]), steps[k], direction)
        promise = dot(direction, here.force)
        if promise < 1e-6:
            return True

        length = 1.0
        while True:
            apply_stretch(fit, direction, chain.scratch, np.bool_(False))
            for i in range(direction.size):
                trial.x[i] = here.x[i] + length * fit.scale[i] * chain.scratch[i]
            if _evaluate(target, fit, chain, trial) > here.logp[0] + 1e-4 * length * promise:
                break
            length /= 4
            if length < 1e-15:
                return promise < 0.1

        curvature = length * (dot(direction, here.force) - dot(direction, trial.force))
        if curvature > 1e-3 * length * promise:
            k = count % memory
            for i in range(direction.size):
                steps[k, i], changes[k, i] = length * direction[i], here.force[i] - trial.force[i]
            size, count = curvature / dot(changes[k], changes[k]), count + 1
        else:  # Flat or convex: forget the curvature and stride out.
            size, count = 4 * length * promise / dot(here.force, here.force), 0
        copy_point(trial, here)
    return False
