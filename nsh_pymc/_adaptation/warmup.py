"""Warm-up: a few walkers find the target's mass, and growing windows of their draws refit the transport."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import fitting, walkers
from nsh_pymc._adaptation.mass import Start, find_mass, rematch
from nsh_pymc._adaptation.outskirts import unvisited_mass
from nsh_pymc._adaptation.separation import separated
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.mixture import mixture
from nsh_pymc._transport.posterior import WALKERS, Posterior
from nsh_pymc._transport.transport import Draws, Transport

_WINDOWS = (0.025, 0.05, 0.1, 0.2, 0.4)  # Draws for each walker, as shares of `tune`; doubling, as in Stan.
_SHORTEST_WINDOW = 12
_DEPTHS = (6, 6, 7, 8, 8)  # Until the fit is good, a long trajectory teaches less than a refit.
_NEAR_GAUSSIAN = 0.3  # The misfit below which neither more layers nor a third window repay their time.
_NO_PROGRESS = 1.15  # Nor do windows, once the misfit on new draws is within this factor of a refit's own.
_SLOW = 0.9  # At this lag-1 correlation, the third window is worth only twenty draws.
_ROWS_FOR_LAYERS = 150  # Fewer draws cannot show skew or curvature.
_WALLED = 0.05  # The share of moves leaving the support at which a target counts as walled.
_WALL_MISFIT = 2.0  # Draws cannot show a wall, so that share's root adds to the misfit with this weight.
_WORTH_VISITING = 3e-3  # Less unvisited mass than this is what a pilot leaves of any tail.
# The scales of components that reach it. Neighbours overlap up to d of 10.
_WIDER = np.array([1.0, 3.0, 9.0])
# Walkers that found no mode, and have gone this many times as far as their starts, never stop.
_RUNAWAY = 1e8


class Warmup(NamedTuple):
    """What a warm-up has found. The last layer of its transport is an affine fit, or a mixture of them.

    Attributes
    ----------
    pilot, white
        The last window's draws, walker by walker, in the model's coordinates and in white ones.
    step, outside
        The walkers' step, and the share of their moves that left the support.
    held_out_misfit
        The misfit of the transport before this one, on draws that it had not seen.
    modes, unvisited, runaway
        The separated modes; the share of the mass beyond the pilot; and whether the walkers ran off for good.
    paired
        Whether other step methods moved between the pilot's pairs of draws.
    """

    transport: Transport
    pilot: Draws
    white: Draws
    step: float
    outside: float
    held_out_misfit: float
    modes: int
    unvisited: float = 0.0
    runaway: bool = False
    paired: bool = False

    def misfit(self, white: Draws | None = None) -> float:
        """The target's distance from a standard Gaussian, in these white coordinates or in others."""
        seen = fitting.misfit(self.white if white is None else white, self.paired)
        return float(np.hypot(seen, _WALL_MISFIT * np.sqrt(self.outside)))

    @property
    def reach(self) -> float:
        return fitting.WALLED_REACH if self.outside > _WALLED else fitting.MIXED_REACH

    @property
    def ends(self) -> np.ndarray:
        """Where each walker stopped, in white coordinates."""
        return self.white.x.reshape(WALKERS, -1, self.white.x.shape[1])[:, -1]


def absorb(
    posterior: Posterior, old: Warmup, pilot: Draws, reparametrize: bool, mixed: bool = True
) -> Warmup:
    """Refit to new draws."""
    held_out = old.misfit(old.transport.whiten(pilot))
    plain = fitting.is_structural(old.transport) and held_out < _NEAR_GAUSSIAN
    layers = "structural" if plain or len(pilot.x) < _ROWS_FOR_LAYERS else "all"
    reach = old.reach if mixed else fitting.UNMIXED_REACH
    transport, white = fitting.refit(
        posterior, pilot, old.transport, reach, layers=layers if reparametrize else "keep"
    )
    if not np.isfinite(white.logp.sum() + white.x.sum()):  # The draws have overflowed, or have not moved.
        transport, white = old.transport, old.transport.whiten(pilot)
    return old._replace(transport=transport, pilot=pilot, white=white, held_out_misfit=held_out)


def _window(
    posterior: Posterior, old: Warmup, length: int, depth: int, reparametrize: bool, mixed: bool = True
) -> Warmup:
    explorer = walkers.cautious(posterior, old.step, depth)
    walks = walkers.walk(posterior, [old.transport] * WALKERS, [explorer] * WALKERS, old.ends, length)
    pilot = walkers.in_model(posterior, old.transport, np.concatenate([walk.z for walk in walks]))
    old = old._replace(step=walkers.typical_step(walks), outside=float(np.mean([w.outside for w in walks])))
    return absorb(posterior, old, pilot, reparametrize, mixed)


def _reach_outskirts(posterior: Posterior, warmup: Warmup, length: int, may_jump: bool) -> Warmup:
    """Look for mass that the walkers missed. If there is some, add wider components, and walk again."""
    *outer, fit = warmup.transport
    if not isinstance(fit, Affine):
        return warmup
    unvisited = unvisited_mass(posterior, warmup.transport, warmup.white)
    if not (may_jump and unvisited > _WORTH_VISITING):
        return warmup._replace(unvisited=unvisited)
    weights = np.where(_WIDER > 1, unvisited / (len(_WIDER) - 1), 1)
    transport = Transport([*outer, mixture([fit.rescaled(factor) for factor in _WIDER], weights)])
    warmup = warmup._replace(transport=transport, unvisited=0.0)
    for _ in range(2):  # The first window finds the weights, and the second draws by them.
        warmup = _window(posterior, warmup, length, _DEPTHS[-1], reparametrize=False)
    return warmup


def _begun(posterior: Posterior, start: Start) -> Warmup:
    white = Draws(start.z, np.zeros((WALKERS, posterior.d)), np.zeros(WALKERS))
    return Warmup(start.transport, white, white, start.step, 0.0, held_out_misfit=np.inf, modes=start.modes)


def _parted(posterior: Posterior, warmup: Warmup) -> Warmup:
    """With a mixture, if the walkers prove to be in different modes."""
    if not (found := separated(posterior, warmup.pilot)):
        return warmup
    transport, pilot = found
    count, white = walkers.components(transport), transport.whiten(pilot)
    return warmup._replace(transport=transport, pilot=pilot, white=white, modes=count, held_out_misfit=np.inf)


def _mixes(white: Draws) -> bool:
    """Whether every coordinate's lag-1 correlation is low. If not, a fit has seen too little to be judged."""
    jumps = np.diff(white.moving.reshape(WALKERS, -1, white.moving.shape[1]), axis=1)
    return bool((np.mean(jumps**2, axis=(0, 1)) > 2 * (1 - _SLOW) * white.moving.var(0)).all())


def _length(share: float, tune: int) -> int:
    return max(_SHORTEST_WINDOW, round(share * tune))


@np.errstate(all="ignore")
def warm_up(
    posterior: Posterior, starts: np.ndarray, tune: int, reparametrize: bool, may_jump: bool
) -> Warmup:
    """Spend at most about `tune` draws of each walker."""
    first = _length(_WINDOWS[0], tune)
    warmup = _begun(posterior, find_mass(posterior, starts, first, may_jump))
    for index, (share, depth) in enumerate(zip(_WINDOWS, _DEPTHS, strict=True)):
        warmup = _window(posterior, warmup, _length(share, tune), depth, reparametrize, mixed=index > 0)
        is_unimodal = walkers.components(warmup.transport) == 1
        if is_unimodal and (start := rematch(posterior, warmup.transport, warmup.white, first)):
            warmup = _begun(posterior, start._replace(modes=warmup.modes))
            warmup = _window(posterior, warmup, _length(share, tune), depth, reparametrize, mixed=False)
        if may_jump and index > 1 and is_unimodal:
            warmup = _parted(posterior, warmup)
        # What a window can save goes as the misfit's square, and what it costs as its length.
        enough = _NEAR_GAUSSIAN * np.sqrt(share / _WINDOWS[1])
        enough = max(enough, _NO_PROGRESS * warmup.misfit()) if index > 1 else enough
        if index > 0 and warmup.held_out_misfit < enough and _mixes(warmup.white):
            break
    bound = _RUNAWAY * (1 + np.abs(starts).max())
    runaway = not warmup.modes and not np.abs(warmup.pilot.moving).max() < bound
    length = _length(_WINDOWS[-2], tune)
    return _reach_outskirts(posterior, warmup._replace(runaway=runaway), length, may_jump and not runaway)


@np.errstate(all="ignore")
def prolong(posterior: Posterior, warmup: Warmup, tune: int, reparametrize: bool, may_jump: bool) -> Warmup:
    """Spend about `tune` more draws of each walker."""
    for share in _WINDOWS[-1], 1 - _WINDOWS[-1]:
        warmup = _window(posterior, warmup, _length(share, tune), _DEPTHS[-1], reparametrize)
    return _reach_outskirts(posterior, warmup, _length(_WINDOWS[-2], tune), may_jump)
