"""The thesis's chain, z' = coupling * z + noise * ξ."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._kernels.langevin import SHORTEST_JITTER
from nsh_pymc._kernels.state import NO_TREE, Chain, Outcome, metropolis
from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import Target, log_density


@kernel
def _log_reference(radius2: float, dof: float, d: int) -> float:
    return -radius2 / 2 if dof == np.inf else -(dof + d) / 2 * np.log1p(radius2 / dof)


@kernel
def _outlyingness(z: float) -> float:
    """A fourth power lets one coordinate at 5 sds outweigh a hundred typical ones."""
    return 1 + (z * z) ** 2


@kernel
def _redraw_outlier(target: Target, chain: Chain, scale: float, rng: np.random.Generator) -> Outcome:
    """Propose a Cauchy draw of this `scale` for one coordinate, chosen by how far out it lies.

    This is an informed proposal (Zanella 2020), so the odds of choosing the same coordinate on the way back
    enter the acceptance ratio.
    """
    old, new, d = chain.current, chain.proposal, chain.momentum.size
    total = 0.0
    for i in range(d):
        total += _outlyingness(old.z[i] / scale)
    left, chosen = total * rng.random(), 0
    for i in range(d):
        chosen = i if left >= 0 else chosen
        left -= _outlyingness(old.z[i] / scale)
    before, after = old.z[chosen] / scale, np.tan(np.pi * (rng.random() - 0.5))
    copy(old.z[:d], new.z)
    new.z[chosen] = scale * after
    new.logp[0] = log_density(target, new.z, new.gradient[:0], chain.n_evals)
    energy = rng.standard_gamma(d / 2) - old.logp[0]
    if np.isnan(new.logp[0]):  # So wild a proposal may overflow, which says nothing of the posterior.
        return Outcome(0.0, False, False, energy, NO_TREE)
    forth, back = _outlyingness(before), _outlyingness(after)
    odds = back / (total - forth + back) / (forth / total) * (1 + after**2) / (1 + before**2)
    return metropolis(chain, new.logp[0] - old.logp[0] + np.log(odds), np.bool_(True), energy, rng)


class LinearGaussian(NamedTuple):
    """Exact, it is pCN (Cotter, Roberts, Stuart and White 2013). Unadjusted, it never evaluates the density.

    The proposal is reversible for a reference law of scale noise / sqrt(1 - coupling²), so the exact chain
    accepts on the ratio of target to reference. With finite `dof` the reference is Student's t, written as a
    scale mixture: the noise is multiplied by a scale drawn given z. That bounds the ratio in tails where a
    Gaussian reference would leave the chain stuck. With probability `jitter` the move is much shorter, about
    the same reference, so that the chain can also creep in and out of such places.

    That scale follows the whole radius, which in many dimensions hardly notices one coordinate far out in a
    heavy tail. So with probability `redraw`, an exact chain redraws a single outlying coordinate instead.
    """

    coupling: float
    noise: float
    dof: float = np.inf
    jitter: float = 0.0
    exact: bool = True
    redraw: float = 0.0

    @property
    def uses_gradient(self) -> bool:
        return False

    @property
    def least_evaluations(self) -> int:
        return 1

    @property
    def scratch_rows(self) -> int:
        return 0

    @compiled
    def resized(self, step_size: float) -> "LinearGaussian":
        """The chain that turns a standard Gaussian by this angle."""
        coupling, noise = np.cos(step_size), np.sin(step_size)
        return LinearGaussian(coupling, noise, self.dof, self.jitter, self.exact, self.redraw)

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        old, new, d = chain.current, chain.proposal, chain.momentum.size
        precision = (1 - self.coupling**2) / self.noise**2
        radius2 = precision * dot(old.z[:d], old.z)
        coupling, noise = self.coupling, self.noise
        u = rng.random() if self.jitter + self.redraw > 0 else 1.0
        if u > 1 - self.redraw:
            return _redraw_outlier(target, chain, 1 / np.sqrt(precision), rng)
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
                return Outcome(0.0, False, True, energy, NO_TREE)
            log_ratio = new.logp[0] - old.logp[0] + _log_reference(radius2, self.dof, d)
            log_ratio -= _log_reference(precision * dot(new.z[:d], new.z), self.dof, d)
        return metropolis(chain, log_ratio, self.exact, energy, rng)
