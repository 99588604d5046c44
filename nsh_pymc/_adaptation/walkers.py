"""The cautious exact chains whose draws a warm-up fits."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation.chains import StepAdaptation, explore, schedule
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._kernels.walnuts import Walnuts
from nsh_pymc._transport.mixture import Mixture
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

TOLERANCE = 2.0
"""The energy error at which a step is halved. A step that is stable seldom has as much."""

ACCEPTANCE = 0.8
"""Stan's goal for the no-U-turn kernel's acceptance statistic."""

LARGEST_STEP = 1.2
"""Three such compensated steps take a Gaussian to its U-turn. Longer ones would overshoot it."""

_BLIND_ACCEPTANCE = 0.3  # With no gradient: near a random walk's optimum (Roberts, Gelman and Gilks 1997).
# Such a walker has heavy tails and some short moves, as its fit is poor.
_BLIND_DOF, _BLIND_JITTER = 4.0, 0.1
_BLIND_REPEATS = 4  # And its transitions say less.
_WIDE, _WIDE_ROWS = 512, 64  # Beyond this d, a walker keeps only so many draws, to bound memory.


class Explorer(NamedTuple):
    """A kernel that can be resized, and the rule for its step."""

    move: Walnuts | LinearGaussian
    adaptation: StepAdaptation
    repeats: int = 1


def with_gradient(step: float, max_depth: int, goal: float = ACCEPTANCE, raw: bool = False) -> Explorer:
    """In `raw` coordinates there is no unit, so steps are neither compensated nor bounded."""
    move = Walnuts(step, compensation=0.0 if raw else 1.0, tolerance=TOLERANCE, max_depth=max_depth)
    return Explorer(move, StepAdaptation(float(step), goal, np.inf if raw else LARGEST_STEP))


def without_gradient(step: float, d: int) -> Explorer:
    move = LinearGaussian(0.0, 1.0, dof=_BLIND_DOF + d, jitter=_BLIND_JITTER)
    return Explorer(move, StepAdaptation(float(step), _BLIND_ACCEPTANCE, np.pi / 2), _BLIND_REPEATS)


def cautious(posterior: Posterior, step: float, max_depth: int) -> Explorer:
    return with_gradient(step, max_depth) if posterior.has_gradient else without_gradient(step, posterior.d)


def components(transport: Transport) -> int:
    return len(transport[-1].mean) if transport and isinstance(transport[-1], Mixture) else 1


class Walk(NamedTuple):
    """One walker's white draws, its adaptation as it ended, and the share of moves that left the support."""

    z: np.ndarray
    adaptation: StepAdaptation
    outside: float


def walk(
    posterior: Posterior,
    transports: Sequence[Transport],
    explorers: Sequence[Explorer],
    starts: np.ndarray,
    length: int,
) -> list[Walk]:
    """Run a walker from each white start, for `length` draws."""
    thin = -(-length // _WIDE_ROWS) if posterior.d > _WIDE else 1
    z = np.empty((len(starts), length // thin, posterior.width))
    jobs, counts, held = [], [], list[Any]()
    for i, (transport, (move, adaptation, repeats)) in enumerate(zip(transports, explorers, strict=True)):
        chain = posterior.chain(starts[i], move.scratch_rows)
        target = transport.pull_back(posterior.target, posterior.width, held)
        plan = schedule(move, components(transport), thin * repeats)
        jobs.append(partial(explore, target, move, plan, chain, posterior.walker_rngs[i], adaptation, z[i]))
        counts.append(chain.n_evals)
    results = posterior.run(jobs, counts, expected=_BLIND_REPEATS * length * len(jobs))
    return [
        Walk(
            rows,
            explorer.adaptation._replace(step=step, last_miss=miss, reversals=reversals),
            outside / (length * explorer.repeats),
        )
        for rows, explorer, (step, miss, reversals, outside) in zip(z, explorers, results, strict=True)
    ]


def typical_step(walks: Sequence[Walk]) -> float:
    return float(np.exp(np.mean([np.log(walk.adaptation.step) for walk in walks])))


def in_model(posterior: Posterior, transport: Transport, z: np.ndarray) -> Draws:
    """White points as draws of the model, from which any other transport can be fitted."""
    draws = posterior.evaluate(Transport(), transport.forward(z), posterior.has_gradient)
    return draws if posterior.has_gradient else draws._replace(gradient=np.zeros((len(z), posterior.d)))
