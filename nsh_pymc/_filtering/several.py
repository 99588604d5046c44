"""The loop over time steps while the belief is a mixture: expand, draw, learn, and merge."""

import numpy as np

from nsh_pymc._filtering.decode import GRADIENT
from nsh_pymc._filtering.expand import expand
from nsh_pymc._filtering.hypotheses import Hypotheses, heaviest, log_total
from nsh_pymc._filtering.joint import evaluate
from nsh_pymc._filtering.laplace import FOUND, UNBOUNDED, covariance, unwrap
from nsh_pymc._filtering.learn import RETREATS, carry_scores, choose_nudges, improve, retreat
from nsh_pymc._filtering.lost import admit_rival, observe
from nsh_pymc._filtering.matrices import add_gram, add_outer, copy_rows, fill, wrap
from nsh_pymc._filtering.merge import merge
from nsh_pymc._filtering.mixture import Mixture, set_case
from nsh_pymc._filtering.refine import load
from nsh_pymc._filtering.sampling import adapt_step, draw
from nsh_pymc._filtering.tracker import HANDED_OVER, HOLD, HOLD_AFTER_LOSS, History, Tracker, finish
from nsh_pymc._kernels.state import refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import add, combine, copy

_DISTINCT = 4.0  # Components compete while the state's variance is this many times the heaviest one's.


@kernel
def _draw(tracker: Tracker, history: History, t: int, rng: np.random.Generator) -> None:
    """Share the draws among the hypotheses by systematic sampling. Each chain starts at a draw of its fit."""
    plan, found, frame = tracker.plan, tracker.found, tracker.frame
    chain, rows = tracker.chain, tracker.draws.rows
    n, count, z, step_size = len(rows), found.used[0], chain.current.z, tracker.memory.step_size[0]
    start, h, first, acceptance = rng.random(), 0, 0, 0.0
    reached = np.exp(found.log_weight[0])
    while first < n:
        while reached <= start + first / n:  # The hypotheses go round, so that each draw alone is fair.
            h = (h + 1) % count
            reached += np.exp(found.log_weight[h])
        last = min(max(int(np.ceil((reached - start) * n)), first + 1), n)
        load(tracker, h)
        copy(found.centre[h], frame.origin)
        copy_rows(found.axes[h], frame.axes)
        for j in range(z.size):
            z[j] = rng.standard_normal()
        refresh(plan.target, chain, True)
        if not chain.current.logp[0] > -np.inf:
            fill(0.0, z)
            refresh(plan.target, chain, True)
        own, diverging = rows[first:last], history.diverging[t, first:last]
        acceptance += draw(
            plan, step_size, tracker.joint, tracker.fit, tracker.search, False, chain, own, diverging, rng
        )
        first = last
    history.step_size[t], history.acceptance_rate[t] = step_size, acceptance / n
    adapt_step(plan, tracker.memory, acceptance / n, n)


@kernel
def _learn(tracker: Tracker) -> None:
    """Call this while the last draw's hypothesis is loaded."""
    joint, found, learner = tracker.joint, tracker.found, tracker.learner
    frame, draws = tracker.frame, tracker.draws
    data, n_evals = tracker.memory.data, tracker.chain.n_evals
    combine(frame.origin, tracker.chain.current.z, frame.axes, frame.w)
    improve(joint, learner, draws.mean, draws.mean, frame.w, draws.rows[len(draws.rows) - 1], data, n_evals)
    attempt = 0
    for h in range(found.used[0]):
        load(tracker, h)
        while attempt < RETREATS:
            n_evals[0] += 1
            if evaluate(joint, found.centre[h]) > -np.inf:
                break
            retreat(learner, attempt, data)
            attempt += 1


@kernel
def _variance(found: Hypotheses, h: int, output: int, about: float) -> float:
    gap = found.mean[h, output] - about
    return covariance(found.slopes[h], output, output) + found.residual[h, output] + gap**2


@kernel
def _report(tracker: Tracker, history: History, t: int) -> None:
    """The mixture's sds, the state's covariance, and the discrete variables' probabilities."""
    plan, found, mean, gap = tracker.plan, tracker.found, tracker.draws.mean, tracker.draws.vectors[0]
    sd, state, slots = history.sd[t], history.covariance[t], tracker.dynamics.slots
    for h in range(found.used[0]):
        weight = np.exp(found.log_weight[h])
        for i in range(sd.size):
            sd[i] += weight * _variance(found, h, plan.reported[i], mean[plan.reported[i]])
        add_gram(weight, found.slopes[h], plan.shown, gap, state)
        for i in range(plan.shown.size):
            gap[i] = found.mean[h, plan.shown[i]] - mean[plan.shown[i]]
            state[i, i] += weight * found.residual[h, plan.shown[i]]
        add_outer(weight, gap, gap, state)
        for i in range(slots.shape[1]):
            history.probabilities[t, slots[found.case[h], i]] += weight
    for i in range(sd.size):
        sd[i] = np.sqrt(sd[i])


@kernel
def _report_components(
    found: Hypotheses, belief: Mixture, shown: np.ndarray, angles: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (component, number) in the user's own units."""
    size = shown.size
    for second_moment in (False, True):
        for h in range(found.used[0]):
            k = found.owner[h]
            share = np.exp(found.log_weight[h] - belief.log_weight[k])
            for i in range(size):
                if second_moment:
                    out[k, 2 + size + i] += share * _variance(found, h, shown[i], out[k, 2 + i])
                else:
                    out[k, 2 + i] += share * found.mean[h, shown[i]]
    for k in range(belief.used[0]):
        out[k, 0], out[k, 1] = np.exp(belief.log_weight[k]), belief.regime[k]
        for i in range(size):
            out[k, 2 + size + i] = np.sqrt(out[k, 2 + size + i])
            for j in range(angles.size):
                out[k, 2 + i] = wrap(out[k, 2 + i]) if angles[j] == shown[i] else out[k, 2 + i]


@kernel
def _competing(found: Hypotheses, best: int, values: int, mean: np.ndarray) -> bool:
    for i in range(values):
        variance = 0.0
        for h in range(found.used[0]):
            variance += np.exp(found.log_weight[h]) * _variance(found, h, i, mean[i])
        if variance > _DISTINCT * 2.0 ** found.depth[best] * covariance(found.slopes[best], i, i):
            return True
    return False


@jit
def advance(
    tracker: Tracker,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    """As `single.advance`."""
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
    joint, fit, found, merging = tracker.joint, tracker.fit, tracker.found, tracker.merging
    draws, learner, watch = tracker.draws, tracker.learner, tracker.watch
    watching, n_evals = not memory.forecasting[0], tracker.chain.n_evals
    for t in range(start, len(series)):
        if plan.halt[0]:
            break
        if not memory.hold[0]:
            return HANDED_OVER
        for i in range(columns.size):
            memory.data[columns[i]] = series[t, i]
        choose_nudges(learner, memory.data, rng)
        status = expand(tracker, rng)
        if status != FOUND:
            return status
        log_evidence = log_total(found.log_weight, found.used[0])
        best = heaviest(found.log_weight, found.used[0])
        best_regime = belief.regime[found.parent[best]]
        fill(0.0, draws.mean)
        for h in range(found.used[0]):
            found.log_weight[h] -= log_evidence
            unwrap(fit.angles, found.mean[best], found.mean[h])
            add(np.exp(found.log_weight[h]), found.mean[h], draws.mean)
        for i in range(plan.carried.size):
            if not np.isfinite(_variance(found, best, plan.carried[i], draws.mean[plan.carried[i]])):
                return UNBOUNDED
        copy(found.mean[best], fit.row)  # The draws' angles are unwrapped around this.
        _draw(tracker, history, t, rng)
        _report(tracker, history, t)
        if watching and learner.columns.size:
            _learn(tracker)

        if plan.auto:
            memory.hold[0] = max(memory.hold[0] - 1, HOLD * _competing(found, best, plan.values, draws.mean))
        merge(found, plan.carried, dynamics.regime, plan.components if memory.hold[0] else 1, merging, belief)
        carry_scores(found, plan.carried, draws.mean, belief)
        _report_components(found, belief, plan.shown, fit.angles, history.components[:, t])
        if watching:
            set_case(dynamics, best_regime, found.case[best], memory.data)
            history.lost[t] = observe(watch, found, belief, dynamics, joint, plan.carried, n_evals)
        history.n_components[t], history.n_evals[t], n_evals[0] = belief.used[0], n_evals[0], 0
        if history.lost[t] and memory.non_gaussian[0] and plan.carried.size:
            memory.hold[0] = HOLD_AFTER_LOSS
            admit_rival(watch, belief, found.owner[best])
        if plan.decoder != GRADIENT:
            fill(0.0, draws.mean)
            for k in range(len(draws.rows)):
                add(1 / len(draws.rows), draws.rows[k], draws.mean)
        finish(plan, memory, learner, draws, fit.angles, log_evidence, history, t)
    return FOUND
