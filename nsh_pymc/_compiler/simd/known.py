"""Work that depends on data alone: done while tracing, and recorded so that it can be redone on new data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Unsupported(Exception):
    """The graph has something that this compiler leaves to PyTensor."""


class Known:
    """A value that depends on `pm.Data`. One that depends on constants alone is a plain array."""

    def __init__(self, value: Any, slot: int) -> None:
        self.value, self.slot, self.shape = value, slot, np.shape(value)


type Data = Known | np.ndarray


def value_of(data: Any) -> Any:
    return data.value if isinstance(data, Known) else data


class _Entry(NamedTuple):
    """An assumption has no result, and its function must return true."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Known | None


class Tape:
    """The operations from the data to all that the compiled code reads, and what that code assumes."""

    def __init__(self) -> None:
        self._inputs: list[Known] = []
        self._values: list[Known] = []
        self._entries: list[_Entry] = []

    def _new(self, value: Any) -> Known:
        self._values.append(Known(value, len(self._values)))
        return self._values[-1]

    def input(self, value: np.ndarray) -> Known:
        self._inputs.append(self._new(value))
        return self._inputs[-1]

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A function of data. It must read no `Known` other than its arguments."""
        value = function(*map(value_of, arguments))
        if not any(isinstance(argument, Known) for argument in arguments):
            return value
        self._entries.append(_Entry(function, arguments, result := self._new(value)))
        return result

    def holds(self, test: Callable[..., Any], *arguments: Any) -> bool:
        """Whether the data pass a test. If so, the code may rely on it: other data are traced afresh."""
        passed = bool(test(*map(value_of, arguments)))
        if passed and any(isinstance(argument, Known) for argument in arguments):
            self._entries.append(_Entry(test, arguments, None))
        return passed

    def fix(self, data: Any) -> Any:
        """The value, on which the code may now rely."""
        self.holds(np.array_equal, data, value_of(data))
        return value_of(data)

    def close(self) -> list[Any]:
        """Hand over the values, by slot, and keep only the entries."""
        values = [known.value for known in self._values]
        for known in self._values:
            known.value = None
        return values

    def replay(self, inputs: Sequence[np.ndarray]) -> list[Any] | None:
        """The values for new data, or None if a shape or an assumption no longer holds."""
        values: list[Any] = [None] * len(self._values)
        for known, value in zip(self._inputs, inputs, strict=True):
            if value.shape != known.shape:
                return None
            values[known.slot] = value
        for function, arguments, result in self._entries:
            value = function(*[values[a.slot] if isinstance(a, Known) else a for a in arguments])
            if result is None:
                if not value:
                    return None
            elif np.shape(value) != result.shape:
                return None
            else:
                values[result.slot] = value
        return values
