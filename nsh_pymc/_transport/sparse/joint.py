"""Conditional standardisation of coupled effects, by a sparse factor that follows the global parameters.

With the effects' precision L L' and natural mean η given those parameters, ``e = L'⁻¹ (L⁻¹ η + z)`` (Kleppe
2019; Osmundsen, Kleppe and Liesenfeld 2021). Both are the sum of a level's `Prior`, which is exact, and of
`Terms` that were measured from the rest of the density.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._native.linalg import add, dot
from nsh_pymc._native.target import call
from nsh_pymc._transport.conditional import RESOLUTION, multiply
from nsh_pymc._transport.effects import ONE, ZERO, Prior
from nsh_pymc._transport.sparse import cholesky
from nsh_pymc._transport.sparse.pattern import Pattern


class Terms(NamedTuple):
    """Gaussian factors, each with the gain ``exp(growth[t] @ u)``; u is the `others` less their `centre`.

    At a gain of 1, ``constant[t]`` has the precision's entries and then the natural mean, to which
    ``u @ slopes[t]`` is added.
    """

    others: np.ndarray
    centre: np.ndarray
    growth: np.ndarray
    constant: np.ndarray
    slopes: np.ndarray


class Products(NamedTuple):
    """A prior's B'B and B'c. The product of the slots ``left[k]`` and ``right[k]`` is added at each of
    ``targets[begins[k]:ends[k]]``.
    """

    left: np.ndarray
    right: np.ndarray
    begins: np.ndarray
    ends: np.ndarray
    targets: np.ndarray


class Work(NamedTuple):
    """`system` holds the precision and η, and then L and L⁻¹ η. A `bar` is a derivative in what it names."""

    argument: np.ndarray
    result: np.ndarray
    u: np.ndarray
    gain: np.ndarray
    system: np.ndarray
    system_bar: np.ndarray
    effect: np.ndarray
    column: np.ndarray


@kernel
def _condition(layer: "Joint", z: np.ndarray) -> None:
    """Fill in the slots, the gains and the factored system, and clear the slots' cotangents."""
    _, prior, _, _, pattern, products, terms, work = layer
    count, system = prior.parents.size, work.system
    slots, natural = work.result[count:], system[pattern.rows.size :]
    for j in range(work.argument.size):
        work.argument[j] = z[prior.parents[j]] if j < count else 0.0
    if prior.function.code:
        call(prior.function, work.argument, work.result)
    for k in range(work.u.size):
        work.u[k] = z[terms.others[k]] - terms.centre[k]
    for q in range(system.size):
        system[q] = 0.0
    for t in range(work.gain.size):
        work.gain[t] = np.exp(dot(terms.growth[t], work.u))
        add(work.gain[t], terms.constant[t], system)
        for k in range(work.u.size):
            add(work.gain[t] * work.u[k], terms.slopes[t, k], natural)
    for k in range(products.left.size):
        value = slots[products.left[k]] * slots[products.right[k]]
        for q in range(products.begins[k], products.ends[k]):
            system[products.targets[q]] += value
    cholesky.factorise(pattern, system, work.column, work.column[:0])
    cholesky.solve(pattern, system, natural)


@kernel
def _pass_back(layer: "Joint", gradient: np.ndarray) -> None:
    """Add to `gradient` what reaches it through the precision and the natural mean."""
    _, prior, _, _, pattern, products, terms, work = layer
    count, bar = prior.parents.size, work.system_bar
    slots, slots_bar = work.result[count:], work.argument[count:]
    for k in range(products.left.size):
        left, right, outer = products.left[k], products.right[k], 0.0
        for q in range(products.begins[k], products.ends[k]):
            outer += bar[products.targets[q]]
        slots_bar[left] += outer * slots[right]
        slots_bar[right] += outer * slots[left]
    if prior.function.code:
        call(prior.function, work.argument, work.result)
    for j in range(count):
        if prior.parents[j] < gradient.size:  # The rest are context.
            gradient[prior.parents[j]] += work.result[j]
    for t in range(work.gain.size):
        gain_bar = dot(terms.constant[t], bar)
        for k in range(work.u.size):
            along = dot(terms.slopes[t, k], bar[pattern.rows.size :])
            gain_bar += work.u[k] * along
            gradient[terms.others[k]] += work.gain[t] * along
        for k in range(work.u.size):
            gradient[terms.others[k]] += work.gain[t] * gain_bar * terms.growth[t, k]


class Joint(NamedTuple):
    """The layer for the effects at the coordinates `places`, which are in the order of elimination.

    They include all those of a `level`, whose `prior` has its rows at `position` in that order. That is empty
    if the model's coordinates are the effects themselves. Make one with `joint`.
    """

    level: int
    prior: Prior
    places: np.ndarray
    position: np.ndarray
    pattern: Pattern
    products: Products
    terms: Terms
    scratch: Work

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        _, prior, places, position, pattern, _, _, work = self
        _condition(self, z)
        factor, effect, product, logarithm = work.system, work.effect, 1.0, 0.0
        slots, white_mean = work.result[prior.parents.size :], factor[pattern.rows.size :]
        for j in range(places.size):
            effect[j] = white_mean[j] + z[places[j]]
        cholesky.solve_transposed(pattern, factor, effect)
        for j in range(places.size):
            x[places[j]] = effect[j]
            if factor[j] < RESOLUTION * abs(effect[j]):
                logarithm = -np.inf
            product, logarithm = multiply(product, logarithm, factor[j])
        for i in range(position.size):
            total = 0.0
            for lag in range(prior.lags[i] + 1):
                total += slots[prior.innovation[i, lag]] * effect[position[i - lag]]
            x[prior.coordinates[i]] = total
            product, logarithm = multiply(product, logarithm, slots[prior.innovation[i, 0]])
        return logarithm + np.log(product)

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        _, prior, places, position, pattern, _, _, work = self
        slots, slots_bar = work.result[prior.parents.size :], work.argument[prior.parents.size :]
        factor, bar, effect, white_bar = work.system, work.system_bar, work.effect, work.column
        white_mean, natural_bar = factor[pattern.rows.size :], bar[pattern.rows.size :]
        for j in range(places.size):
            white_bar[j] = gradient[places[j]]
        for i in range(position.size):
            white_bar[position[i]], outer = 0.0, gradient[prior.coordinates[i]]
            slots_bar[prior.innovation[i, 0]] += 1 / slots[prior.innovation[i, 0]]
            for lag in range(prior.lags[i] + 1):
                white_bar[position[i - lag]] += slots[prior.innovation[i, lag]] * outer
                slots_bar[prior.innovation[i, lag]] += outer * effect[position[i - lag]]
        cholesky.solve(pattern, factor, white_bar)
        for j in range(places.size):
            gradient[places[j]] = natural_bar[j] = white_bar[j]
        cholesky.solve_transposed(pattern, factor, natural_bar)
        for q in range(pattern.rows.size):
            row, column = pattern.rows[q], pattern.columns[q]
            bar[q] = -effect[row] * white_bar[column] - natural_bar[row] * white_mean[column]
        for j in range(places.size):
            bar[j] -= factor[j]
        cholesky.factorise_backward(pattern, factor, bar, work.column)
        _pass_back(self, gradient)

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        _, prior, places, position, pattern, _, _, work = self
        _condition(self, x)
        slots, effect = work.result[prior.parents.size :], work.effect
        for j in range(places.size):
            effect[j] = x[places[j]]
        for i in range(position.size):
            rest = x[prior.coordinates[i]]
            for lag in range(1, prior.lags[i] + 1):
                rest -= slots[prior.innovation[i, lag]] * effect[position[i - lag]]
            effect[position[i]] = rest / slots[prior.innovation[i, 0]]
        cholesky.multiply_transposed(pattern, work.system, effect)
        for j in range(places.size):
            z[places[j]] = effect[j] - work.system[pattern.rows.size + j]

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"joint conditional standardisation of {name(self.places)}"


def _products(prior: Prior, position: np.ndarray, pattern: Pattern) -> Products:
    lags, farther = np.triu_indices(prior.whitening.shape[1])
    row, pair = np.nonzero((prior.whitening[:, lags] != ZERO) & (prior.whitening[:, farther] != ZERO))
    lags, farther = lags[pair], farther[pair]
    entries = pattern.find(position[row - lags], position[row - farther])
    of_precision = entries, prior.whitening[row, lags], prior.whitening[row, farther]
    row, lags = np.nonzero((prior.whitening != ZERO) & (prior.offset[:, None] != ZERO))
    of_mean = pattern.rows.size + position[row - lags], prior.whitening[row, lags], prior.offset[row]
    targets, left, right = map(np.append, of_precision, of_mean)
    order = np.lexsort((right, left))
    begins = np.flatnonzero(np.diff(left[order], prepend=-1) | np.diff(right[order], prepend=-1))
    parts = (
        left[order[begins]],
        right[order[begins]],
        begins,
        np.append(begins, len(order))[1:],
        targets[order],
    )
    return Products._make(part.astype(np.uint64) for part in parts)


def joint(level: int, prior: Prior, places: np.ndarray, pattern: Pattern, terms: Terms) -> Joint:
    """The `pattern` must hold the bands of the prior."""
    order, n = np.argsort(places), len(places)
    position = order[np.searchsorted(places, prior.coordinates, sorter=order)]
    sizes = [prior.parents.size + prior.slots] * 2 + [len(terms.others), len(terms.growth)]
    work = Work._make(map(np.empty, sizes + [pattern.rows.size + n] * 2 + [n, n]))
    is_centred = (prior.innovation[:, 0] == ONE).all() and (prior.innovation[:, 1:] == ZERO).all()
    products = _products(prior, position, pattern)
    return Joint(level, prior, places, position[: 0 if is_centred else None], pattern, products, terms, work)
