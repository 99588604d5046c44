"""The sparse Cholesky factor L, its derivative and its solves, for use inside a compiled density.

A factor is a vector with the entries of a `Pattern`. Its diagonal holds reciprocals, so no solve divides.
"""

import numpy as np

from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._transport.sparse.pattern import Pattern

_LEAST_PIVOT = 1e-12  # Of a matrix with a unit diagonal: a little above the rounding of a long sum.
# Fewer consecutive rows would not repay a vector loop. Both are unsigned, as a pattern's numbers are.
_LEAST_RUN, _ONE = np.uint64(16), np.uint64(1)


@kernel
def factorise(pattern: Pattern, values: np.ndarray, column: np.ndarray, added: np.ndarray) -> None:
    """In place, by the left-looking method. `column` is scratch space. An indefinite matrix gives NaN.

    Unless it is empty, `added` receives what makes a matrix of unit diagonal definite, and the factor is that
    of their sum (Gill, Murray and Wright 1981).
    """
    rows, columns, begins, ends, by_row, row_begins, row_ends = pattern
    for j in range(begins.size):
        column[j] = values[j]
        for q in range(begins[j], ends[j]):
            column[rows[q]] = values[q]
        for r in range(row_begins[j], row_ends[j]):
            first = by_row[r]
            weight = values[first]
            for q in range(first, ends[columns[first]]):
                column[rows[q]] -= weight * values[q]
        pivot = column[j]
        if added.size:
            pivot = max(abs(pivot), _LEAST_PIVOT)
            for q in range(begins[j], ends[j]):
                pivot = max(pivot, column[rows[q]] ** 2)
            added[j] = pivot - column[j]
        values[j] = reciprocal = 1 / np.sqrt(pivot)
        for q in range(begins[j], ends[j]):
            values[q] = column[rows[q]] * reciprocal


@kernel
def factorise_backward(pattern: Pattern, factor: np.ndarray, bar: np.ndarray, column: np.ndarray) -> None:
    """Turn derivatives in the entries of L into those in the matrix's lower triangle (Smith 1995)."""
    rows, columns, begins, ends, by_row, row_begins, row_ends = pattern
    for j in range(begins.size - 1, -1, -1):
        pivot_bar = bar[j]
        for q in range(begins[j], ends[j]):
            column[rows[q]] = bar[q] = bar[q] * factor[j]
            pivot_bar -= bar[q] * factor[q]
        column[j] = bar[j] = pivot_bar * factor[j] / 2
        for r in range(row_begins[j], row_ends[j]):
            first = by_row[r]
            weight, weight_bar = factor[first], 0.0
            for q in range(first, ends[columns[first]]):
                bar[q] -= weight * column[rows[q]]
                weight_bar += factor[q] * column[rows[q]]
            bar[first] -= weight_bar


@kernel
def _is_run(pattern: Pattern, begin: int, end: int) -> bool | np.bool:
    """Whether a column's rows are many and consecutive, as in a dense block, so that it needs no index."""
    return end > begin + _LEAST_RUN and pattern.rows[end - _ONE] + begin + _ONE == pattern.rows[begin] + end


@kernel
def solve(pattern: Pattern, factor: np.ndarray, v: np.ndarray) -> None:
    """``v = L⁻¹ v``."""
    for j in range(pattern.begins.size):
        v[j] = value = v[j] * factor[j]
        begin, end = pattern.begins[j], pattern.ends[j]
        if _is_run(pattern, begin, end):
            first = pattern.rows[begin]
            for k in range(end - begin):
                v[first + k] -= factor[begin + k] * value
        else:
            for q in range(begin, end):
                v[pattern.rows[q]] -= factor[q] * value


@kernel
def solve_transposed(pattern: Pattern, factor: np.ndarray, v: np.ndarray) -> None:
    """``v = L'⁻¹ v``."""
    for j in range(pattern.begins.size - 1, -1, -1):
        rest, begin, end = v[j], pattern.begins[j], pattern.ends[j]
        if _is_run(pattern, begin, end):
            first = pattern.rows[begin]
            for k in range(end - begin):
                rest -= factor[begin + k] * v[first + k]
        else:
            for q in range(begin, end):
                rest -= factor[q] * v[pattern.rows[q]]
        v[j] = rest * factor[j]


@kernel
def outer_product(pattern: Pattern, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """The entries of ``a b'`` below the diagonal."""
    for j in range(pattern.begins.size):
        value, begin, end = b[j], pattern.begins[j], pattern.ends[j]
        if _is_run(pattern, begin, end):
            first = pattern.rows[begin]
            for k in range(end - begin):
                out[begin + k] = a[first + k] * value
        else:
            for q in range(begin, end):
                out[q] = a[pattern.rows[q]] * value


@kernel
def multiply_transposed(pattern: Pattern, factor: np.ndarray, v: np.ndarray) -> None:
    """``v = L' v``."""
    for j in range(pattern.begins.size):
        total = v[j] / factor[j]
        for q in range(pattern.begins[j], pattern.ends[j]):
            total += factor[q] * v[pattern.rows[q]]
        v[j] = total


@jit
def _factor_of(pattern: Pattern, values: np.ndarray, added: np.ndarray) -> np.ndarray:
    factor = values.copy()
    factorise(pattern, factor, np.empty(pattern.begins.size), added)
    return factor


def factor_of(pattern: Pattern, values: np.ndarray) -> np.ndarray:
    return _factor_of(pattern, values, np.empty(0))


def semidefinite(pattern: Pattern, values: np.ndarray) -> np.ndarray:
    """A measured matrix, changed only where it has negative curvature, and by little if that is rounding."""
    n = len(pattern.begins)
    root = np.sqrt(np.maximum(values[:n], 0))
    units = root[pattern.rows] * root[pattern.columns]
    scaled = np.clip(np.divide(values, units, np.zeros_like(units), where=units > 0), -1, 1)
    scaled[:n] = 1
    _factor_of(pattern, scaled, added := np.empty(n))
    scaled[:n] += added
    return scaled * units


@jit
def greedy_colours(starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A colour for each row of a compressed sparse matrix, which no row within two links of it shares."""
    n = starts.size - 1
    colours, last_seen_by = np.full(n, n), np.full(n + 1, -1)
    for i in range(n):
        for j in neighbours[starts[i] : starts[i + 1]]:
            for k in neighbours[starts[j] : starts[j + 1]]:
                last_seen_by[colours[k]] = i
        colours[i] = 0
        while last_seen_by[colours[i]] == i:
            colours[i] += 1
    return colours
