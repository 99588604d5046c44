"""The compiled loops over transitions. Each is compiled once for each class of kernel that it meets."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from nsh_pymc._kernels.jump import jump
from nsh_pymc._kernels.state import Chain, Kernel, Resizable, refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import Function, Target, call
from nsh_pymc._transport.transport import Draws

_FIRST_GAIN = 2.0  # The change in the log step for a unit miss of the acceptance goal,
_REVERSALS_TO_HALVE = 3.0  # which has halved after the miss has changed sign this many times.
_PATIENCE = 4  # The refusals that probes may spend, for each start.


class Schedule(NamedTuple):
    """A draw is `repeats` transitions, each followed by a jump if there are several `components`."""

    components: int
    repeats: int
    evaluates: bool
    uses_gradient: bool


def schedule(move: Kernel, components: int, repeats: int = 1) -> Schedule:
    return Schedule(components, repeats, move.exact or move.uses_gradient, move.uses_gradient)


class Record(NamedTuple):
    """Draws (draw, column) and their statistics (draw,). `distance` is the largest white coordinate.

    `white` and `gradient` hold the draws in white coordinates, and `decoded` (draw, 2, column) what a decoder
    makes of them. Any of these may have no columns.
    """

    values: np.ndarray
    white: np.ndarray
    gradient: np.ndarray
    decoded: np.ndarray
    lp: np.ndarray
    energy: np.ndarray
    acceptance_rate: np.ndarray
    distance: np.ndarray
    diverging: np.ndarray
    n_evals: np.ndarray


def new_record(shape: tuple[int, ...], columns: int, gradients: int = 0, decoded: bool = False) -> Record:
    vectors = (
        np.empty(shape + own) for own in ((columns,), (gradients,), (gradients,), (2, columns * decoded))
    )
    return Record(*vectors, *(np.empty(shape, kind) for kind in (float, float, float, float, bool, np.int64)))


@kernel
def _largest(z: np.ndarray) -> float:
    largest = 0.0
    for i in range(z.size):
        largest = max(largest, abs(z[i]))
    return largest


@jit
def run(
    target: Target,
    move: Kernel,
    plan: Schedule,
    chain: Chain,
    rng: np.random.Generator,
    stale: bool,
    expand: Function,
    record: Record,
) -> None:
    """Fill `record`, whose values `expand` writes. A `stale` chain is refreshed first.

    `expand` returns the transport's log-determinant, so that `lp` can be the model's own.
    """
    counted, point, log_determinant = chain.n_evals[0], chain.current, 0.0
    copy(point.z, chain.proposal.z)
    if stale and plan.evaluates:
        refresh(target, chain, plan.uses_gradient)
    for t in range(len(record.lp)):
        moved, diverging, acceptance = t == 0, False, 0.0
        for _ in range(plan.repeats):
            outcome = move.transition(target, chain, rng)
            moved, diverging = moved | outcome.moved, diverging | outcome.diverging
            acceptance += outcome.acceptance / plan.repeats
            record.energy[t] = outcome.energy
            if plan.components > 1:
                moved |= jump(target, chain, plan.components, plan.uses_gradient, rng)
        if moved and record.gradient.shape[1] and not plan.uses_gradient:
            refresh(target, chain, np.bool_(True))
        if chain.halt[0]:
            break
        if not expand.code:
            copy(point.z[: record.values.shape[1]], record.values[t])
        elif moved:
            log_determinant = call(expand, point.z, record.values[t])
        else:
            copy(record.values[t - 1], record.values[t])
        copy(point.z[: record.white.shape[1]], record.white[t])
        copy(point.gradient[: record.gradient.shape[1]], record.gradient[t])
        record.lp[t] = point.logp[0] - log_determinant
        record.acceptance_rate[t], record.diverging[t] = acceptance, diverging
        record.distance[t] = _largest(point.z[: chain.momentum.size])
        record.n_evals[t], counted = chain.n_evals[0] - counted, chain.n_evals[0]
        chain.n_draws[0] += 1


_RUNS: dict[tuple[type, ...], Callable[..., None]] = {}


def run_directly(target: Target, move: Kernel, *others: Any) -> None:
    """`run`, without the typing of its arguments, which takes longer than ten draws. Only `move`'s varies."""
    key = type(move), *map(type, cast(tuple, move))
    if key not in _RUNS:
        _RUNS[key] = run.compile(tuple(map(numba.typeof, (target, move, *others))))
    _RUNS[key](target, move, *others)


class StepAdaptation(NamedTuple):
    """Stochastic approximation of the `step` whose acceptance is `goal`, by Kesten's (1958) rule.

    The gain falls only when the miss changes sign, so a step that is far off moves fast.
    """

    step: float
    goal: float
    largest: float
    last_miss: float = 0.0
    reversals: int = 0


@kernel
def _acceptance(
    target: Target, move: Resizable, step: float, chain: Chain, rng: np.random.Generator
) -> float:
    """Of one transition. Code that counts references would free the arrays that a resized kernel shares."""
    return move.resized(step).transition(target, chain, rng).acceptance


@jit
def explore(
    target: Target,
    move: Resizable,
    plan: Schedule,
    chain: Chain,
    rng: np.random.Generator,
    adaptation: StepAdaptation,
    out: np.ndarray,
) -> tuple[float, float, int, int]:
    """Fill `out` with white draws, while the kernel's step adapts.

    Return the adaptation's step, last miss and reversals, and how many transitions left the support.
    """
    step, last_miss, reversals, outside = adaptation.step, adaptation.last_miss, adaptation.reversals, 0
    refresh(target, chain, plan.uses_gradient)
    for t in range(len(out) * plan.repeats):
        if not chain.halt[0]:
            miss = _acceptance(target, move, step, chain, rng) - adaptation.goal
            outside += not chain.proposal.logp[0] > -np.inf
            reversals, last_miss = reversals + (miss * last_miss < 0), miss
            step *= np.exp(_FIRST_GAIN * miss / (1 + reversals / _REVERSALS_TO_HALVE))
            step = min(step, adaptation.largest)
            if plan.components > 1:
                jump(target, chain, plan.components, plan.uses_gradient, rng)
        copy(chain.current.z, out[t // plan.repeats])
    return step, last_miss, reversals, outside


@jit
def probe(
    target: Target,
    move: Kernel,
    chain: Chain,
    rng: np.random.Generator,
    starts: Draws,
    ends: Draws,
    waits: np.ndarray,
) -> None:
    """From each start, try `move` until it is taken. Record where that led and how many tries it took."""
    spare, point = _PATIENCE * len(waits), chain.current
    for row in range(len(waits)):
        copy(starts.x[row], point.z)
        copy(starts.x[row], chain.proposal.z)
        copy(starts.gradient[row], point.gradient)
        point.logp[0], waits[row] = starts.logp[row], 1
        # Giving up leaves a jump of length 0, so a hopeless move scores badly at bounded expense.
        while not (chain.halt[0] or move.transition(target, chain, rng).moved or spare == 0):
            waits[row] += 1
            spare -= 1
        copy(point.z, ends.x[row])
        copy(point.gradient, ends.gradient[row])
        ends.logp[row] = point.logp[0]
