"""What each of the filter's rules is worth: the filter's tasks, with each rule switched off in turn.

    python -m benchmarks.filter_ablation [--track FOLDER] [--rules NAME ...] [--csv FILE]

Each case has four scores:

- `error`. For tracking, the mean of log(1 + KL), where KL is the divergence from a Gaussian with a precise
  filter's moments to one with ours. Where the model is wrong or is learned, it is the distance from the
  truth.
- `silent`, the share of estimates that are over four of their own sds off, and are not flagged as lost.
- `lost`, the share of steps that are flagged.
- `evaluations`, for each step.

A rule's row gives geometric means over the cases, of its scores over those with every rule, and then the
cases that miss it most. The rows "other seeds" change no rule, and show what chance alone does.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
from scipy.signal import lfilter
from scipy.stats import gmean

import nsh_pymc as nsh
from benchmarks import filter_recordings as recordings
from benchmarks import filter_tasks as tasks
from benchmarks import filter_traps as traps
from nsh_pymc._filtering.rules import OFF
from nsh_pymc._filtering.update import allocate
from nsh_pymc._studies._tracking import moments

FAR = 4.0  # In sds.
FLOORS = pd.Series({"error": 0.001, "silent": 0.005, "lost": 0.005, "evaluations": 0.0})
"""Added to scores before their ratio is taken, so that a change in a negligible one does not count."""

type Moments = tuple[np.ndarray, np.ndarray]


class Scores(NamedTuple):
    error: float
    silent: float
    lost: float
    evaluations: float


type Case = Callable[[int], Scores]
"""Scores one series, given a seed for the filter."""


def without(*names: str) -> AbstractContextManager[Any]:
    """The filters that are made in this context lack these rules. Nothing is compiled again."""
    return patch.object(allocate, "RULES", allocate.RULES._replace(**{name: OFF[name] for name in names}))


def tracking(task: tasks.Task, exact: Moments | None, seed: int, **keywords: Any) -> Scores:
    """Against a precise filter's moments, or else against the truth."""
    tree = task.run(seed, **keywords)
    (mean, sd), statistics = moments(tree), tree["sample_stats"]
    gap, lost = mean - (exact[0] if exact else task.truth), statistics["lost"].values
    if exact:
        ratio = (exact[1] / sd) ** 2
        error = np.log1p(((gap / sd) ** 2 + ratio - 1 - np.log(ratio)) / 2).mean()
    else:
        error = np.abs(gap).mean()
    is_far = (np.abs(gap) > FAR * sd).reshape(len(gap), -1).any(axis=1)
    return Scores(error, np.mean(is_far & ~lost), lost.mean(), statistics["n_evals"].values.sum() / len(gap))


def learning(model: pm.Model, series: dict[str, np.ndarray], true: dict[str, Any], seed: int) -> Scores:
    """Over the second half of the series."""
    tracker = nsh.Filter(model, {"x": "x_prev"}, learn=list(true), random_seed=seed)
    tree = tracker.run(series, progressbar=False).isel(time=slice(len(series["y"]) // 2, None))
    gap = np.column_stack([np.abs(tree["learned"][name].values - value) for name, value in true.items()])
    se, statistics = np.column_stack([tree["learned_se"][name].values for name in true]), tree["sample_stats"]
    evaluations = statistics["n_evals"].values.sum() / len(gap)
    return Scores(gap.mean(), np.mean(gap > FAR * se), statistics["lost"].values.mean(), evaluations)


def _autoregression_model(start: tuple[float, ...]) -> None:
    slope, process_sd, noise_sd = map(pm.Data, ("slope", "process_sd", "noise_sd"), start)
    x = pm.Normal("x", slope * pm.Data("x_prev", 0.0), process_sd)
    pm.Normal("seen", x, noise_sd, observed=pm.Data("y", 0.0))


def autoregression(start: tuple[float, float, float], series: int) -> Case:
    """An AR(1) in noise, whose slope and two sds are learned from this start."""
    rng = np.random.default_rng(series)
    y = rng.normal(lfilter([0.5], [1, -0.9], rng.standard_normal(3000)), 1.0)
    true = {"slope": 0.9, "process_sd": 0.5, "noise_sd": 1.0}
    return partial(learning, tasks.shared(_autoregression_model, start), {"y": y}, true)


def _fields(x: Any, centres: Any) -> Any:
    return 2 * np.exp(-((x[..., None] - centres) ** 2) / 2)


def _fields_model() -> None:
    x = pm.Normal("x", 0.8 * pm.Data("x_prev", 0.0), 0.6)
    pm.Normal("cue", x, 0.3, observed=pm.Data("y", 0.0))
    centres = pm.Data("centres", np.array([-0.5, 1.5, 3.5, 5, 7]))
    pm.Poisson("spikes", _fields(x, centres), observed=pm.Data("counts", np.zeros(5)))


def fields(series: int) -> Case:
    """The centres of five place fields are learned. The state seldom reaches the last three."""
    rng, true = np.random.default_rng(series), np.array([-1.0, 1, 3.5, 5, 7])
    path = lfilter([0.6], [1, -0.8], rng.standard_normal(2000))
    data = {"y": rng.normal(path, 0.3), "counts": rng.poisson(_fields(path, true))}
    return partial(learning, tasks.shared(_fields_model), data, {"centres": true})


def _regression_model() -> None:
    drive = pm.Data("weights", np.zeros(2)) @ pm.Data("inputs", np.zeros(2))
    x = pm.Normal("x", 0.5 * pm.Data("x_prev", 0.0), 0.1)
    pm.Normal("seen", x + drive, 0.5, observed=pm.Data("y", 0.0))


def collinear(series: int) -> Case:
    """The weights of two inputs whose correlation is 0.98 are learned."""
    rng, true = np.random.default_rng(series), np.array([1.0, -1.0])
    given = rng.multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], 2000)
    y = rng.normal(lfilter([0.1], [1, -0.5], rng.standard_normal(2000)) + given @ true, 0.5)
    return partial(learning, tasks.shared(_regression_model), {"y": y, "inputs": given}, {"weights": true})


@cache
def precise(make: Callable[[int], tasks.Task], series: int, particles: int) -> tuple[tasks.Task, Moments]:
    return (task := make(series)), task.bootstrap(series, particles)


def against_particles(
    make: Callable[[int], tasks.Task], count: int, particles: int = 20_000, **keywords: Any
) -> list[Case]:
    return [partial(tracking, *precise(make, series, particles), **keywords) for series in range(count)]


def _seen_by(make: Callable[[int], tasks.Task], count: int, **keywords: Any) -> list[Case]:
    return [partial(tracking, make(series), None, **keywords) for series in range(count)]


def _learned_from(start: tuple[float, float, float]) -> list[Case]:
    return [autoregression(start, series) for series in range(6)]


_WALKS = traps.kinked, traps.bounded, traps.jumps
CASES: dict[str, Callable[[], list[Case]]] = {
    "growth": partial(against_particles, tasks.growth, 12),
    "bearings": partial(against_particles, tasks.bearings, 12, 300_000),
    "lorenz": partial(against_particles, tasks.lorenz, 2),
    "corridor": partial(against_particles, traps.corridor, 8, 10_000),
    "outliers": partial(against_particles, tasks.outliers, 4),
    **{make.__name__: partial(against_particles, make, 4) for make in _WALKS},
    **{f"{make.__name__}, 1 Gaussian": partial(against_particles, make, 4, components=1) for make in _WALKS},
    "outliers, 1 Gaussian": partial(against_particles, tasks.outliers, 12, components=1),
    **{f"volatility, n={n}": partial(against_particles, tasks.volatility, 1, 5000, n=n) for n in (1, 10)},
    "kidnapped": partial(_seen_by, traps.kidnapped, 12),
    "poisson": partial(_seen_by, lambda _: tasks.poisson_dynamics(10)[0], 1),
    "learning, near": partial(_learned_from, (0.7, 0.8, 1.5)),
    "learning, far": partial(_learned_from, (0.5, 1.5, 0.4)),
    "learning, vague": partial(_learned_from, (0.1, 20.0, 20.0)),
    "learning, fields": lambda: [fields(series) for series in range(3)],
    "learning, collinear": lambda: [collinear(series) for series in range(3)],
}


def scored(runs: list[Case], first_seed: int = 0) -> Scores:
    """A run that raises an error counts as wrong at every step."""
    try:
        return Scores(*np.mean([run(first_seed + i) for i, run in enumerate(runs)], axis=0))
    except ValueError:
        return Scores(np.inf, np.nan, np.nan, np.nan)


def row(scores: pd.DataFrame, usual: pd.DataFrame) -> dict[str, Any]:
    ratios = (scores + FLOORS) / (usual + FLOORS)
    worst = ratios.stack().sort_values(ascending=False)[:3]
    missed = (f"{case}: {score} ×{ratio:.2g}" for (case, score), ratio in worst.items() if ratio > 1.1)
    return dict(ratios.apply(gmean, nan_policy="omit")) | {"most missed by": "; ".join(missed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--track", type=Path)
    parser.add_argument("--rules", nargs="*", choices=OFF, default=list(OFF))
    parser.add_argument("--csv", type=Path, help="where to keep every score")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    every = {name: make() for name, make in CASES.items()}
    if arguments.track:
        task, (exact, _) = recordings.track(arguments.track)
        every["track"] = [partial(tracking, task, exact)] * 2

    def table(first_seed: int = 0) -> pd.DataFrame:
        return pd.DataFrame([scored(runs, first_seed) for runs in every.values()], list(every))

    tables = {"every rule": table()} | {f"other seeds, {k}": table(100 * k) for k in (1, 2)}
    print(tables["every rule"].to_markdown(floatfmt=".3g"), end="\n\n", flush=True)
    for name in arguments.rules:
        with without(name):
            tables[name] = table()
        if arguments.csv:
            pd.concat(tables, names=["without", "case"]).to_csv(arguments.csv)
    usual = tables.pop("every rule")
    rows = {name: row(scores, usual) for name, scores in tables.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    main()
