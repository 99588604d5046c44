"""The filter's speed and memory, in CPU time.

OMP_NUM_THREADS=1 python -m benchmarks.filter_speed [--arena FOLDER]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import nsh_pymc as nsh
from benchmarks import filter_recordings as recordings
from benchmarks import filter_tasks as tasks
from benchmarks.filter_tasks import timed
from nsh_pymc._studies._tracking import moments


def _live(tracker: Any, rows: np.ndarray) -> None:
    for row in rows:
        tracker.update({"y": row})


def each_step(name: str, task: tasks.Task) -> None:
    for components in (1, "auto", 8):
        times = []
        for seed in range(3):  # The median leaves out compiling.
            whole, _ = timed(partial(task.run, seed, components=components))
            live, _ = timed(partial(_live, task.filter(seed, components=components), task.y[:1000]))
            times.append([whole / len(task.y), live / 1000])
        run, update = 1e6 * np.median(times, axis=0)
        print(f"{name}, components={components}: run {run:.1f} µs a step, update {update:.0f} µs", flush=True)


def many_states(states: int) -> None:
    task, laplace = tasks.poisson_dynamics(states, 1000)
    rounds = [(timed(partial(task.run, seed)), timed(laplace)) for seed in range(5)]
    ratio = np.median([ours[0] / theirs[0] for ours, theirs in rounds])
    error = np.mean([task.rmse(moments(ours[1])[0]) for ours, _ in rounds])
    print(
        f"{states} Poisson-driven states: {ratio:.2f} times the Laplace filter's time, with rmse {error:.4f} "
        f"against {task.rmse(rounds[0][1][1][0]):.4f}"
    )


def growth() -> None:
    task = tasks.volatility(steps=10**6)
    for method, lengths in (("run", (10**4, 10**5, 10**6)), ("smooth", (10**3, 10**4))):
        for steps in lengths:
            job = getattr(task.filter(0), method)
            seconds, _ = timed(partial(job, {"y": task.y[:steps]}, progressbar=False))
            print(f"{method} of {steps:,} steps: {1e6 * seconds / steps:.1f} µs a step")
    tracker, resident = task.filter(0, components=8), []
    for part in np.split(task.y[:50_000], 5):
        _live(tracker, part)
        resident.append(psutil.Process().memory_info().rss)
    print(f"memory grew by {(resident[-1] - resident[0]) / 1e3:,.0f} kB from update 10,000 to 50,000")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arena", type=Path)
    folder = parser.parse_args().arena
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    each_step("volatility", tasks.volatility(steps=20_000))
    if folder:
        each_step("arena", recordings.arena(folder))
    many_states(30)
    many_states(50)
    growth()
