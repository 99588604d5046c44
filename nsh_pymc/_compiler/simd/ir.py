"""LLVM's language, written as text, with Python's operators on its values."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


def _operator(for_doubles: str, for_integers: str, result: str | None = None) -> Callable[..., "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        op = for_doubles if self.kind == "double" else for_integers
        return self.code.pure(f"{op} {self}, {self.like(other).name}", result or self.kind, self.lanes)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. Its arithmetic is exactly IEEE's, with nothing fused or reordered."""

    code: "Code"
    name: str
    kind: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return self.kind if self.lanes == 1 else f"<{self.lanes} x {self.kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else self.code.constant([other] * self.lanes, self.kind)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__ = _operator("fsub", "sub")
    __truediv__ = _operator("fdiv", "")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__ = _operator("fcmp olt", "icmp slt", "i1"), _operator("fcmp ole", "icmp sle", "i1")
    __gt__, __ge__ = _operator("fcmp ogt", "icmp sgt", "i1"), _operator("fcmp oge", "icmp sge", "i1")
    eq, ne = _operator("fcmp oeq", "icmp eq", "i1"), _operator("fcmp une", "icmp ne", "i1")

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.code.pure(f"fneg {self}", self.kind, self.lanes)

    def __invert__(self) -> "Value":
        return self ^ 1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def select(self, a: "Value | float", b: "Value | float") -> "Value":
        """`a` where this is true, else `b`. Plain numbers are doubles."""
        a, b = (x if isinstance(x, Value) else self.code.constant([x] * self.lanes, "double") for x in (a, b))
        return self.code.pure(f"select {self}, {a}, {b}", a.kind, a.lanes)

    def convert(self, op: str, kind: str) -> "Value":
        return self.code.pure(
            f"{op} {self} to {Value(self.code, '', kind, self.lanes).type}", kind, self.lanes
        )

    def reinterpret(self) -> "Value":
        """The bits of a double, or the double with these bits."""
        return self.convert("bitcast", "i64" if self.kind == "double" else "double")

    def intrinsic(self, name: str, *others: "Value | float") -> "Value":
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        return self.code.call(f"llvm.{name}.{suffix}", self, self, *map(self.like, others))

    def multiply_add(self, factor: "Value | float", term: "Value | float") -> "Value":
        """Rounded once if the processor can, and twice otherwise."""
        return self.intrinsic("fmuladd", factor, term)

    def lane(self, number: int) -> "Value":
        return self if self.lanes == 1 else self.code.pure(f"extractelement {self}, i32 {number}", self.kind)

    def shuffle(self, lanes: Sequence[int]) -> "Value":
        order = self.code.constant(lanes, "i32")
        return self.code.pure(f"shufflevector {self}, {self.type} poison, {order}", self.kind, len(lanes))

    def splat(self, lanes: int) -> "Value":
        return self if lanes == 1 else self.code.vector([self], lanes).shuffle([0] * lanes)

    def offset(self, elements: "Value | int", kind: str = "double") -> "Value":
        """Of a pointer."""
        distance = elements if isinstance(elements, Value) else self.code.integer(elements)
        return self.code.pure(f"getelementptr {kind}, {self}, {distance}", "ptr")

    def load(self, kind: str = "double", lanes: int = 1) -> "Value":
        return self.code.effect(
            f"load {Value(self.code, '', kind, lanes).type}, {self}, align 4", kind, lanes
        )

    def store(self, value: "Value") -> None:
        self.code.lines.append(f"store {value}, {self}, align 4")


class Code:
    """The body of one function. A pure instruction that repeats an earlier one is not written again.

    `active` marks the lanes that hold elements, when the last vector of a loop may be partly filled.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.declarations: dict[str, str] = {}
        self.active: Value | None = None
        self._written: dict[str, Value] = {}

    def constant(self, numbers: Sequence[float], kind: str) -> Value:
        names = [f"0x{struct.pack('>d', x).hex()}" if kind == "double" else str(int(x)) for x in numbers]
        name = names[0] if len(names) == 1 else f"<{', '.join(f'{kind} {name}' for name in names)}>"
        return Value(self, name, kind, len(names))

    def integer(self, number: int) -> Value:
        return Value(self, str(number), "i64")

    def effect(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        value = Value(self, f"%v{len(self.lines)}", kind, lanes)
        self.lines.append(f"{value.name} = {instruction}")
        return value

    def pure(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        if instruction not in self._written:
            self._written[instruction] = self.effect(instruction, kind, lanes)
        return self._written[instruction]

    def forget(self) -> None:
        """For code that will come before all that has been written."""
        self._written = {}

    def call(self, name: str, like: Value | None, *args: Value) -> Any:
        """A pure function whose result is of the type of `like`, or one that returns nothing."""
        result = like.type if like else "void"
        self.declarations[name] = f"declare {result} @{name}({', '.join(a.type for a in args)}) nounwind"
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        return self.pure(instruction, like.kind, like.lanes) if like else self.lines.append(instruction)

    def vector(self, items: Sequence[Value], lanes: int) -> Value:
        if lanes == 1:
            return items[0]
        result = Value(self, "poison", items[0].kind, lanes)
        for number, item in enumerate(items):
            result = self.pure(f"insertelement {result}, {item}, i32 {number}", item.kind, lanes)
        return result

    def allocate(self, kind: str, count: int = 1) -> Value:
        """Room on the stack."""
        pointer = Value(self, f"%a{len(self.allocations)}", "ptr")
        self.allocations.append(f"{pointer.name} = alloca [{count} x {kind}], align 32")
        return pointer

    def variable(self, initial: Value) -> Value:
        pointer = self.allocate(initial.type)
        pointer.store(initial)
        return pointer

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label, written = f"b{len(self.lines)}", dict(self._written)
        self.lines += [f"br {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]
        self._written = written

    @contextmanager
    def repeat(self, proceed: Callable[[], Value]) -> Iterator[None]:
        """Run the block, and again for as long as `proceed()` is true."""
        label = f"b{len(self.lines)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        yield
        self.lines += [f"br {proceed()}, label %{label}, label %{label}.end", f"{label}.end:"]

    @contextmanager
    def count(self, stop: Value, step: int) -> Iterator[Value]:
        """A loop from 0, which runs at least once."""
        if stop.name.isdigit() and int(stop.name) <= step:
            yield self.integer(0)
            return
        counter = self.variable(self.integer(0))
        with self.repeat(lambda: counter.load("i64") < stop):
            position = counter.load("i64")
            yield position
            counter.store(position + step)
