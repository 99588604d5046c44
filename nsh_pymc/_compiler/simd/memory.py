"""Where compiled code finds its data, its sizes and its working memory."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from nsh_pymc._compiler.simd.ir import Code, Value
from nsh_pymc._compiler.simd.known import Known, value_of
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

PADDING = 16
"""Each array has this many spare elements, so that a loop's last vector may run past its end."""
LONG = 32
"""From this length on, an array may be data whose length will change."""
_STACK_DOUBLES = 8192  # More working memory than this could overflow a thread's stack.
_ARENAS = os.cpu_count() or 1


def _padded(array: np.ndarray) -> np.ndarray:
    result = np.zeros(array.size + PADDING, array.dtype)
    result[: array.size] = array.ravel()
    return result


class Table:
    """The numbers and addresses that a function reads at each call."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.foreign: dict[int, Callable[[Guard], Function]] = {}
        self.numbers = self.arithmetic = 0
        self.arenas: list[np.ndarray] = []

    def fill(self, values: Sequence[Any]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The table for the values of a `Tape`, less any varying data; and the arrays that it points to."""
        arrays = [
            _padded(values[entry.slot]) if isinstance(entry, Known) else entry for entry in self.entries
        ]
        numbers = [
            a.ctypes.data if isinstance(a, np.ndarray) else a if isinstance(a, int) else 0 for a in arrays
        ]
        return np.array(numbers, np.int64), arrays

    def point(self, table: np.ndarray, varying: Mapping[Variable, np.ndarray], guard: Guard) -> np.ndarray:
        """A copy of a filled table that also points to the varying data, and to the foreign functions."""
        table = table.copy()
        for position, bind in self.foreign.items():
            table[position : position + 2] = bind(guard)
        for position, entry in enumerate(self.entries):
            if isinstance(entry, Variable):
                table[position] = varying[entry].ctypes.data
        return table


class Memory:
    """Writes the code that reads a `Table`, and that takes working memory without allocating any.

    If lengths are `flexible`, long ones come from the table, so that data of another length reuse the code.
    """

    def __init__(self, code: Code, flexible: bool) -> None:
        self.table = Table()
        self._code, self._flexible = code, flexible
        self._arena, self._used = Value(code, "%arena", "ptr"), 0

    def _read(self, entry: Any, kind: str) -> Value:
        self.table.entries.append(entry)
        return Value(self._code, "%table", "ptr").offset(len(self.table.entries) - 1, "i64").load(kind)

    def length(self, number: int) -> Value:
        return (
            self._read(int(number), "i64")
            if self._flexible and number >= LONG
            else self._code.integer(number)
        )

    def number(self, number: float) -> Value:
        if self._flexible and abs(number) not in (0, 1, np.inf):  # It may be a multiple of a length.
            return self._read(int(np.float64(number).view(np.int64)), "double")
        return self._code.constant([number], "double")

    def address(self, data: Any) -> Value:
        """Of data, or of a varying shared variable."""
        self.table.numbers += 0 if isinstance(data, Variable) else np.size(value_of(data))
        return self._read(_padded(data) if isinstance(data, np.ndarray) else data, "ptr")

    def function(self, bind: Callable[[Guard], Function]) -> tuple[Value, Value]:
        """The addresses of another function of the package's signature, and of its table."""
        self.table.foreign[len(self.table.entries)] = bind
        return self._read(0, "ptr"), self._read(0, "ptr")

    def buffer(self, size: int) -> Value:
        if size < LONG:
            return self._code.allocate("double", size + PADDING)
        start, self._used = self._used, self._used + (size // PADDING + 2) * PADDING
        return self._arena.offset(self.length(start))

    def enclose(self) -> None:
        """Add the start and the end of the function, which take and return the working memory.

        Much memory is held in arenas, one for each thread that can run at once. A call locks a free one.
        They are allocated apart, so that one which is never used costs only addresses.
        """
        code = self._code
        body, code.lines = code.lines, [""] * len(code.lines)  # Registers are named by their lines.
        if self._used <= _STACK_DOUBLES:
            size = _STACK_DOUBLES if self._flexible and self._used else self._used
            code.allocations.append(f"%arena = alloca [{size} x double], align 64")
            code.lines = body
            return
        code.forget()
        locks, arenas = np.zeros(_ARENAS * PADDING, np.int64), [np.empty(self._used) for _ in range(_ARENAS)]
        first_lock, iteration = self._read(locks, "ptr"), code.variable(code.integer(0))
        with code.repeat(lambda: was_taken.ne(0)):
            number = code.effect(f"urem {iteration.load('i64')}, {_ARENAS}", "i64")
            iteration.store(number + 1)
            lock = first_lock.offset(number * PADDING, "i64")
            was_taken = code.effect(f"atomicrmw xchg {lock}, i64 1 acquire", "i64")
        self.table.arenas = arenas
        addresses = self._read(np.array([arena.ctypes.data for arena in arenas], np.int64), "ptr")
        start = addresses.offset(number, "ptr").load("ptr")
        code.lines += [f"%arena = getelementptr double, {start}, i64 0", *body]
        code.lines.append(f"store atomic i64 0, {lock} release, align 8")
