"""One compiled model, fitted to many data sets.

The first that fits cleanly lends its tuning to the rest. Each of those moves the fit to its own posterior,
checks it, looks for other modes, and is tuned afresh if anything is amiss. So a fit depends only on its own
data, its own seed and the lender, and may run anywhere and in any order.
"""

import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from itertools import batched
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import numpy as np
import xarray as xr

from nsh_pymc._arguments import whole
from nsh_pymc._drivers.kept import Kept
from nsh_pymc._drivers.stacked import Fit, checks, checks_of
from nsh_pymc._model.datasets import Data, assign, present
from nsh_pymc._native.progress import shown
from nsh_pymc._store import Store, digest
from nsh_pymc._transport.mixture import components

if TYPE_CHECKING:
    from nsh_pymc._drivers.compiled import Sampler

_BATCHES, _LARGEST_BATCH = 64, 50  # Enough to share the work evenly, and each long enough to repay its trip.
_LENDERS = 8  # The data sets that are tried for one that fits cleanly, before all are fitted afresh.
# How processes start, as in `pm.sample`, and the seconds of work that repay it.
_START, _WORTH_PROCESSES = ("fork", 1.0) if sys.platform == "linux" else ("spawn", 30.0)
_MOST_PROCESSES = 61 if sys.platform == "win32" else sys.maxsize  # A pool of more fails on Windows.
_INTERRUPTED = "The run was interrupted."
_WORKER = threading.local()
"""Holds the `sampler` that this thread has compiled, and the `name` of the job that it is for."""

type _Task = tuple[Data, int]
"""A data set and its seed."""
type _Places = tuple[int, ...]


class _Job(NamedTuple):
    """All that a worker needs besides the data.

    `read` takes what is wanted from each result. The tuning that is `lent` suits free variables of these
    `shapes`.
    """

    name: str
    pickled: bytes
    own_data: Data
    keywords: dict[str, Any]
    read: Callable[[xr.DataTree], Fit]
    lent: Kept | None = None
    shapes: dict[str, tuple[int, ...]] | None = None


def _fit(sampler: "Sampler", job: _Job, data: Data, seed: int) -> Fit:
    try:
        assign(sampler.model, job.own_data, data)
        sampler._live.clear()
        sampler._refresh()
        is_lent = bool(job.lent) and sampler._density.shapes == job.shapes
        sampler._last = job.lent
        tree = sampler.sample(**job.keywords, random_seed=seed, quiet=True, reuse_tuning=is_lent)
    except Exception as error:
        return checks("failed", f"{type(error).__name__}: {error}")
    if tree["posterior"].attrs["interrupted"]:
        raise KeyboardInterrupt
    return job.read(tree) | checks_of(tree)


def _fit_batch(job: _Job, batch: Sequence[_Task]) -> list[Fit]:
    if getattr(_WORKER, "name", None) != job.name:
        _WORKER.sampler, _WORKER.name = pickle.loads(job.pickled), job.name
    return [_fit(_WORKER.sampler, job, data, seed) for data, seed in batch]


def _lent(sampler: "Sampler") -> Kept | None:
    """The last fit's tuning, if others can check it as well as a warm-up of their own would."""
    kept = sampler._last
    assert kept
    is_plain = kept.proposals is None and components(kept.tuning.choice.transport) == 1
    if not (is_plain and kept.settings.exact and kept.tune and not kept.tuning.cures):
        return None
    return kept._replace(tuned_version=-1, centred_version=-1, is_borrowed=True)


@contextmanager
def _borrowed(sampler: "Sampler", job: _Job) -> Iterator[None]:
    """The user's own sampler serves this thread and any fork of it, and is then left as it was."""
    last, version = sampler._last, sampler._density.data_version()
    _WORKER.sampler, _WORKER.name = sampler, job.name
    try:
        yield
    finally:
        del _WORKER.sampler, _WORKER.name
        assign(sampler.model, job.own_data, {})
        sampler._live.clear()
        sampler._refresh()
        sampler._last = last and last.renumbered(sampler._density.data_version() - version)


def _outcomes(
    stack: ExitStack,
    executor: Executor | None,
    job: _Job,
    batches: Mapping[_Places, Sequence[_Task]],
) -> Iterator[tuple[_Places, Callable[[], list[Fit]]]]:
    """Start the batches. Each one's places, with a function that gives its fits, come as it is ready."""
    if executor is None:
        return ((places, partial(_fit_batch, job, batch)) for places, batch in batches.items())
    job = job._replace(keywords=job.keywords | {"cores": 1})
    futures = {executor.submit(_fit_batch, job, batch): places for places, batch in batches.items()}
    for future in futures:
        stack.callback(future.cancel)
    return ((futures[future], future.result) for future in as_completed(futures))


def _lender(
    sampler: "Sampler", job: _Job, tasks: Sequence[_Task], fits: list[Fit]
) -> tuple[_Job, int, float]:
    """Make the first `fits` until one is clean. Return the job, their number, and the last one's time."""
    seconds = 0.0
    for i, task in enumerate(tasks[:_LENDERS]):
        began = perf_counter()
        fits[i], seconds = _fit(sampler, job, *task), perf_counter() - began
        if fits[i]["checks", "status"][1] == "ok":
            return job._replace(lent=_lent(sampler), shapes=sampler._density.shapes), i + 1, seconds
    return job, min(len(tasks), _LENDERS), seconds


def _batches(tasks: Sequence[_Task], first: int) -> Iterator[_Places]:
    """Data of one shape are kept together, since a change of shape costs about as much as a fit."""
    shapes = [[getattr(value, "shape", ()) for value in data.values()] for data, _ in tasks]
    size = min(max(len(tasks) // _BATCHES, 1), _LARGEST_BATCH)
    return batched(sorted(range(first, len(tasks)), key=shapes.__getitem__), size)


def _received(result: Callable[[], list[Fit]], places: _Places, store: Store | None) -> list[Fit]:
    try:
        fits = result()
    except Exception as error:  # A worker has died, or could not be reached.
        return [checks("not run", f"{type(error).__name__}: {error}")] * len(places)
    if store:
        store.save(digest(places), fits)
    return fits


def fit_each(
    sampler: "Sampler",
    datasets: Sequence[Data],
    read: Callable[[xr.DataTree], Fit],
    executor: Executor | None,
    keywords: Mapping[str, Any],
    store: Store | None = None,
) -> list[Fit]:
    """What `read` takes from the fit to each data set, with its checks. It must be fit to pickle."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, but is a {type(executor).__name__}. For Dask, "
            "pass client.get_executor()."
        )
    options = dict(keywords)
    seeds = np.random.default_rng(options.pop("random_seed", None)).integers(2**63, size=len(datasets))
    is_shown = options.pop("progressbar", True) & (not options.pop("quiet", False))
    cores = whole("cores", options.get("cores") or os.cpu_count() or 1)
    (arguments := signature(sampler.sample).bind(**options)).apply_defaults()
    sampler._request(arguments.arguments)  # A mistake in the call is not that of any data set.
    job = _Job(uuid4().hex, pickle.dumps(sampler), present(sampler.model, datasets), options, read)
    tasks, fits = (
        list(zip(datasets, seeds.tolist(), strict=True)),
        [checks("not run", _INTERRUPTED)] * len(datasets),
    )

    def keep(places: _Places, found: list[Fit]) -> None:
        for i, fit in zip(places, found, strict=True):
            fits[i] = fit

    with suppress(KeyboardInterrupt), _borrowed(sampler, job), ExitStack() as stack:
        with shown(is_shown, transient=True) as progress:
            progress.label = "Fitting the first data set"
            job, first, seconds = _lender(sampler, job, tasks, fits)
        batches = {}
        for places in _batches(tasks, first):
            if store and (saved := store.load(digest(places))):
                keep(places, saved)
            else:
                batches[places] = [tasks[i] for i in places]
        left, count = sum(map(len, batches)), min(cores, len(batches), _MOST_PROCESSES)
        may_fork = count > 1 and not multiprocessing.current_process().daemon
        if executor is None and may_fork and seconds * left > _WORTH_PROCESSES:
            executor = stack.enter_context(ProcessPoolExecutor(count, multiprocessing.get_context(_START)))
        outcomes = _outcomes(stack, executor, job, batches)
        with shown(is_shown) as progress:  # Only now, so that its thread is not forked.
            progress.label, progress.total, progress.done = "Fitting", len(tasks), len(tasks) - left
            for places, result in outcomes:
                keep(places, _received(result, places, store))
                progress.done += len(places)
    return fits
