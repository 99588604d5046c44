"""The compiled loops over transitions. Each is compiled once for each class of kernel that it meets."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from nsh_pymc._kernels.jump import jump
from nsh_pymc._kernels.state import Chain, Kernel, Outcome, Resizable, Tree, refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import copy, dot
from nsh_pymc._native.target import Function, Target, call
from nsh_pymc._transport.transport import Draws

_FIRST_GAIN = 2.0  # The change in the log step for a unit miss of the acceptance goal,
_REVERSALS_TO_HALVE = 3.0  # which has halved after the miss has changed sign this many times.
_PATIENCE = 4  # The refusals that probes may spend, for each start.


class Schedule(NamedTuple):
    """A draw is `repeats` transitions, each followed by a jump if there are several `components`.

    Every `thinning`-th draw is also kept whole, in white coordinates.
    """

    components: int
    repeats: int
    evaluates: bool
    uses_gradient: bool
    thinning: int = 1


def schedule(move: Kernel, components: int, repeats: int = 1) -> Schedule:
    return Schedule(components, repeats, move.exact or move.uses_gradient, move.uses_gradient)


class Trace(NamedTuple):
    """Draws (draw, column) and their statistics (draw,). `distance` is the largest white coordinate.

    `white` and `gradient` hold the draws in white coordinates, and `decoded` (draw, 2, column) what a decoder
    makes of them. `tree` (draw, 4) has the fields of a no-U-turn `Tree`. Any of these may have no columns.
    `bridge` (draw, 2) has the white log density plus |z|²/2, and the label, from which the evidence follows.
    `thinned` (row, width) has a few whole white points, from which a failed run can be learnt from.
    """

    values: np.ndarray
    white: np.ndarray
    gradient: np.ndarray
    decoded: np.ndarray
    tree: np.ndarray
    bridge: np.ndarray
    lp: np.ndarray
    energy: np.ndarray
    acceptance_rate: np.ndarray
    distance: np.ndarray
    diverging: np.ndarray
    n_evals: np.ndarray
    thinned: np.ndarray

    def span(self, start: int, stop: int) -> "Trace":
        """Some consecutive draws, of one chain or of each."""
        *by_draw, thinned = self
        rows = (slice(None),) * (self.lp.ndim - 1) + (slice(start, stop),)
        return Trace._make([*(array[rows] for array in by_draw), thinned])


def new_trace(
    shape: tuple[int, ...],
    columns: int,
    gradients: int = 0,
    decoded: bool = False,
    trees: bool = False,
    thinned: tuple[int, int] = (0, 0),
) -> Trace:
    """For draws of this `shape`, such as (chain, draw). `thinned` is the shape of one chain's."""
    vectors = [
        np.empty(shape + own) for own in ((columns,), (gradients,), (gradients,), (2, columns * decoded))
    ]
    tree = np.zeros((*shape, trees * len(Tree._fields)), np.int32)
    scalars = [np.empty(shape, kind) for kind in (float, float, float, float, bool, np.int64)]
    return Trace._make([*vectors, tree, np.empty((*shape, 2)), *scalars, np.empty(shape[:-1] + thinned)])


@kernel
def _tally(tree: Tree, out: np.ndarray) -> None:
    """Add one of a draw's transitions to its statistics."""
    out[0], out[2] = max(out[0], tree.tree_depth), out[2] | tree.reached_max_treedepth
    out[1], out[3] = out[1] + tree.n_steps, out[3] + tree.refused_steps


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
    trace: Trace,
) -> None:
    """Fill `trace`, whose values `expand` writes. A `stale` chain is refreshed first.

    `expand` returns the transport's log-determinant, so that `lp` can be the model's own.
    """
    counted, point, log_determinant = chain.n_evals[0], chain.current, 0.0
    copy(point.z, chain.proposal.z)
    if stale and plan.evaluates:
        refresh(target, chain, plan.uses_gradient)
    for t in range(len(trace.lp)):
        count = chain.n_draws[0]
        moved, diverging, acceptance = count == 0, False, 0.0
        for _ in range(plan.repeats):
            outcome = move.transition(target, chain, rng)
            moved, diverging = moved | outcome.moved, diverging | outcome.diverging
            acceptance += outcome.acceptance / plan.repeats
            trace.energy[t] = outcome.energy
            if trace.tree.shape[1]:
                _tally(outcome.tree, trace.tree[t])
            if plan.components > 1:
                moved |= jump(target, chain, plan.components, plan.uses_gradient, rng)
        if moved and trace.gradient.shape[1] and not plan.uses_gradient:
            refresh(target, chain, np.bool_(True))
        if chain.halt[0]:
            break
        if not expand.code:
            copy(point.z[: trace.values.shape[1]], trace.values[t])
        elif moved or t == 0:
            log_determinant = call(expand, point.z, trace.values[t])
        else:
            copy(trace.values[t - 1], trace.values[t])
        copy(point.z[: trace.white.shape[1]], trace.white[t])
        copy(point.gradient[: trace.gradient.shape[1]], trace.gradient[t])
        trace.lp[t] = point.logp[0] - log_determinant
        trace.acceptance_rate[t], trace.diverging[t] = acceptance, diverging
        z = point.z[: chain.momentum.size]
        trace.distance[t] = _largest(z)
        trace.bridge[t, 0], trace.bridge[t, 1] = point.logp[0] + dot(z, z) / 2, point.z[-1]
        trace.n_evals[t], counted = chain.n_evals[0] - counted, chain.n_evals[0]
        if count % plan.thinning == 0 and count // plan.thinning < len(trace.thinned):
            copy(point.z, trace.thinned[count // plan.thinning])
        chain.n_divergences[0] += diverging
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
def _transition(
    target: Target, move: Resizable, step: float, chain: Chain, rng: np.random.Generator
) -> Outcome:
    """At this step. Code that counts references would free the arrays that a resized kernel shares."""
    return move.resized(step).transition(target, chain, rng)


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
            outcome = _transition(target, move, step, chain, rng)
            miss = outcome.acceptance - adaptation.goal
            chain.n_draws[0] += 1
            chain.n_divergences[0] += outcome.diverging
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
    """From each start, try `move` until it is taken. Trace where that led and how many tries it took."""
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
