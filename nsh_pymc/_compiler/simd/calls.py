"""Code for the nodes that are not elementwise loops: they read whole arrays from memory, and write one."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from nsh_pymc._compiler.simd.elementwise import elementwise, number
from nsh_pymc._compiler.simd.ir import Code, Value
from nsh_pymc._compiler.simd.machine import Processor, symbol
from nsh_pymc._compiler.simd.memory import Memory
from nsh_pymc._compiler.simd.nodes import Node, in_order


class Writer(Protocol):
    code: Code
    memory: Memory
    processor: Processor

    def pointer(self, node: Node) -> Value: ...

    def scalar(self, root: Node) -> Value: ...


def copy(writer: Writer, parts: Sequence[Node], place: Value) -> None:
    code = writer.code
    for part in parts:
        length = writer.memory.length(part.size)
        if part.size == 1:
            place.store(number(writer.scalar(part)))
        else:
            is_volatile = code.constant([0], "i1")
            code.call("llvm.memcpy.p0.p0.i64", None, place, writer.pointer(part), length * 8, is_volatile)
        place = place.offset(length)


def _cumsum(writer: Writer, node: Node) -> None:
    code, source, place = writer.code, writer.pointer(node.args[0]), writer.pointer(node)
    stop, total = writer.memory.length(node.size), code.variable(code.constant([0], "double"))
    with code.count(stop, 1) as iteration:
        i = stop - 1 - iteration if node.extra else iteration
        total.store(total.load() + source.offset(i).load())
        place.offset(i).store(total.load())


def _recurrence(writer: Writer, node: Node) -> None:
    code, step = writer.code, node.extra
    sources = [writer.pointer(a) if a.size > 1 else number(writer.scalar(a)) for a in node.args]
    state = [code.variable(first) for first in sources[: len(step.state)]]
    stop = writer.memory.length(step.length)
    paths = [writer.pointer(node).offset((stop + 1) * part) for part in range(len(state))]
    for path, variable in zip(paths, state, strict=True):
        path.offset(stop if step.backwards else 0).store(variable.load())
    with code.count(stop, 1) as iteration:
        i = stop - 1 - iteration if step.backwards else iteration
        values = {hole: variable.load() for hole, variable in zip(step.state, state, strict=True)}
        for hole, source in zip(step.inputs, sources[len(state) :], strict=True):
            values[hole] = source.offset(i).load() if source.kind == "ptr" else source
        for part in in_order(step.updates):
            if part.op == "const":
                values[part] = writer.memory.number(part.extra)
            elif part.op != "hole":
                values[part] = elementwise(part.op, [values[a] for a in part.args], writer.processor)
        for path, variable, update in zip(paths, state, step.updates, strict=True):
            variable.store(number(values[update]))
            path.offset(i if step.backwards else i + 1).store(number(values[update]))


def _fortran(writer: Writer, name: str, *arguments: Any) -> None:
    """Call BLAS or LAPACK, which take all by address. They read by columns, so see each matrix transposed."""
    code = writer.code

    def address(x: Any) -> Value:
        match x:
            case Node():
                return writer.pointer(x) if x.size > 1 else code.variable(number(writer.scalar(x)))
            case str():
                return code.variable(code.constant([ord(x)], "i8"))
            case float():
                return code.variable(code.constant([x], "double"))
            case Value():
                return x
        return code.variable(writer.memory.length(x).convert("trunc", "i32"))

    code.call(symbol(name), None, *map(address, arguments))


def _matmul(writer: Writer, node: Node) -> None:
    (a, b), (m, k, n, (a_turned, b_turned)), place = node.args, node.extra, writer.pointer(node)
    if n == 1:
        form = ("N", m, k, 1.0, a, m) if a_turned else ("T", k, m, 1.0, a, k)
        _fortran(writer, "dgemv", *form, b, 1, 0.0, place, 1)
    else:
        factors = b, k if b_turned else n, a, m if a_turned else k
        _fortran(writer, "dgemm", "NT"[b_turned], "NT"[a_turned], n, m, k, 1.0, *factors, 0.0, place, n)


def _cholesky(writer: Writer, node: Node) -> None:
    code, place, order = writer.code, writer.pointer(node), node.extra
    failure = code.variable(code.constant([0], "i32"))
    copy(writer, node.args, place)
    _fortran(writer, "dpotrf", "U", order, place, order, failure)
    with code.when(failure.load("i32").ne(0)), code.count(writer.memory.length(node.size), 1) as i:
        place.offset(i).store(code.constant([float("nan")], "double"))


def _solve(writer: Writer, node: Node) -> None:
    (factor, rows), (count, order, transposed), place = node.args, node.extra, writer.pointer(node)
    copy(writer, [rows], place)
    form = "L", "U", "N" if transposed else "T", "N"
    _fortran(writer, "dtrsm", *form, order, count, 1.0, factor, order, place, order)


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "concat": lambda writer, node: copy(writer, node.args, writer.pointer(node)),
    "cumsum": _cumsum,
    "recurrence": _recurrence,
    "matmul": _matmul,
    "cholesky": _cholesky,
    "solve": _solve,
}
