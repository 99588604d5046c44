"""The filter from an unknown start, on head direction and on grid cells, against exact filters on grids.

    python -m benchmarks.filter_starts [--series 30]

Each series has 300 steps, and four scores:

- `silent`, the steps at which the filter has under 1% of its draws where the exact filter has over half of
  its mass, and is not flagged as lost.
- `weight`, the largest error of any step in the probability of the region around the true state.
- `evidence`, the error of the total log evidence.
- `default_evidence`, the same with the default of 10 draws a step. The others are from 1,000.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import ndimage, stats

import nsh_pymc as nsh
from benchmarks.filter_tasks import shared

DRAWS = 1000  # A probability's own error is then about 0.02.


class World(NamedTuple):
    """`grid` is (..., i), and `move` takes probabilities on it a step ahead. `rates` and `wall` are the
    model's there, and `is_near` takes gaps (..., i) from the truth."""

    model: pm.Model
    y: np.ndarray
    truth: np.ndarray
    grid: np.ndarray
    move: Callable[[np.ndarray], np.ndarray]
    rates: np.ndarray
    wall: np.ndarray | float
    is_near: Callable[[np.ndarray], np.ndarray]

    def run(self, initial: object, method: str = "run", n: int = 10) -> xr.DataTree:
        tracker = nsh.Filter(self.model, {"x": "x_prev"}, initial={"x": initial}, n=n, random_seed=1)
        return getattr(tracker, method)({"y": self.y}, progressbar=False)

    def exact(self, initial: Any) -> tuple[np.ndarray, float]:
        """The probability near the truth at each step, and the log evidence."""
        if isinstance(initial, tuple):
            turns = np.arange(-3, 4) * 2 * np.pi if self.grid.shape[-1] == 1 else np.zeros(1)
            belief = stats.norm.pdf(self.grid[..., None] + turns, *initial).sum(-1).prod(-1)
        else:
            belief = np.exp(pm.logp(initial, self.grid).eval(mode="FAST_COMPILE")).prod(-1)
        belief, near, evidence = belief / belief.sum(), [], 0.0
        logs, constant = np.log(self.rates), self.wall - self.rates.sum(-1)
        for y, truth in zip(self.y, self.truth, strict=True):
            belief = self.move(belief) * np.exp(
                logs @ y + constant + stats.poisson.logpmf(y, 1).sum() + y.size
            )
            evidence += np.log(belief.sum())
            belief /= belief.sum()
            near.append(belief[self.is_near(self.grid - truth)].sum())
        return np.array(near), evidence


def _heading_rates(x: Any, folds: int) -> Any:
    alignment = np.cos(x[..., None] - np.linspace(-np.pi, np.pi, 12, endpoint=False) - 0.1)
    return 0.03 + 0.8 * (np.exp(4 * (alignment - 1)) + (folds - 1) * np.exp(4 * (-alignment - 1)))


def _ring_model(folds: int) -> None:
    x = pm.VonMises("x", pm.Data("x_prev", 0.0), 60.0)
    pm.Poisson("spikes", _heading_rates(x, folds), observed=pm.Data("y", np.zeros(12, int)))


def ring(seed: int, steps: int = 300, folds: int = 2) -> World:
    """Head-direction cells. With two `folds` they cannot tell a heading from its opposite."""
    rng, grid = np.random.default_rng(seed), np.linspace(-np.pi, np.pi, 240, endpoint=False)
    truth = rng.uniform(-np.pi, np.pi) + rng.vonmises(0, 60, steps).cumsum()
    moves = stats.vonmises.pdf(grid[:, None] - grid, 60) * (grid[1] - grid[0])
    y, rates = rng.poisson(_heading_rates(truth, folds)), _heading_rates(grid, folds)
    model = shared(_ring_model, folds)
    return World(
        model, y, truth[:, None], grid[:, None], moves.dot, rates, 0, lambda g: np.cos(g[..., 0]) > 0
    )


@cache
def _waves(spacings: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The wave vectors (cell × 3, 2) and phases of ten cells in each module."""
    rng, vectors = np.random.default_rng(0), []
    for spacing in spacings:
        angles = rng.uniform() + np.arange(3) * np.pi / 3
        vectors += 10 * [4 * np.pi / np.sqrt(3) / spacing * np.c_[np.cos(angles), np.sin(angles)]]
    return np.vstack(vectors), np.ravel([k @ rng.uniform(0, 200, 2) for k in vectors])


def _grid_rates(x: Any, spacings: tuple[int, ...]) -> Any:
    vectors, phases = _waves(spacings)
    waves = np.cos(x @ vectors.T - phases)
    return 0.02 + 1.2 * np.exp(waves[..., ::3] + waves[..., 1::3] + waves[..., 2::3] - 3)


def _wall(x: Any) -> Any:
    return -(((abs(x) - 75) * (abs(x) > 75)) ** 2).sum(-1) / 8


def _arena_model(spacings: tuple[int, ...]) -> None:
    x = pm.Normal("x", pm.Data("x_prev", np.zeros(2)), 2.0, shape=2)
    pm.Potential("wall", _wall(x))
    pm.Poisson("spikes", _grid_rates(x, spacings), observed=pm.Data("y", np.zeros(10 * len(spacings), int)))


def grid_cells(seed: int, steps: int = 300, spacings: tuple[int, ...] = (40, 56, 79)) -> World:
    """Modules of grid cells with these spacings, in a square of 150 cm."""
    rng, axis = np.random.default_rng(seed), np.arange(-150.0, 150, 1.5) + 0.75
    path = [np.clip(rng.normal(0, 40, 2), -70, 70)]
    for _ in range(steps):
        path.append(np.clip(rng.normal(path[-1], 2), -75, 75))
    truth, grid = np.array(path[1:]), np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    return World(
        shared(_arena_model, spacings),
        rng.poisson(_grid_rates(truth, spacings)),
        truth,
        grid,
        lambda belief: ndimage.gaussian_filter(belief, 2 / 1.5, mode="constant", truncate=6),
        _grid_rates(grid, spacings),
        _wall(grid),
        lambda gaps: np.vecdot(gaps, gaps) < 20**2,
    )


class Scores(NamedTuple):
    silent: int
    weight: float
    evidence: float
    default_evidence: float


def scores(world: World, initial: object) -> Scores:
    tree, (exact, evidence) = world.run(initial, n=DRAWS), world.exact(initial)
    draws, statistics = tree["posterior/x"].values.reshape(DRAWS, *world.truth.shape), tree["sample_stats"]
    ours = world.is_near(draws - world.truth).mean(axis=0)
    silent = (exact > 0.5) & (ours < 0.01) & ~statistics["lost"].values
    totals = (each["sample_stats/log_evidence"].values.sum() for each in (tree, world.run(initial)))
    return Scores(silent.sum(), np.abs(ours - exact).max(), *(abs(total - evidence) for total in totals))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=30)
    count, circle = parser.parse_args().series, pm.Uniform.dist(-np.pi, np.pi)
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    kinds = {
        "head direction, uniform": (lambda seed: ring(seed, folds=1), circle),
        "two-fold ring, sd 3": (ring, (0, 3)),
        "two-fold ring, uniform": (ring, circle),
        "grid cells, sd 40": (grid_cells, (0, 40)),
        "grid cells, uniform": (grid_cells, pm.Uniform.dist(-75, 75)),
    }
    for name, (make, initial) in kinds.items():
        table = pd.DataFrame([scores(make(seed), initial) for seed in range(count)])
        misses = (table > [20, 0.1, 1, 1]).sum()
        cells = (
            f"{k} {v.median():.2g}, at worst {v.max():.2g}, {misses[k]} missed" for k, v in table.items()
        )
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
