"""The poster's Langevin update, z' = z + (ε²/2) ∇log p + noise * ξ, and its Hamiltonian extension."""

import numpy as np

from nsh_pymc._adaptation.kernels.state import (
    Chain,
    Fit,
    Move,
    Outcome,
    apply_stretch,
    copy_point,
    dot,
    settle,
    whiten_gradient,
)
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.target import Target, log_density

_MAX_ENERGY_ERROR = 1000.0


@kernel
def langevin(target: Target, fit: Fit, move: Move, chain: Chain, rng: np.random.Generator) -> Outcome:
    """One transition of `leapfrog_steps` gradients. A diverging trajectory is refused, even when unadjusted.

    The noise is ε sqrt(1 - compensation ε²/4). At compensation 0 this is the ordinary leapfrog. At 1 each
    step rotates a standard Gaussian exactly, by 2 arcsin(ε/2), so only the target's departure from the fit
    causes rejections. Above 1 an unadjusted chain is narrower than its target.

    With probability `jitter` the step shrinks up to twentyfold, which frees the chain from steep tails. Other
    steps shrink by up to 2 * jitter, which breaks periodic orbits.
    """
    old, new, velocity = chain.current, chain.proposal, chain.velocity
    size = move.step_size
    if move.jitter > 0:
        u = rng.random()
        size *= np.exp(-3 * u / move.jitter) if u < move.jitter else 1 - 2 * move.jitter * (1 - u)
    kick = size**2 / 2
    noise2 = size**2 * (1 - move.compensation * size**2 / 4)
    noise = np.sqrt(noise2)
    for i in range(velocity.size):
        velocity[i] = noise * rng.standard_normal()
    energy = dot(velocity, velocity) / (2 * noise2) - old.logp[0]

    copy_point(old, new)
    error = 0.0
    for _ in range(move.leapfrog_steps):
        for i in range(velocity.size):
            velocity[i] += kick * new.force[i]
            new.z[i] += velocity[i]
        apply_stretch(fit, velocity, chain.scratch, np.bool_(False))
        for i in range(velocity.size):
            new.x[i] += fit.scale[i] * chain.scratch[i]
        new.logp[0] = log_density(target, new.x, new.gradient, chain.n_evals)
        if new.logp[0] == -np.inf:  # A wall: an ordinary rejection, for a chain that has rejections.
            return Outcome(0.0, False, not move.exact, energy)
        whiten_gradient(fit, new, chain.scratch)
        for i in range(velocity.size):
            velocity[i] += kick * new.force[i]
        error = dot(velocity, velocity) / (2 * noise2) - new.logp[0] - energy
        if not error < _MAX_ENERGY_ERROR:
            return Outcome(0.0, False, True, energy)
    return settle(chain, -error, move.exact, energy, rng)
