"""Warm-up for a model with discrete variables, whose walkers sweep those before each continuous move.

That move sees the continuous variables given the discrete ones, a law that can be far narrower than their
marginal one. So each pilot draw is paired with a second at the same discrete values, and the fit is made to
the differences within pairs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation import fitting, gated, modes, walkers
from nsh_pymc._adaptation.chains import StepAdaptation, probe
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._kernels.alternating import Stay
from nsh_pymc._kernels.sweep import METROPOLIS, Sweep
from nsh_pymc._transport.affine import Affine, identity
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import WALKERS
from nsh_pymc._transport.transport import Draws, Transport, join

_ROUNDS, _ROUND = 8, 0.03  # In which each walker adapts alone, and the share of `tune` in each.
_WINDOWS = (0.1, 0.2, 0.4)  # Shares of `tune`, after each of which the walkers' common fit is renewed.
_SHORTEST = 12
_MOST_ROWS = 64  # That a walker keeps of a window. A point can hold many thousands of labels.
_ROUND_DEPTH, _WINDOW_DEPTH = 5, 7  # Until the fit is good, a long trajectory teaches less than a refit.
_ROUND_GAIN, _WINDOW_GAIN = 0.5, 0.05  # The change in a count's log step: first quick, and then quiet.
_OUTCLASSED = 10.0  # In log mass; beside twice the root of the elements whose entropy is only guessed.
_LEAST_SPREAD = 0.5  # An independent proposal then still tries the neighbours of a constant count.


class _Stretch(NamedTuple):
    """For each walker: its draws in the model's coordinates, what its sweep has learnt, and its walk."""

    draws: list[Draws]
    sweeps: list[Sweep]
    walks: list[walkers.Walk]
    length: int


def _explorer(posterior: MixedPosterior, step: float, depth: int) -> walkers.Explorer:
    still: Any = Stay()
    if not posterior.d:
        return walkers.Explorer(still, StepAdaptation(1.0, 1.0, 1.0))
    return walkers.cautious(posterior, step, depth)


def _walk(
    posterior: MixedPosterior,
    transports: Sequence[Transport],
    explorers: Sequence[walkers.Explorer],
    x: np.ndarray,
    length: int,
    gain: float,
) -> _Stretch:
    thin, held = -(-length // _MOST_ROWS), list[Any]()
    moves: list[Any] = [
        posterior.kernel(e.move, t, held, gain) for e, t in zip(explorers, transports, strict=True)
    ]
    explorers = [e._replace(move=m, repeats=e.repeats * thin) for e, m in zip(explorers, moves, strict=True)]
    starts = np.vstack([transport.inverse(row[None]) for transport, row in zip(transports, x, strict=True)])
    walks = walkers.walk(posterior, transports, explorers, starts, length // thin)
    draws = [walkers.in_model(posterior, t, walk.z) for t, walk in zip(transports, walks, strict=True)]
    return _Stretch(draws, [move.sweep for move in moves], walks, length // thin * explorers[0].repeats)


def _learn_proposals(posterior: MixedPosterior, stretch: _Stretch) -> None:
    learnt, proposals = np.array([sweep.proposals for sweep in stretch.sweeps]), posterior.proposals.copy()
    proposals["step"][posterior.slots] = np.exp(np.log(learnt["step"]).mean(0))
    proposals["has_choice"][posterior.slots] = learnt["has_choice"].max(0)
    values = np.vstack([own.x[:, posterior.d : -1] for own in stretch.draws])
    weights = np.where(values == 0, 1 / len(values), 1.0)  # Zero has a proposal of its own.
    centre = np.rint(np.average(values, 0, weights))
    proposals["centre"][0, posterior.d :] = centre
    proposals["spread"][0, posterior.d :] = _LEAST_SPREAD + np.average(np.abs(values - centre), 0, weights)
    posterior.adopt(proposals)


def _paired(posterior: MixedPosterior, transport: Transport, move: Any, draws: Draws) -> Draws:
    """Each draw, followed by one continuous move from it."""
    starts, held, jobs, counts = transport.whiten(draws), list[Any](), [], []
    ends, waits = Draws(*map(np.empty_like, starts)), np.empty(len(starts.x))
    for i, rng in enumerate(posterior.walker_rngs):
        own = slice(i * len(waits) // WALKERS, (i + 1) * len(waits) // WALKERS)
        chain = posterior.chain(starts.x[0], move.scratch_rows)
        target = transport.pull_back(posterior.target, posterior.width, held)
        jobs.append(partial(probe, target, move, chain, rng, starts.rows(own), ends.rows(own), waits[own]))
        counts.append(chain.n_evals)
    posterior.run(jobs, counts, len(waits))
    both = join([draws, walkers.in_model(posterior, transport, ends.x)])
    return both.rows(np.arange(len(both.x)).reshape(2, -1).T.ravel())


def _conditional_fit(posterior: MixedPosterior, pairs: Draws, marginal: Affine, reach: float) -> Affine:
    x, gradient = ((part[::2] - part[1::2]) / np.sqrt(2) for part in (pairs.moving, pairs.gradient))
    fit = fitting.fit_affine(posterior, Draws(x, gradient, pairs.logp[::2]), marginal, "auto", reach)
    return fit._replace(mean=pairs.moving.mean(0))


def _log_masses(posterior: MixedPosterior, stretch: _Stretch, fits: Sequence[Affine]) -> np.ndarray:
    """Of each walker's region: the mean log density, plus the entropy of each part given the others."""
    counted = posterior.kinds == METROPOLIS
    masses = [
        own.logp.mean()
        + fit.log_volume
        + sweep.proposals["surprise"].sum() / stretch.length
        + np.log(sweep.proposals["step"][counted]).sum()
        for own, sweep, fit in zip(stretch.draws, stretch.sweeps, fits, strict=True)
    ]
    return np.where(np.isnan(masses), -np.inf, masses)


def _find_mass(posterior: MixedPosterior, x: np.ndarray, length: int) -> Warmup:
    """Let each walker adapt alone, and then move those that hold negligible mass to the leader."""
    d, steps, fits = posterior.d, [1.0] * WALKERS, [identity(posterior.d)] * WALKERS
    if d:
        fits = [modes.laplace(posterior, Transport(), row, identity(d), "diagonal") for row in x]
    for _ in range(_ROUNDS):
        transports = [Transport([fit] if d else []) for fit in fits]
        explorers = [_explorer(posterior, step, _ROUND_DEPTH) for step in steps]
        stretch = _walk(posterior, transports, explorers, x, length, _ROUND_GAIN)
        x, steps = np.array([own.x[-1] for own in stretch.draws]), [w.adaptation.step for w in stretch.walks]
        masses = _log_masses(posterior, stretch, fits)
        _learn_proposals(posterior, stretch)
        fits = [
            fitting.fit_affine(posterior, own, fit, "diagonal", fitting.UNMIXED_REACH) if d else fit
            for own, fit in zip(stretch.draws, fits, strict=True)
        ]
    linked = sum(len(group) for own in posterior.factors for group in own.linked)
    guessed, leader = d + linked + (posterior.kinds == METROPOLIS).sum(), int(np.argmax(masses))
    is_outclassed = masses < masses[leader] - _OUTCLASSED - 2 * np.sqrt(guessed)
    pilot = join(stretch.draws[leader if is_outclassed[i] else i] for i in range(WALKERS))
    transport = Transport([fits[leader]] if d else [])
    return Warmup(transport, pilot, transport.whiten(pilot), steps[leader], 0.0, np.inf, modes=1)


def _window(posterior: MixedPosterior, old: Warmup, length: int, reparametrize: bool) -> Warmup:
    explorer, x = _explorer(posterior, old.step, _WINDOW_DEPTH), old.transport.forward(old.ends)
    stretch = _walk(posterior, [old.transport] * WALKERS, [explorer] * WALKERS, x, length, _WINDOW_GAIN)
    _learn_proposals(posterior, stretch)
    pilot = join(stretch.draws)
    if not posterior.d:
        return old._replace(pilot=pilot, white=pilot)
    step, outside = walkers.typical_step(stretch.walks), float(np.mean([w.outside for w in stretch.walks]))
    old = old._replace(step=step, outside=outside, paired=True)
    pilot = _paired(posterior, old.transport, explorer.move.resized(step), pilot)
    # Layers that are learnt from draws alone would describe the marginal law.
    layers = "structural" if reparametrize else "keep"
    transport, _ = fitting.refit(posterior, pilot, old.transport, old.reach, layers=layers)
    if posterior.has_gradient:
        outer, marginal = gated.refitted(posterior, Transport(transport[:-1]), pilot), transport[-1]
        assert isinstance(marginal, Affine)
        transport = outer.then(_conditional_fit(posterior, outer.whiten(pilot), marginal, old.reach))
    white = transport.whiten(pilot)
    if not np.isfinite(white.logp.sum() + white.x.sum()):  # The draws have overflowed, or have not moved.
        transport, white = old.transport, old.transport.whiten(pilot)
    return old._replace(transport=transport, pilot=pilot, white=white)


def _length(share: float, tune: int) -> int:
    return max(_SHORTEST, round(share * tune))


@np.errstate(all="ignore")
def warm_up(posterior: MixedPosterior, starts: np.ndarray, tune: int, reparametrize: bool) -> Warmup:
    """Spend about `tune` draws of each walker."""
    warmup = _find_mass(posterior, np.resize(starts, (WALKERS, posterior.width)), _length(_ROUND, tune))
    return prolong(posterior, warmup, tune, reparametrize)


@np.errstate(all="ignore")
def prolong(posterior: Any, warmup: Warmup, tune: int, reparametrize: bool, may_jump: bool = False) -> Warmup:
    """Spend most of `tune` more. Modes differ with the discrete variables, so there are no jumps."""
    for share in _WINDOWS:
        warmup = _window(posterior, warmup, _length(share, tune), reparametrize)
    return warmup
