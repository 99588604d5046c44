"""Random graphs of the operations that our compiler takes, for `fuzz` and for the tests."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor.interpolate import interp

# On both sides of each width of vector, and of each length that is written out.
_LENGTHS = 1, 2, 3, 4, 5, 9, 11, 17, 33
_GROUPS, _COLUMNS = 5, 3
_UNARY: list[Callable[..., Any]] = [
    *(pt.neg, pt.abs, pt.tanh, pt.sin, pt.arctan, pt.sigmoid),
    *(pt.softplus, pt.erf, pt.square, pt.sqrt, pt.log),
    lambda a: pt.exp(a / 3),
    lambda a: pt.log1p(a * a),
    lambda a: pt.gammaln(1 + abs(a)),
    lambda a: pt.log1mexp(-0.1 - abs(a)),
    lambda a: a**3,
    lambda a: interp(a, np.array([-1, 0.1, 0.3, 2]), np.array([1.0, -1, 0, 3])),
    lambda a: pt.clip(a, -0.5, 0.7),
    lambda a: pt.floor(pt.clip(100 * a, 0, 49) / 49),
    lambda a: pt.floor(pt.log10(pt.clip(1e4 * a, 1, 1000))),
    lambda a: (200 * _bounded(a)).astype("int64").astype("uint8") / 100,
    lambda a: (100 * _bounded(a)).astype("int8") * np.int8(3) / 100,
    lambda a: (a > 0).astype("float64"),
    lambda a: pt.switch(a > 0, pt.sqrt(a), a),
    lambda a: pt.switch(pt.isnan(a), 0, a),
]
_BINARY: list[Callable[..., Any]] = [
    *(pt.add, pt.add, pt.sub, pt.mul, pt.mul, pt.maximum, pt.minimum, pt.logaddexp),
    lambda a, b: a / (0.5 + b * b),
    lambda a, b: (0.5 + abs(a)) ** pt.tanh(b),
    lambda a, b: a % (1 + abs(b)) + a // (1 + abs(b)),
    lambda a, b: pt.switch(a > b, a, 2 * b),
]
_REDUCTIONS = pt.sum, pt.sum, pt.mean, pt.max, pt.min, pt.logsumexp, lambda a, axis: pt.tanh(a).prod(axis)


def _bounded(a: Any) -> Any:
    """Fit to cast to an integer, which for NaN is undefined."""
    return pt.switch(pt.isnan(a), 0, pt.tanh(a))


class RandomGraph:
    """A scalar `value` and a `vector` of `x` and of `data`, whose number of rows can change.

    An axis along the rows has no static length. Any other has, which is how operations find what fits.
    """

    def __init__(self, seed: int, operations: int = 10) -> None:
        self._rng = rng = np.random.default_rng(seed)
        shapes = [(), (_GROUPS,), (_COLUMNS,), self._shape(), self._shape()]
        ends = np.cumsum([0, *map(prod, shapes)]).tolist()
        self.x = pt.tensor("x", shape=(ends[-1],), dtype="float64")
        self._pool = [self.x[a:b].reshape(s) for a, b, s in zip(ends, ends[1:], shapes, strict=False)]
        self._design = pytensor.shared(np.zeros((0, _COLUMNS)), "design", shape=(None, _COLUMNS))
        self._y, self._group = pytensor.shared(np.zeros(0), "y"), pytensor.shared(np.zeros(0, int), "group")
        self.data = [self._design, self._y, self._group]
        self.new_data()
        moves = [self._elementwise] * 3 + [self._reduce, self._rearrange, self._rearrange, self._update]
        moves += [self._on_rows, self._on_rows, self._matrix, self._system, self._scan, self._indexed_scan]
        for _ in range(operations):
            self._pool.append(self._choice(moves)())
        last = self._pool[-3:]
        self.value = pt.add(*(self._term(a) for a in last))
        self.vector = pt.concatenate([a.ravel() for a in last])
        self.points = rng.normal(size=(3, ends[-1])) * [[0.3], [1], [3]]
        self.points[0] = abs(self.points[0])  # So that roots and logarithms are often real.

    def new_data(self) -> None:
        """Of any length, and often with an empty group."""
        rows = self._choice([1, 2, 7, 31, 32, 45, 45, 45, 70])
        self._design.set_value(self._rng.normal(size=(rows, _COLUMNS)))
        self._y.set_value(self._rng.normal(size=rows).round(self._choice([0, 8])))
        self._group.set_value(self._rng.integers(self._choice([-2, 0]), self._choice([1, 3, _GROUPS]), rows))

    def _choice(self, options: Any) -> Any:
        return options[self._rng.integers(len(options))]

    def _shape(self) -> tuple[int, ...]:
        return tuple(self._choice(_LENGTHS[: 9 - 3 * axis]) for axis in range(self._rng.integers(1, 4)))

    def _pick(self, fits: Callable[[tuple], Any] = lambda shape: True) -> Any:
        """Recent arrays are likelier, so that graphs are deep."""
        found = [a for a in self._pool if fits(a.type.shape)]
        return found[-min(self._rng.geometric(0.4), len(found))]

    def _static(self) -> Any:
        return self._pick(lambda shape: shape and None not in shape)

    def _of_shape(self, *shape: int) -> Any:
        flat = self._static().ravel()
        return flat[np.arange(prod(shape)).reshape(shape) % flat.type.shape[0]]

    def _broadcasts_to(self, shape: tuple) -> Any:
        if None not in shape and self._rng.random() < 0.3:
            return pt.constant(self._rng.normal(size=shape[self._rng.integers(len(shape) + 1) :]))
        return self._pick(
            lambda own: (
                len(own) <= len(shape)
                and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            )
        )

    def _term(self, a: Any) -> Any:
        match self._rng.integers(4):
            case 0:
                return -pt.square(a / pt.exp(self.x[0])).sum()
            case 1:
                p = self._choice([pt.sigmoid, pt.exp, pt.cos])(a)
                return check_parameters(pt.log(p), p >= 0).sum()
            case 2:
                return a.sum()
        return pt.sin(a).sum()

    def _elementwise(self) -> Any:
        a = self._pick()
        if self._rng.random() < 0.5:
            return self._choice(_UNARY)(a).astype("float64")
        return self._choice(_BINARY)(*[a, self._broadcasts_to(a.type.shape)][:: self._choice([1, -1])])

    def _reduce(self) -> Any:
        a = self._pick(len)
        axis = int(self._rng.integers(a.ndim))
        if self._rng.random() < 0.3:
            return self._choice([pt.cumsum, pt.special.softmax, pt.special.log_softmax])(a, axis=axis)
        return self._choice(_REDUCTIONS)(a, axis=self._choice([axis, None]))

    def _key(self, length: int) -> Any:
        rng, start = self._rng, int(self._rng.integers(length))
        mask = (rng.random(length) < 0.5) | (np.arange(length) == start)
        indices = rng.integers(-length, length, self._choice(_LENGTHS))
        return self._choice(
            [start, slice(start, None), slice(None, None, self._choice([-1, 2])), mask, indices]
        )

    def _rearrange(self) -> Any:
        a = self._static()
        shape = a.type.shape
        match self._rng.integers(6):
            case 0:
                return a.T
            case 1:
                return a.reshape(shape[::-1])
            case 2:
                return pt.concatenate([a, pt.full(shape, self._broadcasts_to(shape))], axis=-1)
            case 3:
                return pt.full((self._choice(_LENGTHS), shape[-1]), self._broadcasts_to(shape[-1:]))
        key = self._key(shape[-1])
        return pt.specify_shape(a[..., key], np.zeros(shape)[..., key].shape)

    def _update(self) -> Any:
        a = self._static()
        key = self._key(a.type.shape[0])
        new = self._broadcasts_to(np.zeros(a.type.shape)[key].shape)
        may_repeat = (
            isinstance(key, np.ndarray) and key.dtype != bool
        )  # Setting an element twice is undefined.
        return a[key].inc(new) if may_repeat or self._rng.random() < 0.6 else a[key].set(new)

    def _on_rows(self) -> Any:
        effects, column = self._of_shape(_GROUPS), self._broadcasts_to((None,))
        match self._rng.integers(5):
            case 0:
                return self._y - self._choice(_UNARY)(effects[self._group]).astype("float64") * self.x[0]
            case 1:
                return self._y - effects[self._group] - self._design @ self._of_shape(_COLUMNS)
            case 2:
                return effects[self._group].inc(column)
            case 3:
                return (self._y * self.x[0])[self._y > 0].inc(self._broadcasts_to(()))
        return self._y * column

    def _matrix(self) -> Any:
        rows, inner, columns = (self._choice([1, 2, 3, 5, 14, 34][: 4 + 2 * (i < 2)]) for i in range(3))
        a, b = self._of_shape(rows, inner), self._of_shape(inner, columns)
        if self._rng.random() < 0.5:
            return a @ b
        lower = self._choice([True, False])
        factor = pt.linalg.cholesky(pt.tanh(a.T @ a) / inner + 2 * np.eye(inner), lower=lower)
        return pt.specify_shape(pt.linalg.solve_triangular(factor, b, lower=lower), (inner, columns))

    def _system(self) -> Any:
        order, batch = self._choice([1, 2, 5, 14]), self._choice([(), (), (2,), (11,)])
        a = _bounded(self._of_shape(*batch, order, order)) / order + self._choice([-2, 2]) * np.eye(order)
        match self._rng.integers(4):
            case 0:
                return pt.linalg.solve(a, self._of_shape(order, 2))
            case 1:
                return pt.linalg.det(a / 2)
            case 2:
                return pt.linalg.eigvalsh(a + np.diag(3.0 * np.arange(order)))
        return pt.linalg.inv(a)

    def _indexed_scan(self) -> Any:
        """The rows' groups pick the part of the state that each step changes."""
        shape, combine = (_GROUPS, *self._choice([(), (2,), (9,)])), self._choice(_BINARY)
        is_set = self._choice([True, False])

        def step(group: Any, item: Any, last: Any, rates: Any) -> Any:
            new = pt.tanh(combine(last[-1 - abs(group)] * rates[group], item))
            return (last[group].set(new) if is_set else last[group].inc(new / 3)), new.sum()

        sequences = [self._group, self._choice([self._y, self._y * self.x[0]])]
        first, rates = self._of_shape(*shape), self._of_shape(*shape)
        path, sums = pytensor.scan(step, sequences, [first, None], [rates], return_updates=False)
        return self._choice([pt.specify_shape(path[-1], shape), sums])

    def _scan(self) -> Any:
        shape = self._choice([(), (2,), (5,), (17,), (3, 11)])
        steps, combine = self._choice([2, 5, 12, 20]), self._choice(_BINARY)
        sequence = self._choice([self._y, self._of_shape(steps), self._of_shape(steps, *shape)])

        def step(item: Any, older: Any, last: Any, rate: Any) -> Any:
            return pt.tanh(combine(last * rate, item)) - older / 3, (last * item).sum()

        first = {"initial": self._of_shape(2, *shape), "taps": [-2, -1]}
        results = pytensor.scan(
            step, [sequence], [first, None], [self._broadcasts_to(shape)], return_updates=False
        )
        result = self._choice(results)
        return pt.specify_shape(result, (None if sequence is self._y else steps, *shape[: result.ndim - 1]))
