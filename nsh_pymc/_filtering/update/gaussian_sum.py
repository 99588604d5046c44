"""The loop over time steps while the belief is a mixture: expand, draw, learn, and merge."""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses, heaviest, log_total
from nsh_pymc._filtering.belief.joint import evaluate
from nsh_pymc._filtering.belief.laplace import FOUND, UNBOUNDED, covariance, unwrap
from nsh_pymc._filtering.belief.merge import merge
from nsh_pymc._filtering.belief.mixture import GaussianSum
from nsh_pymc._filtering.learning.em import choose_perturbations, improve, retreat
from nsh_pymc._filtering.learning.scores import carry_scores
from nsh_pymc._filtering.matrices import add_gram, add_outer, clear, copy_rows, fill, wrap
from nsh_pymc._filtering.update.decode import GRADIENT
from nsh_pymc._filtering.update.expand import expand
from nsh_pymc._filtering.update.lost import admit_rival, observe
from nsh_pymc._filtering.update.refine import load
from nsh_pymc._filtering.update.sampling import adapt_step, draw
from nsh_pymc._filtering.update.workspace import (
    FITTING,
    HANDED_OVER,
    SCORING,
    TRACKING,
    TRAINING,
    History,
    Workspace,
    finish,
    forget_skew,
)
from nsh_pymc._kernels.state import refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import add, combine, copy


@kernel
def _draw(workspace: Workspace, history: History, t: int, rng: np.random.Generator) -> None:
    """Share the draws among the hypotheses by systematic sampling. Each chain starts at a draw of its fit."""
    plan, hypotheses, chain_axes = workspace.plan, workspace.hypotheses, workspace.chain_axes
    chain, rows = workspace.chain, workspace.draws.rows
    n, count, z, step_size = len(rows), hypotheses.used[0], chain.current.z, workspace.memory.step_size[0]
    start, h, first, acceptance = rng.random(), 0, 0, 0.0
    reached = np.exp(hypotheses.log_weight[0])
    while first < n:
        while reached <= start + first / n:  # The hypotheses go round, so that each draw alone is fair.
            h = (h + 1) % count
            reached += np.exp(hypotheses.log_weight[h])
        last = min(max(int(np.ceil((reached - start) * n)), first + 1), n)
        load(workspace, h)
        copy(hypotheses.centre[h], chain_axes.origin)
        copy_rows(hypotheses.axes[h], chain_axes.axes)
        for j in range(z.size):
            z[j] = rng.standard_normal()
        refresh(plan.target, chain, True)
        if not chain.current.logp[0] > -np.inf:
            fill(0.0, z)
            refresh(plan.target, chain, True)
        own, diverging = rows[first:last], history.diverging[t, first:last]
        acceptance += draw(workspace, False, own, diverging, rng)
        first = last
    history.step_size[t], history.acceptance_rate[t] = step_size, acceptance / n
    adapt_step(workspace.rules, plan, workspace.memory, acceptance / n, n)


@kernel
def _learn(workspace: Workspace) -> None:
    """Call this while the last draw's hypothesis is loaded."""
    joint, hypotheses, learner = workspace.joint, workspace.hypotheses, workspace.learner
    chain_axes, draws = workspace.chain_axes, workspace.draws
    data, n_evals = workspace.memory.data, workspace.chain.n_evals
    combine(chain_axes.origin, workspace.chain.current.z, chain_axes.axes, chain_axes.w)
    improve(
        joint, learner, draws.mean, draws.mean, chain_axes.w, draws.rows[len(draws.rows) - 1], data, n_evals
    )
    attempt = 0
    for h in range(hypotheses.used[0]):
        load(workspace, h)
        while attempt < workspace.rules.retreats:
            n_evals[0] += 1
            if evaluate(joint, hypotheses.centre[h]) > -np.inf:
                break
            retreat(learner, attempt, data)
            attempt += 1


@kernel
def _variance(hypotheses: Hypotheses, h: int, output: int, about: float) -> float:
    gap = hypotheses.mean[h, output] - about
    return covariance(hypotheses.jacobian[h], output, output) + hypotheses.residual[h, output] + gap**2


@kernel
def _report(workspace: Workspace, history: History, t: int) -> None:
    """The mixture's sds, the state's covariance, and the discrete variables' probabilities."""
    plan, hypotheses = workspace.plan, workspace.hypotheses
    mean, gap = workspace.draws.mean, workspace.draws.vectors[0]
    sd, state, slots = history.sd[t], history.covariance[t], workspace.dynamics.slots
    for h in range(hypotheses.used[0]):
        weight = np.exp(hypotheses.log_weight[h])
        for i in range(sd.size):
            sd[i] += weight * _variance(hypotheses, h, plan.reported[i], mean[plan.reported[i]])
        add_gram(weight, hypotheses.jacobian[h], plan.shown, gap, state)
        for i in range(plan.shown.size):
            gap[i] = hypotheses.mean[h, plan.shown[i]] - mean[plan.shown[i]]
            state[i, i] += weight * hypotheses.residual[h, plan.shown[i]]
        add_outer(weight, gap, gap, state)
        for i in range(slots.shape[1]):
            history.probabilities[t, slots[hypotheses.case[h], i]] += weight
    for i in range(sd.size):
        sd[i] = np.sqrt(sd[i])


@kernel
def _report_components(
    hypotheses: Hypotheses, belief: GaussianSum, shown: np.ndarray, angles: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (component, number) in the user's own units."""
    size, last = shown.size, len(out) - 1
    for k in range(belief.used[0]):
        out[min(k, last), 0] += np.exp(belief.log_weight[k])
    pooled = np.log(out[last, 0])
    for second_moment in (False, True):
        for h in range(hypotheses.used[0]):
            k = min(hypotheses.component[h], last)
            is_pooled = k == last < belief.used[0] - 1
            share = np.exp(hypotheses.log_weight[h] - (pooled if is_pooled else belief.log_weight[k]))
            for i in range(size):
                if second_moment:
                    out[k, 2 + size + i] += share * _variance(hypotheses, h, shown[i], out[k, 2 + i])
                else:
                    out[k, 2 + i] += share * hypotheses.mean[h, shown[i]]
    for k in range(min(belief.used[0], len(out))):
        out[k, 1] = belief.regime[k]
        for i in range(size):
            out[k, 2 + size + i] = np.sqrt(out[k, 2 + size + i])
            for j in range(angles.size):
                out[k, 2 + i] = wrap(out[k, 2 + i]) if angles[j] == shown[i] else out[k, 2 + i]


@kernel
def _competing(distinct: float, hypotheses: Hypotheses, best: int, values: int, mean: np.ndarray) -> bool:
    """Whether any variable is far vaguer in the mixture than in the `best` hypothesis, before its splits."""
    for i in range(values):
        variance = 0.0
        for h in range(hypotheses.used[0]):
            variance += np.exp(hypotheses.log_weight[h]) * _variance(hypotheses, h, i, mean[i])
        if variance > distinct * 2.0 ** hypotheses.depth[best] * covariance(hypotheses.jacobian[best], i, i):
            return True
    return False


@jit
def advance(
    workspace: Workspace,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    """As `one_gaussian.advance`."""
    return _advance(workspace, rng, series, columns, history, start)


@kernel
def _advance(
    workspace: Workspace,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    plan, memory, dynamics, belief = workspace.plan, workspace.memory, workspace.dynamics, workspace.belief
    joint, fit, hypotheses, merging = workspace.joint, workspace.fit, workspace.hypotheses, workspace.merging
    draws, learner, detector = workspace.draws, workspace.learner, workspace.detector
    rules, task, n_evals = workspace.rules, plan.task[0], workspace.chain.n_evals
    for t in range(start, len(series)):
        if plan.halt[0]:
            break
        if not memory.hold[0]:
            return HANDED_OVER
        for i in range(columns.size):
            memory.data[columns[i]] = series[t, i]
        choose_perturbations(learner, memory.data, task in (TRACKING, TRAINING), rng)
        status = expand(workspace, rng)
        if status != FOUND:
            return status
        log_evidence = log_total(hypotheses.log_weight, hypotheses.used[0])
        best = heaviest(hypotheses.log_weight, hypotheses.used[0])
        fill(0.0, draws.mean)
        for h in range(hypotheses.used[0]):
            hypotheses.log_weight[h] -= log_evidence
            unwrap(fit.angles, hypotheses.mean[best], hypotheses.mean[h])
            add(np.exp(hypotheses.log_weight[h]), hypotheses.mean[h], draws.mean)
        for i in range(plan.carried.size):
            if not np.isfinite(_variance(hypotheses, best, plan.carried[i], draws.mean[plan.carried[i]])):
                return UNBOUNDED
        copy(hypotheses.mean[best], fit.row)  # The draws' angles are unwrapped around this.
        if task != FITTING:
            _draw(workspace, history, t, rng)
        _report(workspace, history, t)
        if task in (TRACKING, TRAINING) and learner.columns.size:
            _learn(workspace)

        if plan.auto:
            competing = _competing(rules.distinct, hypotheses, best, plan.values, draws.mean)
            memory.hold[0] = max(memory.hold[0] - 1, rules.hold * competing)
        is_tiled = belief.used[0] > plan.places
        memory.hold[0] = max(memory.hold[0], rules.hold * is_tiled)
        load(workspace, best)
        forget_skew(memory)
        clear(memory.bend)
        limit = plan.components if memory.hold[0] else 1
        merge(hypotheses, plan.carried, dynamics.regime, limit, len(belief.mean) * is_tiled, merging, belief)
        memory.vague[0] &= belief.used[0] == 1
        carry_scores(
            1.0 if task == FITTING else rules.score_memory, hypotheses, plan.carried, draws.mean, belief
        )
        _report_components(hypotheses, belief, plan.shown, fit.angles, history.components[:, t])
        if task <= SCORING:
            history.lost[t] = observe(
                detector,
                hypotheses,
                best,
                belief,
                dynamics,
                joint,
                plan.carried,
                memory.time[0],
                is_tiled,
                n_evals,
            )
        history.n_components[t], history.n_evals[t], n_evals[0] = belief.used[0], n_evals[0], 0
        if history.lost[t] and memory.non_gaussian[0] and plan.carried.size:
            memory.hold[0] = workspace.rules.hold
            admit_rival(
                detector, belief, hypotheses.component[best], len(belief.mean) if is_tiled else plan.places
            )
        if plan.decoder != GRADIENT and task != FITTING:
            fill(0.0, draws.mean)
            for k in range(len(draws.rows)):
                add(1 / len(draws.rows), draws.rows[k], draws.mean)
        finish(plan, memory, learner, draws, fit.angles, log_evidence, history, t)
    return FOUND
