"""Layers, composed."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.target import Function, Target
from nsh_pymc._transport.layer import INVERT, PULL_BACK, PUSH, Layer, map_rows, wrap


class Draws(NamedTuple):
    """Positions with their context and label (row, width), gradients (row, d) and log densities (row,).

    A model with no gradient has zeros in its place.
    """

    x: np.ndarray
    gradient: np.ndarray
    logp: np.ndarray

    @property
    def moving(self) -> np.ndarray:
        return self.x[:, : self.gradient.shape[1]]

    def rows(self, which: slice | np.ndarray) -> "Draws":
        return Draws(self.x[which], self.gradient[which], self.logp[which])


def join(parts: Iterable[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))


def apply(function: Function, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A compiled function's vector (row, width) and scalar (row,) at each row."""
    out, values = np.empty((len(rows), width)), np.empty(len(rows))
    map_rows(function, np.ascontiguousarray(rows), out, values)
    return out, values


class Transport(tuple[Layer, ...]):
    """The map ``x = layers[0](layers[1](... layers[-1](z)))``. With no layers it is the identity."""

    def then(self, layer: Layer) -> "Transport":
        """With one more layer, on the white side."""
        return Transport((*self, layer))

    def wrap(self, function: Function, mode: int, width: int, held: list[object]) -> Function:
        for layer in self:
            function = wrap(layer, mode, function, width, held)
        return function

    def pull_back(self, target: Target, width: int, held: list[object]) -> Target:
        """The target in white coordinates, for one thread at a time. It is valid while `held` lives."""
        return Target(*(self.wrap(f, PULL_BACK, width, held) if f.code else f for f in target))

    def pull_back_one(self, target: Target, with_gradient: bool, width: int, held: list[object]) -> Target:
        """The same in half the time, for calls that all want the gradient, or of which none does."""
        if with_gradient and target.with_gradient.code:
            return Target(self.wrap(target.with_gradient, PULL_BACK, width, held), Function())
        return Target(Function(), self.wrap(target.value_only, PULL_BACK, width, held))

    def push(self, function: Function, width: int, held: list[object]) -> Function:
        """`function` of x, or else x itself, as a function of z whose value is the log-determinant."""
        return self.wrap(function, PUSH, width, held)

    def forward(self, z: np.ndarray) -> np.ndarray:
        held: list[object] = []
        return apply(self.push(Function(), z.shape[1], held), z, z.shape[1])[0] if self else z.copy()

    def inverse(self, x: np.ndarray) -> np.ndarray:
        return self.whiten(Draws(x, np.empty((len(x), 0)), np.zeros(len(x)))).x

    def whiten(self, draws: Draws) -> Draws:
        """The same draws of the target in white coordinates, at no evaluation of it."""
        width, logp = draws.x.shape[1], draws.logp
        rows, held = np.hstack([draws.x, draws.gradient]), list[object]()
        for layer in self:
            rows, log_determinant = apply(wrap(layer, INVERT, Function(), width, held), rows, rows.shape[1])
            logp = logp + log_determinant
        return Draws(np.ascontiguousarray(rows[:, :width]), np.ascontiguousarray(rows[:, width:]), logp)

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return "; ".join(layer.describe(name) for layer in self) or "none"
