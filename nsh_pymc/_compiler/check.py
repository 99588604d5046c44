"""Compiled code against the graph that it was made from, on the user's own model and data.

Values are compared with PyTensor's, from `reference`. A gradient is compared with central differences of the
value, and where those disagree with it, with PyTensor's symbolic gradient too. Each comparison allows for its
own numerical error, which it measures, so that an ill-conditioned model raises no false alarm.
"""

import ctypes
import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from pytensor.graph.basic import Variable

from nsh_pymc._compiler.differences import discrepancies
from nsh_pymc._compiler.reference import Reference, Values
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function
from nsh_pymc._native.threads import workers

_LOG = logging.getLogger("nsh_pymc")
_C = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
_AGREEMENT = 1e-9  # A relative gap this small moves no result, so its cause is not worth finding.
_DECISIVE = 256  # A gap must be this many times the rounding error, which three random runs only estimate.
_BACKOFF = 10  # The growth of the wait between checks. Their share of the time then soon falls to nothing.


class Schedule:
    """When to check work that is repeated: at the first unit of it, the tenth, the hundredth and so on."""

    def __init__(self) -> None:
        self._done, self._next = 0, 1

    def is_due(self, units: int = 1) -> bool:
        """Count this much more work."""
        self._done += units
        if due := self._done >= self._next:
            self._next = _BACKOFF * self._done
        return due


def call(function: Function, x: np.ndarray, size: int) -> tuple[float, np.ndarray]:
    """The scalar and the vector (size,) of a bound function at `x`."""
    x, vector = np.array(x, float), np.full(size, np.nan)
    return _C(function.code)(x.ctypes.data, vector.ctypes.data, size, function.table), vector


def points_near(centre: np.ndarray, moves: np.ndarray | bool = True) -> np.ndarray:
    """Arbitrary points (2, width) on either side of `centre`, in the coordinates for which `moves` holds."""
    centre = np.where(np.isfinite(centre), centre, 0)
    return centre + np.outer([1, -1], np.random.default_rng(0).uniform(0.1, 0.5, centre.size) * moves)


def _differ(ours: np.ndarray, theirs: np.ndarray, error: np.ndarray | float = 0.0) -> np.ndarray:
    """Results that are not finite count as equal, since no sampler accepts either."""
    is_close = np.abs(ours - theirs) <= _AGREEMENT * np.fmin(abs(ours), abs(theirs)) + _DECISIVE * error
    return ~is_close & (np.isfinite(ours) | np.isfinite(theirs)) & (_DECISIVE * error < np.inf)


class Check:
    """For a function from `x` to `outputs`, a scalar and a vector, or a scalar alone.

    If `gradient_size` is given, the vector is that many leading elements of the scalar's gradient. If
    `outputs` lack its graph, `differentiate` makes that, which is seldom needed.
    """

    def __init__(
        self,
        x: Variable,
        outputs: Sequence[Variable],
        gradient_size: int | None,
        check_bounds: bool,
        differentiate: Callable[[], Variable] | None = None,
    ) -> None:
        self._x, self._gradient_size = x, gradient_size
        self._values = Reference(outputs if gradient_size is None else outputs[:1], check_bounds)
        self._gradient = cache(
            lambda: Reference([differentiate()] if differentiate else outputs[1:], check_bounds)
        )

    def fault(self, function: Function, points: np.ndarray, data: Values) -> str | None:
        """In words, the first thing that `function` gets wrong at `points` (k, width), if there is any."""
        for point in points[np.isfinite(points).all(1)]:
            try:
                with np.errstate(all="ignore"), workers(0, False, Guard()):  # Which keeps BLAS to one thread.
                    if fault := self._fault_at(function, point, {**data, self._x: point}):
                        return fault
            except (ArithmeticError, ValueError, NotImplementedError) as error:
                _LOG.debug("PyTensor gives no value to compare with at one point: %r", error)
        return None

    def _fault_at(self, function: Function, point: np.ndarray, inputs: Values) -> str | None:
        theirs = np.concatenate([value.ravel() for value in self._values(inputs)])
        scalar, vector = call(function, point, self._gradient_size or theirs.size - 1)
        ours = np.append(scalar, [] if self._gradient_size else vector)
        wrong = _differ(ours, theirs)
        if not np.isfinite(theirs[0]):  # The vector is then not used.
            wrong[1:] = False
        if wrong.any():
            errors = np.concatenate([error.ravel() for error in self._values.rounding_errors(inputs)])
            for i in np.flatnonzero(wrong & _differ(ours, theirs, errors)):
                return f"a value of {ours[i]:.12g}, where PyTensor has {theirs[i]:.12g}"
        if self._gradient_size and np.isfinite(scalar):
            return self._gradient_fault(function, point, vector, inputs)
        return None

    def _gradient_fault(
        self, function: Function, point: np.ndarray, gradient: np.ndarray, inputs: Values
    ) -> str | None:
        compare = partial(discrepancies, lambda x: call(function, x, 0)[0], point, gradient)
        if not any(compare()):
            return None
        found = list(compare(noise=float(self._values.rounding_errors(inputs)[0])))
        symbolic = self._gradient()(inputs)[0] if found else gradient
        for direction, measured, claimed in found:
            moved = np.flatnonzero(direction)
            theirs = symbolic[moved] @ direction[moved]
            sides_with_us = abs(theirs - claimed) < abs(theirs - measured)
            if not (sides_with_us or not np.isfinite([theirs, claimed]).any()):
                return f"a derivative of {claimed:.8g}, where finite differences give {measured:.8g}"
        return None
