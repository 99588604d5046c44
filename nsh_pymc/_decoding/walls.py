"""Where Stein's identity fails: at a hard wall, or at any other jump in the density."""

import numpy as np

from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

_STEP = 0.3  # In sds. A few thousand such steps cross any wall that would bias a mean by 0.01 sd.
_SUSPECTS, _HALVINGS = 48, 12  # The steps that are bisected. Even a kink's error halves with the step.
_LEAST_JUMP = 0.01  # In the log density.
_MOST_GROUPS = 24  # Of coordinates, to test one by one. Beyond this, a variable's are tested together.
_MOST_WALLED = 512  # Coordinates. A basis for more would outgrow the draws.


def _error(start: Draws, end: Draws) -> np.ndarray:
    """How far the trapezoid rule on the gradient is from the change in the log density."""
    expected = np.vecdot(start.gradient + end.gradient, end.moving - start.moving) / 2
    return np.nan_to_num(np.abs(end.logp - start.logp - expected), nan=np.inf)


def _has_jump(posterior: Posterior, transport: Transport, start: Draws, steps: np.ndarray) -> bool:
    """A smooth density's error vanishes as a step is halved, and a jump's stays."""
    z = start.x.copy()
    z[:, : posterior.d] += steps
    end = posterior.evaluate(transport, z)
    worst = np.argsort(-_error(start, end))[:_SUSPECTS]
    start, end = start.rows(worst), end.rows(worst)
    for _ in range(_HALVINGS):
        middle = posterior.evaluate(transport, (start.x + end.x) / 2)
        is_early = _error(start, middle) >= _error(middle, end)
        for first, half, last in zip(start, middle, end, strict=True):
            last[is_early], first[~is_early] = half[is_early], half[~is_early]
    return bool((_error(start, end) > _LEAST_JUMP).any())


def walled(
    posterior: Posterior, transport: Transport, fit: Affine, is_white: bool, draws: Draws
) -> np.ndarray:
    """Whether each of the coordinates that `fit` gives leads to a jump, when it moves near these `draws`."""

    def has_jump(moves: np.ndarray) -> bool:
        white = _STEP * posterior.rng.standard_normal(draws.gradient.shape)
        steps = moves * fit.stretched(white, 1)
        return _has_jump(
            posterior, transport, draws, fit.stretched(steps, -1) if is_white else steps * fit.scale
        )

    found = np.zeros(posterior.d, bool)
    if has_jump(~found):
        groups = np.arange(posterior.d) if posterior.d <= _MOST_GROUPS else posterior.owners
        for group in np.unique(groups):
            found[groups == group] = has_jump(groups == group)
        if found.sum() > _MOST_WALLED or (not found.all() and has_jump(~found)):
            found[:] = True
    return found


def normals(fit: Affine, is_walled: np.ndarray) -> np.ndarray:
    """Orthonormal white rows, such that no move at right angles to them changes a walled coordinate."""
    rows = np.equal.outer(np.flatnonzero(is_walled), np.arange(len(is_walled))).astype(float)
    return np.linalg.qr(fit.stretched(rows, 1).T)[0].T
