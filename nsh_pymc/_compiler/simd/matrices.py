"""PyTensor's linear algebra, in terms of `linalg` and `dense`."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
from pytensor.graph.op import Op
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.decomposition.eigen import Eigh, Eigvalsh
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.math import Dot
from scipy.sparse import issparse

from nsh_pymc._compiler.simd import dense, linalg
from nsh_pymc._compiler.simd.known import Unsupported, value_of
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.tensors import Array, Tensor, Tensors, shape_of

type Rule = Callable[..., Array | list[Array]]


def _order(matrix: Array) -> int:
    rows, columns = shape_of(matrix)
    if not 0 < rows == columns:
        raise Unsupported("a matrix that is empty, or not square")
    return rows


def _symmetric(tensors: Tensors, a: Array, lower: bool) -> Array:
    """The matrix that one triangle stands for."""
    i, j = np.sort(np.indices(shape_of(a)), axis=0)
    return tensors.at(a, (j, i) if lower else (i, j))


def _cholesky(tensors: Tensors, op: Cholesky, a: Array) -> Array:
    if op.lower:
        return linalg.cholesky(tensors, a)
    return linalg.transpose(tensors, linalg.cholesky(tensors, linalg.transpose(tensors, a)))


def _for_any_right_side(solve: Callable[..., Array]) -> Rule:
    """Extend a rule from matrices b (..., n, k) to vectors (..., n)."""

    def rule(tensors: Tensors, op: Solve, a: Array, b: Array) -> Array:
        if op.b_ndim == 2:
            return solve(tensors, op, a, b)
        solution = solve(tensors, op, a, tensors.reshape(b, (*shape_of(b), 1)))
        return tensors.reshape(solution, shape_of(solution)[:-1])

    return rule


def _triangular_solve(tensors: Tensors, op: SolveTriangular, a: Array, b: Array) -> Array:
    return linalg.solve(tensors, a, b, op.lower, op.unit_diagonal)


def _cholesky_solve(tensors: Tensors, op: CholeskySolve | Solve, factor: Array, b: Array) -> Array:
    """(LLᵀ)⁻¹ b."""
    low = factor if op.lower else linalg.transpose(tensors, factor)
    return linalg.solve(tensors, linalg.transpose(tensors, low), linalg.solve(tensors, low, b, True), False)


def _solve(tensors: Tensors, op: Solve, a: Array, b: Array) -> Array:
    if op.assume_a == "pos" and isinstance(a, Tensor):
        return _cholesky_solve(tensors, op, _cholesky(tensors, Cholesky(lower=op.lower), a), b)
    if op.assume_a in ("tridiagonal", "banded"):
        raise Unsupported(str(op))
    return _lu_solve(tensors, a if op.assume_a == "gen" else _symmetric(tensors, a, op.lower), b)


def _lu_solve(tensors: Tensors, a: Array, b: Array) -> Array:
    order, sides = shape_of(b)
    if order != _order(a) or not sides:
        raise Unsupported("a system whose shapes do not match")
    if not isinstance(a, Tensor) and tensors.tape.holds(lambda a: np.isfinite(np.linalg.slogdet(a)[1]), a):
        return linalg.dot(tensors, tensors.tape.compute(lambda a: np.linalg.inv(a.astype(float)), a), b)
    rows = dense.lu_solve(
        tensors.flat(a), tensors.flat(linalg.transpose(tensors, b)), dense.System(sides, order)
    )
    return linalg.transpose(tensors, Tensor((sides, order), rows))


def _determinant(tensors: Tensors, op: Det | SLogDet, a: Array) -> Array | list[Array]:
    sign, log = dense.log_determinant(tensors.flat(a), _order(a))
    return Tensor((), sign * log.apply("exp")) if isinstance(op, Det) else [Tensor((), sign), Tensor((), log)]


def _eigh(tensors: Tensors, op: Eigh | Eigvalsh, a: Array, *others: Array) -> Array | list[Array]:
    if others or (isinstance(op, Eigh) and op.driver != "evr"):
        raise Unsupported(str(op))
    n = _order(a)
    both = Tensor((n + 1, n), dense.eigh(tensors.flat(_symmetric(tensors, a, op.lower)), n, op.lower))
    values, vectors = tensors.at(both, 0), linalg.transpose(tensors, tensors.at(both, slice(1, None)))
    return [values, vectors] if isinstance(op, Eigh) else values


def is_sparse_dot(op: Op) -> bool:
    """By name, since importing PyTensor's sparse package would add its rewrites to every user's graphs."""
    return type(op).__module__ == "pytensor.sparse.math" and type(op).__name__ in ("Dot", "StructuredDot")


def sparse_dot(tensors: Tensors, a: Array, b: Array) -> Array:
    """One factor is sparse data, and the other a dense vector or matrix."""
    if issparse(value_of(a)):
        return _sparse_times(tensors, a, b)
    transposed = partial(tensors.rearrange, lambda array: array.T)
    return transposed([_sparse_times(tensors, transposed([b]), transposed([a]))])


def _sparse_times(tensors: Tensors, a: Array, b: Array) -> Array:
    """Each entry aᵢⱼ adds aᵢⱼ bⱼ to row i."""
    (rows, inner), (length, *rest) = shape_of(a), shape_of(b)
    if inner != length:
        raise ValueError(f"Cannot multiply matrices of shapes {shape_of(a)} and {shape_of(b)}.")
    compute, width = tensors.tape.compute, prod(rest)
    entries = compute(lambda a: a.tocoo().data[:, None], a)
    if not prod(shape_of(entries)) * width:
        return np.zeros((rows, *rest))
    factors = tensors.at(tensors.reshape(b, (length, width)), compute(lambda a: a.tocoo().col, a))
    terms = tensors.flat(tensors.map(Node.__mul__, entries, factors))
    index = tensors.graph.index(compute(lambda a: a.tocoo().row[:, None] * width + np.arange(width), a))
    return Tensor((rows, *rest), tensors.graph.scatter(terms, index, rows * width))


BATCHED: dict[type, Rule] = {
    Dot: lambda tensors, op, a, b: linalg.dot(tensors, a, b),
    Cholesky: _cholesky,
    SolveTriangular: _for_any_right_side(_triangular_solve),
    CholeskySolve: _for_any_right_side(_cholesky_solve),
}
"""The rules that also take leading axes, if the matrices are small."""
RULES: dict[type, Rule] = {
    **BATCHED,
    Solve: _for_any_right_side(_solve),
    MatrixInverse: lambda tensors, op, a: _lu_solve(tensors, a, np.eye(_order(a))),
    **dict.fromkeys([Det, SLogDet], _determinant),
    **dict.fromkeys([Eigh, Eigvalsh], _eigh),
}
