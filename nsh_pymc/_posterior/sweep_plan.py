"""How each discrete element is updated, and which elements share an evaluation."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._kernels.sweep import BLOCK, EXCHANGE, GIBBS, METROPOLIS, SITE
from nsh_pymc._native.target import Function

# The largest supports that are enumerated. Metropolis does well on a count, and can miss a label's modes.
_MOST_COUNTS, _MOST_LABELS = 12, 256
# Metropolis's tries in a sweep. Four make a count nearly independent, at the cost of a continuous move.
_COUNT_TRIES, _LABEL_TRIES = 4, 32


class Supports(NamedTuple):
    """For each element of a point: bounds, which may be loose, and whether it is a label, not a count."""

    low: np.ndarray
    high: np.ndarray
    is_label: np.ndarray


class Factors(NamedTuple):
    """The terms of the log density that read one discrete variable. Its elements go by their places.

    Attributes
    ----------
    function, width
        Writes so many terms, given a point.
    terms
        Those that read each element.
    colours
        Groups of elements that share no term.
    linked
        Groups of several elements that share none with another group.
    shape
        The variable's.
    """

    name: str
    width: int
    terms: dict[int, list[int]]
    colours: list[list[int]]
    linked: list[list[int]]
    function: Function = Function()
    shape: tuple[int, ...] = ()


class _Block(NamedTuple):
    """Each of the `sites` is one place, or those among which to exchange."""

    kind: int
    factors: Factors
    sites: list[list[int]]
    tries: int
    is_label: bool


def _blocks(factors: Factors, supports: Supports, is_locked: np.ndarray) -> Iterator[_Block]:
    sizes, is_label = supports.high - supports.low + 1, bool(supports.is_label[list(factors.terms)].all())
    most, tries = (_MOST_LABELS, _LABEL_TRIES) if is_label else (_MOST_COUNTS, _COUNT_TRIES)
    for colour in factors.colours:
        if places := [place for place in colour if sizes[place] > 1]:
            size, sites = sizes[places].max(), [[place] for place in places]
            kind, own_tries = (GIBBS, int(size)) if size <= most else (METROPOLIS, tries)
            yield _Block(kind, factors, sites, own_tries, is_label)
    groups = ([place for place in group if sizes[place] > 1] for group in factors.linked)
    if tied := [group for group in groups if is_locked[group].sum() > 1]:
        yield _Block(EXCHANGE, factors, tied, len(factors.colours) * (1 if is_label else tries), is_label)


class Plan(NamedTuple):
    """The first three fields of a `Sweep`."""

    blocks: np.ndarray
    sites: np.ndarray
    lists: np.ndarray


def plan(variables: Sequence[Factors], supports: Supports, is_locked: np.ndarray) -> Plan:
    """An element that `is_locked` has had no choice on its own, and is also exchanged with others."""
    rows, sites, lists, numbers = [], list[tuple[Any, ...]](), list[int](), dict[int, int]()
    low, high = supports.low.tolist(), supports.high.tolist()
    for kind, factors, groups, tries, is_label in (
        block for own in variables for block in _blocks(own, supports, is_locked)
    ):
        span = len(sites), len(sites) + len(groups)
        rows.append((kind, *factors.function, factors.width, *span, tries, is_label))
        for group in groups:
            numbers.setdefault(place := group[0], len(sites))
            first = len(lists)
            lists += sorted({term for member in group for term in factors.terms[member]})
            middle = len(lists)
            lists += [numbers[member] for member in group if kind == EXCHANGE]
            sites.append((place, first, middle, middle, len(lists), low[place], high[place]))
    return Plan(np.array(rows, BLOCK), np.array(sites, SITE), np.array(lists, np.int64))
