"""The Langevin kernel with a locally adapted step."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._kernels.integrator import draw_momentum
from nsh_pymc._kernels.local_step import DIVERGED, REFUSED, STEP_ROWS, local_step
from nsh_pymc._kernels.state import NO_TREE, Chain, Outcome, copy_point, metropolis
from nsh_pymc._native.jit import compiled
from nsh_pymc._native.target import Target


class Hamiltonian(NamedTuple):
    """HMC (Duane et al. 1987) of `leapfrog_steps` compensated steps.

    Each is halved where its energy error is above `tolerance`, so that the chain does not stick in stiff
    places. Steps shrink at random by up to 2 * `jitter`, which breaks periodic orbits.
    """

    step_size: float
    leapfrog_steps: int
    tolerance: float
    jitter: float

    @property
    def exact(self) -> bool:
        return True

    @property
    def uses_gradient(self) -> bool:
        return True

    @property
    def least_evaluations(self) -> int:
        return self.leapfrog_steps

    @property
    def scratch_rows(self) -> int:
        return STEP_ROWS

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        size = self.step_size * (1 - 2 * self.jitter * rng.random())
        start = energy = draw_momentum(chain, rng)
        copy_point(chain.current, chain.proposal)
        for _ in range(self.leapfrog_steps):
            status, energy = local_step(target, chain, size, 1.0, self.tolerance, energy)
            if status >= REFUSED:
                return Outcome(0.0, False, status == DIVERGED, start, NO_TREE)
        return metropolis(chain, start - energy, np.bool_(True), start, rng)
