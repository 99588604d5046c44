"""The filter's accuracy beside the Kalman and bootstrap filters.

    python -m benchmarks.filter_accuracy [--arena FOLDER] [--track FOLDER]

Each folder holds spikes.csv and position.csv; docs/benchmarks.md gives their columns and sources.
"""

import argparse
from pathlib import Path

import numpy as np
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import nsh_pymc as nsh
from benchmarks import filter_tasks as tasks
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
    runs = {f"n = {n}": [task.sampled(s, n=n)[0] for s in range(seeds)] for n in (1, 10)}
    runs |= {f"{k} particles": [task.bootstrap(s, k)[0] for s in range(seeds)] for k in (30, 300)}
    for name, means in (runs | {"exact": [exact]}).items():
        excess, error = np.mean(((means - exact) / sd) ** 2), np.mean((means - task.truth) ** 2) ** 0.5
        print(f"volatility, {name}: excess error {excess:.2g}, rms error {error:.3f}")


def recording(name: str, task: tasks.Task, counts: tuple[int, ...], seeds: int) -> None:
    def report(label: str, runs: list) -> None:
        errors = [task.median_error(run[0]) for run in runs]
        stderr = np.std(errors, ddof=1) / np.sqrt(seeds)
        print(f"{name}, {label}: median error {np.mean(errors):.2f} ± {stderr:.2f}", flush=True)

    for n in (1, 10, 30):
        runs = [task.sampled(seed, n=n) for seed in range(seeds)]
        report(f"n = {n} ({runs[0][2]:.0f} evaluations a step)", runs)
    for count in counts:
        report(f"{count} particles", [task.bootstrap(seed, count) for seed in range(seeds)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arena", type=Path)
    parser.add_argument("--track", type=Path)
    folders = parser.parse_args()
    linear(5)
    volatility(5)
    if folders.arena:
        recording("arena, cm", tasks.arena(folders.arena), (10, 30, 100, 1000), 5)
    if folders.track:
        recording("track, px", tasks.track(folders.track), (10, 30, 100, 1000), 40)
