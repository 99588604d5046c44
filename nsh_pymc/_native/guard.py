"""What compiled code needs from Python while it runs: live memory, and a way to stop."""

from types import TracebackType
from typing import Self

import numpy as np


class Guard:
    """One use of a model's compiled functions, by any number of threads.

    Every compiled loop watches `halt`. An exception in the model cannot cross a C call, so it waits here, and
    is raised by `check` or on leaving a `with` block, in place of whatever error it led to. Once
    `failed` is set, the model's functions return NaN without running.
    """

    def __init__(self) -> None:
        self.halt, self.failed = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._held: list[object] = []
        self._error: BaseException | None = None

    def hold(self, *objects: object) -> None:
        """Keep alive what compiled code knows only by address."""
        self._held += objects

    def fail(self, error: BaseException) -> None:
        """Note the first exception, and stop every loop."""
        if self._error is None:
            self._error = error
        self.halt[0] = self.failed[0] = 1

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def reset(self) -> None:
        self._error, self.halt[0], self.failed[0] = None, 0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._error is not None and error is not self._error:
            raise self._error from self._error.__cause__
