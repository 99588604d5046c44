"""The filter's loop over time steps."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.decode import decode, factorise, fitted, spread
from nsh_pymc._filtering.joint import Frame, Joint, evaluate
from nsh_pymc._filtering.learn import carry_scores, differentiate, improve
from nsh_pymc._filtering.modes import Search, measure_leap, scout, swap
from nsh_pymc._filtering.peak import FOUND, UNBOUNDED, Peak, locate, refine, unwrap, widen, wrap
from nsh_pymc._filtering.tracker import Memory, Plan, Tracker
from nsh_pymc._kernels.langevin import Langevin
from nsh_pymc._kernels.state import Chain, refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import add, cholesky, combine, copy, dot, solve, solve_transposed

_ACCEPTANCE = 0.7
_STRANDED = 3.0  # A start whose log density is this far below the fit's is given up for the peak.


class History(NamedTuple):
    """The results, with time first."""

    draws: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    learned: np.ndarray
    acceptance_rate: np.ndarray
    step_size: np.ndarray
    n_evals: np.ndarray


def new_history(length: int, n: int, reported: int, learned: int) -> History:
    shapes = (n, reported), (reported,), (reported,), (learned,), (), ()
    return History._make([*(np.empty((length, *shape)) for shape in shapes), np.empty(length, np.int64)])


@kernel
def _raw_frame(peak: Peak, frame: Frame, last: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> None:
    """The poster's coordinates: a unit of z moves one free variable by one, and u by its regression."""
    free, d = last.size, z.size
    gram, factor, inverse = peak.curvature[:free], peak.factor[:free], frame.axes
    for i in range(free):
        for j in range(d):
            gram[i, j] = fitted(peak, i, j) if j < free else 0.0
    cholesky(gram, factor)
    for i in range(free):
        for j in range(d):
            gram[i, j] = peak.slopes[j, i]
    solve(factor, gram)
    solve_transposed(factor, gram)  # Now `gram` is the slopes' pseudo-inverse.
    for i in range(d):
        z[i] = last[i] - peak.row[i] if i < free and np.isfinite(last[i]) else 0.0
        for j in range(d):
            inverse[i, j] = 0.0
    for j in range(d):
        # The part of u that the regression leaves open is drawn afresh.
        noise = rng.standard_normal() if d > free else 0.0
        add(noise, peak.axes[j], frame.origin)
        for i in range(free):
            z[i] -= noise * peak.slopes[j, i]
            add(gram[i, j], peak.axes[j], inverse[i])


@kernel
def _second_peak(tracker: Tracker, rng: np.random.Generator) -> bool:
    """Whether there is one. If it is the higher, the two change places."""
    plan, memory, joint, peak, search, frame, chain, draws, _ = tracker
    if plan.raw or peak.angles.size:
        return False
    logp = scout(joint, peak, search, memory.last.size, len(draws.rows), chain.n_evals, rng)
    if logp > peak.logp[0]:
        for j in range(peak.centre.size):
            peak.centre[j], search.other[j] = search.other[j], peak.centre[j]
            copy(peak.axes[j], frame.axes[j])
        chain.n_evals[0] += 1
        peak.logp[0] = evaluate(joint, peak.centre)
        copy(joint.row, peak.row)
        if refine(joint, peak, chain.n_evals) != FOUND:  # It is a spike of no width, so go back.
            for j in range(peak.centre.size):
                copy(frame.axes[j], peak.axes[j])
            locate(joint, peak, chain.n_evals, rng)
            return False
    if logp > -np.inf:
        measure_leap(peak, search)
    return logp > -np.inf


@kernel
def _sample(
    plan: Plan,
    joint: Joint,
    peak: Peak,
    search: Search,
    frame: Frame,
    memory: Memory,
    chain: Chain,
    rows: np.ndarray,
    two_peaks: bool,
    rng: np.random.Generator,
) -> float:
    """Continue the chain from its place relative to the last fit. Return the mean acceptance."""
    z, n = chain.current.z, len(rows)
    copy(peak.centre, frame.origin)
    for j in range(z.size):
        copy(peak.axes[j], frame.axes[j])
    if plan.raw:
        _raw_frame(peak, frame, memory.last, z, rng)
    elif dot(z, z) > (np.sqrt(z.size) + _STRANDED) ** 2:  # The last step's tail or second peak is gone.
        for i in range(z.size):
            z[i] = 0.0
    tuned = 1.0 if plan.adaptive else 0.0
    move = Langevin(
        step_size=memory.step_size[0], leapfrog_steps=1, compensation=tuned, jitter=0.0, exact=True
    )
    refresh(plan.target, chain, True)
    if not chain.current.logp[0] > (-np.inf if plan.raw else peak.logp[0] - dot(z, z) / 2 - _STRANDED):
        copy(peak.centre, frame.origin)
        for i in range(z.size):
            z[i] = 0.0
        refresh(plan.target, chain, True)
    copy(joint.row, rows[0])
    acceptance = 0.0
    for t in range(n):
        outcome = move.transition(plan.target, chain, rng)
        copy(joint.row if outcome.moved else rows[max(t - 1, 0)], rows[t])
        peak.walled[0] |= chain.proposal.logp[0] == -np.inf
        if two_peaks and swap(plan.target, search, chain, rng):
            copy(joint.row, rows[t])
        unwrap(peak, rows[t])
        widen(peak.low, peak.high, rows[t])
        acceptance += outcome.acceptance / n
    copy(rows[n - 1, : memory.last.size], memory.last)
    if plan.adaptive:
        change = np.exp((acceptance - _ACCEPTANCE) * min(0.02 * n, 0.5))
        memory.step_size[0] = min(max(memory.step_size[0] * change, plan.step_size / 8), plan.step_size)
    return acceptance


@jit
def advance(
    tracker: Tracker, rng: np.random.Generator, series: np.ndarray, columns: np.ndarray, history: History
) -> int:
    """Filter each row of `series`, as ``data[columns]``. Return FOUND, or what stopped the loop."""
    return _advance(tracker, rng, series, columns, history)


@kernel
def _advance(
    tracker: Tracker, rng: np.random.Generator, series: np.ndarray, columns: np.ndarray, history: History
) -> int:
    plan, memory, joint, peak, search, frame, chain, draws, learner = tracker
    n, learned, propagate = len(draws.rows), learner.columns.size, len(joint.tangent) > 0
    for t in range(len(series)):
        if chain.halt[0]:
            break
        for i in range(columns.size):
            memory.data[columns[i]] = series[t, i]
        chain.n_evals[0] = 0
        status = locate(joint, peak, chain.n_evals, rng)
        if status != FOUND:
            return status
        history.step_size[t] = memory.step_size[0]
        two_peaks = _second_peak(tracker, rng)
        history.acceptance_rate[t] = _sample(
            plan, joint, peak, search, frame, memory, chain, draws.rows, two_peaks, rng
        )
        beta, correlation = decode(peak, draws, memory.last.size, plan.decoder, memory.correlation[0])
        correlation = memory.correlation[0] + (correlation - memory.correlation[0]) / min(
            memory.time[0] + 2, 50
        )
        memory.correlation[0] = min(max(correlation, -0.9), 0.9)
        for k in range(peak.angles.size):
            i = peak.angles[k]
            draws.mean[i] = wrap(draws.mean[i])
            for j in range(n):
                draws.rows[j, i] = wrap(draws.rows[j, i])
        for i in range(plan.reported.size):
            history.mean[t, i] = draws.mean[plan.reported[i]]
            history.sd[t, i] = spread(peak, draws, beta, plan.reported[i])
            for k in range(n):
                history.draws[t, k, i] = draws.rows[k, plan.reported[i]]

        if learned:
            combine(frame.origin, chain.current.z, frame.axes, frame.w)
            differentiate(joint, peak, learner, frame.w, plan.carried, memory.data, chain.n_evals, rng)
            improve(
                joint,
                peak,
                learner,
                draws.mean,
                draws.rows[n - 1],
                memory.data,
                memory.time[0],
                chain.n_evals,
            )
            for i in range(learned):
                history.learned[t, i] = memory.data[learner.columns[i]]
        for i in range(plan.carried.size):
            joint.mean[i] = draws.mean[plan.carried[i]] if propagate else draws.rows[n - 1, plan.carried[i]]
            if not np.isfinite(joint.mean[i] + fitted(peak, plan.carried[i], plan.carried[i])):
                return UNBOUNDED
        if propagate:
            factorise(peak, draws, beta, plan.carried, joint.factor)
            carry_scores(joint, peak, learner, plan.carried)
        history.n_evals[t] = chain.n_evals[0]
        memory.time[0] += 1
    return FOUND
