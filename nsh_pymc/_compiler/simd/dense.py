"""Matrices that BLAS and LAPACK work on, as nodes that hold them row by row; and their pullbacks."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._compiler.simd.nodes import Node


class Product(NamedTuple):
    """The shapes in a matrix product, (rows, inner) by (inner, columns), and which factors are transposed."""

    rows: int
    inner: int
    columns: int
    transposed: tuple[bool, bool] = (False, False)


class System(NamedTuple):
    """Right-hand `sides`, as rows, for a lower triangle or its transpose."""

    sides: int
    order: int
    transposed: bool = False


def matmul(a: Node, b: Node, product: Product) -> Node:
    graph, (rows, inner, columns, _) = a.graph, product
    factors = graph.spread(a, rows * inner), graph.spread(b, inner * columns)
    return graph.make("matmul", factors, rows * columns, product)


def _lower(matrix: Node, order: int) -> Node:
    return matrix.graph.data(np.tri(order)).select(matrix, 0)


def cholesky(matrix: Node, order: int) -> Node:
    """The lower factor, from the lower triangle; or NaN."""
    return matrix.graph.make("cholesky", [_lower(matrix, order)], order**2, order)


def solve(factor: Node, rows: Node, system: System) -> Node:
    graph, size = factor.graph, system.sides * system.order
    return graph.make(
        "solve", [graph.spread(factor, system.order**2), graph.spread(rows, size)], size, system
    )


def solve_pullback(node: Node, adjoint: Node) -> tuple[Node, Node]:
    """For X = L⁻¹B, of shape (order, sides): L̄ = −tril(B̄ Xᵀ), and B̄ = L⁻ᵀ X̄."""
    count, order, _ = node.extra
    rows = solve(node.args[0], adjoint, System(count, order, transposed=True))
    return _lower(-matmul(rows, node, Product(order, count, order, (True, False))), order), rows


def cholesky_pullback(factor: Node, adjoint: Node) -> Node:
    """For A = LLᵀ, (n, n): Ā = Φ(S + Sᵀ), with S = L⁻ᵀ Φ(LᵀL̄) L⁻¹.

    Φ takes the lower triangle and halves the diagonal (Murray 2016, "Differentiation of the Cholesky
    decomposition").
    """
    graph, order = factor.graph, factor.extra
    turned = graph.index(np.arange(order**2).reshape(order, order).T)
    half, system = graph.data(np.tri(order) - np.eye(order) / 2), System(order, order, transposed=True)
    inner = half * matmul(factor, _lower(adjoint, order), Product(order, order, order, (True, False)))
    both = solve(factor, graph.gather(solve(factor, inner, system), turned), system)
    return half * (both + graph.gather(both, turned))
