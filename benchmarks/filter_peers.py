"""The filter beside `particles` at equal CPU time, and beside dynamax's Gaussian filters.

    OMP_NUM_THREADS=1 python -m benchmarks.filter_peers [--arena FOLDER] [--track FOLDER]

docs/filter-benchmarks.md says how to install the two.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import particles
from dynamax import generalized_gaussian_ssm as gaussian

import nsh_pymc as nsh
from benchmarks import filter_recordings as recordings
from benchmarks import filter_tasks as tasks
from benchmarks.filter_tasks import Task, timed
from nsh_pymc._studies._tracking import moments

jax.config.update("jax_enable_x64", True)


def with_particles(task: Task, seed: int, count: int) -> np.ndarray:
    """The package's own loop, adaptive resampling and moments, on the task's NumPy model."""
    rng = np.random.default_rng(seed)
    np.random.seed(seed)  # noqa: NPY002  (the package resamples with NumPy's global generator)

    class Model(particles.FeynmanKac):
        def M0(self, N: int) -> np.ndarray:
            return task.move(task.particles(N, rng), rng, 0)

        def M(self, t: int, xp: np.ndarray) -> np.ndarray:
            return task.move(xp, rng, t)

        def logG(self, t: int, xp: np.ndarray, x: np.ndarray) -> np.ndarray:
            return task.log_likelihood(x, task.y[t])

    smc = particles.SMC(fk=Model(len(task.y)), N=count, collect=[particles.collectors.Moments()])
    smc.run()
    return np.array([summary["mean"] for summary in smc.summaries.moments])


def _in_jax(name: str, task: Task) -> tuple[Any, ...]:
    """The dynamics, their noise, and the observation's mean and covariance. dynamax has no walls."""
    if name == "growth":
        dynamics = lambda x, t: tasks.grow(x, t[0] + 1, jnp.cos)  # noqa: E731
        return dynamics, 10 * jnp.eye(1), lambda x, _: x**2 / 20, lambda *_: jnp.eye(1)
    if name == "bearings":
        return (
            lambda x, _: tasks.COAST @ x,
            tasks.ACCELERATION_SD**2 * tasks.PUSH @ tasks.PUSH.T,
            lambda x, _: jnp.arctan2(x[2:3], x[:1]),
            lambda *_: tasks.BEARING_SD**2 * jnp.eye(1),
        )
    states = task.truth[0].size
    if name == "Poisson":
        matrix, sd, loadings = task.parameters
    else:
        matrix, (curves, sd) = np.eye(states), task.parameters

    def rates(x: Any, _: Any) -> Any:
        if name == "Poisson":
            return jnp.exp(loadings @ x)
        weights = jnp.ones(1)
        for along, knots, width in zip(x, curves.knots, curves.width, strict=True):
            weights = jnp.kron(weights, jax.nn.softmax(-(((along - knots) / width) ** 2) / 2))
        return weights @ curves.table

    return lambda x, _: matrix @ x, sd**2 * jnp.eye(states), rates, lambda x, t: jnp.diag(rates(x, t))


def with_dynamax(name: str, task: Task, integrals: Any) -> Callable[[Task, int], np.ndarray]:
    """Its compiled conditional-moments filter, which starts from the moments of the first state."""
    rng = np.random.default_rng(0)
    first = task.move(task.particles(100_000, rng), rng, 0).reshape(100_000, -1)
    model = gaussian.ParamsGGSSM(first.mean(axis=0), np.atleast_2d(np.cov(first.T)), *_in_jax(name, task))
    times = jnp.arange(len(task.y), dtype=float)[:, None]
    run = jax.jit(lambda y: gaussian.conditional_moments_gaussian_filter(model, integrals, y, inputs=times))

    def means(task: Task, _: int) -> np.ndarray:
        found = run(1.0 * task.y.reshape(len(times), -1)).filtered_means
        return np.asarray(found.block_until_ready()).reshape(task.truth.shape)

    return means


def compare(name: str, series: list[Task], error: Callable[[Task, np.ndarray], float]) -> None:
    """`particles` gets the fewest of a series of counts with which it takes at least the filter's time."""

    def measure(job: Callable[[Task, int], np.ndarray]) -> tuple[float, float]:
        runs = [timed(partial(job, task, seed)) for seed, task in enumerate(series)]
        errors = [error(task, mean) for task, (_, mean) in zip(series, runs, strict=True)]
        return np.median([seconds for seconds, _ in runs]), np.median(np.nan_to_num(errors, nan=np.inf))

    def show(label: str, seconds: float, error: float) -> None:
        print(
            f"{name}, {label}: error {error:.3g} in {1e6 * seconds / len(series[0].y):.0f} µs a step",
            flush=True,
        )

    ours = measure(lambda task, seed: moments(task.run(seed))[0])
    show("nsh_pymc", *ours)
    count, theirs = 100, measure(partial(with_particles, count=100))
    while theirs[0] < ours[0]:
        count = int(count * np.clip(ours[0] / theirs[0], 1.25, 4))
        theirs = measure(partial(with_particles, count=count))
    show(f"{count} particles", *theirs)
    for label, integrals in (("extended", gaussian.EKFIntegrals()), ("unscented", gaussian.UKFIntegrals())):
        show(f"dynamax, {label}", *measure(with_dynamax(name, series[0], integrals)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arena", type=Path)
    parser.add_argument("--track", type=Path)
    folders = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    compare("growth", [tasks.growth(seed) for seed in range(20)], Task.rmse)
    compare("bearings", [tasks.bearings(seed) for seed in range(20)], Task.rmse)
    compare("Poisson", [tasks.poisson_dynamics(30)[0]] * 3, Task.rmse)
    if folders.track:
        compare("track", [recordings.track(folders.track)[0]] * 5, Task.median_error)
    if folders.arena:
        compare("arena", [recordings.arena(folders.arena)] * 3, Task.median_error)
