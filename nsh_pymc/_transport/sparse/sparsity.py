"""Which coordinates are latent effects, and which pairs of them the density couples, from its gradient.

Nudging some coordinates changes the gradient only in those that share a term with one of them. So a few
hundred nudges of groups find the whole pattern, as in group testing (Griewank and Mitev 2002), and then one
nudge for each colour of its graph measures every entry (Curtis, Powell and Reid 1974).
"""

from collections.abc import Callable
from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nsh_pymc._transport.proposal import Evaluable
from nsh_pymc._transport.sparse.cholesky import greedy_colours
from nsh_pymc._transport.sparse.pattern import Pattern, ordered

type Gradient = Callable[[np.ndarray], np.ndarray]
"""From points (row, width) to gradients (..., row, coordinate)."""

NUDGE = 1e-4
"""The span of finite differences, in sds. It balances their error from skew against that from rounding."""

_MOST_OTHERS = 64  # Global parameters that a layer follows. Each costs passes over all the effects.
# A variable is global if it is at most this share of the size of the largest, or has at most this size.
_GLOBAL_SHARE, _GLOBAL_SIZE = 0.25, 10
_MOST_NEIGHBOURS = 32  # An effect with more would answer to most groups, and so is nudged alone.
_MOST_ALONE = 128  # Such effects, whose block of the factor is dense.
_SAMPLED = 5  # The effects of a variable whose neighbours are counted.
_GROUPS, _PARTITIONS = 64, 4  # With eight neighbours each, one effect in 5,000 then gains a false one.
_NEGLIGIBLE = 1e-6  # A response this far below the largest is rounding, or the error of a difference.
# The evaluations for a mean curvature, and the range of its points. The most give it to about a seventh.
_CURVATURE_GRADIENTS, _CURVATURE_POINTS = 256, (4, 16)


class Sparsity(NamedTuple):
    """The effects' coordinates `places`, in the order of elimination, and how to measure their Hessian.

    Attributes
    ----------
    others
        The coordinates of the global parameters.
    colours
        Effects of one colour are nudged together.
    readings
        The effect whose gradient is read, that whose nudge it answers, and the entry which that gives.
    members, common
        Each (variable, effect). A constraint on a variable's sum, as in an intrinsic autoregression, couples
        all its members alike. Their `common` response is taken out, and left to the last layer.
    """

    places: np.ndarray
    others: np.ndarray
    pattern: Pattern
    colours: np.ndarray
    readings: tuple[np.ndarray, np.ndarray, np.ndarray]
    members: np.ndarray
    common: np.ndarray

    @property
    def affordable(self) -> int:
        """The points over which to average the curvature."""
        return int(np.clip(_CURVATURE_GRADIENTS // (self.colours.max() + 1), *_CURVATURE_POINTS))

    def curvature(self, gradient: Gradient, x: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """Minus the Hessian's entries (..., entry) at one point. `gradient` has the effects' columns."""
        (rows, columns, entries), n = self.readings, len(self.places)
        steps = np.zeros((self.colours.max() + 2, n))
        sizes = np.copysign(NUDGE * sd, np.cos(np.arange(n) ** 2))  # Mixed signs leave little in common.
        steps[self.colours + 1, np.arange(n)] = sizes
        nudged = np.tile(x, (len(steps), 1))
        nudged[:, self.places] += steps
        values = gradient(nudged)
        change = values[..., 1:, :] - values[..., :1, :]
        if len(self.members):  # Of several terms, the first has whatever no scale changes.
            change.reshape(-1, *change.shape[-2:])[0] -= steps[1:] @ self.members.T @ self.common
        counts = np.maximum(np.bincount(entries, minlength=self.pattern.rows.size), 1)
        read = -change[..., self.colours[columns], rows] / sizes[columns]
        return np.apply_along_axis(lambda own: np.bincount(entries, own, len(counts)), -1, read) / counts


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]


def spread(x: np.ndarray) -> np.ndarray:
    """The sd of each column, or 1 if it is constant."""
    return np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)


class _Probe:
    """The gradient's responses to nudges at one point, less those that are common to a variable."""

    def __init__(self, gradient: Gradient, x: np.ndarray, sd: np.ndarray) -> None:
        self._gradient, self._x, self.sizes = gradient, x, NUDGE * sd
        self._here = gradient(x[None])
        self.members, self.common = np.zeros((0, len(sd)), bool), np.zeros((0, len(sd)))

    def responses(self, groups: np.ndarray, places: np.ndarray) -> np.ndarray:
        """(group, coordinate), to nudging each of `places` in its group."""
        nudged = np.tile(self._x, (groups.max() + 1, 1))
        nudged[groups, places] += self.sizes[places]
        steps = (nudged - self._x)[:, : len(self.sizes)]
        change = self._gradient(nudged) - self._here - steps @ self.members.T @ self.common
        for own in self.members:
            change[:, own] -= np.median(change[:, own], axis=1, keepdims=True)
        return np.nan_to_num(change)

    def alone(self, places: np.ndarray) -> np.ndarray:
        """Which coordinates (place, coordinate) answer to each of some."""
        scaled = np.abs(self.responses(np.arange(len(places)), places)) * self.sizes
        return scaled > _NEGLIGIBLE * scaled.max(1, keepdims=True)

    def is_sparse(self, sampled: np.ndarray, among: np.ndarray) -> bool:
        return bool(np.median(self.alone(sampled)[:, among].sum(1)) <= _MOST_NEIGHBOURS)

    def take_out_common(self, places: np.ndarray, sampled: np.ndarray) -> None:
        columns = self.responses(np.arange(len(sampled)), sampled) / self.sizes[sampled, None]
        self.common = np.vstack([self.common, np.median(columns, axis=0)])
        self.members = np.vstack([self.members, np.isin(np.arange(len(self.sizes)), places)])


def _links(probe: _Probe, places: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """The pattern among effects with few neighbours. They lie at random in a square, whose rows and columns
    are the first two partitions. A pair is linked if, in every partition, each answers to the other's group.
    """
    n = len(places)
    side = max(_GROUPS, isqrt(n) + 1)
    groups = [*np.divmod(rng.choice(side**2, n, replace=False), side)]
    groups += [rng.permutation(n) % side for _ in range(_PARTITIONS - 2)]
    answers = []
    for own in groups:
        sizes = np.abs(probe.responses(own, places)[:, places].T)
        answers.append(sizes > _NEGLIGIBLE * sizes.max(1, keepdims=True))
    square = np.full((side, side), -1)
    square[groups[0], groups[1]] = np.arange(n)
    i, across = np.nonzero(answers[0])
    pair, down = sparse.csr_array(answers[1])[i].nonzero()
    i, j = i[pair], square[across[pair], down]
    i, j = i[j >= 0], j[j >= 0]
    for own, answer in zip(groups, answers, strict=True):
        is_kept = answer[i, own[j]] & answer[j, own[i]]
        i, j = i[is_kept], j[is_kept]
    return sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n, n)) + sparse.eye_array(n, format="csr")


def _sort(probe: _Probe, candidates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The effects with few neighbours, and those that must be nudged alone. Any others are left out."""
    few, alone = list[np.ndarray](), np.zeros(0, int)
    for k, places in enumerate(candidates):
        sampled = np.unique(places[np.linspace(0, len(places) - 1, _SAMPLED + 2, dtype=int)[1:-1]])
        among = np.concatenate(few + candidates[k:])

        if probe.is_sparse(sampled, among):
            few.append(places)
        elif len(alone) + len(places) <= _MOST_ALONE:
            alone = np.append(alone, places)
        else:
            probe.take_out_common(places, sampled)
            if probe.is_sparse(sampled, among):
                few.append(places)
            else:
                probe.members, probe.common = probe.members[:-1], probe.common[:-1]
    return np.concatenate([np.zeros(0, int), *few]), alone


def roles(
    posterior: Evaluable, effects: np.ndarray, barred: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The coordinates of the global parameters, and those of each variable that may hold effects.

    Some coordinates are known to be `effects`, and others are `barred` from that.
    """
    by_size = posterior.smallest_first
    variables = np.split(by_size, np.flatnonzero(np.diff(posterior.owners[by_size])) + 1)
    others, candidates = np.zeros(0, int), []
    for own in variables:
        is_global = own[0] in barred or len(own) <= max(_GLOBAL_SHARE * len(variables[-1]), _GLOBAL_SIZE)
        if is_global and own[0] not in effects and len(others) + len(own) <= _MOST_OTHERS:
            others = np.append(others, own)
        elif own[0] in effects or (own[0] not in barred and len(own) > _GLOBAL_SIZE):
            candidates.append(own)
    return others, candidates


def sparsity_at(
    posterior: Evaluable,
    gradient: Gradient,
    x: np.ndarray,
    known: tuple[np.ndarray, np.ndarray],
    barred: np.ndarray,
) -> Sparsity | None:
    """At the last of some points. None if there are no such effects.

    The pairs of coordinates that are `known` to be coupled must be among the effects, and those that are
    `barred` must not.
    """
    (others, candidates), sd = roles(posterior, known[0], barred), spread(x[:, : posterior.d])
    probe = _Probe(gradient, x[-1], sd)
    few, alone = _sort(probe, candidates)
    places = np.append(few, alone)
    if not (len(places) and np.isin(known[0], places).all()):
        return None
    rows, columns, colours = np.zeros((3, 0), int)
    if len(few):
        links = _links(probe, few, posterior.rng)
        if links.nnz > 2 * _MOST_NEIGHBOURS * len(few):  # Those that were sampled were not typical.
            return None
        (rows, columns), colours = links.nonzero(), greedy_colours(links.indptr, links.indices)
    if len(alone):
        nudged, answering = np.nonzero(probe.alone(alone)[:, places])
        rows, columns = np.append(rows, answering), np.append(columns, len(few) + nudged)
        colours = np.append(colours, colours.max(initial=-1) + 1 + np.arange(len(alone)))
    if colours.max() > 2 * _MOST_ALONE:
        return None
    number = np.zeros(len(sd), int)
    number[places] = np.arange(len(places))
    pairs = np.append(rows, number[known[0]]), np.append(columns, number[known[1]])
    position, pattern = ordered(sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=[len(places)] * 2))
    order, rows, columns = np.argsort(position), position[rows], position[columns]
    places, readings = places[order], (rows, columns, pattern.find(rows, columns))
    members, common = probe.members[:, places], probe.common[:, places]
    return Sparsity(places, others, pattern, colours[order], readings, members, common)
