"""A sparse factor for effects that are all coupled, as the coefficients of a Gaussian process are.

Their precision is dense, but the data inform only a few of their combinations. If the effects that are most
tightly pinned by the others are eliminated first, nearly every entry of the factor is negligible. This is the
pivoted, incomplete Cholesky factor of Harbrecht, Peters and Schneider (2012).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nsh_pymc._transport.sparse.pattern import Pattern, pattern_of
from nsh_pymc._transport.sparse.sparsity import NUDGE, Gradient

_LEAST_EIGENVALUE = 1e-9  # Of a matrix with a unit diagonal: about the error of its finite differences.
_NEGLIGIBLE = 1e-5  # An entry that removes less Fisher divergence repays its arithmetic in no model.
_OTHER_DIVERGENCE = 20.0  # What a good transport of many effects leaves in any case.


class Block(NamedTuple):
    """The coordinates of some coupled effects, and those of the global parameters."""

    places: np.ndarray
    others: np.ndarray


def _precision(gradient: Gradient, places: np.ndarray, sd: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Minus the Hessian in `places`, at one point."""
    nudged = np.tile(x, (len(places) + 1, 1))
    nudged[np.arange(len(places)) + 1, places] += NUDGE * sd[places]
    values = gradient(nudged)[:, places]
    columns = (values[0] - values[1:]) / (NUDGE * sd[places, None])
    return (columns + columns.T) / 2


def _root(precision: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor, with any negative curvature taken as positive."""
    factor, failure = linalg.lapack.dpotrf(precision, lower=True)
    if not failure:
        return factor
    unit = np.sqrt(np.abs(np.diag(precision)))
    values, vectors = np.linalg.eigh(precision / unit / unit[:, None])
    vectors *= unit[:, None]
    return np.linalg.cholesky(vectors * np.maximum(np.abs(values), _LEAST_EIGENVALUE) @ vectors.T)


def _entries(root: np.ndarray, pattern: Pattern) -> np.ndarray:
    entries = root[pattern.rows, pattern.columns]
    return np.append(1 / entries[: len(root)], entries[len(root) :])


def factor_at(
    gradient: Gradient, places: np.ndarray, pattern: Pattern, sd: np.ndarray, x: np.ndarray
) -> np.ndarray:
    return _entries(_root(_precision(gradient, places, sd, x)), pattern)


def _paying(root: np.ndarray, entry_cost: float) -> Pattern:
    """The entries of a factor, for effects of unit sd, that save more leapfrog steps than they cost.

    Leaving one out adds its square to the Fisher divergence, and steps grow as the fourth root of that.
    """
    rows, columns = np.nonzero(np.tril(root, -1) ** 2 > _NEGLIGIBLE)
    squares = root[rows, columns] ** 2
    order = np.argsort(squares)
    left_out = np.append(0, np.cumsum(squares[order]))
    time = 1 + entry_cost * np.arange(len(order), -1, -1)
    kept = order[np.argmin(time * (_OTHER_DIVERGENCE + left_out) ** 0.25) :]
    return pattern_of(len(root), rows[kept], columns[kept])


def factor(
    gradient: Gradient, places: np.ndarray, sd: np.ndarray, x: np.ndarray, entry_cost: float
) -> tuple[np.ndarray, Pattern, np.ndarray]:
    """The effects in their order of elimination, and the pattern and entries of their factor at a point.

    Each entry adds the share `entry_cost` to the time of a leapfrog step.
    """
    root = _root(_precision(gradient, places, sd, x))
    marginal = np.linalg.norm(linalg.lapack.dtrtri(root, lower=True)[0], axis=0)
    root *= marginal[:, None]
    root, order, rank, _ = linalg.lapack.dpstrf(root @ root.T, lower=True)
    if rank < len(places):
        raise np.linalg.LinAlgError
    pattern = _paying(root, entry_cost)
    return places[order - 1], pattern, _entries(root / marginal[order - 1, None], pattern)
