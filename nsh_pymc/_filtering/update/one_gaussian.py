"""The loop over time steps while the belief is one Gaussian: fit, continue the chain, decode, and learn."""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import GAUSSIAN, summarise
from nsh_pymc._filtering.belief.joint import evaluate
from nsh_pymc._filtering.belief.laplace import FOUND, UNBOUNDED, covariance, locate
from nsh_pymc._filtering.belief.mixture import set_prior
from nsh_pymc._filtering.learning.em import choose_perturbations, improve, retreat
from nsh_pymc._filtering.learning.scores import (
    add_bend,
    carry_bend,
    carry_scores,
    measure_scores,
    measure_shift,
)
from nsh_pymc._filtering.matrices import add_gram, clear, clip, copy_rows, fill, gather, wrap
from nsh_pymc._filtering.update.cubature import adopt, integrate, measure_ring
from nsh_pymc._filtering.update.decode import decode, decoded_covariance, decoded_sd
from nsh_pymc._filtering.update.lost import admit_rival, observe, recruit
from nsh_pymc._filtering.update.modes import effort, find_second_mode, measure_jump
from nsh_pymc._filtering.update.sampling import adapt_step, draw, raw_axes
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
    hold_for_one_mode,
)
from nsh_pymc._kernels.state import refresh
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.linalg import cholesky, combine, copy, dot

_CORRELATION_MEMORY = 50  # In steps.
_LARGEST_CORRELATION = 0.9  # Beyond it the thesis's weights rest on the two end draws.
_SLIGHT = 0.02  # A non-Gaussianity at which the draws and Laplace's expansion are as good as a cubature.
_STALE = 0.15  # Probes whose log span was off by less serve for the mean of scores that are nearly linear.


@kernel
def _second_mode(workspace: Workspace, rng: np.random.Generator) -> float:
    """Its log density, or -inf if none is found. If it is the higher, the two change places."""
    plan, joint, fit = workspace.plan, workspace.joint, workspace.fit
    search, n_evals = workspace.search, workspace.chain.n_evals
    if plan.raw or fit.angles.size:
        return -np.inf
    lines, first = len(workspace.draws.rows) * effort(search, fit.logp[0]), fit.logp[0]
    second = find_second_mode(joint, fit, search, plan.values, lines, n_evals, rng)
    if second > first:
        for j in range(fit.centre.size):
            fit.centre[j], search.other[j] = search.other[j], fit.centre[j]
        copy_rows(fit.axes, workspace.chain_axes.axes)
        second = first
        if locate(joint, fit, 1, n_evals, rng) != FOUND:  # It is a spike of no width, so go back.
            copy_rows(workspace.chain_axes.axes, fit.axes)
            copy(search.other, fit.centre)
            locate(joint, fit, 1, n_evals, rng)
            return -np.inf
    if second > -np.inf:
        measure_jump(fit.centre, fit.axes, search)
    return second


@kernel
def _resume_chain(workspace: Workspace, rng: np.random.Generator) -> None:
    """Put the chain where it was relative to the last fit, unless that is now far out in a tail."""
    plan, fit, chain_axes, chain = workspace.plan, workspace.fit, workspace.chain_axes, workspace.chain
    z = chain.current.z
    copy(fit.centre, chain_axes.origin)
    copy_rows(fit.axes, chain_axes.axes)
    if plan.raw:
        raw_axes(fit, chain_axes, workspace.memory.last, z, rng)
    elif dot(z, z) > (np.sqrt(z.size) + workspace.rules.stranded) ** 2:
        fill(0.0, z)
    refresh(plan.target, chain, True)
    # A chain that is far above the fit is stuck too: its proposals overshoot, or could not return.
    departure = abs(chain.current.logp[0] - fit.logp[0] + dot(z, z) / 2)
    if not departure < (np.inf if plan.raw else workspace.rules.stranded):
        copy(fit.centre, chain_axes.origin)
        fill(0.0, z)
        refresh(plan.target, chain, True)


@kernel
def _factorise(matrix: np.ndarray) -> None:
    """Replace a covariance by its Cholesky factor."""
    cholesky(matrix, matrix)
    for i in range(len(matrix)):
        fill(0.0, matrix[i, i + 1 :])


@kernel
def _decode(workspace: Workspace, history: History, t: int) -> None:
    """Turn the draws into the moments to report and the next belief."""
    plan, memory, fit = workspace.plan, workspace.memory, workspace.fit
    draws, belief = workspace.draws, workspace.belief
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
    propagate = len(workspace.joint.tangent) > 0
    gather(draws.mean if propagate else last, plan.carried, belief.mean[0])
    copy_rows(fit.axes, belief.axes[0])
    if propagate and same:
        cholesky(shown, belief.factor[0])
    elif propagate:
        decoded_covariance(fit, draws, beta, plan.carried, belief.factor[0])
        _factorise(belief.factor[0])


@kernel
def _learn(workspace: Workspace, rng: np.random.Generator) -> None:
    joint, fit, learner = workspace.joint, workspace.fit, workspace.learner
    chain_axes, draws = workspace.chain_axes, workspace.draws
    data, n_evals, carried = workspace.memory.data, workspace.chain.n_evals, workspace.plan.carried
    choose_perturbations(learner, data, True, rng)
    measure_shift(joint, fit.centre, learner, data, workspace.hypotheses.shift[0])
    combine(chain_axes.origin, workspace.chain.current.z, chain_axes.axes, chain_axes.w)
    last = draws.rows[len(draws.rows) - 1]
    improve(joint, learner, draws.mean, workspace.hypotheses.mean[0], chain_axes.w, last, data, n_evals)
    for attempt in range(workspace.rules.retreats):
        n_evals[0] += 1
        if evaluate(joint, fit.centre) > -np.inf:
            break
        retreat(learner, attempt, data)
    carry_scores(workspace.rules.score_memory, workspace.hypotheses, carried, draws.mean, workspace.belief)


@kernel
def _sample(
    workspace: Workspace, two_modes: bool, history: History, t: int, rng: np.random.Generator
) -> None:
    """Make the next belief of the chain's draws."""
    memory, rows = workspace.memory, workspace.draws.rows
    _resume_chain(workspace, rng)
    acceptance = draw(workspace, two_modes, rows, history.diverging[t], rng) / len(rows)
    history.step_size[t], history.acceptance_rate[t] = memory.step_size[0], acceptance
    adapt_step(workspace.rules, workspace.plan, memory, acceptance, len(rows))
    _decode(workspace, history, t)


@kernel
def _take_the_fit(workspace: Workspace, rng: np.random.Generator) -> None:
    """Make the next belief, and the scores' mean, of the fit alone."""
    joint, fit, hypotheses, belief = workspace.joint, workspace.fit, workspace.hypotheses, workspace.belief
    learner, data, carried = workspace.learner, workspace.memory.data, workspace.plan.carried
    bend, n_evals, is_stale = workspace.memory.bend, workspace.chain.n_evals, False
    choose_perturbations(learner, data, False, rng)
    measure_shift(joint, fit.centre, learner, data, hypotheses.shift[0])
    for j in range(fit.span.size):
        is_stale |= abs(np.log(fit.span[j])) > _STALE
    if is_stale or bend.size or not carried.size:
        measure_scores(joint, fit, n_evals)
        summarise(joint, fit, workspace.plan.values, hypotheses, 0)
        hypotheses.log_weight[0] = 0.0
    add_bend(bend, joint.argument.size - joint.mean.size, hypotheses)
    copy(hypotheses.mean[0], workspace.draws.mean)
    gather(hypotheses.mean[0], carried, belief.mean[0])
    copy_rows(fit.axes, belief.axes[0])
    clear(belief.factor[0])
    add_gram(1.0, hypotheses.jacobian[0], carried, workspace.draws.vectors[0], belief.factor[0])
    _factorise(belief.factor[0])
    if bend.size:
        carry_bend(joint, fit, learner, carried, belief.factor[0], data, bend, n_evals)
    carry_scores(1.0, hypotheses, carried, workspace.draws.mean, belief)


@kernel
def _may_integrate(workspace: Workspace) -> bool:
    """Not in `FITTING`, which needs an evidence that goes with its scores."""
    plan, is_gaussian = workspace.plan, workspace.hypotheses.non_gaussianity[0] < _SLIGHT
    is_wanted = plan.auto and workspace.rules.cubature and plan.task[0] != FITTING and not is_gaussian
    return is_wanted and len(workspace.cubature.nodes) > 0 and not workspace.fit.walled[0]


@jit
def advance(
    workspace: Workspace,
    rng: np.random.Generator,
    series: np.ndarray,
    columns: np.ndarray,
    history: History,
    start: int,
) -> int:
    """Filter the rows of `series` from `start` on, as ``data[columns]``. Return FOUND, or why it stopped."""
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
    joint, fit, hypotheses = workspace.joint, workspace.fit, workspace.hypotheses
    chain, draws, learner, detector = workspace.chain, workspace.draws, workspace.learner, workspace.detector
    task, n_evals, cubature = plan.task[0], chain.n_evals, workspace.cubature
    rules = workspace.rules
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
        status = locate(joint, fit, rules.starts, n_evals, rng)
        if status != FOUND:
            return status
        narrowed = fit.narrowed[0]
        second = _second_mode(workspace, rng)
        hypotheses.used[0], hypotheses.log_prior[0] = 1, 0.0
        hypotheses.parent[0] = hypotheses.component[0] = 0
        summarise(joint, fit, plan.values, hypotheses, 0)
        memory.non_gaussian[0] |= hypotheses.non_gaussianity[0] > GAUSSIAN
        is_vague = narrowed and memory.vague[0] and hypotheses.non_gaussianity[0] > GAUSSIAN
        if is_vague and len(belief.mean) == plan.places and task <= SCORING:
            recruit(detector, rules.first_recruits)
        if plan.auto and second > -np.inf and rules.second_mode_starts_mixture:
            memory.hold[0] = rules.hold
            return HANDED_OVER
        if plan.auto and hypotheses.non_gaussianity[0] > rules.gross:
            memory.hold[0] = hold_for_one_mode(workspace)
            return HANDED_OVER
        if plan.auto and narrowed and hypotheses.non_gaussianity[0] > GAUSSIAN:
            memory.hold[0] = 1  # The other loop looks further, and goes on only if it finds something.
            return HANDED_OVER
        log_evidence = hypotheses.log_weight[0] + np.log1p(np.exp(second - fit.logp[0]))
        hypotheses.log_weight[0], excess = 0.0, np.nan
        if _may_integrate(workspace):
            excess = measure_ring(cubature, joint, fit, plan.carried, n_evals)
        if excess > rules.heavy_tail:
            memory.hold[0] = rules.brief_hold
            return HANDED_OVER
        if np.isnan(excess):
            forget_skew(memory)
        else:
            log_evidence = integrate(cubature, joint, fit, dynamics, belief, plan.carried, memory.skew)

        if task == FITTING:
            _take_the_fit(workspace, rng)
        else:
            _sample(workspace, second > -np.inf, history, t, rng)
        if not np.isnan(excess):
            adopt(cubature, belief)
        for i in range(plan.carried.size):
            if not np.isfinite(
                belief.mean[0, i] + covariance(fit.jacobian, plan.carried[i], plan.carried[i])
            ):
                return UNBOUNDED
        if task in (TRACKING, TRAINING) and learner.columns.size:
            _learn(workspace, rng)
        if task <= SCORING:
            history.lost[t] = observe(
                detector, hypotheses, 0, belief, dynamics, joint, plan.carried, memory.time[0], False, n_evals
            )
        if history.lost[t] and memory.non_gaussian[0] and len(joint.tangent) and not plan.raw:
            memory.hold[0] = rules.hold * plan.auto
            admit_rival(detector, belief, 0, plan.places)
        history.n_evals[t], n_evals[0] = n_evals[0], 0
        finish(plan, memory, learner, draws, fit.angles, log_evidence, history, t)
    return FOUND
