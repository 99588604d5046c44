"""Maximum likelihood by passes over a recording, during each of which the parameters stand still.

A pass gives the log evidence and each step's share s[t] of its gradient. The shares are uncorrelated, so
their outer product I = Σ s[t] s[t]' estimates the information of the recording, counted once (Berndt, Hall,
Hall and Hausman 1974). Its inverse gives the standard errors. It is also the first guess at the curvature for
a quasi-Newton step, which the last few changes of the gradient then correct, as in BFGS.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.engine import Engine, StepError
from nsh_pymc._filtering.initial import FirstBelief
from nsh_pymc._filtering.inputs import Series
from nsh_pymc._filtering.learning.em import COUPLED
from nsh_pymc._filtering.update.workspace import FITTING, TRAINING

# In nats for each parameter. This close to the top, a typical estimate is within 0.05 standard errors of it.
_TOLERANCE = 1e-3
_DAMPING = 1e-3  # Of each parameter's information, so that a direction that the data leave free stays put.
_SECANTS = 10  # The changes of the gradient that are remembered.
_NEARLY = 10.0  # In tolerances. A step that promises less and does not deliver has met the gradient's error.
_LEAST_SHARE = 0.1  # Of a step that failed, for the next try.
_SINGULAR = 1e-12  # An eigenvalue of a correlation matrix below this is rounding error.
_CHECKPOINTS = 32  # Of the online pass.
_NEAR = 0.05  # In nats for each parameter. After a step that gains less, the evidence is all but quadratic.
_CHUNK = 1000  # Steps whose scores are held at once.


class Pass(NamedTuple):
    """At the `parameters` (p,): the log evidence, its `gradient` (p,) and the `information` (p, p)."""

    parameters: np.ndarray
    log_evidence: float
    gradient: np.ndarray
    information: np.ndarray

    def covariance(self) -> np.ndarray:
        """Of the estimates. It is vast in any direction that the data leave free, or infinite."""
        scale = np.sqrt(np.diag(self.information))
        unit = np.divide(1, scale, out=np.zeros(scale.size), where=scale > 0)
        values, vectors = np.linalg.eigh(self.information * np.outer(unit, unit))
        root = unit[:, None] * vectors / np.sqrt(np.maximum(values, _SINGULAR))
        return root @ root.T + np.diag(np.where(scale > 0, 0, np.inf))


class Passes:
    """Makes passes over some trials, with the same random numbers in each."""

    def __init__(self, engine: Engine, first: FirstBelief, trials: Sequence[Series]) -> None:
        self._engine, self._first, self._trials, self._before = engine, first, trials, engine.snapshot()
        self.steps = 0  # Of this pass, so far.

    def online(self) -> np.ndarray:
        """The parameters from a pass that learns as it goes. From far away, it is worth many others.

        They are averaged over its second half, to lessen its noise (Polyak and Juditsky 1992).
        """
        engine, self.steps, path = self._engine, 0, []
        total = sum(len(trial.table) for trial in self._trials)
        engine.restore(self._before)
        with engine.doing(TRAINING):
            for part in self._parts(max(total // _CHECKPOINTS, 1)):
                engine.advance(part, engine.new_history(len(part.table), learned=False))
                if self.steps + len(part.table) > total / 2:
                    path.append(engine.workspace.memory.data[engine.workspace.learner.columns])
        return np.mean(path, axis=0)

    def _parts(self, length: int) -> Iterator[Series]:
        """The trials in parts of at most this length. The filter is reset before each trial."""
        for trial in self._trials:
            self._engine.reset(self._first)
            for start in range(0, len(trial.table), length):
                yield (part := trial._replace(table=trial.table[start : start + length]))
                self.steps += len(part.table)

    def __call__(self, parameters: np.ndarray) -> Pass:
        engine, size = self._engine, parameters.size
        engine.restore(self._before)
        engine.workspace.memory.data[engine.workspace.learner.columns] = parameters
        log_evidence, total, products, self.steps = 0.0, np.zeros(size), np.zeros((size, size)), 0
        with engine.doing(FITTING):
            for part in self._parts(_CHUNK):
                history = engine.new_history(len(part.table), learned=False, scores=True)
                engine.advance(part, history)
                log_evidence += history.log_evidence.sum()
                total += history.scores.sum(axis=0)
                products += history.scores.T @ history.scores
        if not np.isfinite(products).all():
            raise StepError("The gradient of the evidence is not finite. Start the parameters elsewhere.")
        # About their mean, or a start far from the optimum would pass for much information.
        return Pass(parameters, log_evidence, total, products - np.outer(total, total) / (self.steps + 1))


def _step(
    at: Pass, secants: Sequence[tuple[np.ndarray, np.ndarray]], size: np.ndarray, steps: int
) -> np.ndarray:
    """The quasi-Newton step. A parameter with little information moves by about its `size` at most.

    With many parameters for the number of `steps`, the information's least eigenvalues are too small.
    """
    damping = max(_DAMPING, min(size.size / steps, 1) / 4)
    curvature = at.information + np.diag(damping * np.diag(at.information) + np.abs(at.gradient) / size)
    curvature += np.diag(np.diag(curvature) == 0)  # The data say nothing of these.
    for moved, fall in secants:
        expected = curvature @ moved
        curvature += np.outer(fall, fall) / (moved @ fall) - np.outer(expected, expected) / (moved @ expected)
    return np.linalg.solve(curvature, at.gradient)


def ascend(measure: Passes, start: np.ndarray, scale: np.ndarray) -> Iterator[Pass]:
    """The best so far, after each pass, until no more is to be gained. `scale` is each parameter's size."""
    best, last_gain, tolerance = measure(start), 0.0, _TOLERANCE * start.size
    secants = deque[tuple[np.ndarray, np.ndarray]](maxlen=_SECANTS)
    yield best
    with suppress(StepError):
        best = max(best, measure(measure.online()), key=lambda found: found.log_evidence)
    yield best
    while True:
        step, gain = _step(best, secants, np.maximum(scale, np.abs(best.parameters)), measure.steps + 1), 0.0
        while not gain > 0:
            try:
                tried = measure(best.parameters + step)
                gain = tried.log_evidence - best.log_evidence
            except StepError:
                gain = -np.inf
            if not gain > 0:
                yield best
                promise = step @ best.gradient
                if promise < tolerance or (
                    promise < _NEARLY * tolerance and 0 < last_gain < _NEARLY * tolerance
                ):
                    break
                step *= max(_LEAST_SHARE, promise / (2 * (promise - gain)))  # To the top of the parabola.
        if gain > 0:
            # Among many parameters, a secant from afar spoils more directions than it mends.
            is_useful = start.size <= COUPLED or gain < _NEAR * start.size
            if is_useful and step @ (fall := best.gradient - tried.gradient) > 0:
                secants.append((step, fall))
            yield (best := tried)
        if gain < tolerance and gain <= last_gain:
            if not secants or last_gain < _NEARLY * tolerance:
                return
            secants.clear()  # They may be what has stalled it.
        last_gain = max(gain, 0.0)
