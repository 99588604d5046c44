"""The thesis's chain, z' = coupling * z + noise * ξ, about a Gaussian fit."""

import numpy as np

from nsh_pymc._adaptation.kernels.state import Chain, Fit, Move, Outcome, apply_stretch, dot, settle
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.target import Target, log_density


@kernel
def _log_reference(radius2: float, dof: float, d: int) -> float:
    return -radius2 / 2 if dof == np.inf else -(dof + d) / 2 * np.log1p(radius2 / dof)


@kernel
def linear_gaussian(target: Target, fit: Fit, move: Move, chain: Chain, rng: np.random.Generator) -> Outcome:
    """One transition. Unadjusted, it never evaluates the density.

    The proposal is reversible for a reference law of scale noise / sqrt(1 - coupling²), so the exact chain
    accepts on the ratio of target to reference. With finite `dof` the reference is Student's t, written as a
    scale mixture: the noise is multiplied by a scale drawn given z. That bounds the ratio in tails where a
    Gaussian reference would leave the chain stuck. With probability `jitter` the move is up to twenty times
    shorter, about the same reference, so that the chain can also creep in and out of such places.
    """
    old, new, d = chain.current, chain.proposal, fit.mean.size
    precision = (1 - move.coupling**2) / move.noise**2
    radius2 = precision * dot(old.z, old.z)
    coupling, noise = move.coupling, move.noise
    u = rng.random() if move.jitter > 0 else 1.0
    if u < move.jitter:
        angle = np.arccos(coupling) * np.exp(-3 * u / move.jitter)
        coupling, noise = np.cos(angle), np.sin(angle) / np.sqrt(precision)
    if move.dof < np.inf:
        noise *= np.sqrt((move.dof + radius2) / (2 * rng.standard_gamma((move.dof + d) / 2)))
    energy = -old.logp[0] if move.exact else radius2 / 2
    for i in range(d):
        kick = rng.standard_normal()
        new.z[i] = coupling * old.z[i] + noise * kick
        energy += kick * kick / 2
    apply_stretch(fit, new.z, chain.scratch, np.bool_(False))
    for i in range(d):
        new.x[i] = fit.mean[i] + fit.scale[i] * chain.scratch[i]

    log_ratio = new.logp[0] = np.nan
    if move.exact:
        new.logp[0] = log_density(target, new.x, new.gradient[:0], chain.n_evals)
        if np.isnan(new.logp[0]):
            return Outcome(0.0, False, True, energy)
        log_ratio = new.logp[0] - old.logp[0] + _log_reference(radius2, move.dof, d)
        log_ratio -= _log_reference(precision * dot(new.z, new.z), move.dof, d)
    return settle(chain, log_ratio, move.exact, energy, rng)
