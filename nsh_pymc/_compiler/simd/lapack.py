"""Code that calls BLAS and LAPACK, for the nodes of `dense`."""

from collections.abc import Callable

from nsh_pymc._compiler.simd.calls import Writer, copy, in_memory
from nsh_pymc._compiler.simd.ir import Value
from nsh_pymc._compiler.simd.nodes import Node
from nsh_pymc._compiler.simd.symbols import PREFIX

_EIGEN_WORK = 70  # Doubles a row for dsyevr: 6, and the largest block that LAPACK chooses.


def _fortran(writer: Writer, name: str, *arguments: Node | Value | str | float) -> None:
    """Call BLAS or LAPACK, which take all by address. They read by columns, so see each matrix transposed."""
    code = writer.code

    def address(x: Node | Value | str | float) -> Value:
        match x:
            case Node():
                return in_memory(writer, x)
            case str():
                return code.variable(code.constant([ord(x)], "i8"))
            case float():
                return code.variable(code.constant([x], "double"))
            case Value():
                return x
        return code.variable(writer.memory.length(int(x)).convert("trunc", "i32"))

    code.call(PREFIX + name, None, *map(address, arguments))


def _matmul(writer: Writer, node: Node) -> None:
    (a, b), (m, k, n, (a_transposed, b_transposed)), place = node.args, node.extra, writer.pointer(node)
    if n == 1:
        form = ("N", m, k, 1.0, a, m) if a_transposed else ("T", k, m, 1.0, a, k)
        _fortran(writer, "dgemv", *form, b, 1, 0.0, place, 1)
    else:
        factors = b, k if b_transposed else n, a, m if a_transposed else k
        _fortran(
            writer, "dgemm", "NT"[b_transposed], "NT"[a_transposed], n, m, k, 1.0, *factors, 0.0, place, n
        )


def _cholesky(writer: Writer, node: Node) -> None:
    code, place, order = writer.code, writer.pointer(node), node.extra
    failure = code.variable(code.constant([0], "i32"))
    copy(writer, node.args, place)
    _fortran(writer, "dpotrf", "U", order, place, order, failure)
    with code.when(failure.load("i32").ne(0)), code.count(writer.memory.length(node.size), 1) as i:
        place.offset(i).store(code.constant([float("nan")], "double"))


def _cholesky_pullback(writer: Writer, node: Node) -> None:
    """The factorisation run backwards, from its last column (Murray 2016, arXiv 1602.07527, section 3).

    It gives the symmetric M = Ā + Āᵀ in place of L̄. Below the diagonal, column j is m = (l̄ − M l) / Lⱼⱼ,
    and Mⱼⱼ = (L̄ⱼⱼ − m·l) / Lⱼⱼ. That takes a sixth of the arithmetic of the formula with two triangular
    solves.
    """
    code, order, n = writer.code, node.extra, writer.memory.length(node.extra)
    copy(writer, node.args[1:], writer.pointer(node))
    column, column_bar = (writer.memory.buffer(order) for _ in range(2))  # BLAS is slow on strided vectors.
    with code.count(n, 1) as below:
        pivot, bar = (writer.pointer(own).offset((n - 1 - below) * (n + 1)) for own in (node.args[0], node))
        reciprocal, total = 1 / pivot.load(), code.variable(bar.load())
        with code.when(below > 0):
            with code.count(below, 1) as i:
                column.offset(i).store(pivot.offset((i + 1) * n).load())
                column_bar.offset(i).store(bar.offset((i + 1) * n).load())
            size = code.variable(below.convert("trunc", "i32"))
            _fortran(
                writer, "dsymv", "U", size, -1.0, bar.offset(n + 1), order, column, 1, 1.0, column_bar, 1
            )
            with code.count(below, 1) as i:
                bar.offset((i + 1) * n).store(entry := column_bar.offset(i).load() * reciprocal)
                total.store(total.load() - entry * column.offset(i).load())
        bar.store(total.load() * reciprocal)


def _solve(writer: Writer, node: Node) -> None:
    (factor, rows), (count, order, transposed), place = node.args, node.extra, writer.pointer(node)
    copy(writer, [rows], place)
    form = "L", "U", "N" if transposed else "T", "N"
    _fortran(writer, "dtrsm", *form, order, count, 1.0, factor, order, place, order)


def _lu(writer: Writer, node: Node) -> None:
    code, place, order = writer.code, writer.pointer(node), node.extra
    pivots, stop = place.offset(writer.memory.length(order**2)), writer.memory.length(order)
    copy(writer, node.args, place)
    _fortran(writer, "dgetrf", order, order, place, order, pivots, 0)
    (sign := pivots.offset(stop)).store(code.constant([1], "double"))
    with code.count(stop, 1) as i:
        is_swapped = pivots.offset(i, "i32").load("i32").convert("sext", "i64").ne(i + 1)
        flips = is_swapped ^ (place.offset(i * (stop + 1)).load() < 0)
        sign.store(sign.load() * flips.select(-1, 1))


def _lu_solve(writer: Writer, node: Node) -> None:
    (_, rows, factors), (sides, order, transposed), place = node.args, node.extra, writer.pointer(node)
    pivots = writer.pointer(factors).offset(writer.memory.length(order**2))
    copy(writer, [rows], place)
    _fortran(
        writer, "dgetrs", "N" if transposed else "T", order, sides, factors, order, pivots, place, order, 0
    )


def _eigh(writer: Writer, node: Node) -> None:
    """By the routine that PyTensor uses, so that each eigenvector has the same sign."""
    (n, lower), values, buffer = node.extra, writer.pointer(node), writer.memory.buffer
    copy(writer, node.args, matrix := buffer(n * n))
    problem = "V", "A", "L" if lower else "U", n, matrix, n, 0.0, 0.0, 1, n, 0.0
    results = 0, values, values.offset(writer.memory.length(n)), n, buffer(n)
    _fortran(
        writer,
        "dsyevr",
        *problem,
        *results,
        buffer(_EIGEN_WORK * n),
        _EIGEN_WORK * n,
        buffer(5 * n),
        10 * n,
        0,
    )


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "matmul": _matmul,
    "cholesky": _cholesky,
    "cholesky_pullback": _cholesky_pullback,
    "solve": _solve,
    "lu": _lu,
    "lu_solve": _lu_solve,
    "eigh": _eigh,
}
