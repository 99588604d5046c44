"""Where a sparse Cholesky factor has entries, and the order of elimination that keeps them few."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu

_GROUNDING = 1e-9  # Makes a Laplacian definite, by so little that no entry of its factor decays to zero.


class Pattern(NamedTuple):
    """The `rows` and `columns` of a lower triangle's entries: the diagonal, then the rest column by column.

    Below the diagonal, column j has the entries from ``begins[j]`` to ``ends[j]``. Left of it, row j has
    those in ``by_row[row_begins[j]:row_ends[j]]``. All are unsigned, which spares Numba a test at each use.
    """

    rows: np.ndarray
    columns: np.ndarray
    begins: np.ndarray
    ends: np.ndarray
    by_row: np.ndarray
    row_begins: np.ndarray
    row_ends: np.ndarray

    def find(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """The entries that hold these elements of a symmetric matrix."""
        n, row, column = len(self.begins), np.maximum(i, j), np.minimum(i, j)
        keys = (self.columns[n:] * n + self.rows[n:]).astype(int)
        return np.where(row == column, row, n + np.searchsorted(keys, column * n + row))

    def symmetric(self, values: np.ndarray) -> sparse.csr_array:
        n = len(self.begins)
        lower = sparse.csr_array((values, (self.rows.astype(int), self.columns.astype(int))), shape=(n, n))
        return lower + lower.T - sparse.diags_array(values[:n])

    @property
    def updates(self) -> float:
        """The multiplications that one factorisation takes."""
        counts = (self.ends - self.begins).astype(float)
        return float(counts @ (counts + 1) / 2)


def pattern_of(n: int, rows: np.ndarray, columns: np.ndarray) -> Pattern:
    """Of a factor with these distinct entries below its diagonal, which must include all that fill in."""
    order = np.lexsort((rows, columns))
    rows, columns, diagonal = rows[order], columns[order], np.arange(n)
    starts, row_starts = (np.append(0, np.bincount(own, minlength=n).cumsum()) for own in (columns, rows))
    parts = (
        np.append(diagonal, rows),
        np.append(diagonal, columns),
        n + starts[:-1],
        n + starts[1:],
        n + np.argsort(rows, kind="stable"),
        row_starts[:-1],
        row_starts[1:],
    )
    return Pattern._make(part.astype(np.uint64) for part in parts)


def ordered(links: sparse.sparray) -> tuple[np.ndarray, Pattern]:
    """Each row's place in a minimum-degree order (Liu 1985), and the factor's pattern in that order.

    SuperLU finds both by factoring the graph's Laplacian, in which no entry can cancel.
    """
    n = links.shape[0]
    matrix = laplacian(((links + links.T) != 0).astype(float)) + _GROUNDING * sparse.eye_array(n)
    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    rows, columns = (own.astype(int) for own in sparse.tril(factors.L, -1).nonzero())
    # Leaves first: neighbours in that order seldom wait for each other, so a processor works on several.
    parents, heights = np.full(n, n), [0] * (n + 1)
    np.minimum.at(parents, columns, rows)
    for j, parent in enumerate(parents.tolist()):
        heights[parent] = max(heights[parent], heights[j] + 1)
    place = np.argsort(np.argsort(heights[:n], kind="stable"))
    return place[factors.perm_c], pattern_of(n, place[rows], place[columns])
