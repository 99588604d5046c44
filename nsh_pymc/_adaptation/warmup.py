"""Warm-up: a few chains find the target's mass, and growing windows of their draws refit the transport."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import fitting, independent, modes, pairs, tails, warmup_chains
from nsh_pymc._adaptation.initialisation import Request, Start, between, initialise, margin
from nsh_pymc._adaptation.separation import separated
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Context, Posterior
from nsh_pymc._transport import forms
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.affine_fit import EARLY_WIDENING, WALLED_WIDENING, WIDENING
from nsh_pymc._transport.mixture import components, labelled, mixture
from nsh_pymc._transport.transport import Draws, Transport, join

_SLOW = 0.9  # At this lag-1 correlation, the third window is worth only twenty draws.
_BRISK = 0.5  # And at this, over a hundred.
_ROWS_FOR_LAYERS = 150  # Fewer draws cannot show skew or curvature.
# A misfit, over 1 + √d, that no usable fit has. The chains have left the place where the forms were compared.
_MOVED_ON = 1.5
_WALLED = 0.05  # The share of moves leaving the support at which a target counts as walled.
_WALL_MISFIT = 2.0  # Draws cannot show a wall, so that share's root adds to the misfit with this weight.
# The scales of components that reach unvisited mass. Neighbours overlap up to d of 10.
_WIDER = np.array([1.0, 3.0, 9.0])


class Warmup(NamedTuple):
    """What a warm-up has found. The last layer of its transport is an affine fit, or a mixture of them.

    Attributes
    ----------
    pilot, white
        The last window's draws, chain by chain, in the model's coordinates and in white ones.
    step, outside
        The chains' step, and the share of their moves that left the support.
    held_out_misfit
        The misfit of the transport before this one, on draws that it had not seen.
    modes, multistart
        The number of separated modes that hold mass, and the search that found them, if one was made.
    extent
        The size of the largest start.
    unvisited, runaway
        The share of the mass beyond the pilot, and whether the chains ran off for good.
    paired
        Whether the pilot comes in pairs of draws, between which the context moved.
    """

    transport: Transport
    pilot: Draws
    white: Draws
    step: float
    modes: int
    multistart: modes.Multistart | None
    extent: float
    outside: float = 0.0
    held_out_misfit: float = np.inf
    unvisited: float = 0.0
    runaway: bool = False
    paired: bool = False

    def misfit(self, white: Draws | None = None) -> float:
        """The target's distance from a standard Gaussian, in these white coordinates or in others."""
        seen = fitting.misfit(self.white if white is None else white, self.paired)
        return float(np.hypot(seen, _WALL_MISFIT * np.sqrt(self.outside)))

    def r_hat(self) -> np.ndarray:
        """Of each coordinate of the pilot (Gelman and Rubin 1992)."""
        x = self.pilot.moving.reshape(WARMUP_CHAINS, len(self.pilot.x) // WARMUP_CHAINS, -1)
        return np.sqrt(1 + x.mean(1).var(0, ddof=1) / x.var(1).mean(0))

    @property
    def is_walled(self) -> bool:
        return self.outside > _WALLED

    @property
    def widening(self) -> float:
        return WALLED_WIDENING if self.is_walled else WIDENING

    @property
    def ends(self) -> np.ndarray:
        """Where each chain stopped, in white coordinates."""
        return self.white.x.reshape(WARMUP_CHAINS, -1, self.white.x.shape[1])[:, -1].copy()


def _keeps_its_factor(posterior: Posterior, old: Warmup, held_out: float) -> bool:
    """Measuring a linearised factor can cost more than a window, so a dear one stays while it fits."""
    return (
        posterior.comparison.forms == ("linearised",)
        and forms.is_sparse(old.transport)
        and held_out < posterior.options.warmup.no_dear_progress * old.misfit()
        and fitting.is_dear(posterior, old.transport)
    )


def absorb(
    posterior: Posterior, old: Warmup, pilot: Draws, reparametrize: bool, early: bool = False
) -> Warmup:
    """Refit to new draws, which are `early` if they cannot have mixed yet."""
    if not posterior.d:
        return old._replace(pilot=pilot, white=pilot)
    if is_swept := posterior.context is Context.SWEEP:
        move = warmup_chains.cautious(posterior, old.step, posterior.options.warmup.depths[0]).move
        old, pilot = (
            old._replace(paired=True),
            pairs.paired(posterior, old.transport, move.resized(old.step), pilot),
        )
    held_out = old.misfit(old.transport.whiten(pilot))
    is_plain = fitting.is_structural(old.transport) and held_out < posterior.options.warmup.near_gaussian
    # Under a sweep, layers that are learnt from draws alone would describe the marginal law.
    layers = "structural" if is_plain or is_swept or len(pilot.x) < _ROWS_FOR_LAYERS else "all"
    if held_out > _MOVED_ON * (1 + np.sqrt(posterior.d)):
        posterior.reopen_comparison()
    if layers == "all" and _keeps_its_factor(posterior, old, held_out):
        layers = "learnt"
    widening = EARLY_WIDENING if early else old.widening
    may_be_sparse = posterior.may_be_sparse and (forms.is_sparse(old.transport) or not is_plain)
    transport, white = fitting.refit(
        posterior, pilot, old.transport, widening, "auto", layers if reparametrize else "keep", may_be_sparse
    )
    if is_swept and posterior.has_gradient:
        transport = pairs.conditional(posterior, transport, pilot, widening)
        white = transport.whiten(pilot)
    if not np.isfinite(white.logp.sum() + white.x.sum()):  # The draws have overflowed, or have not moved.
        transport, white = old.transport, old.transport.whiten(pilot)
    return old._replace(transport=transport, pilot=pilot, white=white, held_out_misfit=held_out)


def _window(
    posterior: Posterior,
    old: Warmup,
    length: int,
    depth: int,
    reparametrize: bool,
    early: bool = False,
    starts: np.ndarray | None = None,
) -> Warmup:
    """Run the chains on, or from other white `starts`, and refit."""
    adapting, starts = (
        warmup_chains.cautious(posterior, old.step, depth, warmup_chains.SWEEP_GAIN),
        old.ends if starts is None else starts,
    )
    stretches = warmup_chains.run_each(
        posterior, [old.transport] * WARMUP_CHAINS, [adapting] * WARMUP_CHAINS, starts, length
    )
    pilot = warmup_chains.in_model(
        posterior, old.transport, np.concatenate([stretch.z for stretch in stretches])
    )
    old = old._replace(
        step=warmup_chains.typical_step(stretches), outside=float(np.mean([w.outside for w in stretches]))
    )
    runaway = tails.is_improper(posterior, pilot, old.extent, old.modes > 0)
    return absorb(posterior, old._replace(runaway=runaway), pilot, reparametrize and not runaway, early)


def _with_tails(posterior: Posterior, warmup: Warmup, request: Request) -> Warmup:
    """Look for mass that the chains missed. If there is some, add wider components, and run them again."""
    options = posterior.options.warmup
    if (
        posterior.context is Context.SWEEP
        or warmup.runaway
        or not isinstance(fit := warmup.transport[-1], Affine)
    ):
        return warmup
    unvisited = tails.unvisited_mass(posterior, warmup.transport, warmup.white)
    if unvisited > options.unvisited and not options.tail_search:
        return warmup
    if not (request.may_jump and unvisited > options.unvisited):
        return warmup._replace(unvisited=unvisited)
    weights = np.where(_WIDER > 1, unvisited / (len(_WIDER) - 1), 1)
    transport = Transport([*warmup.transport[:-1], mixture([fit.rescaled(f) for f in _WIDER], weights)])
    warmup = warmup._replace(transport=transport, unvisited=0.0)
    for _ in range(2):  # The first window finds the weights, and the second draws by them.
        warmup = _window(posterior, warmup, request.length(options.windows[-2]), options.depths[-1], False)
    return warmup


def _begun(posterior: Posterior, start: Start, multistart: modes.Multistart | None, extent: float) -> Warmup:
    white = Draws(start.z, np.zeros((WARMUP_CHAINS, posterior.d)), np.zeros(WARMUP_CHAINS))
    return Warmup(start.transport, white, white, start.step, start.modes, multistart, extent)


def _with_separate_chains(posterior: Posterior, warmup: Warmup) -> Warmup:
    """With a mixture, if the chains prove to be in different modes."""
    found = separated(posterior, warmup.pilot, Transport(warmup.transport[:-1]))
    if not (found and posterior.options.modes.separation):
        return warmup
    transport, pilot = found
    count, white = components(transport), transport.whiten(pilot)
    return warmup._replace(transport=transport, pilot=pilot, white=white, modes=count, held_out_misfit=np.inf)


def _is_finished(posterior: Posterior, warmup: Warmup, index: int, promised: float) -> bool:
    """Whether another window would cost more than it could save, and the chains move well enough to tell.

    What a window can save goes as the misfit's square, and what it costs as its length. `promised` is the
    misfit of the fit before, on its own draws.
    """
    options, x = posterior.options.warmup, warmup.white.moving
    jumps = np.diff(x.reshape(WARMUP_CHAINS, -1, posterior.d), axis=1)
    lag1 = 1 - np.min(np.mean(jumps**2, axis=(0, 1)) / (2 * x.var(0)))
    enough = options.near_gaussian * np.sqrt(options.windows[index] / options.windows[1])
    if index > 1:
        enough = max(enough, options.no_progress * warmup.misfit())
        if lag1 < _BRISK and fitting.is_dear(posterior, warmup.transport):  # Slow chains would need a cure.
            enough = max(enough, options.no_dear_progress * min(warmup.misfit(), promised))
    return bool(index > 0 and warmup.held_out_misfit < enough and lag1 < _SLOW)


def _windows(posterior: Posterior, warmup: Warmup, request: Request) -> Warmup:
    options = posterior.options.warmup
    for index, (share, depth) in enumerate(zip(options.windows, options.depths, strict=True)):
        posterior.monitor.phase(f"Warming up, window {index + 1}")
        length, promised = request.length(share), warmup.misfit()
        warmup = _window(posterior, warmup, length, depth, request.reparametrize, early=index == 0)
        if warmup.runaway:
            break
        if posterior.context is Context.SWEEP:  # The tests below do not see whether the context has settled.
            continue
        if request.may_jump and index > 1 and components(warmup.transport) == 1:
            warmup = _with_separate_chains(posterior, warmup)
        if _is_finished(posterior, warmup, index, promised):
            break
    return warmup


def _without_chains(posterior: Posterior, warmup: Warmup, drawn: Draws, request: Request) -> Warmup | None:
    if request.reads_pilot or not (posterior.has_gradient and posterior.options.warmup.frugality):
        return None
    if not (found := independent.fitted(posterior, warmup.transport, drawn, request.reparametrize)):
        return None
    transport, pilot, held_out = found
    white, step = transport.whiten(pilot), warmup_chains.LARGEST_STEP
    return warmup._replace(transport=transport, pilot=pilot, white=white, step=step, held_out_misfit=held_out)


@np.errstate(all="ignore")
def with_modes_among(posterior: Posterior, warmup: Warmup, draws: Draws, request: Request) -> Warmup | None:
    """If some draws have come upon a new mode: the warm-up made again, with a component for each mode."""
    if not (known := warmup.multistart) or warmup.runaway:
        return None
    found, white = modes.among(posterior, known, draws), warmup.white
    least = np.mean(white.logp + np.vecdot(white.moving, white.moving) / 2) - margin(posterior)
    heavy = [mode for mode in found.modes if mode.log_mass > least]
    if len(heavy) < 2 or {*map(id, heavy)} <= {*map(id, known.modes)}:
        return None
    if not request.may_jump:
        return warmup._replace(modes=len(heavy), multistart=found)
    start = between(posterior, found.layers, heavy)
    return _windows(posterior, _begun(posterior, start, found, warmup.extent), request)


@np.errstate(all="ignore")
def warm_up(posterior: Posterior, starts: np.ndarray, request: Request) -> Warmup:
    """From points (chain, width) of the model."""
    posterior.monitor.phase("Finding the mass")
    start, multistart = initialise(posterior, starts, request)
    warmup = _begun(posterior, start, multistart, 1 + np.abs(starts).max())
    quick = _without_chains(posterior, warmup, start.drawn, request) if start.drawn else None
    warmup = quick or _windows(posterior, warmup, request)
    if warmup.misfit() > posterior.options.warmup.near_gaussian or warmup.modes > 1:
        warmup = with_modes_among(posterior, warmup, warmup.pilot, request) or warmup
    return _with_tails(posterior, warmup, request)


@np.errstate(all="ignore")
def prolong(posterior: Posterior, warmup: Warmup, request: Request, failed: Draws | None) -> Warmup:
    """Spend about `tune` more draws of each chain, after learning from those of a run that `failed`.

    Half of the chains start where that run went and the pilot had not, which is where a run gets stuck.
    """
    options, x = posterior.options.warmup, warmup.transport.forward(warmup.ends)
    posterior.monitor.phase("Warming up further")
    posterior.reopen_comparison()
    if failed:
        failed = failed._replace(x=labelled(warmup.transport, failed.x, posterior.rng))
        distances = tails.distances(warmup.transport.whiten(failed))
        is_new = tails.is_outside(failed.logp, distances, warmup.pilot.logp, tails.distances(warmup.white))
        new = tails.some_of(is_new, WARMUP_CHAINS // 2)
        x[: len(new)], both = failed.x[new], join([failed, warmup.pilot])
        warmup = absorb(
            posterior, warmup, both.rows(slice(len(both.x) % WARMUP_CHAINS, None)), request.reparametrize
        )
    starts: np.ndarray | None = warmup.transport.inverse(x)
    for share in options.windows[-1], 1 - options.windows[-1]:
        warmup = _window(
            posterior, warmup, request.length(share), options.depths[-1], request.reparametrize, starts=starts
        )
        starts = None
    return _with_tails(posterior, warmup, request)
