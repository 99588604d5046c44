"""The filter's speed and memory, as ratios of CPU times in one run.

    OMP_NUM_THREADS=1 python -m benchmarks.filter_speed [--arena FOLDER]

The `particles` package joins the comparison if it can be imported.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil

from benchmarks import filter_tasks as tasks
from nsh_pymc._native.target import call
from nsh_pymc._studies._tracking import Volatility


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


@numba.njit
def _evaluate(
    joint: Any, data: np.ndarray, columns: np.ndarray, y: np.ndarray, states: np.ndarray, counts: np.ndarray
) -> None:
    """Call the density and gradient as often as the filter did, on the same data and at its means."""
    joint.argument[:] = 0
    for t in range(len(y)):
        data[columns] = y[t]
        joint.argument[-states.shape[1] :] = states[t]
        for _ in range(counts[t]):
            call(joint.model, joint.argument, joint.row)


def overhead(name: str, task: tasks.Task) -> None:
    steps, times = len(task.y), []
    for seed in range(4):  # The first round compiles.
        tracker = task.filter(seed, n=10)
        whole, tree = timed(partial(tracker.run, {"y": task.y}, progressbar=False))
        counts = tree["sample_stats/n_evals"].data.sum(axis=(0, 1))
        y, states = (a.reshape(steps, -1).astype(float) for a in (task.y, tree["filtered/x_mean"].data))
        core = tracker._tracker
        bare, _ = timed(
            partial(_evaluate, core.joint, core.memory.data, tracker._observed, y, states, counts)
        )
        live = task.filter(seed, n=10)
        updates, _ = timed(lambda: [live.update({"y": row}).time for row in task.y[:2000]])  # noqa: B023
        times.append([whole / steps, bare / steps, updates / 2000])
    whole, bare, update = 1e6 * np.median(times[1:], axis=0)
    print(
        f"{name}: run {whole:.1f} µs a step, {whole / bare:.2f} times its bare evaluations; update "
        f"{update:.0f} µs"
    )


def with_particles(task: tasks.Task, seed: int, count: int) -> tuple[np.ndarray]:
    """The package's own loop, adaptive resampling and moments, on the task's NumPy model."""
    import particles

    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002  (the package resamples with NumPy's global generator)

    class Model(particles.FeynmanKac):
        def M0(self, N: int) -> np.ndarray:
            return task.move(rng.normal(*task.start, size=(N, *task.truth.shape[1:])), rng)

        def M(self, t: int, xp: np.ndarray) -> np.ndarray:
            return task.move(xp, rng)

        def logG(self, t: int, xp: np.ndarray, x: np.ndarray) -> np.ndarray:
            return task.log_likelihood(x, task.y[t])

    smc = particles.SMC(fk=Model(len(task.y)), N=count, collect=[particles.collectors.Moments()])
    smc.run()
    return (np.array([moments["mean"] for moments in smc.summaries.moments]),)


def equal_error(name: str, task: tasks.Task, error: Callable[[np.ndarray], float], seeds: int) -> None:
    """Each rival gets the fewest particles of a doubling series that match the filter's mean error."""

    def measure(job: Callable[[int], Any]) -> np.ndarray:
        runs = [timed(partial(job, seed)) for seed in range(seeds)]
        return np.array([np.median([t for t, _ in runs]), np.mean([error(result[0]) for _, result in runs])])

    rivals: dict[str, Any] = {"NumPy bootstrap": tasks.Task.bootstrap}
    if importlib.util.find_spec("particles"):
        rivals["particles"] = with_particles
    ours, goal = measure(partial(task.sampled, n=10))
    for rival, job in rivals.items():
        for count in 50 * 2 ** np.arange(7):
            theirs, reached = measure(partial(job, task, count=count))
            if reached <= goal:
                break
        print(
            f"{name}: error {goal:.3g} at n = 10, in {ours / theirs:.3f} of the time of {rival} with {count} "
            f"particles (error {reached:.3g})",
            flush=True,
        )


def growth() -> None:
    task = tasks.volatility(10**6)
    for steps in (10**4, 10**5, 10**6):
        seconds, _ = timed(partial(task.filter(0, n=10).run, {"y": task.y[:steps]}, progressbar=False))
        print(f"run of {steps:,} steps: {1e6 * seconds / steps:.2f} µs a step")
    tracker, resident = task.filter(0, n=10), []
    for part in np.split(task.y[:100_000], 10):
        for row in part:
            tracker.update({"y": row})
        resident.append(psutil.Process().memory_info().rss)
    print(f"memory grew by {(resident[-1] - resident[0]) / 1e3:,.0f} kB from update 10,000 to 100,000")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arena", type=Path)
    folder = parser.parse_args().arena
    overhead("volatility", tasks.volatility(50_000))
    small = tasks.volatility(5000)
    exact, sd = Volatility().exact(small.y)
    equal_error("volatility", small, lambda mean: np.mean(((mean - exact) / sd) ** 2), 3)
    growth()
    if folder:
        arena = tasks.arena(folder)
        overhead("arena", arena)
        equal_error("arena", arena, arena.median_error, 3)
