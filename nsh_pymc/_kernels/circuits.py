"""Networks of linear neurons."""

from typing import Any

import numpy as np

from nsh_pymc._kernels.langevin import Langevin
from nsh_pymc._kernels.state import Chain, refresh
from nsh_pymc._native.jit import callback, jit
from nsh_pymc._native.linalg import dot
from nsh_pymc._native.target import SIGNATURE, Target


@jit
def linear_steps(transition: np.ndarray, states: np.ndarray) -> None:
    """`states` (chain, step, neuron) holds a start and then each step's input. Add the recurrent input."""
    for chain in range(states.shape[0]):
        for step in range(1, states.shape[1]):
            for i in range(states.shape[2]):
                states[chain, step, i] += dot(transition[i], states[chain, step - 1])


def _gaussian(x: Any, gradient: Any, d: int, table: Any) -> float:
    """h·x - x·Px/2 and its gradient. The d coordinates are followed in `x` by h, then by the rows of P."""
    value = 0.0
    for i in range(d):
        pull = 0.0
        for j in range(d):
            pull += x[(2 + i) * d + j] * x[j]
        gradient[i] = x[d + i] - pull
        value += x[i] * (x[d + i] - pull / 2)
    return value


def gaussian_density() -> Any:
    """The compiled target of `langevin_stream`."""
    return callback(_gaussian, SIGNATURE)


@jit
def langevin_stream(
    target: Target,
    move: Langevin,
    chain: Chain,
    drives: np.ndarray,
    carry: np.ndarray,
    precisions: np.ndarray,
    which: np.ndarray,
    rng: np.random.Generator,
    out: np.ndarray,
) -> int:
    """Fill `out` (draw, time, neuron) and count divergences.

    At time t, h = drives[t] + carry @ (the last draw) and P = precisions[which[t]], flattened.
    """
    x, d, divergences = chain.current.z, len(carry), 0
    for t in range(len(drives)):
        for i in range(d):
            x[d + i] = drives[t, i] + dot(carry[i], x)
        for i in range(d * d):
            x[2 * d + i] = precisions[which[t], i]
        refresh(target, chain, True)
        for draw in range(len(out)):
            divergences += move.transition(target, chain, rng).diverging
            for i in range(d):
                out[draw, t, i] = x[i]
    return divergences
