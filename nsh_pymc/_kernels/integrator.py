"""The leapfrog integrator, which every gradient kernel shares."""

import numpy as np

from nsh_pymc._kernels.state import Chain
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import dot
from nsh_pymc._native.target import Target, log_density

MAX_ENERGY_ERROR = 1000.0
"""A trajectory whose energy has grown by more has diverged, as in Stan."""


@kernel
def draw_momentum(chain: Chain, rng: np.random.Generator) -> float:
    """Return the energy at the current point."""
    momentum = chain.momentum
    for i in range(momentum.size):
        momentum[i] = rng.standard_normal()
    return dot(momentum, momentum) / 2 - chain.current.logp[0]


@kernel
def coefficients(step_size: float, compensation: float) -> tuple[float, float]:
    """The kick and the drift of a step of size ε.

    Without compensation they are ε/2 and ε. At 1 they are tan(θ/2) and sin θ, for θ = 2 arcsin(ε/2). That
    step rotates a standard Gaussian by θ exactly, so only the target's departure from it changes the energy.
    """
    drift = step_size * np.sqrt(1 - compensation * step_size**2 / 4)
    return step_size**2 / 2 / drift, drift


@kernel
def leapfrog(target: Target, chain: Chain, kick: float, drift: float) -> float:
    """Advance the proposal and the momentum by a kick, a drift and a kick. Return the energy there."""
    point, momentum = chain.proposal, chain.momentum
    for i in range(momentum.size):
        momentum[i] += kick * point.gradient[i]
        point.z[i] += drift * momentum[i]
    point.logp[0] = log_density(target, point.z, point.gradient, chain.n_evals)
    if point.logp[0] == -np.inf:
        return np.inf
    for i in range(momentum.size):
        momentum[i] += kick * point.gradient[i]
    return dot(momentum, momentum) / 2 - point.logp[0]
