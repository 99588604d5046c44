"""The tasks on which the filter is measured, each as a PyMC model and as NumPy for a bootstrap filter."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

import nsh_pymc as nsh
from nsh_pymc._studies._reference_filters import bootstrap
from nsh_pymc._studies._tracking import Volatility
from nsh_pymc.neural import bin_spikes, fit_tuning_curves


class Task(NamedTuple):
    """The model has a state `x`, its previous value `x_prev` and an observation `y`."""

    model: pm.Model
    start: tuple[Any, Any]
    move: Callable[..., np.ndarray]
    log_likelihood: Callable[..., np.ndarray]
    y: np.ndarray
    truth: np.ndarray

    def filter(self, seed: int, **keywords: Any) -> Any:
        return nsh.Filter(
            self.model, {"x": "x_prev"}, initial={"x": self.start}, random_seed=seed, **keywords
        )

    def sampled(self, seed: int, **keywords: Any) -> tuple[np.ndarray, np.ndarray, float]:
        """Means, sds, and evaluations per step."""
        tree = self.filter(seed, **keywords).run({"y": self.y}, progressbar=False)
        n_evals = float(tree["sample_stats"]["n_evals"].sum()) / len(self.y)
        return tree["filtered"]["x_mean"].values, tree["filtered"]["x_sd"].values, n_evals

    def bootstrap(self, seed: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        particles = rng.normal(*self.start, size=(count, *self.truth.shape[1:]))
        return bootstrap(particles, self.move, self.log_likelihood, self.y, rng)

    def median_error(self, mean: np.ndarray) -> float:
        return float(np.median(np.linalg.norm((mean - self.truth).reshape(len(mean), -1), axis=1)))


def volatility(steps: int = 2000, seed: int = 0) -> Task:
    world = Volatility()
    truth, y = world.simulate(steps, np.random.default_rng(seed))
    return Task(world.model(), (0.0, 0.0), world.move, world.log_likelihood, y, truth)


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
        model, start, lambda x, rng: x + sd * rng.standard_normal(x.shape), log_likelihood, counts, truth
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


def track(folder: Path) -> Task:
    """Fit on 0-200 s and decode 200-400 s, from the mean and sd of the fitted positions."""
    positions, counts = _recording(folder, ["position_px"], 400)
    known = positions[:2000]
    curves = fit_tuning_curves(known, counts[:2000], width=12 / np.sqrt(2))  # Smoothing twice makes 12 px.

    def wall(x: Any) -> Any:
        return _beyond((abs(x - 220) - 230) / 5)

    return _decoder(curves, 10.8, wall, (known.mean(), known.std()), counts[2000:], positions[2000:])
