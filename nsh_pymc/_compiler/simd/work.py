"""The time of the arithmetic in compiled code, in units of reading one number of the data.

It is a count and not a timing, so that whatever warm-up decides by it repeats with the seed.
"""

from collections.abc import Sequence

from nsh_pymc._compiler.simd.nodes import ELEMENTWISE, SPECIAL, TESTS, Node, in_order

# For each element: an operation that takes one vector instruction; a polynomial; a call to a library.
_SIMPLE, _SERIES, _CALL = 0.1, 2.5, 60.0
_MULTIPLY_ADD = 0.15  # In BLAS, on matrices of a hundred rows or so.
_INDEXED = 1.5  # An element that is gathered or scattered.
_IS_SIMPLE = {*TESTS, "add", "sub", "mul", "exact_mul", "neg", "abs", "select"}
_CUBIC = {
    "cholesky": 1 / 2,
    "cholesky_pullback": 1.0,
    "lu": 1.0,
    "eigh": 10.0,
}  # Times the order cubed, at the speed of a product.


def _of_node(node: Node) -> float:
    match node.op:
        case "matmul":
            return _MULTIPLY_ADD * node.size * node.extra.inner
        case "solve" | "lu_solve":
            return _MULTIPLY_ADD * node.size * node.extra.order
        case op if op in _CUBIC:
            return _MULTIPLY_ADD * _CUBIC[node.op] * node.args[0].size ** 1.5
        case "recurrence" | "loop":  # Even a single number takes a whole instruction.
            return node.extra.length * max(arithmetic(node.extra.updates), len(in_order(node.extra.updates)))
        case "gather" | "take":
            return _INDEXED * node.size
        case "scatter" | "put":
            return _INDEXED * node.args[0].size
        case op if op in ELEMENTWISE:
            is_call = op in SPECIAL and op not in ("erfcx", "digamma")
            return node.size * (_SIMPLE if op in _IS_SIMPLE else _CALL if is_call else _SERIES)
    return 0.0


def arithmetic(roots: Sequence[Node]) -> float:
    return sum(map(_of_node, in_order(roots)))
