"""Each kind of prior, as the bands that a conditional layer reads."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import LogTransform
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorVariable
from pytensor.xtensor.rewriting.utils import lower_aligned
from pytensor.xtensor.vectorization import XRV

from nsh_pymc._model.structure.non_centred import Clients, Use, use_of
from nsh_pymc._model.structure.slots import Reader, Slots
from nsh_pymc._transport.effects import ONE, ZERO

_VAGUE = 1e-3  # The inverse sd that stands in for a first state whose own law cannot be read.
_LEAST_GAIN = 1e-100  # A spectral density can underflow to 0, and its inverse must still be squared.
_MOST_CORRELATED = 128  # The largest block of correlated effects. The layer's work grows as its cube.
_MOST_JOINT = 8  # The largest block whose message is measured whole, at one gradient a column.


def _normal(noise: np.ndarray, _: np.ndarray) -> np.ndarray:
    return -noise


def _student(noise: np.ndarray, dof: np.ndarray) -> np.ndarray:
    return -noise * (dof + 1) / (dof + noise**2)


def _laplace(noise: np.ndarray, _: np.ndarray) -> np.ndarray:
    return -np.sign(noise)


def _logistic(noise: np.ndarray, _: np.ndarray) -> np.ndarray:
    return -np.tanh(noise / 2)


class _Law(NamedTuple):
    """A location-scale family, with the derivative of its standard log density."""

    location: Any
    scale: Any
    score: Callable[[np.ndarray, np.ndarray], np.ndarray] = _normal
    shape: Any = 1.0


_LAWS: dict[str, Callable[..., _Law]] = {
    "NormalRV": _Law,
    "StudentTRV": lambda dof, mu, sigma: _Law(mu, sigma, _student, dof),
    "CauchyRV": lambda mu, sigma: _Law(mu, sigma, _student),
    "LaplaceRV": lambda mu, sigma: _Law(mu, sigma, _laplace),
    "LogisticRV": lambda mu, sigma: _Law(mu, sigma, _logistic),
}


class Effects(NamedTuple):
    """One variable's part of a `Prior` and its `Group`. `order` has the flat index of each row."""

    order: np.ndarray
    lags: np.ndarray
    whitening: np.ndarray
    innovation: np.ndarray
    offset: np.ndarray
    block: int
    score: Callable[[np.ndarray, np.ndarray], np.ndarray]
    shape: np.ndarray


def _kind(rv: Variable) -> str:
    return type(rv.owner.op.core_op if isinstance(rv.owner.op, XRV) else rv.owner.op).__name__


def _parameters(rv: Any) -> list[Any]:
    """As plain tensors that broadcast against the variable, also for one of `pymc.dims`."""
    given = list(rv.owner.op.dist_params(rv.owner))
    return [lower_aligned(own, rv.dims) for own in given] if isinstance(rv.owner.op, XRV) else given


def _law(rv: TensorVariable) -> _Law | None:
    return _LAWS[_kind(rv)](*_parameters(rv)) if _kind(rv) in _LAWS else None


def _effects(
    slots: Slots,
    shape: tuple[int, ...],
    axis: int | None,
    law: _Law,
    offset: np.ndarray,
    whitening: list[Any],
    innovation: list[Any],
    is_block: bool = False,
) -> Effects:
    """Lay out slot numbers that broadcast to `shape`, one array for each lag along `axis`."""
    length = 1 if axis is None else shape[axis]
    position = np.arange(np.prod(shape, dtype=int)) % length

    def rows(numbers: Any) -> np.ndarray:
        full = np.broadcast_to(numbers, shape)
        return (full if axis is None else np.moveaxis(full, axis, -1)).ravel()

    def band(lags: list[Any]) -> np.ndarray:
        lags = lags + [ZERO] * (len(whitening) - len(lags))
        return np.column_stack([np.where(position >= k, rows(lag), ZERO) for k, lag in enumerate(lags)])

    return Effects(
        order=rows(np.arange(position.size).reshape(shape)),
        lags=np.minimum(position, len(whitening) - 1),
        whitening=band(whitening),
        innovation=band(innovation),
        offset=rows(offset),
        block=length if is_block and length <= _MOST_JOINT else 1,
        score=law.score,
        shape=rows(slots.add(law.shape)),
    )


def _lags(matrix: np.ndarray) -> list[np.ndarray]:
    """The diagonals of (..., size, size) on and below the main one, each (..., size) by its row."""
    rows = np.arange(matrix.shape[-1])
    return [matrix[..., rows, np.maximum(rows - lag, 0)] for lag in rows]


def _inverse(factor: TensorVariable, size: int) -> TensorVariable:
    return pt.linalg.solve_triangular(factor, pt.as_tensor(np.eye(size)), lower=True, b_ndim=2)


def _independent(reader: Reader, slots: Slots, shape: tuple[int, ...], law: _Law, use: Use) -> Effects | None:
    offset, axis = law.location / law.scale, use.axis
    if use.factor is not None and axis is not None:
        gain = 1.0 if use.gain is None else use.gain
        if reader.values(pt.as_tensor(gain * law.scale))[0].size == 1:
            inverse = _inverse(use.factor, shape[axis]) / pt.as_tensor(gain).reshape(())
            along = [-1 if a == axis else 1 for a in range(len(shape))]
            whitening, innovation = (
                [lag.reshape(along) for lag in _lags(slots.add(matrix))]
                for matrix in (inverse / pt.as_tensor(law.scale).reshape(()), inverse)
            )
            return _effects(slots, shape, axis, law, slots.add(offset), whitening, innovation, is_block=True)
        axis = None
    if axis is None and use.gain is None and not reader.parents(pt.as_tensor(offset)):
        return None
    shrink = 1.0 if use.gain is None else 1 / pt.maximum(use.gain.astype("float64"), _LEAST_GAIN)
    lags = [shrink] if axis is None else [shrink, -shrink]
    whitening, innovation = [slots.add(lag / law.scale) for lag in lags], [slots.add(lag) for lag in lags]
    return _effects(slots, shape, axis, law, slots.add(offset), whitening, innovation)


def _multivariate(reader: Reader, slots: Slots, shape: tuple[int, ...], rv: Any) -> Effects | None:
    mean, covariance = _parameters(rv)
    if shape[-1] > _MOST_CORRELATED or not reader.parents(covariance):
        return None
    inverse = _inverse(pt.linalg.cholesky(covariance, on_error="nan"), shape[-1])
    offset, whitening = slots.add((inverse * mean[..., None, :]).sum(-1)), _lags(slots.add(inverse))
    return _effects(slots, shape, -1, _Law(0, 1), offset, whitening, [ONE], is_block=True)


def _series(
    slots: Slots, shape: tuple[int, ...], first: _Law | None, later: _Law, coefficients: list[Any]
) -> Effects:
    """An autoregression along the last axis, whose first ``len(coefficients)`` states follow `first`."""
    order, first = len(coefficients), first or _Law(0.0, 1 / _VAGUE)

    def joined(start: Any, rest: Any) -> np.ndarray:
        parts = (slots.add(start), order), (slots.add(rest), shape[-1] - order)
        return np.concatenate([np.broadcast_to(part, (*shape[:-1], size)) for part, size in parts], axis=-1)

    whitening = [
        joined(1 / first.scale, 1 / later.scale),
        *(joined(0, -c / later.scale) for c in coefficients),
    ]
    offset = joined(first.location / first.scale, later.location / later.scale)
    shared = later._replace(shape=pt.as_tensor(later.shape).ravel()[0])
    return _effects(slots, shape, -1, shared, offset, whitening, [ONE])


def _time_last(law: _Law | None) -> _Law | None:
    return law and law._replace(
        location=pt.moveaxis(law.location, 0, -1), scale=pt.moveaxis(law.scale, 0, -1)
    )


def read_effects(reader: Reader, clients: Clients, slots: Slots, rv: Any) -> Effects | None:
    """A free variable as effects; None if it is of no known kind, or if an affine fit serves it as well."""
    kind, transform = _kind(rv), reader.model.rvs_to_transforms[rv]
    shape = reader.shapes[reader.model.rvs_to_values[rv].name]
    if isinstance(rv.owner.op, XRV):
        law = None if transform else _law(rv)
        return law and _independent(
            reader, slots, shape, law, use_of(reader, clients, rv, shape, same_axes=False)
        )
    if kind == "LogNormalRV" and isinstance(transform, LogTransform):
        return _independent(reader, slots, shape, _Law(*_parameters(rv)), Use())
    if kind == "ZeroSumNormalRV" and transform is not None:  # The transform keeps lengths and angles.
        use = use_of(reader, clients, rv, shape, same_axes=False)
        return _independent(reader, slots, shape, _Law(0.0, _parameters(rv)[0]), use)
    if transform is not None:
        return None
    if law := _law(rv):
        use = use_of(reader, clients, rv, shape, same_axes=True) if np.prod(shape) > 1 else Use()
        return _independent(reader, slots, shape, law, use)
    if kind == "MvNormalRV":
        return _multivariate(reader, slots, shape, rv)
    if kind == "RandomWalkRV" and (steps := _time_last(_law(rv.owner.inputs[1]))):
        return _series(slots, shape, _time_last(_law(rv.owner.inputs[0])), steps, [1.0])
    if kind == "AutoRegressiveRV":
        (rho, sigma, first), op = rv.owner.inputs[:3], rv.owner.op
        terms = [rho[..., k, None] for k in range(op.ar_order + op.constant_term)]
        steps = _Law(terms[0] if op.constant_term else 0.0, sigma[..., None])
        return _series(slots, shape, _law(first), steps, terms[op.constant_term :])
    return None
