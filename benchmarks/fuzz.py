"""Our compiler against PyTensor's Python evaluation, on random graphs, for as long as you like.

    python -m benchmarks.fuzz [CPU seconds] [first seed]

The comparison is stricter than the one at run time: it tells NaN from minus infinity, and takes each element
of the gradient alone. The tests use it too.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from benchmarks.random_graphs import RandomGraph
from nsh_pymc._compiler.check import Check, call
from nsh_pymc._compiler.data import data_of, snapshot
from nsh_pymc._compiler.differences import discrepancies
from nsh_pymc._compiler.reference import Reference
from nsh_pymc._compiler.simd import machine, program
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.threads import workers

LANES = 2, 4, 8


@contextmanager
def lanes(count: int) -> Iterator[None]:
    """Compile for vectors of this many doubles. LLVM splits those that this processor lacks."""

    class Resized(machine.Processor):
        lanes = count

    with mock.patch.object(program, "processor", lambda: Resized(*machine.processor())):
        yield


class Comparison:
    """The graphs as `Native` takes them: a scalar, and a vector that may be its gradient."""

    def __init__(self, x: Any, graphs: Sequence[Any], gradient_size: int | None) -> None:
        self._x, self._data, self._is_gradient = x, data_of(graphs), gradient_size is not None
        self._ours = program.Vectorised(x, graphs[:1] if self._is_gradient else graphs, gradient_size, True)
        self._theirs, self._check = Reference(graphs, True), Check(x, graphs, gradient_size, True)

    def at(self, point: np.ndarray) -> float:
        """Raise an AssertionError if they differ here, on the data as they are now. Return the scalar."""
        data = {v: snapshot(v) for v in self._data}
        self._ours.update(data, {})
        function, inputs = self._ours.function(_guard := Guard(), {}), data | {self._x: point}
        with np.errstate(all="ignore"):
            try:
                theirs = np.append(*self._theirs(inputs))
            except ValueError:  # As SciPy raises for a matrix that is not finite.
                assert not np.isfinite(call(function, point, 0)[0]), "We have a value, and PyTensor has none."
                return np.nan
            ours = np.append(*call(function, point, theirs.size - 1))
            for own in ours, theirs:  # The kernels take a log density of +inf for NaN.
                own[0] = np.nan if own[0] == np.inf else own[0]
            wrong = ~np.isclose(ours, theirs, rtol=1e-10, atol=0, equal_nan=True)
            if self._is_gradient:  # One that is not finite, or whose value is not, is never followed.
                wrong[1:] &= np.isfinite(theirs[0]) & (np.isfinite(ours[1:]) | np.isfinite(theirs[1:]))
            if wrong.any():
                errors = np.append(*self._theirs.rounding_errors(inputs))
                wrong &= (errors < np.inf) & ~(abs(ours - theirs) <= 256 * errors + 1e-300)
            if self._is_gradient and wrong[1:].any():
                # PyTensor's gradient is NaN beside a branch that is not taken, and counts tied maxima twice.
                found = list(discrepancies(lambda x: call(function, x, 0)[0], point, ours[1:], errors[0]))
                wrong[1:] &= sum((one.direction for one in found), 0 * point)[: ours.size - 1] != 0
        where = np.flatnonzero(wrong)[:4]
        assert not wrong.any(), f"At {where} (0 is the scalar), we have {ours[where]}, not {theirs[where]}."
        return theirs[0]

    def false_alarm(self, point: np.ndarray) -> str | None:
        """What the check at run time says of a point that `at` has just passed."""
        function = self._ours.function(_guard := Guard(), {})
        return self._check.fault(function, point[None], {v: snapshot(v) for v in self._data})


def compare(seed: int) -> int:
    """One random graph, with one width of vector and three sets of data. Count the finite values."""
    graph, finite = RandomGraph(seed), 0
    is_gradient = seed % 4 > 0
    if seed % 5 == 0:  # PyTensor's rewrites are slow, but bring in other operations.
        graph.value = rewrite_pregrad(graph.value)
    vector = (
        pytensor.grad(graph.value, graph.x, disconnected_inputs="ignore") if is_gradient else graph.vector
    )
    comparison = Comparison(
        graph.x, [graph.value, pt.as_tensor(vector)], graph.points.shape[1] if is_gradient else None
    )
    with lanes(LANES[seed % 3]):
        for point in graph.points:
            finite += np.isfinite(comparison.at(point))
            assert (alarm := comparison.false_alarm(point)) is None, alarm
            graph.new_data()
    return finite


def main(seconds: float = 360, first: int = 1000) -> None:
    seed, finite, refused, failed, start = first, 0, 0, 0, time.process_time()
    with workers(0, False, Guard()):
        while time.process_time() - start < seconds:
            try:
                finite += compare(seed)
            except Unsupported as reason:
                print(f"Seed {seed} is left to PyTensor: {reason}", flush=True)
                refused += 1
            except Exception as error:
                failed += 1
                print(f"Seed {seed}: {error!r:.300}", flush=True)
            seed += 1
    print(f"{seed - first} graphs: {refused} left to PyTensor, {failed} failed; {finite} finite values.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
