"""Compiled loops over given points."""

import numpy as np

from nsh_pymc._kernels.sweep import Sweep, update
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import Target, log_density
from nsh_pymc._transport.transport import Draws

_DIFFERENCE = 1e-3  # The span of central differences, in white coordinates.


@kernel
def evaluate(target: Target, z: np.ndarray, gradient: np.ndarray, n_evals: np.ndarray) -> float:
    """The log density, or NaN if the gradient is not finite. Differences stand in for a missing gradient."""
    if target.with_gradient.code or not gradient.size:
        logp = log_density(target, z, gradient, n_evals)
    else:
        nothing = gradient[:0]
        logp = log_density(target, z, nothing, n_evals)
        for i in range(gradient.size):
            centre = z[i]
            z[i] = centre + _DIFFERENCE
            above = log_density(target, z, nothing, n_evals)
            z[i] = centre - _DIFFERENCE
            gradient[i] = (above - log_density(target, z, nothing, n_evals)) / (2 * _DIFFERENCE)
            z[i] = centre
    return logp if dot(gradient, gradient) < np.inf else np.nan


@jit
def evaluate_rows(target: Target, draws: Draws, z: np.ndarray, n_evals: np.ndarray, halt: np.ndarray) -> None:
    """Fill in the gradients and log densities of `draws`. `z` is scratch space."""
    for row in range(len(draws.x)):
        if not halt[0]:
            copy(draws.x[row], z)
            draws.logp[row] = evaluate(target, z, draws.gradient[row], n_evals)


@jit
def sweep_rows(sweep: Sweep, x: np.ndarray, halt: np.ndarray, rng: np.random.Generator) -> None:
    """Update the discrete elements of each row once."""
    for row in range(len(x)):
        update(sweep, x[row], halt, rng)
