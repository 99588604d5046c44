"""The two recordings as tasks. docs/filter-benchmarks.md gives their columns and sources."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from benchmarks.filter_tasks import Task
from nsh_pymc._studies import _reference_filters as reference
from nsh_pymc.neural import bin_spikes, fit_tuning_curves


def _recording(folder: Path, columns: list[str], duration: float) -> tuple[np.ndarray, np.ndarray]:
    """Positions and counts in bins of 100 ms."""
    spikes, path = pd.read_csv(folder / "spikes.csv"), pd.read_csv(folder / "position.csv")
    edges = np.arange(round(duration * 10) + 1) / 10
    positions = np.column_stack([np.interp(edges[1:] - 0.05, path["time_s"], path[name]) for name in columns])
    return positions.squeeze(), bin_spikes(spikes["time_s"], spikes["unit"], edges)


def _decoder(
    curves: Any, sd: float, wall: Callable[..., Any], start: Any, counts: np.ndarray, truth: np.ndarray
) -> Task:
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("x_prev", np.zeros(truth.shape[1:])), sd, shape=truth.shape[1:])
        pm.Potential("wall", wall(x))
        pm.Poisson("spikes", curves.rates(x), observed=pm.Data("y", counts[0]))

    def log_likelihood(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        rates = curves.rates(x)
        return np.log(rates) @ y - rates.sum(axis=-1) + wall(x)

    return Task(
        model,
        start,
        lambda x, rng, _: rng.normal(x, sd),
        log_likelihood,
        counts,
        truth,
        parameters=(curves, sd),
    )


def _beyond(excess: Any) -> Any:
    return -((excess * (excess > 0)) ** 2) / 2


def arena(folder: Path) -> Task:
    """Fit on the first half and decode the second, from the true position. The wall is at 35 cm."""
    positions, counts = _recording(folder, ["x_cm", "y_cm"], 1460)
    half = len(counts) // 2
    curves = fit_tuning_curves(positions[:half], counts[:half], width=3.5)

    def wall(x: Any) -> Any:
        return _beyond(((x**2).sum(axis=-1) + 1e-9) ** 0.5 - 35)

    return _decoder(curves, 1.0, wall, (positions[half], 0.0), counts[half:], positions[half:])


def track(
    folder: Path, width: float = 12, sd: float = 11, split: int = 200, walls: bool = True
) -> tuple[Task, list[tuple[np.ndarray, np.ndarray]]]:
    """Fit on the first `split` seconds and decode as many, from the mean and sd of the fitted positions.

    The exact filter's and smoother's moments come with it.
    """
    positions, counts = _recording(folder, ["position_px"], 2 * split)
    (known, truth), (fitted, decoded) = np.split(positions, 2), np.split(counts, 2)
    curves, start = fit_tuning_curves(known, fitted, width=width), (known.mean(), known.std())
    task = _decoder(
        curves, sd, lambda x: float(walls) * _beyond((abs(x - 220) - 230) / 5), start, decoded, truth
    )
    grid = np.arange(-400.0, 840, 2)
    exact = reference.forward_backward(
        2 * stats.norm.pdf(grid, *start),
        2 * stats.norm.pdf(grid[:, None], grid, sd),
        np.array([task.log_likelihood(grid, y) for y in decoded]),
    )
    return task, [reference.grid_moments(probabilities, grid) for probabilities in exact[:2]]
