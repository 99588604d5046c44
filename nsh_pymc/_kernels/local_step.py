"""A leapfrog step that is halved, where it must be, until its energy error is small.

It is the step of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025). It is valid only if the way back would
be halved as often, so a halved step is checked by taking it backward.
"""

import numpy as np

from nsh_pymc._kernels.integrator import MAX_ENERGY_ERROR, coefficients, leapfrog
from nsh_pymc._kernels.state import Chain
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import dot
from nsh_pymc._native.target import Target

WHOLE, HALVED, REFUSED, BLOCKED, DIVERGED = range(5)
"""What became of a step. One is refused if it is not reversible, and blocked by a wall or by Ctrl-C."""

STEP_ROWS = 3
"""The first rows of `Chain.scratch`, which a step uses."""

_MOST_HALVINGS = 10  # Enough for a neck a thousand times narrower than the bulk.
_TRIES_AT_A_JUMP = 2  # Halvings that show whether an error is the density's own jump, which none will cure,
_SAME_ERROR = 0.05  # by leaving it the same to within this share.
_WILD = 25.0  # The mean squared momentum beyond which a step has overflowed, and has not met a wall.


@kernel
def _save(chain: Chain, sign: float) -> None:
    point, rows = chain.proposal, chain.scratch
    for i in range(chain.momentum.size):
        rows[0, i], rows[1, i], rows[2, i] = point.z[i], point.gradient[i], sign * chain.momentum[i]


@kernel
def _restore(chain: Chain, sign: float) -> None:
    point, rows = chain.proposal, chain.scratch
    for i in range(chain.momentum.size):
        point.z[i], point.gradient[i], chain.momentum[i] = rows[0, i], rows[1, i], sign * rows[2, i]


@kernel
def _is_final(error: float, coarser_error: float, halvings: int, tolerance: float) -> bool:
    is_jump = halvings >= _TRIES_AT_A_JUMP and abs(error - coarser_error) < _SAME_ERROR * error
    return error <= tolerance or is_jump or halvings == _MOST_HALVINGS


@kernel
def _search(
    target: Target, chain: Chain, size: float, compensation: float, tolerance: float, start: float, most: int
) -> tuple[int, float, float]:
    """Step from the saved point, of energy `start`, at 0 to `most` halvings, until a try is final.

    Return its halvings, or ``most + 1`` if none is; the last try's energy; and the error before it.
    """
    energy, error, momentum = start, np.inf, chain.momentum
    for halvings in range(most + 1):
        if halvings:
            _restore(chain, 1.0)
        kick, drift = coefficients(size / (1 << halvings), compensation)
        before = dot(momentum, momentum)
        for _ in range(1 << halvings):
            energy = leapfrog(target, chain, kick, drift)
            if not abs(energy - start) < MAX_ENERGY_ERROR:
                break
        coarser_error, error = error, abs(energy - start)
        if error < np.inf:
            final = _is_final(error, coarser_error, halvings, tolerance)
        else:
            tame = not dot(momentum, momentum) > before + _WILD * momentum.size
            final = halvings >= _TRIES_AT_A_JUMP and tame and not chain.proposal.logp[0] > -np.inf
        if final or chain.halt[0]:
            return halvings, energy, coarser_error
    return most + 1, energy, error


@kernel
def local_step(
    target: Target, chain: Chain, size: float, compensation: float, tolerance: float, start: float
) -> tuple[int, float]:
    """Advance the proposal and the momentum, whose energy is `start`. Return the status and energy."""
    _save(chain, 1.0)
    halvings, energy, _ = _search(target, chain, size, compensation, tolerance, start, _MOST_HALVINGS)
    logp, error = chain.proposal.logp[0], abs(energy - start)
    if chain.halt[0] or logp == -np.inf:
        return BLOCKED, energy
    if not error < MAX_ENERGY_ERROR:
        return DIVERGED, energy
    if not halvings:
        return WHOLE, energy

    _save(chain, -1.0)
    _restore(chain, 1.0)
    back, _, coarser_error = _search(target, chain, size, compensation, tolerance, energy, halvings - 1)
    if back < halvings or not _is_final(error, coarser_error, halvings, tolerance):
        return BLOCKED if chain.halt[0] else REFUSED, energy
    _restore(chain, -1.0)
    chain.proposal.logp[0] = logp
    return HALVED, energy
