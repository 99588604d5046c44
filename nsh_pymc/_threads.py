"""Compiled loops in threads, so that the main thread can show progress and hear Ctrl-C."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (Numba calls SciPy's BLAS, which must be loaded before it can be limited)
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import ThreadpoolController

_blas = cache(ThreadpoolController)


class Workers:
    """Runs jobs that watch a halt flag. Results do not depend on the number of threads."""

    def __init__(self, pool: ThreadPoolExecutor, progress: Progress | None) -> None:
        self._pool, self._progress = pool, progress
        self._show: Callable[[], None] = lambda: None

    def track(self, label: str, total: int | None = None, done: Callable[[], int] = lambda: 0) -> None:
        """From now on, show `done()` of `total`."""
        if progress := self._progress:
            for task in progress.task_ids:
                progress.remove_task(task)
            task = progress.add_task(label, total=total)
            self._show = lambda: progress.update(task, completed=done())

    def run(self, jobs: Iterable[Callable[[], Any]], halts: Iterable[np.ndarray]) -> list[Any]:
        """The jobs' results. On Ctrl-C, set every flag in `halts`, let the jobs stop, and raise."""
        futures = []
        try:
            for job in jobs:
                futures.append(self._pool.submit(job))
            while wait(futures, timeout=0.1).not_done:
                self._show()
        except KeyboardInterrupt:
            for halt in halts:
                halt[0] = 1
            wait(futures)
            raise
        finally:
            self._show()
        return [future.result() for future in futures]


@contextmanager
def workers(cores: int, progressbar: bool) -> Iterator[Workers]:
    """A pool of `cores` threads. BLAS is held to one thread meanwhile, against oversubscription."""
    with ExitStack() as stack:
        stack.enter_context(_blas().limit(limits=1))
        bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn()) if progressbar else None
        yield Workers(stack.enter_context(ThreadPoolExecutor(cores)), bar and stack.enter_context(bar))
