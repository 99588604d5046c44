"""A step's draws: Metropolis-adjusted Langevin transitions (MALA) in the coordinates of a fit."""

import numpy as np

from nsh_pymc._filtering.belief.joint import ChainAxes
from nsh_pymc._filtering.belief.laplace import Laplace, covariance, unwrap, widen
from nsh_pymc._filtering.matrices import clear, clip, fill
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._filtering.update.modes import swap
from nsh_pymc._filtering.update.workspace import Memory, Plan, Workspace
from nsh_pymc._kernels.langevin import Langevin
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, copy, solve, solve_transposed

_ACCEPTANCE = 0.7  # The step shrinks while fewer proposals than this are accepted,
_FASTEST_ADAPTATION = 0.5  # at most at this rate for a time step,
_SHORTEST = 1 / 8  # down to this share of the step that suits a Gaussian.


@kernel
def raw_axes(
    fit: Laplace, chain_axes: ChainAxes, last: np.ndarray, z: np.ndarray, rng: np.random.Generator
) -> None:
    """The poster's coordinates: a unit of z moves one free variable by one, and u by its regression."""
    values, d = last.size, z.size
    gram, factor = fit.curvature[:values], fit.factor[:values]
    for i in range(values):
        for j in range(d):
            gram[i, j] = covariance(fit.jacobian, i, j) if j < values else 0.0
    cholesky(gram, factor)
    for i in range(values):
        for j in range(d):
            gram[i, j] = fit.jacobian[j, i]
    solve(factor, gram)
    solve_transposed(factor, gram)  # Now `gram` is the Jacobian's pseudo-inverse.
    fill(0.0, z)
    clear(chain_axes.axes)
    for i in range(values):
        z[i] = last[i] - fit.row[i] if np.isfinite(last[i]) else 0.0
    for j in range(d):
        # The part of u that the regression leaves open is drawn afresh.
        noise = rng.standard_normal() if d > values else 0.0
        add(noise, fit.axes[j], chain_axes.origin)
        for i in range(values):
            z[i] -= noise * fit.jacobian[j, i]
            add(gram[i, j], fit.axes[j], chain_axes.axes[i])


@kernel
def draw(
    workspace: Workspace, two_modes: bool, rows: np.ndarray, diverging: np.ndarray, rng: np.random.Generator
) -> float:
    """Fill `rows` from a chain that was just refreshed. Return the sum of the acceptance probabilities."""
    plan, joint, fit, chain = workspace.plan, workspace.joint, workspace.fit, workspace.chain
    step_size, compensation = workspace.memory.step_size[0], 1.0 if plan.adaptive else 0.0
    move = Langevin(step_size=step_size, leapfrog_steps=1, compensation=compensation, jitter=0.0, exact=True)
    copy(joint.row, rows[0])
    acceptance = 0.0
    for t in range(len(rows)):
        outcome = move.transition(plan.target, chain, rng)
        copy(joint.row if outcome.moved else rows[max(t - 1, 0)], rows[t])
        fit.walled[0] |= chain.proposal.logp[0] == -np.inf
        if two_modes and fit.rules.swaps_modes and swap(plan.target, workspace.search, chain, rng):
            copy(joint.row, rows[t])
        unwrap(fit.angles, fit.row, rows[t])
        widen(fit.low, fit.high, rows[t])
        acceptance += outcome.acceptance
        diverging[t] = outcome.diverging
    return acceptance


@kernel
def adapt_step(rules: Rules, plan: Plan, memory: Memory, acceptance: float, n: int) -> None:
    if plan.adaptive:
        change = np.exp((acceptance - _ACCEPTANCE) * min(rules.adaptation * n, _FASTEST_ADAPTATION))
        memory.step_size[0] = clip(memory.step_size[0] * change, _SHORTEST * plan.step_size, plan.step_size)
