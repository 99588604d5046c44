"""A posterior whose context is discrete, and is sampled too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._kernels.alternating import Alternating
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._kernels.sweep import BLOCK, EXCHANGE, GIBBS, METROPOLIS, PROPOSAL, SITE, TRIAL, Sweep
from nsh_pymc._native.target import Function
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.layer import INVERT, wrap
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Transport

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
    """

    name: str
    width: int
    terms: dict[int, list[int]]
    colours: list[list[int]]
    linked: list[list[int]]
    function: Function = Function()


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


class MixedPosterior(Posterior):
    """`proposals` is what sweeps have learnt, (2, place): of each element, and of the exchange that it leads.

    An element that has had no choice on its own, as under a fixed total, is exchanged with others.
    """

    def __init__(self, factors: Sequence[Factors], supports: Supports, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.factors, self.supports = factors, supports
        proposals = np.zeros((2, self.width - 1), PROPOSAL)
        proposals["step"] = proposals["spread"] = proposals["has_choice"] = 1
        self._is_locked: np.ndarray | None = None
        self.adopt(proposals)

    def adopt(self, proposals: np.ndarray) -> None:
        """Use these proposals from now on."""
        self.proposals, is_locked = proposals, proposals["has_choice"][0] == 0
        if self._is_locked is None or not np.array_equal(is_locked, self._is_locked):
            self._is_locked = is_locked
            self._lay_out([block for own in self.factors for block in _blocks(own, self.supports, is_locked)])

    def _lay_out(self, blocks: list[_Block]) -> None:
        rows, sites, lists, numbers = [], list[tuple[Any, ...]](), list[int](), dict[int, int]()
        low, high = self.supports.low.tolist(), self.supports.high.tolist()
        for kind, factors, groups, tries, is_label in blocks:
            span = len(sites), len(sites) + len(groups)
            rows.append((kind, *factors.function, factors.width, *span, tries, is_label))
            for group in groups:
                numbers.setdefault(place := group[0], len(sites))
                first = len(lists)
                lists += sorted({term for member in group for term in factors.terms[member]})
                middle = len(lists)
                lists += [numbers[member] for member in group if kind == EXCHANGE]
                sites.append((place, first, middle, middle, len(lists), low[place], high[place]))
        self._plan = np.array(rows, BLOCK), np.array(sites, SITE), np.array(lists, np.int64)
        self.kinds = np.repeat(self._plan[0]["kind"], self._plan[0]["end"] - self._plan[0]["first"])
        """Of each site of a sweep."""
        self.slots = (self.kinds == EXCHANGE).astype(int), self._plan[1]["place"]
        """Where each site's proposal is kept."""

    def sweep(self, gain: float = 0.0) -> Sweep:
        """For one thread."""
        blocks = self._plan[0]
        sites, proposals = blocks["end"] - blocks["first"], self.proposals[self.slots]
        proposals["has_choice"] = proposals["surprise"] = 0
        terms, tried_terms = np.empty((2, blocks["terms"].max(initial=1)))
        weights = np.empty((sites * blocks["tries"]).max(initial=0))
        trials = np.empty(sites.max(initial=0), TRIAL)
        return Sweep(*self._plan, proposals, gain, terms, tried_terms, weights, trials)

    def kernel(self, move: Kernel, transport: Transport, held: list[Any], gain: float = 0.0) -> Alternating:
        layers = () if all(isinstance(layer, Affine) for layer in transport) else transport
        inverses = [wrap(layer, INVERT, Function(), self.width, held) for layer in layers]
        return Alternating(
            move,
            self.sweep(gain),
            bool(move.uses_gradient),
            transport.push(Function(), self.width, held),
            np.array(inverses, np.int64).reshape(-1, 2),
            np.empty(self.width),
        )

    def run(
        self, jobs: Sequence[Callable[[], Any]], counts: Sequence[np.ndarray], expected: float
    ) -> list[Any]:
        """A sweep's evaluations are not counted, but they too make a job long."""
        return super().run(jobs, counts, expected * (1 + int(self._plan[0]["tries"].sum())))
