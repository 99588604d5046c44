"""Chains of transitions."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.kernels.langevin import langevin
from nsh_pymc._adaptation.kernels.linear_gaussian import linear_gaussian
from nsh_pymc._adaptation.kernels.state import Chain, Fit, Move, Outcome, apply_stretch, copy, whiten_gradient
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.target import Function, Target, call, log_density


class Record(NamedTuple):
    """Draws (draw, width) and their statistics (draw,). `distance` is the largest white coordinate."""

    values: np.ndarray
    lp: np.ndarray
    energy: np.ndarray
    acceptance_rate: np.ndarray
    distance: np.ndarray
    diverging: np.ndarray
    n_evals: np.ndarray


def new_record(shape: tuple[int, ...], width: int) -> Record:
    kinds = (float, float, float, float, bool, np.int64)
    return Record(np.empty((*shape, width)), *(np.empty(shape, kind) for kind in kinds))


@kernel
def transition(target: Target, fit: Fit, move: Move, chain: Chain, rng: np.random.Generator) -> Outcome:
    if move.langevin:
        return langevin(target, fit, move, chain, rng)
    return linear_gaussian(target, fit, move, chain, rng)


@kernel
def adopt(fit: Fit, chain: Chain) -> None:
    """Rebuild the white coordinates and the context after `chain.current` or the fit has changed."""
    point = chain.current
    copy(point.x, chain.proposal.x)
    whiten_gradient(fit, point, chain.scratch)
    for i in range(fit.mean.size):
        chain.scratch[i] = (point.x[i] - fit.mean[i]) / fit.scale[i]
    apply_stretch(fit, chain.scratch, point.z, np.bool_(True))


@kernel
def refresh(target: Target, fit: Fit, move: Move, chain: Chain) -> None:
    """Recompute all that is cached at `chain.current.x`; needed whenever the target has changed."""
    point = chain.current
    if move.langevin or move.exact:
        gradient = point.gradient if move.langevin else point.gradient[:0]
        point.logp[0] = log_density(target, point.x, gradient, chain.n_evals)
    adopt(fit, chain)


@kernel
def _largest(z: np.ndarray) -> float:
    largest = 0.0
    for i in range(z.size):
        largest = max(largest, abs(z[i]))
    return largest


@jit
def run(
    target: Target,
    fit: Fit,
    move: Move,
    chain: Chain,
    rng: np.random.Generator,
    stale: bool,
    expand: Function,
    record: Record,
) -> None:
    """Fill `record` with ``expand(x)``, or x if there is none. A `stale` chain is refreshed first."""
    counted = chain.n_evals[0]
    chain.n_draws[0] = 0
    if stale:
        refresh(target, fit, move, chain)
    values = record.values
    for t in range(len(values)):
        if chain.halt[0]:
            break
        outcome = transition(target, fit, move, chain, rng)
        if not expand.code:
            copy(chain.current.x[: values.shape[1]], values[t])
        elif t and not outcome.moved:
            copy(values[t - 1], values[t])
        else:
            call(expand, chain.current.x, values[t])
        record.lp[t] = chain.current.logp[0]
        record.energy[t] = outcome.energy
        record.acceptance_rate[t] = outcome.acceptance
        record.distance[t] = _largest(chain.current.z)
        record.diverging[t] = outcome.diverging
        record.n_evals[t] = chain.n_evals[0] - counted
        counted = chain.n_evals[0]
        chain.n_draws[0] = t + 1


@jit
def translate(expand: Function, x: np.ndarray, out: np.ndarray) -> None:
    """Apply `expand` to each row."""
    for row in range(len(x)):
        call(expand, x[row], out[row])
