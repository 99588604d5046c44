"""L-BFGS (Liu and Nocedal 1989), compiled so that a dozen runs cost less than one call to SciPy's."""

from functools import partial

import numpy as np

from nsh_pymc._kernels.state import Chain, copy_point
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import add, copy, dot
from nsh_pymc._native.target import Target
from nsh_pymc._posterior.evaluation import evaluate
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Transport

_MEMORY = 30  # Pairs of steps and changes of gradient; Nocedal and Wright find no gain from more.
_ITERATIONS = 200  # After so many, it pays to measure the curvature and start again in better units.
_CONVERGED = 1e-6  # The squared distance from a mode, in sds, at which a run ends,
_AT_ROUNDING = 0.1  # or within which it counts as there, if no step can gain any more.
_ARMIJO = 1e-4  # The share of the predicted gain that a step must make (Nocedal and Wright's value).
_LEAST_CURVATURE = 1e-3  # Relative to the predicted gain. Less would make the inverse Hessian singular.
_BACKTRACK, _SHORTEST = 4.0, 1e-15  # The factor by which a step changes, and where rounding ends that.


@kernel
def _maximise(target: Target, chain: Chain, memory: int, ceiling: float) -> bool:
    """Take `chain.current` uphill, until it passes the `ceiling`. Return whether it reached a mode."""
    here, trial, direction = chain.current, chain.proposal, chain.momentum
    steps, changes, weights = chain.scratch[:memory], chain.scratch[memory:], chain.scratch[2 * memory :, 0]
    copy(here.z, trial.z)
    here.logp[0] = evaluate(target, here.z, here.gradient, chain.n_evals)
    if not here.logp[0] > -np.inf:
        return False
    size, count = 1 / max(1.0, np.sqrt(dot(here.gradient, here.gradient))), 0
    for _ in range(_ITERATIONS):
        if chain.halt[0] or here.logp[0] > ceiling:
            break
        copy(here.gradient, direction)
        oldest = max(0, count - memory)
        for age in range(count - 1, oldest - 1, -1):
            k = age % memory
            weights[k] = dot(steps[k], direction) / dot(steps[k], changes[k])
            add(-weights[k], changes[k], direction)
        for i in range(direction.size):
            direction[i] *= size
        for age in range(oldest, count):
            k = age % memory
            add(weights[k] - dot(changes[k], direction) / dot(steps[k], changes[k]), steps[k], direction)
        promise = dot(direction, here.gradient)
        if promise < _CONVERGED:
            return True

        length = 1.0
        while True:
            for i in range(direction.size):
                trial.z[i] = here.z[i] + length * direction[i]
            trial.logp[0] = evaluate(target, trial.z, trial.gradient, chain.n_evals)
            if trial.logp[0] > here.logp[0] + _ARMIJO * length * promise:
                break
            length /= _BACKTRACK
            if length < _SHORTEST or chain.halt[0]:
                return promise < _AT_ROUNDING

        curvature = length * (promise - dot(direction, trial.gradient))
        if curvature > _LEAST_CURVATURE * length * promise:
            k = count % memory
            for i in range(direction.size):
                steps[k, i], changes[k, i] = length * direction[i], here.gradient[i] - trial.gradient[i]
            size, count = curvature / dot(changes[k], changes[k]), count + 1
        else:  # Flat or convex: forget the curvature and stride out.
            size, count = _BACKTRACK * length * promise / dot(here.gradient, here.gradient), 0
        copy_point(trial, here)
    return False


@jit
def _maximise_each(
    target: Target,
    chain: Chain,
    z: np.ndarray,
    logp: np.ndarray,
    found: np.ndarray,
    budget: int,
    ceiling: float,
) -> None:
    for row in range(len(z)):
        if chain.n_evals[0] <= budget:
            copy(z[row], chain.current.z)
            found[row] = _maximise(target, chain, len(chain.scratch) // 3, ceiling)
            copy(chain.current.z, z[row])
            logp[row] = chain.current.logp[0]


def maximise(
    posterior: Posterior, transport: Transport, z: np.ndarray, budget: int = 0, ceiling: float = np.inf
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run from each white row in turn, until `budget` evaluations are spent.

    Return the ends, their log densities, and whether each is a mode.
    """
    z, logp, found = z.copy(), np.full(len(z), np.nan), np.zeros(len(z), bool)
    chain, held = posterior.chain(z[0], 3 * min(2 * posterior.d + 2, _MEMORY)), list[object]()
    target = transport.pull_back_one(posterior.target, True, posterior.width, held)
    posterior.run(
        [partial(_maximise_each, target, chain, z, logp, found, budget, float(ceiling))],
        [chain.n_evals],
        _MEMORY * len(z),
    )
    return z, logp, found
