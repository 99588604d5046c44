"""Conditional standardisation of independent effects (Kleppe 2019).

The rest of the model sends each effect a Gaussian message. With its prior, that gives a Gaussian given the
parents, by which the effect is standardised. So it is non-centred where the prior is narrow and centred
where the prior is wide, draw by draw.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import add, copy, dot
from nsh_pymc._native.target import call
from nsh_pymc._transport.effects import Prior

RESOLUTION = 1e-14
"""The least ratio of an effect's sd to its mean. Below it, rounding would make a false spike of density."""

_SAFE_PRODUCT = 1e100  # Determinants are multiplied up to this size, since a logarithm costs far more.


class Message(NamedTuple):
    """A message of precision ``gain * precision`` and natural mean ``gain * (natural + u @ slopes)``.

    `precision` is a band (row, lag). u is the coordinates `others` less their `centre`. The rows from
    ``bounds[g]`` to ``bounds[g + 1]`` share the gain ``exp(growth[g] @ u)``, as when they share a noise sd.
    """

    precision: np.ndarray
    natural: np.ndarray
    others: np.ndarray
    centre: np.ndarray
    slopes: np.ndarray
    bounds: np.ndarray
    growth: np.ndarray


class Work(NamedTuple):
    """A name that ends in `bar` holds the log density's derivative in what it names."""

    argument: np.ndarray
    result: np.ndarray
    u: np.ndarray
    gain: np.ndarray
    natural: np.ndarray
    log_gain_bar: np.ndarray
    natural_bar: np.ndarray
    mean: np.ndarray
    effect: np.ndarray
    factor: np.ndarray
    factor_bar: np.ndarray


def new_work(prior: Prior, message: Message) -> Work:
    ends = np.empty((2, prior.parents.size + prior.slots))
    rows, bands = np.empty((6, len(prior.offset))), np.empty((2, *prior.whitening.shape))
    return Work._make([*ends, np.empty(message.others.size), *rows, *bands])


@kernel
def read(prior: Prior, message: Message, work: Work, z: np.ndarray) -> None:
    """Fill in the slots and the message's gain and natural mean, and clear the slots' cotangents."""
    count = prior.parents.size
    for j in range(work.argument.size):
        work.argument[j] = z[prior.parents[j]] if j < count else 0.0
    call(prior.function, work.argument, work.result)
    copy(message.natural, work.natural)
    for k in range(work.u.size):
        work.u[k] = z[message.others[k]] - message.centre[k]
        add(work.u[k], message.slopes[k], work.natural)
    for g in range(len(message.growth)):
        gain = np.exp(dot(message.growth[g], work.u))
        for i in range(message.bounds[g], message.bounds[g + 1]):
            work.gain[i] = gain
            work.natural[i] *= gain


@kernel
def pass_back(prior: Prior, message: Message, work: Work, gradient: np.ndarray) -> None:
    """Add to `gradient` what reaches it through the slots and through the message."""
    call(prior.function, work.argument, work.result)
    for j in range(prior.parents.size):
        if prior.parents[j] < gradient.size:  # The rest are context.
            gradient[prior.parents[j]] += work.result[j]
    for g in range(len(message.growth)):
        total = 0.0
        for i in range(message.bounds[g], message.bounds[g + 1]):
            total += work.log_gain_bar[i] + work.natural_bar[i] * work.natural[i]
            work.natural_bar[i] *= work.gain[i]
        for k in range(work.u.size):
            gradient[message.others[k]] += total * message.growth[g, k]
    for k in range(work.u.size):
        gradient[message.others[k]] += dot(message.slopes[k], work.natural_bar)


@kernel
def multiply(product: float, logarithm: float, factor: float) -> tuple[float, float]:
    """One more factor of a determinant that is kept as ``product * exp(logarithm)``."""
    product *= abs(factor)
    if 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
        return product, logarithm
    return 1.0, logarithm + np.log(product)


@kernel
def _condition(prior: Prior, message: Message, work: Work, z: np.ndarray) -> None:
    """Fill `mean`, and `factor` with the sd."""
    read(prior, message, work, z)
    slots = work.result[prior.parents.size :]
    for i in range(prior.offset.size):
        b = slots[prior.whitening[i, 0]]
        sd = 1 / np.sqrt(b * b + work.gain[i] * message.precision[i, 0])
        work.factor[i, 0], work.mean[i] = sd, (b * slots[prior.offset[i]] + work.natural[i]) * sd * sd


class Conditional(NamedTuple):
    """The layer for a level whose bands are diagonal. `level` is its place in the hierarchy."""

    level: int
    prior: Prior
    message: Message
    scratch: Work

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        _, prior, message, work = self
        _condition(prior, message, work, z)
        slots, product, logarithm = work.result[prior.parents.size :], 1.0, 0.0
        for i in range(prior.offset.size):
            place, innovation = prior.coordinates[i], slots[prior.innovation[i, 0]]
            work.effect[i] = work.mean[i] + work.factor[i, 0] * z[place]
            x[place] = innovation * work.effect[i]
            if work.factor[i, 0] < RESOLUTION * abs(work.mean[i]):
                logarithm = -np.inf
            product, logarithm = multiply(product, logarithm, innovation * work.factor[i, 0])
        return logarithm + np.log(product)

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        _, prior, message, work = self
        slots, slots_bar = work.result[prior.parents.size :], work.argument[prior.parents.size :]
        for i in range(prior.offset.size):
            place, sd = prior.coordinates[i], work.factor[i, 0]
            b = slots[prior.whitening[i, 0]]
            c = slots[prior.offset[i]]
            innovation = slots[prior.innovation[i, 0]]
            effect_bar = innovation * gradient[place]
            natural_bar = effect_bar * sd * sd
            precision_bar = -(effect_bar * (work.mean[i] + work.effect[i]) + 1) * sd * sd / 2
            slots_bar[prior.innovation[i, 0]] += gradient[place] * work.effect[i] + 1 / innovation
            slots_bar[prior.whitening[i, 0]] += 2 * b * precision_bar + c * natural_bar
            slots_bar[prior.offset[i]] += b * natural_bar
            work.natural_bar[i] = natural_bar
            work.log_gain_bar[i] = work.gain[i] * message.precision[i, 0] * precision_bar
            gradient[place] = effect_bar * sd
        pass_back(prior, message, work, gradient)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _, prior, message, work = self
        _condition(prior, message, work, x)
        slots = work.result[prior.parents.size :]
        for i in range(prior.offset.size):
            place = prior.coordinates[i]
            z[place] = (x[place] / slots[prior.innovation[i, 0]] - work.mean[i]) / work.factor[i, 0]

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"conditional standardisation of {name(self.prior.coordinates)}"
