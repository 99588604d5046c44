"""Code for the nodes that are not elementwise loops: they read whole arrays from memory, and write one."""

from collections.abc import Callable, Sequence
from typing import Protocol

from nsh_pymc._compiler.simd.elementwise import elementwise, number
from nsh_pymc._compiler.simd.ir import Code, Value
from nsh_pymc._compiler.simd.machine import Processor
from nsh_pymc._compiler.simd.memory import Memory
from nsh_pymc._compiler.simd.nodes import Node, in_order


class Writer(Protocol):
    code: Code
    memory: Memory
    processor: Processor

    def pointer(self, node: Node) -> Value: ...

    def scalar(self, root: Node) -> Value: ...

    def compute(self, nodes: Sequence[Node]) -> None: ...

    def for_step(self, step: Value, places: dict[Node, Value]) -> "Writer": ...


def in_memory(writer: Writer, node: Node) -> Value:
    """Its address, even if it is a scalar."""
    return writer.pointer(node) if node.size > 1 else writer.code.variable(number(writer.scalar(node)))


def clear(writer: Writer, node: Node) -> None:
    code, size = writer.code, writer.memory.length(node.size) * 8
    zero, is_volatile = code.constant([0], "i8"), code.constant([0], "i1")
    code.call("llvm.memset.p0.i64", None, writer.pointer(node), zero, size, is_volatile)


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


def _loop(writer: Writer, node: Node) -> None:
    code, length, step = writer.code, writer.memory.length, node.extra
    state, steps = len(step.state), length(step.length)
    starts = [writer.pointer(node).offset(length(start)) for start in step.starts[:-1]]
    strides = [length(hole.size * (i < state - step.totals)) for i, hole in enumerate(step.state)]
    for first, start, stride in zip(node.args, starts, strides, strict=False):
        copy(writer, [first], start.offset(steps * stride) if step.backwards else start)
    given = {
        hole: (in_memory(writer, a), a.size) for hole, a in zip(step.inputs, node.args[state:], strict=True)
    }
    with code.count(steps, 1) as iteration:
        t = steps - 1 - iteration if step.backwards else iteration
        before, after = (t + 1, t) if step.backwards else (t, t + 1)
        places = {h: p.offset(t * length(h.size)) if size > h.size else p for h, (p, size) in given.items()}
        places |= {h: p.offset(before * s) for h, p, s in zip(step.state, starts, strides, strict=True)}
        inner = writer.for_step(t, places)
        inner.compute(step.updates)
        for update, start, stride in zip(step.updates, starts, strides, strict=True):
            copy(inner, [update], start.offset(after * stride))


def _indexed(writer: Writer, node: Node) -> None:
    """A position is in range unless it is NaN, which counts as 0."""
    code, place, is_put = writer.code, writer.pointer(node), node.op == "put"
    source, positions = (in_memory(writer, a) for a in node.args)
    if is_put:
        clear(writer, node)
    with code.count(writer.memory.length(node.args[1].size), 1) as i:
        position = positions.offset(i).load()
        j = (position > 0).select(position, 0).convert("fptosi", "i64")
        if is_put:
            place.offset(j).store(place.offset(j).load() + source.offset(i).load())
        else:
            place.offset(i).store(source.offset(j).load())


def _foreign(writer: Writer, node: Node) -> None:
    function, table = writer.memory.function(node.extra)
    given = in_memory(writer, node.args[0]), writer.pointer(node), writer.memory.length(node.size), table
    writer.code.effect(f"call double {function.name}({', '.join(map(str, given))})", "double")


WRITERS: dict[str, Callable[[Writer, Node], None]] = {
    "concat": lambda writer, node: copy(writer, node.args, writer.pointer(node)),
    "cumsum": _cumsum,
    "recurrence": _recurrence,
    "loop": _loop,
    "take": _indexed,
    "put": _indexed,
    "foreign": _foreign,
}
