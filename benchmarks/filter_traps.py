"""Tasks that each hold one trap for a Gaussian filter: a kink, a wall, a jump, an alias or a kidnap."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.filter_tasks import NONE, Task, shared, simulated


def _walk_model(noise: Callable[..., Any], sd: float) -> None:
    noise(pm.Normal("x", pm.Data("x_prev", 0.0), sd), pm.Data("y", 0.0))


def _walk(
    noise: Callable[..., Any],
    log_likelihood: Callable[..., np.ndarray],
    sd: float,
    start: tuple[float, float],
) -> Task:
    """A random walk with steps of this `sd`, seen through `noise(x, y)`. It has no series yet."""
    model = shared(_walk_model, noise, sd)
    return Task(model, start, lambda x, rng, _: rng.normal(x, sd), log_likelihood, NONE, NONE)


def _kinked_noise(x: Any, y: Any) -> None:
    pm.Laplace("seen", x, 0.2, observed=y)


def kinked(seed: int) -> Task:
    """A random walk under Laplace noise, so that each mode is at a kink."""
    task = _walk(_kinked_noise, lambda x, y: -abs(y - x) / 0.2, 1.0, (0.0, 1.0))
    return simulated(task, 0.0, lambda x, rng: rng.laplace(x, 0.2), 200, seed)


def _bounded_noise(x: Any, y: Any) -> None:
    pm.Uniform("seen", x - 0.5, x + 0.5, observed=y)


def bounded(seed: int) -> Task:
    """A random walk under uniform noise, so that each posterior has two walls."""
    task = _walk(_bounded_noise, lambda x, y: np.where(abs(y - x) < 0.5, 0, -np.inf), 1.0, (0.0, 1.0))
    return simulated(task, 0.0, lambda x, rng: x + rng.uniform(-0.5, 0.5), 200, seed)


def _jumps_model() -> None:
    before = pm.Data("x_prev", 0.0)
    x = pm.NormalMixture("x", [0.95, 0.05], pt.stack([before, before]), [0.1, 5])
    pm.Normal("seen", x, 0.5, observed=pm.Data("y", 0.0))


def jumps(seed: int) -> Task:
    """A state that creeps, and jumps at one step in twenty."""
    task = Task(
        shared(_jumps_model),
        (0.0, 1.0),
        lambda x, rng, _: rng.normal(x, np.where(rng.random(x.shape) < 0.05, 5, 0.1)),
        lambda x, y: -2 * (y - x) ** 2,
        NONE,
        NONE,
    )
    return simulated(task, 0.0, lambda x, rng: rng.normal(x, 0.5), 200, seed)


def _repeating_fields(x: Any) -> Any:
    centres = np.linspace(0, 50, 10, endpoint=False)
    fields = 2 * np.exp(4 * (np.cos(2 * np.pi * (x[..., None] - centres) / 50) - 1))
    return 0.02 + fields + 3 * np.exp(-(((x[..., None] - 95) / 5) ** 2)) * (centres == 0)


def _single_fields(x: Any) -> Any:
    return 0.05 + 2 * np.exp(-(((x[..., None] - np.linspace(0, 100, 21)) / 4) ** 2) / 2)


def _cells_model(rates: Callable[..., Any], sd: float) -> None:
    x = pm.Normal("x", pm.Data("x_prev", 0.0), sd)
    pm.Poisson("spikes", rates(x), observed=pm.Data("y", rates(np.zeros(()))))


def _cells(rates: Callable[..., Any], sd: float, start: Any, path: np.ndarray, seed: int) -> Task:
    """Poisson cells along a `path`, which the filter takes for a random walk with steps of this `sd`."""
    return Task(
        shared(_cells_model, rates, sd),
        start,
        lambda x, rng, _: rng.normal(x, sd),
        lambda x, y: np.log(rates(x)) @ y - rates(x).sum(axis=-1),
        np.random.default_rng(seed).poisson(rates(path)),
        path,
    )


def corridor(seed: int) -> Task:
    """Cells whose fields repeat along a line, and one at its end that tells the repeats apart."""
    return _cells(_repeating_fields, 1.5, (30.0, 25.0), np.linspace(60, 100, 80), seed)


def kidnapped(seed: int) -> Task:
    """An animal that is carried far back along a track, where the likelihood at the belief is flat."""
    path = np.concatenate([np.linspace(5, 95, 200), np.full(100, 20.0)])
    return _cells(_single_fields, 1.0, (5.0, 0.0), path, seed)
