"""Which discrete elements a hard constraint has frozen, as opposed to those that the data fix."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from nsh_pymc._posterior.sweep_plan import Factors, Supports
from nsh_pymc._transport.transport import apply

_TRIALS = 32  # Random points. They satisfy a constraint that ties up to five binary variables.
_NEIGHBOURS = 2  # A count is tried this far on either side. A constraint that frees it does so nearby.


def _readers(factors: Factors) -> csr_array:
    """1 where a term reads an element, as (term, element), with elements in the order of `factors.terms`."""
    pairs = [(term, i) for i, terms in enumerate(factors.terms.values()) for term in terms]
    rows, columns = np.reshape(pairs, (-1, 2)).astype(int).T
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=(factors.width, len(factors.terms)))


def fixed_by_data(
    factors: Sequence[Factors], supports: Supports, x: np.ndarray, d: int, is_stuck: np.ndarray
) -> np.ndarray:
    """Which of the stuck elements of a point could take no other value, whatever the rest of the point were.

    A site at which an animal was seen is certainly occupied, and needs no warning. So everything else is set
    at random, and an element counts as fixed if each change of it voids a term that no other free element
    of its variable enters. Fixed elements then keep their values, which may fix others, as in constraint
    propagation (Mackworth 1977). `x` is a possible point, of which the first `d` entries are continuous.
    """
    rng, readers = np.random.default_rng(0), [_readers(own) for own in factors]
    low, high = (
        np.maximum(supports.low[d:], x[d:-1] - _NEIGHBOURS),
        np.minimum(supports.high[d:], x[d:-1] + _NEIGHBOURS),
    )
    is_fixed = supports.low == supports.high
    while True:
        trials = np.tile(x, (_TRIALS, 1))
        trials[:, :d] += rng.standard_normal((_TRIALS, d)) * (1 + np.abs(x[:d]))
        tried = rng.integers(low.astype(int), high.astype(int), (_TRIALS, len(low)), endpoint=True)
        trials[:, d:-1] = np.where(is_fixed[d:], x[d:-1], tried)
        before = is_fixed.sum()
        for own, reads in zip(factors, readers, strict=True):
            places = list(own.terms)
            is_private = reads @ ~is_fixed[places] == 1
            is_void = ~np.isfinite(apply(own.function, trials, own.width)[0]) & is_private
            could_move = (trials[:, places] != x[places]) & (is_void @ reads == 0)
            is_fixed[places] |= is_stuck[places] & ~could_move.any(0)
        if is_fixed.sum() == before or is_fixed[is_stuck].all():
            return is_fixed
