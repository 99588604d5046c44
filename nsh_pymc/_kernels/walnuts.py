"""The robust kernel: a no-U-turn trajectory of locally adapted steps."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._kernels.integrator import draw_momentum
from nsh_pymc._kernels.local_step import DIVERGED, REFUSED, STEP_ROWS, WHOLE, local_step
from nsh_pymc._kernels.state import Chain, Outcome, Tree, copy_point
from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import copy
from nsh_pymc._native.target import Target

# Rows of `Chain.scratch`. The trajectory grows at the proposal, and its other end waits in the first two.
_FAR_Z, _FAR_GRADIENT, _CHOSEN_Z, _CHOSEN_GRADIENT, _STACK = range(STEP_ROWS, STEP_ROWS + 5)
# From `_STACK` on lie the trajectory and then its unmerged subtrees, with three rows of momenta each.
_SUM, _FIRST, _LAST, _TREE = range(4)
_LEAST_STEPS = 3  # Those that take a Gaussian to its U-turn.


@kernel
def _push(chain: Chain, level: int) -> None:
    """Make the proposal a tree of one point."""
    rows, at = chain.scratch, _STACK + _TREE * level
    for i in range(chain.momentum.size):
        rows[at + _SUM, i] = rows[at + _FIRST, i] = rows[at + _LAST, i] = chain.momentum[i]


@kernel
def _merge(rows: np.ndarray, level: int) -> bool:
    """Join a tree to the one before it. Return whether they turn back, as a whole or across their seam."""
    a, b = _STACK + _TREE * (level - 1), _STACK + _TREE * level
    whole_first = whole_last = a_first = a_seam = b_seam = b_last = 0.0
    for i in range(rows.shape[1]):
        whole = rows[a + _SUM, i] + rows[b + _SUM, i]
        a_and_one, one_and_b = rows[a + _SUM, i] + rows[b + _FIRST, i], rows[a + _LAST, i] + rows[b + _SUM, i]
        whole_first += whole * rows[a + _FIRST, i]
        whole_last += whole * rows[b + _LAST, i]
        a_first += a_and_one * rows[a + _FIRST, i]
        a_seam += a_and_one * rows[b + _FIRST, i]
        b_seam += one_and_b * rows[a + _LAST, i]
        b_last += one_and_b * rows[b + _LAST, i]
        rows[a + _SUM, i], rows[a + _LAST, i] = whole, rows[b + _LAST, i]
    return not min(whole_first, whole_last, a_first, a_seam, b_seam, b_last) > 0


@kernel
def _turn_around(chain: Chain) -> None:
    """Reverse time, so that the trajectory grows at its other end."""
    point, rows = chain.proposal, chain.scratch
    for i in range(chain.momentum.size):
        point.z[i], rows[_FAR_Z, i] = rows[_FAR_Z, i], point.z[i]
        point.gradient[i], rows[_FAR_GRADIENT, i] = rows[_FAR_GRADIENT, i], point.gradient[i]
        chain.momentum[i] = -rows[_STACK + _FIRST, i]
        rows[_STACK + _FIRST, i], rows[_STACK + _LAST, i] = -rows[_STACK + _LAST, i], chain.momentum[i]
        rows[_STACK + _SUM, i] = -rows[_STACK + _SUM, i]


class Walnuts(NamedTuple):
    """WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025), with Stan's U-turn rule (Betancourt 2017).

    A trajectory doubles at most `max_depth` times. Its acceptance statistic is Stan's, with a halved step
    counted as 0, so that it falls as `step_size` grows.
    """

    step_size: float
    compensation: float
    tolerance: float
    max_depth: int

    @property
    def exact(self) -> bool:
        return True

    @property
    def uses_gradient(self) -> bool:
        return True

    @property
    def least_evaluations(self) -> int:
        return _LEAST_STEPS

    @property
    def scratch_rows(self) -> int:
        return _STACK + _TREE * (self.max_depth + 1)

    @compiled
    def resized(self, step_size: float) -> "Walnuts":
        return Walnuts(step_size, self.compensation, self.tolerance, self.max_depth)

    @compiled
    def transition(self, target: Target, chain: Chain, rng: np.random.Generator) -> Outcome:
        current, point, rows = chain.current, chain.proposal, chain.scratch
        d, start = chain.momentum.size, draw_momentum(chain, rng)
        copy_point(current, point)
        copy(point.z[:d], rows[_FAR_Z])
        copy(point.gradient, rows[_FAR_GRADIENT])
        _push(chain, np.int64(0))
        energy = far_energy = start
        log_weight, accepted, steps, moved = 0.0, 0.0, 0, False
        for depth in range(self.max_depth):
            if rng.random() < 0.5:
                _turn_around(chain)
                energy, far_energy = far_energy, energy
            level, new_log_weight, chosen_logp = 0, -np.inf, 0.0
            for leaf in range(1 << depth):
                status, energy = local_step(
                    target, chain, self.step_size, self.compensation, self.tolerance, energy
                )
                steps += 1
                if status >= REFUSED:
                    tree = Tree(depth + 1, steps, False, int(status == REFUSED))
                    return Outcome(accepted / steps, moved, status == DIVERGED, start, tree)
                accepted += np.exp(min(start - energy, 0.0)) if status == WHOLE else 0.0
                new_log_weight = np.logaddexp(new_log_weight, start - energy)
                if not leaf or rng.random() < np.exp(start - energy - new_log_weight):
                    copy(point.z[:d], rows[_CHOSEN_Z])
                    copy(point.gradient, rows[_CHOSEN_GRADIENT])
                    chosen_logp = point.logp[0]
                level += 1
                _push(chain, level)
                completed = leaf
                while completed & 1:  # Each trailing 1 of the leaf's number completes a subtree.
                    if _merge(rows, level):
                        return Outcome(
                            accepted / steps, moved, False, start, Tree(depth + 1, steps, False, 0)
                        )
                    level, completed = level - 1, completed >> 1
            if rng.random() < np.exp(min(new_log_weight - log_weight, 0.0)):
                copy(rows[_CHOSEN_Z], current.z)
                copy(rows[_CHOSEN_GRADIENT], current.gradient)
                current.logp[0], moved = chosen_logp, True
            log_weight = np.logaddexp(log_weight, new_log_weight)
            if _merge(rows, level):
                return Outcome(accepted / steps, moved, False, start, Tree(depth + 1, steps, False, 0))
        return Outcome(accepted / steps, moved, False, start, Tree(self.max_depth, steps, True, 0))
