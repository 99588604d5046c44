"""The first stage of warm-up: from any starts to where the target's mass lies."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import modes, walkers
from nsh_pymc._adaptation.fitting import UNMIXED_REACH, fit_affine, misfit
from nsh_pymc._transport.affine import identity
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.posterior import WALKERS, Posterior
from nsh_pymc._transport.transport import Transport, join

_FAIR_DROP = (0.4, 2.5)  # The fall of the log density under a fair Laplace fit, over a Gaussian's d/2.
_FAIR_MISFIT = 1.5  # And its most misfit.
_ROUNDS = 6  # Of the contest. Each can widen a fit tenfold and more, and the second half eliminates.
_DEPTH = 5  # Short trajectories suffice to show the next fit.
_BURN_IN = 1 / 3  # The share of a round that is left out of its fit.
_OUTCLASSED = 10.0  # In log mass; beside twice the root of d, which is the estimate's noise.


class Start(NamedTuple):
    """A first transport, a white point for each walker, a step, and the number of modes that were found."""

    transport: Transport
    z: np.ndarray
    step: float
    modes: int


def _contest(posterior: Posterior, layers: Transport, origins: np.ndarray, length: int, count: int) -> Start:
    """Let each walker adapt alone, and move those that hold negligible mass to the leader.

    Mass is judged by the mean log density plus the fit's log volume, so the neck of a funnel cannot win.
    """
    d, steps = posterior.d, np.ones(WALKERS)
    fits = [modes.laplace(posterior, layers, z, identity(d), "diagonal") for z in origins]
    for round_ in range(_ROUNDS):
        transports = [layers.then(fit) for fit in fits]
        starts = np.vstack([Transport([fit]).inverse(z[None]) for fit, z in zip(fits, origins, strict=True)])
        explorers = [walkers.cautious(posterior, step, _DEPTH) for step in steps]
        walks = walkers.walk(posterior, transports, explorers, starts, length)
        steps = np.array([walk.adaptation.step for walk in walks])
        late = [
            layers.whiten(walkers.in_model(posterior, transport, walk.z[int(_BURN_IN * len(walk.z)) :]))
            for transport, walk in zip(transports, walks, strict=True)
        ]
        kind = "auto" if 2 * d <= _BURN_IN * length else "diagonal"
        fits = [
            fit_affine(posterior, own, fit, kind, UNMIXED_REACH) for own, fit in zip(late, fits, strict=True)
        ]
        mass = np.array([own.logp.mean() + fit.log_volume for own, fit in zip(late, fits, strict=True)])
        mass[np.isnan(mass)] = -np.inf
        leader = int(np.argmax(mass))
        if round_ >= _ROUNDS // 2:
            for i in np.flatnonzero(mass < mass[leader] - _OUTCLASSED - 2 * np.sqrt(d)).tolist():
                fits[i], late[i], steps[i] = fits[leader], late[leader], steps[leader]
        origins = np.array([own.x[-1] for own in late])
    fit = fit_affine(posterior, join(late), fits[leader], "auto", UNMIXED_REACH)
    return Start(layers.then(fit), Transport([fit]).inverse(origins), float(np.median(steps)), count)


def find_mass(posterior: Posterior, starts: np.ndarray, length: int, may_jump: bool) -> Start:
    """Start from Laplace's approximations if they describe the mass, and otherwise from a contest."""
    layers, found, first = modes.search(posterior, starts)
    if len(found) > 1 and may_jump:
        kept = found[: modes.MOST_MODES]
        masses = np.exp([mode.log_mass - kept[0].log_mass for mode in kept])
        z = np.tile(kept[0].z, (WALKERS, 1))
        z[:, : posterior.d], z[:, -1] = 0, np.arange(WALKERS) % len(kept)
        return Start(layers.then(mixture([mode.fit for mode in kept], masses)), z, 1.0, len(found))
    if len(found) == 1:
        [mode] = found
        near = modes.around(posterior, layers, mode.z, mode.fit, 1.0)
        drop = (mode.log_mass - near.logp.mean()) / (posterior.d / 2)
        if _FAIR_DROP[0] < drop < _FAIR_DROP[1] and misfit(near) < _FAIR_MISFIT * np.sqrt(
            max(1, posterior.d / 8)
        ):
            return Start(layers.then(mode.fit), near.x[:WALKERS], 1.0, 1)
    peaks = np.array([mode.z for mode in found or [first]])
    origins = peaks if len(found) > 1 else np.vstack([peaks, modes.standardised(posterior, layers, starts)])
    return _contest(posterior, layers, np.resize(origins, (WALKERS, posterior.width)), length, len(found))
