"""The poster's Langevin update, z' = z + (ε²/2) ∇log p + noise * ξ, and its Hamiltonian extension."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._kernels.integrator import MAX_ENERGY_ERROR, coefficients, draw_momentum, leapfrog
from nsh_pymc._kernels.state import NO_TREE, Chain, Outcome, copy_point, metropolis
from nsh_pymc._native.target import Target

SHORTEST_JITTER = 0.05
"""A jittered move is at least this share of a whole one."""


class Langevin(NamedTuple):
    """MALA (Roberts and Tweedie 1996) at one leapfrog step, and HMC (Duane et al. 1987) at more.

    The noise is ε sqrt(1 - compensation ε²/4). At compensation 0 this is the ordinary leapfrog. At 1 each
    step rotates a standard Gaussian exactly, by 2 arcsin(ε/2). Above 1 an unadjusted chain is narrower than
    its target.

    With probability `jitter` the step is much shorter, which frees the chain from steep tails. Other steps
    shrink by up to 2 * jitter, which breaks periodic orbits.
    """

    step_size: float
    leapfrog_steps: int = 1
    compensation: float = 0.0
    jitter: float = 0.0
    exact: bool = True

    @property
    def uses_gradient(self) -> bool:
        return True

    @property
    def least_evaluations(self) -> int:
        return self.leapfrog_steps

    @property
    def scratch_rows(self) -> int:
        return 0

    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        """A diverging trajectory is refused, even when unadjusted."""
        size = self.step_size
        if self.jitter > 0:
            u = rng.random()
            size *= SHORTEST_JITTER ** (u / self.jitter) if u < self.jitter else 1 - 2 * self.jitter * (1 - u)
        kick, drift = coefficients(size, self.compensation)
        energy, error = draw_momentum(chain, rng), 0.0
        copy_point(chain.current, chain.proposal)
        for _ in range(self.leapfrog_steps):
            error = leapfrog(target, chain, kick, drift) - energy
            if chain.halt[0]:
                return Outcome(0.0, False, False, energy, NO_TREE)
            if chain.proposal.logp[0] == -np.inf:  # A wall, which an exact chain simply rejects.
                return Outcome(0.0, False, not self.exact, energy, NO_TREE)
            if not error < MAX_ENERGY_ERROR:
                return Outcome(0.0, False, True, energy, NO_TREE)
        return metropolis(chain, -error, self.exact, energy, rng)
