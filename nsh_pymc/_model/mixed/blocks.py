"""From one variable's terms to blocks of its elements that can be updated together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np
from pytensor.tensor.variable import TensorVariable
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nsh_pymc._model.mixed.dependence import Dependence
from nsh_pymc._model.mixed.example import Example
from nsh_pymc._posterior.sweep_plan import Factors


class Reading(NamedTuple):
    """The terms that read a variable, by their numbers, each with whether it can be summed at no loss.

    `rows` maps a set of the variable's elements to the rows that read just those, of `width` rows in all.
    """

    terms: tuple[tuple[int, bool], ...]
    rows: dict[frozenset[int], list[int]]
    width: int


def reading(
    example: Example, dependence: Dependence, terms: Sequence[TensorVariable], places: frozenset[int]
) -> Reading:
    chosen, rows, count = [], defaultdict[frozenset[int], list[int]](list), 0
    for i, term in enumerate(terms):
        numbers = dependence.of(term)
        own = {number: dependence.sets[number] & places for number in np.unique(numbers).tolist()}
        if distinct := set(own.values()) - {frozenset()}:
            chosen.append((i, is_summed := len(distinct) == 1))
            if is_summed:
                rows[distinct.pop()].append(count)
            else:
                for row, number in enumerate(np.broadcast_to(numbers, example.shape(term)).ravel().tolist()):
                    rows[own[number]].append(count + row)
            count += 1 if is_summed else prod(example.shape(term))
    rows.pop(frozenset(), None)
    return Reading(tuple(chosen), dict(rows), count)


def _colours(sets_of: dict[int, list[int]], count: int) -> dict[int, int]:
    """A greedy colouring, in which no set has two elements of one colour."""
    taken, colours = [0] * count, {}  # The bits of a number stand for the colours in a set.
    for place, sets in sets_of.items():
        used = 0
        for i in sets:
            used |= taken[i]
        lowest_free = ~used & (used + 1)
        for i in sets:
            taken[i] |= lowest_free
        colours[place] = lowest_free.bit_length()
    return colours


def _linked(sets_of: dict[int, list[int]], count: int) -> list[list[int]]:
    """The groups of two or more elements that are joined by shared terms."""
    edges = np.array([(count + j, i) for j, sets in enumerate(sets_of.values()) for i in sets], int)
    size, groups = count + len(sets_of), defaultdict(list)
    graph = coo_array((np.ones(len(edges)), tuple(edges.reshape(-1, 2).T)), shape=(size, size))
    for place, group in zip(sets_of, connected_components(graph, directed=False)[1][count:], strict=True):
        groups[group].append(place)
    return [members for members in groups.values() if len(members) > 1]


def factors(name: str, read: Reading, places: frozenset[int]) -> Factors:
    """The plan for updating one variable's elements, which lie at `places`. It has no function yet."""
    sets_of: dict[int, list[int]] = {place: [] for place in sorted(places)}
    for i, members in enumerate(read.rows):
        for place in members:
            sets_of[place].append(i)
    rows, colour = list(read.rows.values()), _colours(sets_of, len(read.rows)).__getitem__
    return Factors(
        name=name,
        width=read.width,
        terms={place: [row for i in sets for row in rows[i]] for place, sets in sets_of.items()},
        colours=[list(members) for _, members in groupby(sorted(sets_of, key=colour), colour)],
        linked=_linked(sets_of, len(rows)),
    )
