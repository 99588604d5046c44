"""Where Stein's identity fails: at a hard wall, or at any other jump in the density.

The identity comes from integration by parts, and a jump leaves a boundary term that biases every control
whose direction crosses it.
"""

import numpy as np

from nsh_pymc._decoding.decoder import Coordinates
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.transport import Draws, Transport

_STEP = 0.3  # In sds. A few thousand such steps cross any wall that would bias a mean by 0.01 sd.
_SUSPECTS, _HALVINGS = 48, 12  # The steps that are bisected. Even a kink's error halves with the step.
_LEAST_JUMP = 0.01  # In the log density.
_FAR = 2.5  # In sds. Of four dozen steps to a Gaussian so wide, about three cross a wall that is 3.7 sds out.
_SEARCHED = 4096  # Steps, as in the pilot that a decoder is fitted to. They too find a wall that is so near.
_MOST_NUMBERS = 2**22  # Of those steps' coordinates, which is 32 MB.
_MOST_GROUPS = 24  # Of coordinates, to test one by one. Beyond this, a variable's are tested together.
_MOST_WALLED = 512  # Coordinates. A basis for more would outgrow the draws.


def _error(start: Draws, end: Draws) -> np.ndarray:
    """How far the trapezoid rule on the gradient is from the change in the log density."""
    expected = np.vecdot(start.gradient + end.gradient, end.moving - start.moving) / 2
    return np.fmin(np.abs(end.logp - start.logp - expected), np.inf)  # NaN becomes infinite.


def _has_jump(posterior: Posterior, transport: Transport, start: Draws, steps: np.ndarray) -> bool:
    """Whether any of these `steps` (row, d) crosses a jump.

    The steps of largest error are bisected, keeping the half with the larger one. A smooth density's error
    vanishes as the step shrinks, and a jump's stays.
    """
    z = start.x.copy()
    z[:, : posterior.d] += steps
    end = posterior.evaluate(transport, z)
    errors = _error(start, end)
    suspects = np.argsort(-errors)[:_SUSPECTS]
    for _ in range(_HALVINGS):
        if not (suspects := suspects[errors[suspects] > _LEAST_JUMP]).size:
            return False
        start, end = start.rows(suspects), end.rows(suspects)
        middle = posterior.evaluate(transport, (start.x + end.x) / 2)
        early, late = _error(start, middle), _error(middle, end)
        is_early = early >= late
        for first, half, last in zip(start, middle, end, strict=True):
            last[is_early], first[~is_early] = half[is_early], half[~is_early]
        errors, suspects = np.maximum(early, late), np.arange(len(suspects))
    return bool((errors > _LEAST_JUMP).any())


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


def has_new_wall(
    posterior: Posterior, transport: Transport, coordinates: Coordinates, landmarks: Draws
) -> bool:
    """Whether there is a jump near the `landmarks`, in a direction that the `coordinates` does not leave out.

    One long step from each of them usually shows that there is none. A jump that they do cross may be too far
    out to matter, so it counts only if short steps find it too, as they would have in `walled`.
    """
    z = coordinates.whitened(landmarks.moving, landmarks.gradient)[0]
    centred, sd = z - z.mean(0), z.std(0)

    def noise(count: int) -> np.ndarray:
        return sd * posterior.rng.standard_normal((count, posterior.d))

    if not _has_jump(posterior, transport, landmarks, coordinates.steps(_FAR * noise(len(z)) - centred)):
        return False
    rows = np.arange(max(min(_SEARCHED, _MOST_NUMBERS // posterior.d), len(z))) % len(z)
    starts = landmarks.x[rows]
    starts[:, : posterior.d] += coordinates.steps(noise(len(rows)) - centred[rows])
    near = posterior.evaluate(transport, starts)
    return _has_jump(posterior, transport, near, coordinates.steps(_STEP * noise(len(rows))))


def normals(fit: Affine, is_walled: np.ndarray) -> np.ndarray:
    """Orthonormal white rows, such that no move at right angles to them changes a walled coordinate."""
    rows = np.equal.outer(np.flatnonzero(is_walled), np.arange(len(is_walled))).astype(float)
    return np.linalg.qr(fit.stretched(rows, 1).T)[0].T
