"""Matrix products and factorisations. Small ones are written out in scalars. Leading axes broadcast."""

from functools import partial, reduce
from math import prod

import numpy as np
from scipy.linalg import solve_triangular

from nsh_pymc._compiler.simd import dense
from nsh_pymc._compiler.simd.dense import Product, matmul
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.tensors import SHORT, Array, Tensor, Tensors, shape_of

_MAX_FUSED_COLUMNS = 32  # A design up to this wide is read in the likelihood's loop; BLAS takes the rest.
_MAX_ORDER = 12  # The code for a factorisation grows as the cube of this; LAPACK takes the rest.


def _inner_product(*factors: Node) -> Node:
    half = len(factors) // 2
    return reduce(Node.__add__, map(Node.__mul__, factors[:half], factors[half:]))


def dot(tensors: Tensors, a: Array, b: Array) -> Array:
    """a (..., rows, inner) times b (..., inner, columns)."""
    (*a_batch, rows, inner), (*b_batch, length, columns) = shape_of(a), shape_of(b)
    if inner != length:
        raise ValueError(f"Cannot multiply matrices of shapes {shape_of(a)} and {shape_of(b)}.")
    shape = (*np.broadcast_shapes(tuple(a_batch), tuple(b_batch)), rows, columns)
    if not inner * prod(shape):
        return np.zeros(shape)
    if prod(shape) == 1:
        products = tensors.map(Node.__mul__, tensors.reshape(a, (inner,)), tensors.reshape(b, (inner,)))
        return tensors.reshape(tensors.sum(products), shape)
    is_batched = prod(shape[:-2]) > 1
    if inner <= _MAX_FUSED_COLUMNS and (
        is_batched or min(rows, columns) == 1 or inner * min(rows, columns) <= SHORT**2 / 2
    ):
        left = [tensors.at(a, (..., slice(k, k + 1))) for k in range(inner)]
        right = [tensors.at(b, (..., slice(k, k + 1), slice(None))) for k in range(inner)]
        return tensors.map(_inner_product, *left, *right)
    if is_batched:
        raise Unsupported("a batch of large matrix products")
    return Tensor(shape, matmul(tensors.flat(a), tensors.flat(b), Product(rows, inner, columns)))


def transpose(tensors: Tensors, a: Array) -> Array:
    return tensors.rearrange(np.matrix_transpose, [a])


def _order(matrix: Array) -> int:
    *_, rows, columns = shape_of(matrix)
    if not 0 < rows == columns <= _MAX_ORDER:
        raise Unsupported("a batch of large factorisations")
    return rows


def _is_one_large(matrix: Array) -> bool:
    *batch, rows, columns = shape_of(matrix)
    return rows == columns > _MAX_ORDER and prod(batch) == 1


def _less_products(first: Node, *factors: Node) -> Node:
    half = len(factors) // 2
    return reduce(Node.__sub__, map(Node.__mul__, factors[:half], factors[half:]), first)


def cholesky(tensors: Tensors, a: Array) -> Array:
    """The lower factor L of a = LLᵀ (..., n, n), from its lower triangle.

    Lⱼⱼ = √rⱼⱼ and Lᵢⱼ = rᵢⱼ / Lⱼⱼ, where rᵢⱼ = aᵢⱼ − Σₖ Lᵢₖ Lⱼₖ over k < j. It is NaN from the first rⱼⱼ that
    is not positive.
    """
    if _is_one_large(a):
        return Tensor(shape_of(a), dense.cholesky(tensors.flat(a), shape_of(a)[-1]))
    order = _order(a)
    factor: list[list[Array]] = [[np.zeros(())] * order for _ in range(order)]
    for j in range(order):
        for i in range(j, order):
            rest = tensors.map(_less_products, tensors.at(a, (..., i, j)), *factor[i][:j], *factor[j][:j])
            if i == j:
                factor[j][j] = tensors.map(
                    lambda x: x.graph.alias((x > 0).select(x, np.nan), (x, x.graph.const(1))).apply("sqrt"),
                    rest,
                )
            else:
                factor[i][j] = tensors.map(lambda x, pivot: x * (1 / pivot), rest, factor[j][j])
    return tensors.stack([tensors.stack(row, -1) for row in factor], -2)


def solve(tensors: Tensors, a: Array, b: Array, lower: bool, unit_diagonal: bool = False) -> Array:
    """a⁻¹b for a triangle a (..., n, n) and b (..., n, k), by substitution: xᵢ = (bᵢ − Σⱼ aᵢⱼ xⱼ) / aᵢᵢ."""
    shape = shape_of(a)
    if shape[-1] != shape_of(b)[-2]:
        raise ValueError(f"Cannot solve a system of shape {shape} for one of shape {shape_of(b)}.")
    if not isinstance(a, Tensor) and prod(shape[:-2]) == 1 and tensors.tape.holds(_is_regular, a):
        invert = partial(solve_triangular, b=np.eye(shape[-1]), lower=lower, unit_diagonal=unit_diagonal)
        inverse = tensors.tape.compute(lambda a: invert(a.reshape(shape[-2:])).reshape(shape), a)
        return dot(tensors, inverse, b)
    if _is_one_large(a) and not unit_diagonal and 0 not in shape_of(b):
        return _solve_large(tensors, a, b, lower)
    solved: dict[int, Array] = {}
    for i in range(_order(a))[:: 1 if lower else -1]:
        row = [tensors.at(a, (..., i, slice(k, k + 1))) for k in solved]
        rest = tensors.map(_less_products, tensors.at(b, (..., i, slice(None))), *row, *solved.values())
        pivot = np.ones(()) if unit_diagonal else tensors.at(a, (..., i, slice(i, i + 1)))
        solved[i] = tensors.map(lambda x, pivot: x * (1 / pivot), rest, pivot)
    return tensors.stack([solved[i] for i in sorted(solved)], -2)


def _solve_large(tensors: Tensors, a: Array, b: Array, lower: bool) -> Array:
    if not lower:  # With both axes reversed, an upper triangle is a lower one.
        back = slice(None, None, -1)
        a, b = tensors.at(a, (..., back, back)), tensors.at(b, (..., back, slice(None)))
        return tensors.at(_solve_large(tensors, a, b, True), (..., back, slice(None)))
    rows = transpose(tensors, b)
    *batch, order = np.broadcast_shapes((*shape_of(a)[:-2], 1, 1), shape_of(rows))
    shape, system = (*batch, order), dense.System(prod(batch), order)
    return transpose(tensors, Tensor(shape, dense.solve(tensors.flat(a), tensors.flat(rows), system)))


def _is_regular(a: np.ndarray) -> bool:
    return bool(a.size and np.isfinite(a).all() and np.diagonal(a, 0, -2, -1).all())
