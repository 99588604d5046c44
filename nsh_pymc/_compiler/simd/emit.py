"""Nodes as an LLVM function of the package's C signature."""

from collections.abc import Sequence

from nsh_pymc._compiler.simd import calls, lapack
from nsh_pymc._compiler.simd.elementwise import SERIES, elementwise, fusable, number
from nsh_pymc._compiler.simd.ir import Code, Value
from nsh_pymc._compiler.simd.known import Data, Stepwise
from nsh_pymc._compiler.simd.machine import Processor
from nsh_pymc._compiler.simd.memory import LONG, Memory, Table
from nsh_pymc._compiler.simd.nodes import Node, in_order
from nsh_pymc._compiler.simd.schedule import IN_MEMORY, INPUTS, Loop, schedule

_CALLS = calls.WRITERS | lapack.WRITERS
_MODULE = """
define double @native(ptr %x, ptr %out, i64 %size, ptr noalias readonly %table) nounwind #0 {{
{body}
}}
{declarations}
"""


def _add_lanes(value: Value) -> Value:
    while value.lanes > 2:
        half = value.lanes // 2
        value = value.shuffle(range(half)) + value.shuffle(range(half, 2 * half))
    return value.lane(0) + value.lane(1)


def _is_padded(node: Node) -> bool:
    return _is_padded(node.args[0]) if node.op == "slice" else node.op not in ("x", "varying", "hole")


def _ends_in_zeros(node: Node) -> bool:
    return node.op == "data" and node.size > 1 and not isinstance(node.extra, Stepwise)


class _Writer:
    """Writes the function's body, or else that of a scan's loop, whose counter is `step`."""

    def __init__(self, code: Code, memory: Memory, processor: Processor, step: Value | None = None) -> None:
        self.code, self.memory, self.processor, self._step = code, memory, processor, step
        self._scalars: dict[Node, Value] = {}
        self._pointers: dict[Node, Value] = {}

    def for_step(self, step: Value, places: dict[Node, Value]) -> "_Writer":
        inner = _Writer(self.code, self.memory, self.processor, step)
        inner._pointers |= places
        return inner

    def compute(self, nodes: Sequence[Node]) -> None:
        """Afterwards the vectors among them are in memory, and `scalar` can give the others."""
        for task in schedule(nodes):
            self._loop(task) if isinstance(task, Loop) else _CALLS[task.op](self, task)

    def _address(self, data: Data, kind: str) -> Value:
        start = self.memory.address(data)
        if not isinstance(data, Stepwise):
            return start
        assert self._step is not None
        return start.offset(self._step * self.memory.length(data.shape[0]), kind)

    def pointer(self, node: Node) -> Value:
        if node not in self._pointers:
            if node.op == "slice":
                self._pointers[node] = self.pointer(node.args[0]).offset(self._offset(node))
            elif node.op in INPUTS:
                self._pointers[node] = (
                    Value(self.code, "%x", "ptr") if node.op == "x" else self._address(node.extra, "double")
                )
            else:
                self._pointers[node] = self.memory.buffer(node.size)
        return self._pointers[node]

    def _offset(self, node: Node) -> Value:
        return self.memory.length(node.extra) if node.size >= LONG else self.code.integer(node.extra)

    def scalar(self, root: Node) -> Value:
        for node in in_order([root], lambda n: n in self._scalars or n.op in ("slice", "gather")):
            if node in self._scalars:
                continue
            if node.op == "const":
                value = self.memory.number(node.extra)
            elif node.op in IN_MEMORY:
                value = self.pointer(node).load()
            elif node.op == "gather":
                value = self.pointer(node.args[0]).offset(self._address(node.extra, "i32").load("i32")).load()
            else:
                value = elementwise(node.op, [self._scalars[a] for a in node.args], self.processor)
            self._scalars[node] = value
        return self._scalars[root]

    def _lanes(self, loop: Loop) -> int:
        """A long series is a chain of dependent steps, so two registers' worth keep the processor busier."""
        has_series = any(node.op in SERIES and node.size > 1 for node in loop.body)
        return 1 if loop.size == 1 else self.processor.lanes * (2 if has_series and loop.size >= LONG else 1)

    def _loop(self, loop: Loop) -> None:
        code, lanes = self.code, self._lanes(loop)
        values = {node: self.scalar(node).splat(lanes) for node in loop.body if node.size == 1}
        loaded = {
            n: self.pointer(n) for n in loop.body if n.size > 1 and (n.op in IN_MEMORY or n in self._pointers)
        }
        gathers = [n for n in loop.body if n.op == "gather" and n not in values and n not in loaded]
        sources = {node: self.pointer(node.args[0]) for node in gathers}
        scatters = [node for node in loop.results if node.op == "scatter"]
        indices = {id(node.extra): node.extra for node in gathers + scatters}
        index_pointers = {key: self._address(index, "i32") for key, index in indices.items()}
        zero = code.constant([0] * lanes, "double")
        places = {n: code.variable(zero) if n.op == "sum" else self.pointer(n) for n in loop.results}
        for node in scatters:
            calls.clear(self, node)
        stop = self.memory.length(loop.size)

        with code.count(stop, lanes) as i:
            if not stop.name.isdigit() or loop.size % lanes:
                code.active = code.constant(range(lanes), "i64") < (stop - i).splat(lanes)
            positions = {
                key: [pointer.offset(i + lane, "i32").load("i32") for lane in range(lanes)]
                for key, pointer in index_pointers.items()
            }
            for node in loop.body:
                if node in loaded:
                    values[node] = self._load(loaded[node].offset(i), zero, _is_padded(node))
                elif node in sources:
                    values[node] = code.vector(
                        [sources[node].offset(j).load() for j in positions[id(node.extra)]], lanes
                    )
                elif node not in values:
                    values[node] = elementwise(node.op, [values[a] for a in node.args], self.processor)
            for node, place in places.items():
                if node.op == "sum":
                    place.store(
                        fusable("add", place.load("double", lanes), self._term(node.args[0], values, loaded))
                    )
                elif node.op == "scatter":
                    term = self._term(node.args[0], values, loaded)
                    for lane, j in enumerate(positions[id(node.extra)]):
                        place.offset(j).store(place.offset(j).load() + term.lane(lane))
                else:
                    place.offset(i).store(number(values[node]))
            code.active = None
        self._scalars |= {
            n: _add_lanes(place.load("double", lanes)) for n, place in places.items() if n.op == "sum"
        }

    def _load(self, pointer: Value, zero: Value, is_padded: bool) -> Value:
        code = self.code
        if is_padded or code.active is None:
            return pointer.load("double", zero.lanes)
        name = f"llvm.masked.load.v{zero.lanes}f64.p0"
        return code.call(name, zero, pointer, code.constant([8], "i32"), code.active, zero)

    def _term(self, node: Node, values: dict[Node, Value], loaded: dict[Node, Value]) -> Value:
        """The node, with zero in the lanes past the end."""
        active = self.code.active
        if active is None:
            return number(values[node])
        if node.op == "mul" and _ends_in_zeros(node.args[0]) and node not in loaded:
            data, factor = (number(values[a]) for a in node.args)  # A design's columns can share one mask.
            return fusable("mul", data, active.select(factor, 0))
        return active.select(number(values[node]), 0)


def emit(scalar: Node, parts: Sequence[Node], processor: Processor, flexible: bool) -> tuple[str, Table]:
    """The text of a function that returns `scalar` and writes `parts` end to end; and its table."""
    writer = _Writer(code := Code(), Memory(code, flexible), processor)
    writer.compute([scalar, *parts])
    result = number(writer.scalar(scalar))
    with code.when(Value(code, "%size", "i64").eq(writer.memory.length(sum(part.size for part in parts)))):
        calls.copy(writer, parts, Value(code, "%out", "ptr"))
    writer.memory.enclose()
    text = _MODULE.format(
        body="\n".join(filter(None, [*code.allocations, *code.lines, f"ret {result}"])),
        declarations="\n".join(code.declarations.values()),
    )
    return text, writer.memory.table
