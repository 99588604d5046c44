"""Work that depends on data alone: done while tracing, and recorded so that it can be redone on new data."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np


class Unsupported(Exception):
    """The graph has something that this compiler leaves to PyTensor."""


class Known:
    """A value that depends on `pm.Data`. One that depends on constants alone is a plain array."""

    def __init__(self, value: Any, slot: int) -> None:
        self.value, self.slot, self.shape = value, slot, np.shape(value)


class Stepwise(Known):
    """Data that differ between the steps of a scan. `shape` is that of one step's, and `value` stacks all."""

    def __init__(self, value: np.ndarray, slot: int) -> None:
        super().__init__(value, slot)
        self.shape = value.shape[1:]


type Data = Known | np.ndarray


def value_of(data: Any) -> Any:
    return data.value if isinstance(data, Known) else data


def _at_each_step(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., np.ndarray] | None:
    """If any of `arguments` is `Stepwise`, the function that takes such values, and stacks the results."""
    varies = [isinstance(argument, Stepwise) for argument in arguments]

    def stacked(*values: Any) -> np.ndarray:
        rows = zip(*(v if own else repeat(v) for v, own in zip(values, varies, strict=True)), strict=False)
        results = [function(*row) for row in rows]
        try:
            return np.array(results)
        except ValueError:
            raise Unsupported("a scan whose shapes change between steps") from None

    return stacked if any(varies) else None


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

    def _new(self, value: Any, kind: type[Known] = Known) -> Known:
        self._values.append(kind(value, len(self._values)))
        return self._values[-1]

    def input(self, value: np.ndarray) -> Known:
        self._inputs.append(self._new(value))
        return self._inputs[-1]

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A function of data. It must read no `Known` other than its arguments."""
        if stacked := _at_each_step(function, arguments):
            return self.stepwise(stacked, *arguments)
        value = function(*map(value_of, arguments))
        if not any(isinstance(argument, Known) for argument in arguments):
            return value
        self._entries.append(_Entry(function, arguments, result := self._new(value)))
        return result

    def stepwise(self, function: Callable[..., np.ndarray], *arguments: Any) -> Known:
        """As `compute`, for a function whose result has a row for each step of a scan."""
        result = self._new(function(*map(value_of, arguments)), Stepwise)
        self._entries.append(_Entry(function, arguments, result))
        return result

    def holds(self, test: Callable[..., Any], *arguments: Any) -> bool:
        """Whether the data pass a test. If so, the code may rely on it: other data are traced afresh."""
        if stacked := _at_each_step(test, arguments):
            test = lambda *values: stacked(*values).all()  # noqa: E731
        passed = bool(test(*map(value_of, arguments)))
        if passed and any(isinstance(argument, Known) for argument in arguments):
            self._entries.append(_Entry(test, arguments, None))
        return passed

    def fix(self, data: Any) -> Any:
        """The value, on which the code may now rely."""
        value = data.value[0] if isinstance(data, Stepwise) else value_of(data)
        if not self.holds(np.array_equal, data, value):
            raise Unsupported("a scan whose shapes change between steps")
        return value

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
            try:
                value = function(*[values[a.slot] if isinstance(a, Known) else a for a in arguments])
            except Unsupported:
                return None
            if result is None:
                if not value:
                    return None
            elif np.shape(value)[isinstance(result, Stepwise) :] != result.shape:
                return None
            else:
                values[result.slot] = value
        return values
