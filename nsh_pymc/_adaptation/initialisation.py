"""The first stage of warm-up: from any starts to where the target's mass lies."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import modes, walkers
from nsh_pymc._adaptation.fitting import UNMIXED_REACH, misfit, refit
from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._transport.affine import identity
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.posterior import WALKERS, Posterior
from nsh_pymc._transport.transport import Draws, Transport, join

_FAIR_DROP = (0.4, 2.5)  # The fall of the log density under a fair Laplace fit, over a Gaussian's d/2.
_FAIR_MISFIT, _FAIR_SIZE = 1.5, 8  # And its most misfit, which grows as the root of d beyond this.
_ROUNDS = 6  # Of the contest. Each can widen a fit tenfold and more, and the second half eliminates.
_DEPTH = 5  # Short trajectories suffice to show the next fit.
_BURN_IN = 1 / 3  # The share of a round that is left out of its fit.
_OUTCLASSED = 10.0  # In log mass; beside twice the root of d, which is the estimate's noise.
_LAST_DIGITS = 1e-10  # A walker needs the six digits beyond this to measure a gradient and a curvature.


class Start(NamedTuple):
    """A first transport, a white point for each walker, a step, and the number of modes that were found."""

    transport: Transport
    z: np.ndarray
    step: float
    modes: int


def _margin(d: int) -> float:
    return float(_OUTCLASSED + 2 * np.sqrt(d))


def _entrant(posterior: Posterior, layers: Transport, z: np.ndarray) -> tuple[Transport, np.ndarray]:
    """A transport from the curvature at a point in the layers' coordinates, and that point of the model."""
    fit = modes.laplace(posterior, layers, z, identity(posterior.d), "diagonal")
    return layers.then(fit), layers.forward(z[None])


def _climbed(posterior: Posterior, x: np.ndarray, ceiling: float) -> tuple[Transport, np.ndarray]:
    """An entrant from a point of the model, taken uphill until its log density passes the `ceiling`."""
    own = modes.standardise_at(posterior, x)
    z = maximise(posterior, own, modes.standardised(posterior, own, x[None]), ceiling=ceiling)[0]
    return _entrant(posterior, own, z[0])


def _is_spike(posterior: Posterior, x: np.ndarray) -> bool:
    """Whether the density falls on both sides of a point (1, width) within its last few digits.

    A climb ends so in a neck, such as where latent states equal the data and the noise is nil. Rounding then
    hides the neck's width, so it would pass for great mass, and no walker could leave it.
    """
    nudge = np.zeros(posterior.width)
    nudge[: posterior.d] = _LAST_DIGITS * posterior.rng.choice([-1.0, 1.0], posterior.d)
    here, *sides = posterior.evaluate(Transport(), x * (1 + np.outer([0, -1, 1], nudge)), False).logp
    return bool(-np.inf < max(sides) < here - 1)


def _contest(
    posterior: Posterior, entrants: list[tuple[Transport, np.ndarray]], length: int
) -> tuple[Start, float]:
    """Let each walker adapt a transport of its own, and move those that hold negligible mass to the leader.

    Mass is judged by the mean log density in white coordinates, which counts volume, so the neck of a funnel
    cannot win. Walkers share no layer, since one fitted in a bad place would draw them all there. Also return
    the log mass, on Laplace's scale, that is negligible.
    """
    d, steps = posterior.d, np.ones(WALKERS)
    transports, points = map(list, zip(*entrants, strict=True))
    kind = "auto" if 2 * d <= _BURN_IN * length else "diagonal"
    for round_ in range(_ROUNDS):
        starts = np.vstack([transport.inverse(x) for transport, x in zip(transports, points, strict=True)])
        explorers = [walkers.cautious(posterior, step, _DEPTH) for step in steps]
        late, mass = [], np.empty(WALKERS)
        for i, walk in enumerate(walkers.walk(posterior, transports, explorers, starts, length)):
            late.append(walkers.in_model(posterior, transports[i], walk.z[int(_BURN_IN * len(walk.z)) :]))
            refitted, white = refit(posterior, late[i], transports[i], UNMIXED_REACH, kind, "structural")
            steps[i], mass[i] = walk.adaptation.step, white.logp.mean()
            if np.isfinite(mass[i] + white.x.sum()):
                transports[i] = refitted
        mass[~np.isfinite(mass)] = -np.inf
        leader = int(np.argmax(mass))
        least = mass[leader] - _margin(d)
        if round_ >= _ROUNDS // 2:
            for i in np.flatnonzero(mass < least).tolist():
                transports[i], late[i], steps[i] = transports[leader], late[leader], steps[leader]
        points = [own.x[-1:] for own in late]
    distinct = {
        id(own): own for own in late
    }.values()  # Copies would pass for enough draws to span the space.
    transport = refit(posterior, join(distinct), transports[leader], UNMIXED_REACH)[0]
    return Start(transport, transport.inverse(np.vstack(points)), float(np.median(steps)), 0), least + d / 2


def rematch(posterior: Posterior, transport: Transport, white: Draws, length: int) -> Start | None:
    """Another contest, if one walker has come upon a far higher density than another; as off a plateau."""
    if not np.ptp(white.logp.reshape(WALKERS, -1).mean(1)) > _margin(posterior.d):
        return None
    entrants = []
    for x in transport.forward(white.x.reshape(WALKERS, -1, posterior.width)[:, -1]):
        own = modes.standardise_at(posterior, x)
        entrants.append(_entrant(posterior, own, own.inverse(x[None])[0]))
    return _contest(posterior, entrants, length)[0]


def _is_fair(posterior: Posterior, mode: modes.Mode, near: Draws) -> bool:
    """Whether Laplace's approximation describes the density at draws from it."""
    drop = (mode.log_mass - near.logp.mean()) / (posterior.d / 2)
    allowed = _FAIR_MISFIT * np.sqrt(max(1, posterior.d / _FAIR_SIZE))
    return bool(_FAIR_DROP[0] < drop < _FAIR_DROP[1] and misfit(near) < allowed)


def _between(posterior: Posterior, layers: Transport, found: list[modes.Mode]) -> Start:
    kept = found[: modes.MOST_MODES]
    masses = np.exp([mode.log_mass - kept[0].log_mass for mode in kept])
    z = np.tile(kept[0].z, (WALKERS, 1))
    z[:, : posterior.d], z[:, -1] = 0, np.arange(WALKERS) % len(kept)
    return Start(layers.then(mixture([mode.fit for mode in kept], masses)), z, 1.0, len(found))


def find_mass(posterior: Posterior, starts: np.ndarray, length: int, may_jump: bool) -> Start:
    """Start from Laplace's approximation if it is beyond doubt.

    Otherwise walkers from the modes compete with walkers from the starts, and only those modes count that
    hold about as much mass as the winner.
    """
    layers, found, first, is_confirmed = modes.search(posterior, starts)
    if is_confirmed and len(found) == 1 and found[0] is first:
        near = modes.around(posterior, layers, first.z, first.fit, 1.0)
        if _is_fair(posterior, first, near):
            return Start(layers.then(first.fit), near.x[:WALKERS], 1.0, 1)
    entrants = [_entrant(posterior, layers, mode.z) for mode in (found or [first])[: WALKERS // 2]]
    starts = np.resize(starts[::-1], (WALKERS, posterior.width))
    # A chain climbs slowly from far off. Stopping at the first mode's mass keeps it out of most necks.
    entrants += [_climbed(posterior, x, first.log_mass) for x in starts[: WALKERS - len(entrants)]]
    for i, (_, x) in enumerate(entrants):
        if _is_spike(posterior, x):
            entrants[i] = _climbed(posterior, starts[i], -np.inf)
    start, least_mass = _contest(posterior, entrants, length)
    heavy = [mode for mode in found if mode.log_mass > least_mass]
    if len(heavy) > 1 and may_jump:
        return _between(posterior, layers, heavy)
    return start._replace(modes=len(heavy))
