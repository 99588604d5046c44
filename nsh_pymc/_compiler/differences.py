"""A gradient against central differences of its function."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_DIRECTIONS = 32  # Beyond this many coordinates, neighbours share a direction, so that the cost is bounded.
_FIRST_STEP = 1e-5  # The cube root of the machine's precision, which is best for a function of unit scale.
_STEPS = 10.0 ** -np.arange(1, 11, 0.5)  # The scale is unknown, so a doubtful direction tries all of these.
_AGREEMENT = 1e-6  # The relative error that a central difference with a good step reaches with ease.
_DECISIVE = 10  # A gap must be this many times the differences' own error, which is only estimated.
_VALUE_ULPS = 8  # The least rounding error of a sum of many terms.


class Discrepancy(NamedTuple):
    """The derivative along `direction` (width,), as `measured` by differences and as `claimed`."""

    direction: np.ndarray
    measured: float
    claimed: float


def discrepancies(
    function: Callable[[np.ndarray], float], x: np.ndarray, gradient: np.ndarray, noise: float = 0.0
) -> Iterator[Discrepancy]:
    """The directions in which `gradient` is not that of `function`, in the leading coordinates of `x`.

    Along a direction v, D(h) = (f(x + hv) - f(x - hv)) / 2h tends to g·v. Its error is estimated by its
    change from the steps on either side, and the step with the least error decides. At a jump D does not
    settle, and nothing is reported. `noise` is the rounding error of f, if that is more than usual.
    """
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 1, gradient.size) * rng.choice([-1, 1], gradient.size)
    for block in np.array_split(np.arange(gradient.size), min(gradient.size, _DIRECTIONS)):
        direction = np.zeros(x.size)
        direction[block] = weights[block]
        claimed = float(gradient[block] @ weights[block])
        tolerance = _AGREEMENT * float(np.abs(gradient[block] * weights[block]).sum())
        measured, error = _difference(function, x, direction, _FIRST_STEP)
        if abs(measured - claimed) <= tolerance + error < np.inf:
            continue
        ladder, rounding = np.transpose([_difference(function, x, direction, step) for step in _STEPS])
        rounding += noise / _STEPS
        changes = np.abs(np.diff(ladder))
        errors = np.nan_to_num(
            np.maximum(changes[:-1], changes[1:]) + rounding[1:-1], nan=np.inf, posinf=np.inf
        )
        measured, error = ladder[1 + errors.argmin()], errors.min()
        if error < np.inf and not abs(measured - claimed) <= tolerance + _DECISIVE * error < np.inf:
            yield Discrepancy(direction, measured, claimed)


def _difference(
    function: Callable[[np.ndarray], float], x: np.ndarray, direction: np.ndarray, step: float
) -> tuple[float, float]:
    """D(step), and its least rounding error: that of the two values, and that of the two points."""
    above, below = function(x + step * direction), function(x - step * direction)
    sizes = abs(above) + abs(above - below) / step * np.abs(x[direction != 0]).max()
    return (above - below) / (2 * step), _VALUE_ULPS * np.finfo(float).eps * sizes / step
