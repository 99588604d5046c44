"""Sums of squares of linear functions of the data, reduced to sufficient statistics.

With A = QR, the sum ‖Aθ‖² equals ‖Rθ‖², and R has only as many rows as A has columns. The observations are
one of those columns. Unlike AᵀA, R does not square the condition number, and a small residual is not the
difference of large sums (Golub and Van Loan 2013, section 5.3).
"""

from functools import partial
from operator import getitem
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf

from nsh_pymc._compiler.simd.dense import Product, matmul
from nsh_pymc._compiler.simd.known import Data
from nsh_pymc._compiler.simd.nodes import Graph, Node

_BLOCK_ROWS = 4096  # The factorisation takes this many rows at a time, which stay in the processor's cache.
_LEAST_SAVING = 2  # Collapse only if that divides the number of rows by more than this.


type _Form = dict[Node, Node]
"""A sum of products, as the second factor by the first."""


def _merge(a: _Form, b: _Form) -> _Form:
    return a | {key: a[key] + value if key in a else value for key, value in b.items()}


def _terms(node: Node, seen: dict[Node, _Form]) -> _Form:
    """`node` as a sum of vectors, or the constant 1, each times a scalar."""
    if node not in seen:
        one, args = node.graph.const(1), node.args
        if node.size == 1:
            seen[node] = {one: node}
        elif node.op in ("add", "sub"):
            seen[node] = _merge(
                _terms(args[0], seen), _times(_terms(args[1], seen), 1 if node.op == "add" else -1)
            )
        elif node.op == "neg":
            seen[node] = _times(_terms(args[0], seen), -1)
        elif node.op == "mul" and min(a.size for a in args) == 1:
            scalar, vector = sorted(args, key=lambda a: a.size)
            seen[node] = _times(_terms(vector, seen), scalar)
        elif node.op == "mul" and args[0].op == "data":
            seen[node] = {}
            for vector, scalar in _terms(args[1], seen).items():
                weight, rest = _weighted(vector)
                seen[node] = _merge(seen[node], {args[0] * weight * rest: scalar})
        else:
            seen[node] = {node: one}
    return seen[node]


def _times(form: _Form, scalar: Node | float) -> _Form:
    return {key: value * scalar for key, value in form.items()}


def _weighted(node: Node) -> tuple[Node, Node]:
    """`node` as data times the rest."""
    one = node.graph.const(1)
    if node.op == "mul" and node.args[0].op == "data":
        return node.args[0], node.args[1]
    return (node, one) if node.is_known else (one, node)


def total(node: Node, count: int) -> Node:
    """As `Graph.sum`, but collapsing sums of squares."""
    graph = node.graph
    if node.op == "select" and node.args[0].size == 1:
        return node.args[0].select(*(total(branch, count) for branch in node.args[1:]))
    terms = [(*_weighted(vector), scalar) for vector, scalar in _terms(node, {}).items()]
    # Other sums stay whole, since their terms may be large and cancel row by row.
    if not all(rest.is_known or _is_square(rest) for _, rest, _ in terms):
        return graph.sum(node, count)
    result = graph.const(0)
    for weight, rest, scalar in terms:
        result += scalar * (
            graph.sum(weight, count) if rest.is_known else _squares(weight, rest.args[0], count)
        )
    return result


def _is_square(node: Node) -> bool:
    return node.op == "mul" and node.args[0] is node.args[1]


def _squares(weight: Node, root: Node, count: int) -> Node:
    """The sum of weight × root²."""
    graph = root.graph
    if root.op == "neg":
        return _squares(weight, root.args[0], count)
    if root.op == "mul" and min(a.size for a in root.args) == 1:
        scalar, vector = sorted(root.args, key=lambda a: a.size)
        return scalar * scalar * _squares(weight, vector, count)
    for sign in 1, -1:
        if graph.tape.holds(lambda w, sign=sign: np.min(sign * w) >= 0, weight.extra):
            if residuals := _collapse((sign * weight).apply("sqrt") * root, count):
                return sign * sum((graph.sum(r * r, size) for r, size in residuals), graph.const(0))
            break
    return graph.sum(weight * (root * root), count)


class _Columns(NamedTuple):
    """Data, and what multiplies it: one coefficient for each group, a scalar, or a vector for a matrix."""

    data: Data
    coefficient: Node
    width: int = 1


def _collapse(root: Node, count: int) -> list[tuple[Node, int]] | None:
    """Shorter vectors, and their sizes, whose squares have the same sum as those of `root`."""
    graph, tape = root.graph, root.graph.tape
    grouped: list[_Columns] = []
    shared: list[_Columns] = []
    index, groups = None, 0
    for vector, scalar in _terms(root, {}).items():
        weight, rest = _weighted(vector)
        if rest.is_known:
            shared.append(_Columns(weight.extra, scalar))
        elif rest.op == "gather" and (not groups or (rest.extra is index and rest.args[0].size == groups)):
            index, groups = rest.extra, rest.args[0].size
            # A group with no rows has a row of zeros in R, but its coefficient may be NaN.
            has_rows = graph.data(tape.compute(lambda i, n=groups: np.bincount(i, minlength=n) > 0, index))
            grouped.append(_Columns(weight.extra, scalar * has_rows.select(rest.args[0], 0)))
        elif rest.op == "matmul" and rest.args[0].op == "data" and rest.extra.columns == 1:
            matrix = tape.compute(partial(_scaled_rows, count), rest.args[0].extra, weight.extra)
            shared.append(_Columns(matrix, scalar * rest.args[1], rest.extra.inner))
        else:
            return None
    width, data = sum(part.width for part in shared), [part.data for part in grouped + shared]
    if count <= _LEAST_SAVING * (len(grouped) * groups + width):
        return None
    if not tape.holds(lambda *arrays: all(np.isfinite(a).all() for a in arrays), *data):
        return None
    factor = tape.compute(partial(_factorise, count, len(grouped), groups), index, *data)
    residuals, start = [], 0
    for level, size in enumerate([groups] * len(grouped) + [width] * bool(width)):
        rows, start = slice(start, start + size), start + size
        residuals.append((_combine(graph, factor, rows, grouped + shared, level), size))
    return residuals


def _scaled_rows(count: int, matrix: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return matrix.reshape(count, -1) * np.reshape(weight, (-1, 1))


def _combine(graph: Graph, factor: Data, rows: slice, parts: list[_Columns], first: int) -> Node:
    """Some rows of Rθ. The parts before `first` are zero there."""
    result, start = graph.const(0), first
    for _, coefficient, width in parts[first:]:
        block = graph.data(graph.tape.compute(getitem, factor, (rows, slice(start, start + width))))
        product = Product(rows.stop - rows.start, width, 1)
        result += block * coefficient if width == 1 else matmul(block, coefficient, product)
        start += width
    return result


def _factorise(count: int, levels: int, groups: int, index: np.ndarray, *data: np.ndarray) -> np.ndarray:
    """R: one row a group for each of the first `levels` columns, then a triangle for the other columns.

    The grouped columns are projected out within each group, by modified Gram-Schmidt.
    """
    blocks = [a if np.ndim(a) == 2 else np.broadcast_to(a, count)[:, None] for a in data]
    width = sum(block.shape[1] for block in blocks)
    factor = np.zeros((levels * groups + width - levels, width))
    if levels:
        columns = np.hstack(blocks).T.copy()
        for level in range(levels):
            rows = factor[level * groups : (level + 1) * groups]
            rows[:, level] = norm = np.sqrt(np.bincount(index, columns[level] ** 2, groups))
            unit = columns[level] / np.where(norm > 0, norm, 1)[index]
            for later in range(level + 1, width):
                rows[:, later] = np.bincount(index, unit * columns[later], groups)
                columns[later] -= unit * rows[index, later]
        blocks = [columns[levels:].T]
    triangle = factor[levels * groups :, levels:]
    for start in range(0, count * (width > levels), _BLOCK_ROWS):
        stacked = np.vstack([triangle, np.hstack([block[start : start + _BLOCK_ROWS] for block in blocks])])
        triangle[:] = np.triu(dgeqrf(stacked, lwork=64 * width)[0][: len(triangle)])
    return factor
