"""Compiled loops in threads, so that the main thread can show progress and hear Ctrl-C."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (Numba calls SciPy's BLAS, which must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

from nsh_pymc._native.guard import Guard
from nsh_pymc._native.progress import Progress, shown


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().lib_controllers


class Workers:
    """Runs jobs that watch a guard's halt flag. Results do not depend on the number of threads."""

    def __init__(self, pool: ThreadPoolExecutor | None, progress: Progress, guard: Guard) -> None:
        self._pool, self.progress, self._guard = pool, progress, guard
        self._show: Callable[[], None] = lambda: None
        self.detail: Callable[[], str] = str
        """More to show of the present phase."""

    def track(self, label: str, total: int | None = None, done: Callable[[], int] = lambda: 0) -> None:
        """From now on, show `done()` of `total`."""

        def show() -> None:
            progress = self.progress
            progress.label, progress.total, progress.done, progress.detail = (
                label,
                total,
                done(),
                self.detail(),
            )

        self._show = show
        show()

    def run(self, jobs: Iterable[Callable[[], Any]]) -> list[Any]:
        """The jobs' results. On Ctrl-C, set the halt flag, let the jobs stop, and raise."""
        if self._pool is None:
            results = [job() for job in jobs]
            self._show()
            self._guard.check()
            return results
        futures = []
        try:
            for job in jobs:
                futures.append(self._pool.submit(job))
            while wait(futures, timeout=0.1).not_done:
                self._show()
        except BaseException:  # Ctrl-C, or whatever else a signal's handler raises.
            self._guard.halt[0] = 1
            wait(futures)
            raise
        finally:
            self._show()
        self._guard.check()
        return [future.result() for future in futures]


@contextmanager
def workers(cores: int, progressbar: bool, guard: Guard) -> Iterator[Workers]:
    """A pool of `cores` threads. BLAS is held to one thread meanwhile, against oversubscription.

    With 0, jobs run in the calling thread, which hears Ctrl-C only between them. That is for jobs so brief
    that starting a thread would take longer.
    """
    with ExitStack() as stack:
        for library in _libraries():
            if (threads := library.get_num_threads()) not in (1, None):
                library.set_num_threads(1)
                stack.callback(library.set_num_threads, threads)
        progress = stack.enter_context(shown(progressbar))
        pool = stack.enter_context(ThreadPoolExecutor(cores)) if cores else None
        yield (own := Workers(pool, progress, guard))
        own._show()  # Brief jobs never come here, and would leave the bar at 0.
