"""A mixture of affine fits, one for each mode, in place of the last layer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled
from nsh_pymc._native.linalg import dot
from nsh_pymc._transport.affine import Affine, affine, stretch_in_place
from nsh_pymc._transport.transport import Draws, Transport

_SPARE_DOF = 12.0
"""Components claim points as Student's t of d + this many degrees, so each keeps its own mode's tails."""


class Mixture(NamedTuple):
    """The affine map of the component that a point's label names; make one with `mixture`.

    The label is an auxiliary variable, whose law given x is the component's responsibility for x (Pompe,
    Holmes and Łatuszyński 2020). Its logarithm is counted with the log-determinant. So x keeps its law
    whatever the weights, and each component sees only its own mode. Each array has the component first.
    """

    mean: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray
    log_volume: np.ndarray
    log_weight: np.ndarray
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        own, d = int(z[-1]), self.mean.shape[1]
        dof, total = d + _SPARE_DOF, -np.inf
        stretch_in_place(self.basis[own], self.stretch[own], x, np.bool_(False))
        for i in range(d):
            x[i] = self.mean[own, i] + self.scale[own, i] * x[i]
        for k in range(len(self.mean)):  # Keep x in each one's white coordinates, and then its claim on x.
            white = self.scratch[k, :d]
            for i in range(d):
                white[i] = (x[i] - self.mean[k, i]) / self.scale[k, i]
            stretch_in_place(self.basis[k], self.stretch[k], white, np.bool_(True))
            claim = (
                self.log_weight[k] - self.log_volume[k] - (dof + d) / 2 * np.log1p(dot(white, white) / dof)
            )
            self.scratch[k, d], total = claim, np.logaddexp(total, claim)
        for k in range(len(self.mean)):
            self.scratch[k, d] -= total
        return self.log_volume[own] + self.scratch[own, d]

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        own, d = int(z[-1]), self.mean.shape[1]
        dof = d + _SPARE_DOF
        for k in range(len(self.mean)):
            white = self.scratch[k, :d]
            weight = (np.exp(self.scratch[k, d]) - (k == own)) * (dof + d) / (dof + dot(white, white))
            stretch_in_place(self.basis[k], self.stretch[k], white, np.bool_(True))
            for i in range(d):
                gradient[i] += weight * white[i] / self.scale[k, i]
        for i in range(d):
            gradient[i] *= self.scale[own, i]
        stretch_in_place(self.basis[own], self.stretch[own], gradient, np.bool_(False))

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        own = int(x[-1])
        for i in range(self.mean.shape[1]):
            z[i] = (x[i] - self.mean[own, i]) / self.scale[own, i]
        stretch_in_place(self.basis[own], self.stretch[own], z, np.bool_(True))

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a mixture of {len(self.mean)} affine fits, with jumps between them"

    def components(self) -> list[Affine]:
        arrays = zip(self.mean, self.scale, self.basis, self.stretch, strict=True)
        return [affine(mean, scale, basis[s != 1], s[s != 1]) for mean, scale, basis, s in arrays]


def mixture(fits: Sequence[Affine], weights: np.ndarray) -> Mixture:
    count, d, rank = len(fits), len(fits[0].mean), max(len(fit.stretch) for fit in fits)
    basis, stretch = np.zeros((count, rank, d)), np.ones((count, rank))
    for k, fit in enumerate(fits):
        basis[k, : len(fit.stretch)], stretch[k, : len(fit.stretch)] = fit.basis, fit.stretch
    return Mixture(
        mean=np.array([fit.mean for fit in fits]),
        scale=np.array([fit.scale for fit in fits]),
        basis=basis,
        stretch=stretch,
        log_volume=np.array([fit.log_volume for fit in fits]),
        log_weight=np.log(weights / weights.sum()),
        scratch=np.empty((count, d + 1)),
    )


def components(transport: Transport) -> int:
    """Of its last layer; 1 unless that is a mixture."""
    return len(transport[-1].mean) if transport and isinstance(transport[-1], Mixture) else 1


def labelled(transport: Transport, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points of the model, each with a label drawn from its law given the rest of the point."""
    x = x.copy()
    if (count := components(transport)) == 1:
        x[:, -1] = 0
        return x
    last = transport[-1]
    assert isinstance(last, Mixture)
    copies = np.repeat(x, count, axis=0)
    copies[:, -1] = np.tile(np.arange(count), len(x))
    white = transport.whiten(Draws(copies, np.empty((len(copies), 0)), np.zeros(len(copies))))
    log_responsibility = white.logp.reshape(-1, count) - last.log_volume
    x[:, -1] = np.argmax(log_responsibility + rng.gumbel(size=log_responsibility.shape), axis=1)
    return x
