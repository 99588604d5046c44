"""The two compiled loops that gather evidence for tuning."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.kernels.chain import adopt, refresh, transition
from nsh_pymc._adaptation.kernels.state import Chain, Fit, Move, copy
from nsh_pymc._native.jit import jit
from nsh_pymc._native.target import Target

MAX_LEAPFROG_STEPS = 64


class Draws(NamedTuple):
    """Positions with their context (row, width), gradients (row, d) and log densities (row,)."""

    x: np.ndarray
    gradient: np.ndarray
    logp: np.ndarray


@jit
def explore(
    target: Target,
    fit: Fit,
    move: Move,
    chain: Chain,
    rng: np.random.Generator,
    adaptation: np.ndarray,
    duration: float,
    thin: int,
    out: Draws,
) -> int:
    """Fill `out` from a cautious exact chain of `move`'s family. Return how many moves left the support.

    `adaptation` holds the step, the last miss of the acceptance goal, and how often that miss has changed
    sign. The learning rate falls with those changes alone (Kesten's rule), so a step that is far off moves
    fast. A NaN has acceptance 0, and so shrinks the step. Trajectories last about `duration`.
    """
    refresh(target, fit, move, chain)
    outside = 0
    for t in range(len(out.x) * thin):
        if chain.halt[0]:
            break
        step = adaptation[0]
        count = int(min(max((0.5 + rng.random()) * duration / step, 1), MAX_LEAPFROG_STEPS))
        now = Move(move.langevin, move.exact, np.cos(step), np.sin(step), move.dof, step, count, *move[-2:])
        miss = transition(target, fit, now, chain, rng).acceptance - (0.8 if move.langevin else 0.3)
        outside += not chain.proposal.logp[0] > -np.inf
        adaptation[2] += miss * adaptation[1] < 0
        adaptation[1] = miss
        adaptation[0] = min(step * np.exp(2 * miss / (1 + adaptation[2] / 3)), move.step_size)
        copy(chain.current.x, out.x[t // thin])
        copy(chain.current.gradient, out.gradient[t // thin])
        out.logp[t // thin] = chain.current.logp[0]
    return outside


@jit
def probe(
    target: Target,
    fit: Fit,
    move: Move,
    chain: Chain,
    rng: np.random.Generator,
    starts: Draws,
    ends: np.ndarray,
    waits: np.ndarray,
) -> None:
    """From each start, try `move` until it is taken. Record where that led and how many tries it took."""
    spare = 4 * len(waits)
    for row in range(len(waits)):
        copy(starts.x[row], chain.current.x)
        copy(starts.gradient[row], chain.current.gradient)
        chain.current.logp[0] = starts.logp[row]
        adopt(fit, chain)
        waits[row] = 1
        # Giving up leaves a jump of length 0, so a hopeless move scores badly at bounded expense.
        while not (chain.halt[0] or transition(target, fit, move, chain, rng).moved or spare == 0):
            waits[row] += 1
            spare -= 1
        copy(chain.current.x[: ends.shape[1]], ends[row])
