"""The first stage of warm-up: from any starts to where the target's mass lies."""

from typing import NamedTuple, cast

import numpy as np

from nsh_pymc._adaptation import independent, laplace, modes, warmup_chains
from nsh_pymc._adaptation.fitting import is_dear, misfit, refit
from nsh_pymc._adaptation.laplace import Mode
from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Context, Posterior
from nsh_pymc._transport.affine import Affine, identity
from nsh_pymc._transport.affine_fit import EARLY_WIDENING
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.transport import Draws, Transport, join

_FAIR_DROP = (0.4, 2.5)  # The fall of the log density under a fair Laplace fit, over a Gaussian's d/2.
_FAIR_MISFIT, _FAIR_SIZE = 1.5, 8  # And its most misfit, which grows as the root of d beyond this.
_SHORTEST_WINDOW = 12  # Draws a chain, so that four chains can determine a fit of a few coordinates.
_DEPTH = 5  # Short trajectories suffice to show the next fit.
_BURN_IN = 1 / 3  # The share of a round that is left out of its fit.
_GAINS_TO_COME = 2.0  # Over that of the last round, if each is two thirds of the one before.
_SWEEP_GAIN = 0.5  # The change in a count's log step, which may have far to go.


class Request(NamedTuple):
    """The most draws of each chain, whether nonlinear layers may be used, and whether a mixture may.

    If it `reads_pilot`, more than the choice of a kernel rests on the pilot draws, so chains must make them.
    """

    tune: int
    reparametrize: bool
    may_jump: bool
    reads_pilot: bool = True

    def length(self, share: float) -> int:
        return max(_SHORTEST_WINDOW, round(share * self.tune))


class Start(NamedTuple):
    """A first transport, a white point for each chain, a step, and the number of modes that hold mass.

    If the transport is Laplace's approximation, `drawn` has points of the model that were drawn from it.
    """

    transport: Transport
    z: np.ndarray
    step: float
    modes: int = 0
    drawn: Draws | None = None


class _Candidate(NamedTuple):
    """A point (1, width) of the model, with a transport that suits its neighbourhood."""

    transport: Transport
    x: np.ndarray


def margin(posterior: Posterior, guessed: int = 0) -> float:
    """By how much a region's log mass must fall short to be negligible. The estimate's noise is about twice
    the root of the number of elements whose entropy it only guesses, which includes every continuous one.
    """
    return float(posterior.options.modes.negligible + 2 * np.sqrt(posterior.d + guessed))


def _candidate(posterior: Posterior, layers: Transport, z: np.ndarray) -> _Candidate:
    """From the curvature at a point in the layers' coordinates."""
    x = layers.forward(z[None])
    if not posterior.d:
        return _Candidate(layers, x)
    return _Candidate(layers.then(laplace.fit_at(posterior, layers, z, identity(posterior.d), "diagonal")), x)


def _climbed(posterior: Posterior, x: np.ndarray, ceiling: float) -> _Candidate:
    """From a point of the model, taken uphill until its log density passes the `ceiling`."""
    own = laplace.standardise_at(posterior, x)
    z = maximise(posterior, own, laplace.standardised(posterior, own, x[None]), ceiling=ceiling)[0]
    return _candidate(posterior, own, z[0])


def _change(old: Transport, new: Transport) -> float:
    """The log of the largest factor by which a width of the last fit has grown."""
    if not old:
        return 0.0
    before, after = (cast(Affine, transport[-1]).marginal_sd() for transport in (old, new))
    return float(np.log(after / before).max())


def _select(posterior: Posterior, candidates: list[_Candidate], length: int) -> tuple[Start, float]:
    """Let each chain adapt a transport of its own, and move those that hold negligible mass to the best.

    A region's log mass is its mean log density plus its entropy. In white coordinates the entropy is the same
    for all, so volume counts and the neck of a funnel cannot win. The chains share no layer, since one fitted
    in a bad place would draw them all there. Dear rounds end once no chain's mass or widths grow much. Also
    return the log mass, on Laplace's scale, that is negligible.
    """
    d, steps, options = posterior.d, np.ones(WARMUP_CHAINS), posterior.options.warmup
    transports, points = map(list, zip(*candidates, strict=True))
    kind = "auto" if 2 * d <= _BURN_IN * length else "diagonal"
    layers = "keep" if posterior.context is Context.SWEEP else "structural"  # A sweep has no neck to climb.
    # Chains that creep can look settled, so the chance is taken only where rounds are dear.
    may_end_early = is_dear(posterior, transports[0]) and posterior.context is not Context.SWEEP
    mass = np.full(WARMUP_CHAINS, -np.inf)
    for round_ in range(options.rounds):
        starts = np.vstack([transport.inverse(x) for transport, x in zip(transports, points, strict=True)])
        adapting = [warmup_chains.cautious(posterior, step, _DEPTH, _SWEEP_GAIN) for step in steps]
        late, before, (mass, changes) = [], mass, np.empty((2, WARMUP_CHAINS))
        for i, stretch in enumerate(warmup_chains.run_each(posterior, transports, adapting, starts, length)):
            late.append(
                warmup_chains.in_model(posterior, transports[i], stretch.z[int(_BURN_IN * len(stretch.z)) :])
            )
            refitted, white = refit(posterior, late[i], transports[i], EARLY_WIDENING, kind, layers)
            steps[i], mass[i] = stretch.adaptation.step, white.logp.mean() + stretch.context_entropy
            changes[i] = _change(transports[i], refitted)
            if np.isfinite(mass[i] + white.x.sum()):
                transports[i] = refitted
        mass[~np.isfinite(mass)] = -np.inf
        best = int(np.argmax(mass))
        least = mass[best] - margin(posterior, stretch.guessed)
        # Until half-way, a chain may only be slow to arrive, unless its gains are dying out.
        is_stalled = may_end_early & (mass + _GAINS_TO_COME * (mass - before) < least)
        is_moved = (mass < least) & (is_stalled | (round_ >= options.rounds // 2))
        is_settled = (mass > least) & (changes < np.log(options.settled)) & (before.max() > least)
        for i in np.flatnonzero(is_moved).tolist():
            transports[i], late[i], steps[i] = transports[best], late[best], steps[best]
        points = [own.x[-1:] for own in late]
        if may_end_early and (is_moved | is_settled).all():
            break
    # Copies would pass for enough draws to span the space.
    distinct = join({id(own): own for own in late}.values())
    transport = refit(posterior, distinct, transports[best], EARLY_WIDENING)[0]
    return Start(transport, transport.inverse(np.vstack(points)), float(np.median(steps))), least + d / 2


def _is_fair(posterior: Posterior, mode: Mode, near: Draws) -> bool:
    """Whether Laplace's approximation describes the density at draws from it."""
    drop = (mode.log_mass - near.logp.mean()) / (posterior.d / 2)
    allowed = _FAIR_MISFIT * np.sqrt(max(1, posterior.d / _FAIR_SIZE))
    return bool(_FAIR_DROP[0] < drop < _FAIR_DROP[1] and misfit(near) < allowed)


def between(posterior: Posterior, layers: Transport, found: list[Mode]) -> Start:
    """A mixture of the heaviest modes, with the chains spread over them."""
    kept = found[: posterior.options.modes.most]
    masses = np.exp([mode.log_mass - kept[0].log_mass for mode in kept])
    z = np.tile(kept[0].z, (WARMUP_CHAINS, 1))
    z[:, : posterior.d], z[:, -1] = 0, np.arange(WARMUP_CHAINS) % len(kept)
    return Start(layers.then(mixture([mode.fit for mode in kept], masses)), z, 1.0, len(found))


def initialise(
    posterior: Posterior, starts: np.ndarray, request: Request
) -> tuple[Start, modes.Multistart | None]:
    """Start from Laplace's approximation if it is beyond doubt.

    Otherwise chains from the modes are compared with chains from the starts, and only those modes count that
    hold about as much mass as the best. Under a sweep the modes change at each draw, so none is sought.
    """
    length = request.length(posterior.options.warmup.windows[0])
    spread = np.resize(starts[::-1], (WARMUP_CHAINS, posterior.width))
    if posterior.context is Context.SWEEP:
        return _select(posterior, [_candidate(posterior, Transport(), x) for x in spread], length)[0], None
    layers, found, first, is_confirmed = multistart = modes.search(posterior, starts, request.tune)
    if (
        layers
        and not is_confirmed
        and (better := modes.better_start(posterior, starts[0], first)) is not None
    ):
        return initialise(posterior, better, request)
    if is_confirmed and len(found) == 1 and found[0] is first:
        transport = layers.then(first.fit)
        near = transport.whiten(drawn := independent.from_fit(posterior, transport, first.z))
        # Among many more points, one would lie in a tail that no chain minds.
        if _is_fair(posterior, first, near.rows(slice(laplace.enough_points(posterior.d)))):
            return Start(transport, near.x[:WARMUP_CHAINS], 1.0, 1, drawn), multistart
    candidates = [_candidate(posterior, layers, mode.z) for mode in (found or [first])[: WARMUP_CHAINS // 2]]
    # A chain climbs slowly from far off. Stopping at the first mode's mass keeps it out of most necks.
    candidates += [_climbed(posterior, x, first.log_mass) for x in spread[: WARMUP_CHAINS - len(candidates)]]
    for i, (_, x) in enumerate(candidates):
        if laplace.is_rounding_spike(posterior, x):
            candidates[i] = _climbed(posterior, spread[i], -np.inf)
    start, least_mass = _select(posterior, candidates, length)
    heavy = [mode for mode in found if mode.log_mass > least_mass]
    if len(heavy) > 1 and request.may_jump:
        return between(posterior, layers, heavy), multistart
    return start._replace(modes=len(heavy)), multistart
