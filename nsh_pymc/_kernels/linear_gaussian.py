"""The thesis's chain, z' = coupling * z + noise * ξ."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._kernels.langevin import SHORTEST_JITTER
from nsh_pymc._kernels.state import Chain, Outcome, metropolis
from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import dot
from nsh_pymc._native.target import Target, log_density


@kernel
def _log_reference(radius2: float, dof: float, d: int) -> float:
    return -radius2 / 2 if dof == np.inf else -(dof + d) / 2 * np.log1p(radius2 / dof)


class LinearGaussian(NamedTuple):
    """Exact, it is pCN (Cotter, Roberts, Stuart and White 2013). Unadjusted, it never evaluates the density.

    The proposal is reversible for a reference law of scale noise / sqrt(1 - coupling²), so the exact chain
    accepts on the ratio of target to reference. With finite `dof` the reference is Student's t, written as a
    scale mixture: the noise is multiplied by a scale drawn given z. That bounds the ratio in tails where a
    Gaussian reference would leave the chain stuck. With probability `jitter` the move is much shorter, about
    the same reference, so that the chain can also creep in and out of such places.
    """

    coupling: float
    noise: float
    dof: float = np.inf
    jitter: float = 0.0
    exact: bool = True

    @property
    def uses_gradient(self) -> bool:
        return False

    @property
    def scratch_rows(self) -> int:
        return 0

    @compiled
    def resized(self, step_size: float) -> "LinearGaussian":
        """The chain that turns a standard Gaussian by this angle."""
        return LinearGaussian(np.cos(step_size), np.sin(step_size), self.dof, self.jitter, self.exact)

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        old, new, d = chain.current, chain.proposal, chain.momentum.size
        precision = (1 - self.coupling**2) / self.noise**2
        radius2 = precision * dot(old.z[:d], old.z)
        coupling, noise = self.coupling, self.noise
        u = rng.random() if self.jitter > 0 else 1.0
        if u < self.jitter:
            angle = np.arccos(coupling) * SHORTEST_JITTER ** (u / self.jitter)
            coupling, noise = np.cos(angle), np.sin(angle) / np.sqrt(precision)
        if self.dof < np.inf:
            noise *= np.sqrt((self.dof + radius2) / (2 * rng.standard_gamma((self.dof + d) / 2)))
        energy = -old.logp[0] if self.exact else radius2 / 2
        for i in range(d):
            kick = rng.standard_normal()
            new.z[i] = coupling * old.z[i] + noise * kick
            energy += kick * kick / 2

        log_ratio = new.logp[0] = np.nan
        if self.exact:
            new.logp[0] = log_density(target, new.z, new.gradient[:0], chain.n_evals)
            if np.isnan(new.logp[0]):
                return Outcome(0.0, False, True, energy)
            log_ratio = new.logp[0] - old.logp[0] + _log_reference(radius2, self.dof, d)
            log_ratio -= _log_reference(precision * dot(new.z[:d], new.z), self.dof, d)
        return metropolis(chain, log_ratio, self.exact, energy, rng)
