"""What a graph means: each operation run by PyTensor's own Python code, and the rounding error of that.

Nothing here is shared with `simd`, which it serves to check.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky

from nsh_pymc._compiler.evaluate import perform

_STEPWISE = ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.Sign, ps.IntDiv
_NOISE_ULPS = 16  # Enough that the perturbation survives its own rounding, and covers the vector functions'.
_NOISY_RUNS = 3  # One run alone may by chance land on the unperturbed result.
# PyTensor has these only for one element at a time, which takes seconds on large data.
_ON_ARRAYS: dict[type, Callable[..., np.ndarray]] = {
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Cast: np.asarray,  # Given the result's type below, where a narrow integer wraps around.
    ps.Second: lambda like, x: np.broadcast_arrays(like, x)[1],
}

type Values = Mapping[Variable, Any]


def _is_real(variable: Variable) -> bool:
    return "float" in getattr(variable.type, "dtype", "")


def _is_stepwise(node: Apply) -> bool:
    """Whether it is a step function of real numbers."""
    is_step = not _is_real(node.outputs[0]) or isinstance(getattr(node.op, "scalar_op", None), _STEPWISE)
    return is_step and any(map(_is_real, node.inputs))


class Reference:
    """Evaluates `outputs`. An invalid parameter gives minus infinity if `check_bounds`, as in PyMC."""

    def __init__(self, outputs: Sequence[Variable], check_bounds: bool) -> None:
        self._outputs, self._check_bounds = tuple(outputs), check_bounds
        self._orders: dict[tuple[Variable, ...], list[Apply]] = {}

    def __call__(self, inputs: Values) -> list[np.ndarray]:
        return _Run(self._orders, self._check_bounds).results(self._outputs, inputs)

    def rounding_errors(self, inputs: Values) -> list[np.ndarray]:
        """How far each element of each output moves when every operation's result moves by a few ulp.

        This is Monte Carlo arithmetic (Parker 1997). It sees cancellation, ill-conditioned matrices and
        single precision alike. The error is infinite where a result rests on an overflow or an underflow.
        """
        exact = _Recording(self._orders, self._check_bounds)
        results = exact.results(self._outputs, inputs)
        errors = [np.zeros(result.shape) for result in results]
        for seed in range(_NOISY_RUNS):
            noisy = _Noisy(exact, seed)
            for error, a, b in zip(errors, results, noisy.results(self._outputs, inputs), strict=True):
                with np.errstate(all="ignore"):
                    gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
                np.maximum(error, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, gap), out=error)
        return errors


class _Run:
    """One evaluation. It enters inner graphs itself, since PyTensor would compile them first."""

    def __init__(self, orders: dict[tuple[Variable, ...], list[Apply]], check_bounds: bool) -> None:
        self._orders, self._check_bounds = orders, check_bounds

    def results(self, outputs: Sequence[Variable], inputs: Values) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return [np.asarray(value, float) for value in self._run(outputs, inputs)]

    def _run(self, outputs: Sequence[Variable], inputs: Values) -> list[Any]:
        values, key = dict(inputs), tuple(outputs)
        if key not in self._orders:
            self._orders[key] = list(toposort(outputs))
        for node in self._orders[key]:
            given = [v.data if isinstance(v, Constant) else values[v] for v in node.inputs]
            values.update(zip(node.outputs, self._apply(node, given), strict=True))
        return [v.data if isinstance(v, Constant) else values[v] for v in outputs]

    def _apply(self, node: Apply, inputs: list[Any]) -> list[Any]:
        op: Any = node.op
        if isinstance(op, CheckParameterValue) and (op.can_be_replaced_by_ninf or not self._check_bounds):
            is_valid = not self._check_bounds or all(np.all(test) for test in inputs[1:])
            return [inputs[0] if is_valid else np.full(np.shape(inputs[0]), -np.inf)]
        if isinstance(op, OpFromGraph):
            return self._run(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if isinstance(op, Scan) and not (op.info.n_mit_mot or op.info.as_while or op.info.n_untraced_sit_sot):
            return self._scan(op, inputs)
        return self._perform(node, inputs)

    def _perform(self, node: Apply, inputs: list[Any]) -> list[Any]:
        if function := _ON_ARRAYS.get(type(getattr(node.op, "scalar_op", None))):
            return [np.asarray(function(*inputs), node.outputs[0].type.dtype)]
        try:
            return perform(node, *inputs)
        except Exception as error:  # A user's op may raise anything.
            raise ValueError(f"{node.op} has no value here.") from error

    def _scan(self, op: Scan, inputs: list[Any]) -> list[np.ndarray]:
        states = [np.array(buffer) for buffer in (*op.outer_mitsot(inputs), *op.outer_sitsot(inputs))]
        sequences, constants, taps = op.outer_seqs(inputs), op.outer_non_seqs(inputs), op.info.tap_array
        others = []
        for step in range(int(inputs[0])):
            now = [step - min(own) for own in taps]
            past = [
                state[t + tap, ...] for state, t, own in zip(states, now, taps, strict=True) for tap in own
            ]
            given = [*(sequence[step, ...] for sequence in sequences), *past, *constants]
            results = self._run(op.inner_outputs, dict(zip(op.inner_inputs, given, strict=True)))
            for state, t, result in zip(states, now, results, strict=False):
                state[t] = result
            others.append(results[len(states) :])
        return states + [np.stack(column) for column in zip(*others, strict=True)]


class _Recording(_Run):
    """Keeps the results of comparisons and roundings, in order. One that reads NaN has decided nothing."""

    def __init__(self, orders: dict[tuple[Variable, ...], list[Apply]], check_bounds: bool) -> None:
        super().__init__(orders, check_bounds)
        self.steps: list[list[Any] | None] = []

    def _perform(self, node: Apply, inputs: list[Any]) -> list[Any]:
        results = super()._perform(node, inputs)
        if _is_stepwise(node):
            self.steps.append(None if any(np.isnan(value).any() for value in inputs) else results)
        return results


class _Noisy(_Run):
    """Perturbs each real result, but repeats the recorded `steps`, so that it takes the same branches."""

    def __init__(self, exact: _Recording, seed: int) -> None:
        super().__init__(exact._orders, exact._check_bounds)
        self._steps, self._rng, self._sign = iter(exact.steps), np.random.default_rng(seed), (-1) ** seed

    def _perform(self, node: Apply, inputs: list[Any]) -> list[Any]:
        if _is_stepwise(node):
            return next(self._steps) or super()._perform(node, inputs)
        if isinstance(getattr(node.op, "core_op", node.op), Cholesky):
            # Random noise would seldom show that a matrix is only just definite, or only just not.
            order = inputs[0].shape[-1]
            shift = self._sign * order * _NOISE_ULPS * np.finfo(float).eps
            inputs = [inputs[0] * (1 + shift * np.eye(order))]
        results = super()._perform(node, inputs)
        if not _is_real(node.outputs[0]) or all(np.array_equal(v, np.rint(v)) for v in (*inputs, *results)):
            return results  # Arithmetic on whole numbers is exact, and an exponent must stay whole.
        return [self._perturbed(np.asarray(result), inputs) for result in results]

    def _perturbed(self, value: np.ndarray, inputs: list[Any]) -> np.ndarray:
        if value.dtype.kind != "f":
            return value
        limits = np.finfo(value.dtype)
        if np.isinf(value).any() and not any(np.isinf(x).any() for x in inputs):
            value = np.clip(value, limits.min / 2, limits.max / 2)
        noise = _NOISE_ULPS * float(limits.eps) * self._rng.uniform(-1, 1, value.shape)
        return np.asarray(value * (1 + noise), value.dtype)
