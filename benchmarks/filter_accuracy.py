"""The filter's accuracy beside exact and bootstrap filters.

    python -m benchmarks.filter_accuracy [--arena FOLDER] [--track FOLDER]

Each folder holds spikes.csv and position.csv; docs/filter-benchmarks.md gives their columns and sources.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from scipy.signal import lfilter
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import nsh_pymc as nsh
from benchmarks import filter_recordings as recordings
from benchmarks import filter_tasks as tasks
from nsh_pymc._studies._reference_filters import grid_moments
from nsh_pymc._studies._tracking import Linear, Volatility, moments


def gaussian(name: str, world: Linear, y: np.ndarray, mean: np.ndarray, sd: np.ndarray, seeds: int) -> None:
    model = world.model()
    for decoder in ("gradient", "weighted", "mean"):
        scores = []
        for seed in range(seeds):
            tracker = nsh.Filter(model, {"x": "x_prev"}, n=10, decoder=decoder, random_seed=seed)
            ours, our_sd = moments(tracker.run({"y": y}, progressbar=False))
            scores.append([np.mean(((ours - mean) / sd) ** 2), np.max(abs(our_sd / sd - 1))])
        excess, worst = np.mean(scores, axis=0)
        print(f"{name}, {decoder}: excess error {excess:.2g}, largest error in sd {worst:.1%}")


def linear(seeds: int) -> None:
    for states in (1, 2, 5, 10):
        rng = np.random.default_rng(states)
        world = Linear.random(states, rng)
        y = world.simulate(500, rng, missing=0.2)[1]
        y[200:220] = np.nan
        gaussian(f"{states} states", world, y, *world.exact(y), seeds)
    flow = nile.load_pandas().data["volume"].to_numpy() - 1120
    reference = UnobservedComponents(flow, "local level")
    reference.initialize_known(np.zeros(1), np.array([[1469.1]]))
    exact = reference.filter([15099, 1469.1])
    world = Linear(np.eye(1), np.array([[1469.1]]), np.eye(1), 15099**0.5)
    sd = exact.filtered_state_cov[0].T ** 0.5
    gaussian("Nile", world, flow[:, None], exact.filtered_state.T, sd, seeds)


def volatility(seeds: int) -> None:
    task = tasks.volatility()
    exact, sd = Volatility().exact(task.y)
    runs = {f"n = {n}": [moments(task.run(s, n=n))[0] for s in range(seeds)] for n in (1, 10)}
    runs |= {f"{k} particles": [task.bootstrap(s, k)[0] for s in range(seeds)] for k in (30, 300)}
    for name, means in (runs | {"exact": [exact]}).items():
        excess, error = np.mean(((means - exact) / sd) ** 2), np.mean((means - task.truth) ** 2) ** 0.5
        print(f"volatility, {name}: excess error {excess:.2g}, rms error {error:.3f}")


def report(label: str, series: list[tasks.Task], estimate: Callable[[tasks.Task, int], Any]) -> None:
    """Score `estimate`, which gives a result or (means, sds), on each series with a seed of its own."""
    scores, work = [], []
    for seed, task in enumerate(series):
        found = estimate(task, seed)
        if not isinstance(found, tuple):
            statistics = found["sample_stats"]
            work.append([statistics["n_evals"].sum() / len(task.y), statistics["lost"].mean()])
            group = found["smoothed" if "smoothed" in found.children else "filtered"]
            found = group["x_mean"].data, group["x_sd"].data
        far = np.mean(task.distances(found[0]) > 100)
        scores.append([task.rmse(found[0]), task.median_error(found[0]), task.coverage(*found), far])
    rmse, median, coverage, far = np.transpose(scores)
    print(
        f"{label}: rmse {np.median(rmse):.3g} (worst {rmse.max():.3g}), median error {median.mean():.3g} "
        f"(worst {median.max():.3g}), coverage {coverage.mean():.0%}, over 100 away {far.mean():.0%}"
        + (", {:.0f} evaluations, lost in {:.2%}".format(*np.mean(work, axis=0)) if work else ""),
        flush=True,
    )


def compare(name: str, series: list[tasks.Task], particles: int) -> None:
    for components in (1, "auto", 8):
        report(f"{name}, components={components}", series, lambda t, s, k=components: t.run(s, components=k))
    report(f"{name}, {particles} particles", series, lambda task, seed: task.bootstrap(100 + seed, particles))


def switching(seeds: int) -> None:
    scores = []
    for seed in range(seeds):
        model, y, (grid, _), exact = tasks.switching(seed)
        tracker = nsh.Filter(model, {"x": "x_prev", "s": "s_prev"}, random_seed=seed)
        tree = tracker.smooth({"y": y}, progressbar=False)
        for group, probabilities in (("filtered", exact.filtered), ("smoothed", exact.smoothed)):
            mean, sd = grid_moments(probabilities, grid)
            scores.append(np.mean(((tree[group]["x_mean"].data - mean) / sd) ** 2))
        scores.append(abs(tree["sample_stats/log_evidence"].data.sum() - exact.log_evidence.sum()))
    worst = np.reshape(scores, (-1, 3)).max(axis=0)
    print(
        "switching, worst: excess error {:.2g}, smoothed {:.2g}; error of log evidence {:.2g}".format(*worst)
    )


def standard_errors(start: tuple[float, float, float], replicates: int) -> None:
    """An AR(1) in noise, of which the slope and both sds are learned."""
    true = {"slope": 0.9, "process_sd": 0.5, "noise_sd": 1.0}
    steps = [999, 3999, 15_999]
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        slope, process_sd, noise_sd = map(pm.Data, true, start)
        x = pm.Normal("x", slope * pm.Data("x_prev", 0.0), process_sd)
        pm.Normal("seen", x, noise_sd, observed=pm.Data("y", 0.0))
    scores = []
    for _ in range(replicates):
        y = rng.normal(lfilter([0.5], [1, -0.9], rng.standard_normal(steps[-1] + 1)), 1.0)
        tracker = nsh.Filter(model, {"x": "x_prev"}, learn=list(true), random_seed=rng)
        tree = tracker.run({"y": y}, progressbar=False).isel(time=steps)
        scores.append([(tree["learned"][k].data - v) / tree["learned_se"][k].data for k, v in true.items()])
    coverage = np.mean(np.abs(scores) < 1.645, axis=0).T.round(2).tolist()
    print(f"learning from {start}: coverage of 90% intervals after 1,000, 4,000 and 16,000 steps {coverage}")


def track(folder: Path) -> None:
    task, exact = recordings.track(folder)
    compare("track", [task] * 5, 1000)
    report("track, smoothed", [task] * 5, lambda task, seed: task.run(seed, "smooth", components=8))
    for name, found in zip(("filter", "smoother"), exact, strict=True):
        report(f"track, exact {name}", [task], lambda *_, found=found: found)
    for changes in ({"walls": False}, {"width": 8.5}, {"width": 10, "sd": 9}, {"split": 470}):
        task, exact = recordings.track(folder, **changes)
        report(f"track with {changes}", [task] * 3, lambda task, seed: task.run(seed, components=8))
        report("    exact", [task], lambda *_, found=exact[0]: found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arena", type=Path)
    parser.add_argument("--track", type=Path)
    folders = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)  # The lost steps are counted instead.
    linear(5)
    volatility(5)
    switching(5)
    for make, count, particles in (
        (tasks.growth, 20, 1000),
        (tasks.bearings, 20, 20_000),
        (tasks.lorenz, 5, 1000),
        (tasks.outliers, 5, 1000),
    ):
        compare(make.__name__, [make(seed) for seed in range(count)], particles)
    for start in ((0.7, 0.8, 1.5), (0.5, 1.5, 0.4)):
        standard_errors(start, 60)
    if folders.track:
        track(folders.track)
    if folders.arena:
        compare("arena", [recordings.arena(folders.arena)] * 2, 1000)
