"""The loop over time steps while the belief is one Gaussian: fit, continue the chain, decode, and learn."""

import numpy as np

from nsh_pymc._filtering.decode import decode, decoded_covariance, decoded_sd
from nsh_pymc._filtering.hypotheses import GAUSSIAN, summarise
from nsh_pymc._filtering.joint import evaluate
from nsh_pymc._filtering.laplace import FOUND, STARTS, UNBOUNDED, covariance, locate
from nsh_pymc._filtering.learn import RETREATS, carry_scores, choose_nudges, improve, measure_shift, retreat
from nsh_pymc._filtering.lost import admit_rival, observe
from nsh_pymc._filtering.matrices import clip, copy_rows, fill, gather, wrap
from nsh_pymc._filtering.mixture import set_prior
from nsh_pymc._filtering.sampling import adapt_step, draw, raw_frame
from nsh_pymc._filtering.second_mode import effort, find_second_mode, measure_jump
from nsh_pymc._filtering.tracker import (
    GROSS_MISFIT,
    HANDED_OVER,
    HOLD,
    HOLD_AFTER_LOSS,
    History,
    Tracker,
    finish,
)
from nsh_pymc._kernels.state import refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import cholesky, combine, copy, dot

_STRANDED = 3.0  # A start whose log density is this far below the fit's is given up for the mode.
_CORRELATION_MEMORY = 50  # In steps.
_LARGEST_CORRELATION = 0.9  # Beyond it the thesis's weights rest on the two end draws.


@kernel
def _second_mode(tracker: Tracker, rng: np.random.Generator) -> float:
    """Its log density, or -inf if none is found. If it is the higher, the two change places."""
    plan, joint, fit = tracker.plan, tracker.joint, tracker.fit
    search, n_evals = tracker.search, tracker.chain.n_evals
    if plan.raw or fit.angles.size:
        return -np.inf
    lines, first = len(tracker.draws.rows) * effort(search, fit.logp[0]), fit.logp[0]
    second = find_second_mode(joint, fit, search, plan.values, lines, n_evals, rng)
    if second > first:
        for j in range(fit.centre.size):
            fit.centre[j], search.other[j] = search.other[j], fit.centre[j]
        copy_rows(fit.axes, tracker.frame.axes)
        second = first
        if locate(joint, fit, 1, n_evals, rng) != FOUND:  # It is a spike of no width, so go back.
            copy_rows(tracker.frame.axes, fit.axes)
            copy(search.other, fit.centre)
            locate(joint, fit, 1, n_evals, rng)
            return -np.inf
    if second > -np.inf:
        measure_jump(fit.centre, fit.axes, search)
    return second


@kernel
def _resume_chain(tracker: Tracker, rng: np.random.Generator) -> None:
    """Put the chain where it was relative to the last fit, unless that is now far out in a tail."""
    plan, fit, frame, chain = tracker.plan, tracker.fit, tracker.frame, tracker.chain
    z = chain.current.z
    copy(fit.centre, frame.origin)
    copy_rows(fit.axes, frame.axes)
    if plan.raw:
        raw_frame(fit, frame, tracker.memory.last, z, rng)
    elif dot(z, z) > (np.sqrt(z.size) + _STRANDED) ** 2:
        fill(0.0, z)
    refresh(plan.target, chain, True)
    if not chain.current.logp[0] > (-np.inf if plan.raw else fit.logp[0] - dot(z, z) / 2 - _STRANDED):
        copy(fit.centre, frame.origin)
        fill(0.0, z)
        refresh(plan.target, chain, True)


@kernel
def _decode(tracker: Tracker, history: History, t: int) -> None:
    """Turn the draws into the moments to report and the next belief."""
    plan, memory, fit = tracker.plan, tracker.memory, tracker.fit
    draws, belief = tracker.draws, tracker.belief
    beta, correlation = decode(fit, draws, plan.values, plan.decoder, memory.correlation[0])
    change = (correlation - memory.correlation[0]) / min(memory.time[0] + 2, _CORRELATION_MEMORY)
    memory.correlation[0] = clip(memory.correlation[0] + change, -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
    for i in range(plan.reported.size):
        history.sd[t, i] = decoded_sd(fit, draws, beta, plan.reported[i])
    last, shown = draws.rows[len(draws.rows) - 1], history.covariance[t]
    copy(last[: plan.values], memory.last)
    for k in range(fit.angles.size):
        draws.mean[fit.angles[k]] = wrap(draws.mean[fit.angles[k]])

    decoded_covariance(fit, draws, beta, plan.shown, shown)
    component, size, same = history.components[0, t], plan.shown.size, plan.shown.size == plan.carried.size
    component[0] = history.n_components[t] = 1
    for i in range(size):
        component[2 + i], component[2 + size + i] = draws.mean[plan.shown[i]], np.sqrt(shown[i, i])
        same = same and plan.shown[i] == plan.carried[i]
    propagate = len(tracker.joint.tangent) > 0
    gather(draws.mean if propagate else last, plan.carried, belief.mean[0])
    copy_rows(fit.axes, belief.axes[0])
    if propagate and same:
        cholesky(shown, belief.factor[0])
    elif propagate:
        decoded_covariance(fit, draws, beta, plan.carried, belief.factor[0])
        cholesky(belief.factor[0], belief.factor[0])
        for i in range(plan.carried.size):
            fill(0.0, belief.factor[0, i, i + 1 :])


@kernel
def _learn(tracker: Tracker, rng: np.random.Generator) -> None:
    joint, fit, learner = tracker.joint, tracker.fit, tracker.learner
    frame, draws = tracker.frame, tracker.draws
    data, n_evals, carried = tracker.memory.data, tracker.chain.n_evals, tracker.plan.carried
    choose_nudges(learner, data, rng)
    measure_shift(joint, fit, learner, carried, data, tracker.found.shift[0], n_evals)
    combine(frame.origin, tracker.chain.current.z, frame.axes, frame.w)
    last = draws.rows[len(draws.rows) - 1]
    improve(joint, learner, draws.mean, tracker.found.mean[0], frame.w, last, data, n_evals)
    for attempt in range(RETREATS):
        n_evals[0] += 1
        if evaluate(joint, fit.centre) > -np.inf:
            break
        retreat(learner, attempt, data)
    carry_scores(tracker.found, carried, draws.mean, tracker.belief)


@jit
def advance(
    tracker: Tracker,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    """Filter the rows of `series` from `start` on, as ``data[columns]``. Return FOUND, or why it stopped."""
    return _advance(tracker, rng, series, columns, history, start)


@kernel
def _advance(
    tracker: Tracker,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    plan, memory, dynamics, belief = tracker.plan, tracker.memory, tracker.dynamics, tracker.belief
    joint, fit, found, search = tracker.joint, tracker.fit, tracker.found, tracker.search
    chain, draws, learner, watch = tracker.chain, tracker.draws, tracker.learner, tracker.watch
    n, n_evals = len(draws.rows), chain.n_evals
    for t in range(start, len(series)):
        if plan.halt[0]:
            break
        if memory.hold[0]:
            return HANDED_OVER
        for i in range(columns.size):
            memory.data[columns[i]] = series[t, i]
        set_prior(dynamics, belief, 0, joint)
        fill(0.0, fit.centre)
        copy_rows(belief.axes[0], fit.axes)
        status = locate(joint, fit, STARTS, n_evals, rng)
        if status != FOUND:
            return status
        doubtful = fit.doubtful[0]
        second = _second_mode(tracker, rng)
        found.used[0], found.parent[0], found.owner[0], found.log_prior[0] = 1, 0, 0, 0.0
        summarise(joint, fit, plan.values, found, 0)
        memory.non_gaussian[0] |= found.misfit[0] > GAUSSIAN
        if plan.auto and (second > -np.inf or found.misfit[0] > GROSS_MISFIT):
            memory.hold[0] = HOLD
            return HANDED_OVER
        if plan.auto and doubtful and found.misfit[0] > GAUSSIAN:
            memory.hold[0] = 1  # The other loop looks further, and goes on only if it finds something.
            return HANDED_OVER
        log_evidence = found.log_weight[0] + np.log1p(np.exp(second - fit.logp[0]))
        found.log_weight[0] = 0.0

        _resume_chain(tracker, rng)
        step_size, two_modes = memory.step_size[0], second > -np.inf
        total = draw(
            plan, step_size, joint, fit, search, two_modes, chain, draws.rows, history.diverging[t], rng
        )
        history.step_size[t], history.acceptance_rate[t] = step_size, total / n
        adapt_step(plan, memory, total / n, n)
        _decode(tracker, history, t)
        for i in range(plan.carried.size):
            if not np.isfinite(belief.mean[0, i] + covariance(fit.slopes, plan.carried[i], plan.carried[i])):
                return UNBOUNDED
        if not memory.forecasting[0]:
            if learner.columns.size:
                _learn(tracker, rng)
            history.lost[t] = observe(watch, found, belief, dynamics, joint, plan.carried, n_evals)
        if history.lost[t] and memory.non_gaussian[0] and len(joint.tangent) and not plan.raw:
            memory.hold[0] = HOLD_AFTER_LOSS * plan.auto
            admit_rival(watch, belief, 0)
        history.n_evals[t], n_evals[0] = n_evals[0], 0
        finish(plan, memory, learner, draws, fit.angles, log_evidence, history, t)
    return FOUND
