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
    """Right-hand `sides`, as rows, for a matrix or its transpose."""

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
    """For A = LLᵀ, (n, n): Ā in the lower triangle, from L̄ in that."""
    order = factor.extra
    doubled = factor.graph.make("cholesky_pullback", [factor, _lower(adjoint, order)], factor.size, order)
    return factor.graph.data(1 - np.eye(order) / 2) * doubled


def _transposed(matrix: Node, order: int) -> Node:
    return matrix.graph.gather(matrix, matrix.graph.index(np.arange(order**2).reshape(order, order).T))


def _lu(matrix: Node, order: int) -> Node:
    """LAPACK's two triangles (order²), its pivots (order), and the sign of the determinant (1)."""
    return matrix.graph.make("lu", [matrix.graph.spread(matrix, order**2)], order**2 + order + 1, order)


def lu_solve(matrix: Node, rows: Node, system: System) -> Node:
    """For any square matrix. That is an argument only so that it gets the gradient, in its factors' place."""
    graph, size = matrix.graph, system.sides * system.order
    given = graph.spread(matrix, system.order**2), graph.spread(rows, size), _lu(matrix, system.order)
    return graph.make("lu_solve", given, size, system)


def lu_solve_pullback(node: Node, adjoint: Node) -> tuple[Node, Node]:
    """For X = A⁻¹B, of shape (order, sides): Ā = −B̄ Xᵀ, and B̄ = A⁻ᵀ X̄."""
    sides, order, _ = node.extra
    rows = lu_solve(node.args[0], adjoint, System(sides, order, transposed=True))
    return -matmul(rows, node, Product(order, sides, order, (True, False))), rows


def log_determinant(matrix: Node, order: int) -> tuple[Node, Node]:
    """The sign of det A, and log |det A|, whose gradient is A⁻ᵀ."""
    graph, factors = matrix.graph, _lu(matrix, order)
    diagonal = graph.gather(factors, graph.index(np.arange(order) * (order + 1)))
    value = graph.sum(diagonal.apply("abs").apply("log"), order)
    gradient = lu_solve(matrix, graph.data(np.eye(order)), System(order, order))
    sign = value.apply("eq", -np.inf).select(0, graph.slice(factors, factors.size - 1, 1))
    return sign, graph.alias(value, (graph.spread(matrix, order**2), gradient))


def eigh(matrix: Node, order: int, lower: bool) -> Node:
    """The eigenvalues (order), then the eigenvectors as rows, from one triangle of a symmetric matrix."""
    graph, whole = matrix.graph, matrix.graph.spread(matrix, order**2)
    nan_or_zero = graph.alias(graph.sum(whole - whole, order**2))
    finite = nan_or_zero.apply("eq", 0).select(whole, 0)  # LAPACK may never return from any other.
    return graph.make("eigh", [finite], order + order**2, (order, lower)) + nan_or_zero


def eigh_pullback(node: Node, adjoint: Node) -> Node:
    """For A = V diag(w) Vᵀ, (n, n): Ā = V M Vᵀ, with Mᵢᵢ = w̄ᵢ, Mᵢⱼ = (Cᵢⱼ − Cⱼᵢ) / 2(wⱼ − wᵢ) and C = VᵀV̄.

    That is the symmetric part of the result in Giles (2008), "An extended collection of matrix derivative
    results for forward and reverse mode algorithmic differentiation". Between eigenvalues that are equal to
    rounding, as most of a smooth kernel's are, the quotient is only noise. Mᵢⱼ is then 0, which is right as
    long as a change of the parameters keeps them equal.
    """
    graph, (n, _) = node.graph, node.extra
    values, vectors = graph.slice(node, 0, n), graph.slice(node, n, n * n)
    i, j = map(graph.index, np.indices((n, n)))
    overlaps = matmul(vectors, graph.slice(adjoint, n, n * n), Product(n, n, n, (False, True)))
    gaps = graph.gather(values, j) - graph.gather(values, i)
    rounding = graph.sum(values * values, n).apply("sqrt") * (n * np.finfo(float).eps)
    mixing = (gaps.apply("abs") <= rounding).select(0, (overlaps - _transposed(overlaps, n)) / (2 * gaps))
    inner = graph.data(np.eye(n)).select(graph.gather(graph.slice(adjoint, 0, n), i), mixing)
    return matmul(matmul(vectors, inner, Product(n, n, n, (True, False))), vectors, Product(n, n, n))
