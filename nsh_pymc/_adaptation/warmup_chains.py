"""The cautious exact chains whose draws a warm-up fits."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.chains import StepAdaptation, explore, probe, schedule
from nsh_pymc._kernels.alternating import Stay
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._kernels.walnuts import Walnuts
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Context, Posterior
from nsh_pymc._transport.mixture import components
from nsh_pymc._transport.transport import Draws, Transport

TOLERANCE = 2.0
"""The energy error at which a step is halved. A step that is stable seldom has as much."""

ACCEPTANCE = 0.8
"""Stan's goal for the no-U-turn kernel's acceptance statistic."""

LARGEST_STEP = 1.2
"""Three such compensated steps take a Gaussian to its U-turn. Longer ones would overshoot it."""

SWEEP_GAIN = 0.05
"""The change in a count's log step, once the chains have found the mass."""

_BLIND_ACCEPTANCE = 0.3  # With no gradient: near a random walk's optimum (Roberts, Gelman and Gilks 1997).
# Such a chain has heavy tails and some short moves, as its fit is poor.
_BLIND_DOF, _BLIND_JITTER = 4.0, 0.1
_BLIND_REPEATS = 4  # And its transitions say less.
_WIDE, _WIDE_ROWS = 512, 64  # Beyond this d, or under a sweep, a chain keeps only so many draws.


class AdaptingKernel(NamedTuple):
    """A kernel that can be resized, and the rule for its step.

    With a positive `sweep_gain`, any discrete variables are swept too, and their proposals adapt at that
    rate.
    """

    move: Walnuts | LinearGaussian | Stay
    adaptation: StepAdaptation
    repeats: int = 1
    sweep_gain: float = 0.0


def with_gradient(step: float, max_depth: int, goal: float = ACCEPTANCE, raw: bool = False) -> AdaptingKernel:
    """In `raw` coordinates there is no unit, so steps are neither compensated nor bounded."""
    move = Walnuts(step, compensation=0.0 if raw else 1.0, tolerance=TOLERANCE, max_depth=max_depth)
    return AdaptingKernel(move, StepAdaptation(float(step), goal, np.inf if raw else LARGEST_STEP))


def without_gradient(step: float, d: int) -> AdaptingKernel:
    move = LinearGaussian(0.0, 1.0, dof=_BLIND_DOF + d, jitter=_BLIND_JITTER)
    return AdaptingKernel(move, StepAdaptation(float(step), _BLIND_ACCEPTANCE, np.pi / 2), _BLIND_REPEATS)


def cautious(posterior: Posterior, step: float, max_depth: int, sweep_gain: float = 0.0) -> AdaptingKernel:
    """The most robust kernel that the posterior allows."""
    if not posterior.d:
        return AdaptingKernel(Stay(), StepAdaptation(1.0, 1.0, 1.0), sweep_gain=sweep_gain)
    own = with_gradient(step, max_depth) if posterior.has_gradient else without_gradient(step, posterior.d)
    return own._replace(sweep_gain=sweep_gain)


class Stretch(NamedTuple):
    """One chain's white draws, its adaptation as it ended, and the share of moves that left the support.

    The last two fields are what `Posterior.context_entropy` gives.
    """

    z: np.ndarray
    adaptation: StepAdaptation
    outside: float
    context_entropy: float
    guessed: int


def run_each(
    posterior: Posterior,
    transports: Sequence[Transport],
    adapting: Sequence[AdaptingKernel],
    starts: np.ndarray,
    length: int,
) -> list[Stretch]:
    """Run a chain from each white start, for `length` draws."""
    is_swept = posterior.context is Context.SWEEP and adapting[0].sweep_gain > 0
    thin = -(-length // _WIDE_ROWS) if posterior.d > _WIDE or is_swept else 1
    z = np.empty((len(starts), length // thin, posterior.width))
    transitions = z.shape[1] * thin * adapting[0].repeats
    jobs, chains, kernels, held = [], [], [], list[object]()
    for i, (transport, (move, adaptation, repeats, gain)) in enumerate(
        zip(transports, adapting, strict=True)
    ):
        kernels.append(kernel := posterior.kernel(move, transport, held, gain) if is_swept else move)
        chains.append(chain := posterior.chain(starts[i], move.scratch_rows))
        target = transport.pull_back(posterior.target, posterior.width, held)
        plan = schedule(move, components(transport), thin * repeats)
        jobs.append(partial(explore, target, kernel, plan, chain, posterior.warmup_rngs[i], adaptation, z[i]))
    posterior.monitor.follow(chains, transitions * len(chains))
    results = posterior.run(jobs, [chain.n_evals for chain in chains], _BLIND_REPEATS * length * len(jobs))
    stretches = [
        Stretch(
            rows,
            own.adaptation._replace(step=step, last_miss=miss, reversals=reversals),
            outside / transitions,
            *(posterior.context_entropy(kernel, transitions) if is_swept else (0.0, 0)),
        )
        for rows, own, kernel, (step, miss, reversals, outside) in zip(
            z, adapting, kernels, results, strict=True
        )
    ]
    if is_swept:
        posterior.learn(kernels, np.concatenate(z))
    return stretches


class Jumps(NamedTuple):
    """Where one accepted move led from each start, how many tries each took, and the evaluations in all."""

    ends: Draws
    waits: np.ndarray
    n_evals: int


def jumps(posterior: Posterior, transport: Transport, move: Kernel, starts: Draws) -> Jumps:
    """From white draws, with their context held still."""
    ends, waits = Draws(*map(np.empty_like, starts)), np.empty(len(starts.x))
    jobs, counts, held = [], [], list[object]()
    for i, rng in enumerate(posterior.warmup_rngs):
        own = slice(i * len(waits) // WARMUP_CHAINS, (i + 1) * len(waits) // WARMUP_CHAINS)
        chain = posterior.chain(starts.x[0], move.scratch_rows)
        target = transport.pull_back(posterior.target, posterior.width, held)
        jobs.append(partial(probe, target, move, chain, rng, starts.rows(own), ends.rows(own), waits[own]))
        counts.append(chain.n_evals)
    posterior.run(jobs, counts, 2 * len(waits) * move.least_evaluations)
    return Jumps(ends, waits, sum(int(count[0]) for count in counts))


def typical_step(stretches: Sequence[Stretch]) -> float:
    return float(np.exp(np.mean([np.log(stretch.adaptation.step) for stretch in stretches])))


def in_model(posterior: Posterior, transport: Transport, z: np.ndarray) -> Draws:
    """White points as draws of the model, from which any other transport can be fitted."""
    draws = posterior.evaluate(Transport(), transport.forward(z), posterior.has_gradient)
    return draws if posterior.has_gradient else draws._replace(gradient=np.zeros((len(z), posterior.d)))
