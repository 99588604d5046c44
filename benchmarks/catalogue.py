"""The time from a model to a converged result, beside nutpie, on a folder of other people's models.

    uv run --group benchmark python -m benchmarks.catalogue FOLDER RESULTS.csv [--cap 40] [--half odd]

Each Python file whose name does not begin with "_" has a `build_model()`, which returns a model, or a model
and its initial point. Each sampler compiles it and makes 4 x 1,000 draws at its defaults, on one core, in a
process of its own that is stopped after `cap` CPU seconds. Imports, building the model and loading our cached
kernels are not timed. Runs that are in RESULTS.csv are not made again.

Develop on the odd places in alphabetical order, as far as you can, so that the even ones stay a fair test.
"""

import argparse
import logging
import multiprocessing
import runpy
import signal
import warnings
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_stats.base import array_stats
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import nsh_pymc as nsh
from benchmarks import everyday

LEAST_ESS, MOST_R_HAT = 400, 1.01  # Vehtari et al. (2021).
MOST_ELEMENTS = 200  # Of each variable that are judged, evenly spaced.
COLUMNS = ["model", "sampler", "outcome", "compile_s", "seconds", "ess", "r_hat", "warned", "method", "cures"]

Point = dict[str, np.ndarray] | None


def halves(folder: Path) -> dict[Path, str]:
    """Each model's file, and whether its place is "odd" or "even"."""
    files = sorted(folder.resolve().glob("[!_]*.py"), key=lambda path: path.stem.lower())
    return {path: "odd" if place % 2 else "even" for place, path in enumerate(files, 1)}


def build(path: Path) -> tuple[pm.Model, Point]:
    with chdir(path.parent), redirect_stdout(None):
        built = runpy.run_path(str(path))["build_model"]()
    return built if isinstance(built, tuple) else (built, None)


def convergence(tree: xr.DataTree, model: pm.Model) -> tuple[float, float]:
    """The least bulk ESS and the largest R-hat of the free variables."""
    parts = [tree["posterior"][rv.name].values for rv in model.free_RVs]
    parts = [np.moveaxis(part.reshape(*part.shape[:2], -1), 2, 0) for part in parts]
    x = np.concatenate([part[:: len(part) // MOST_ELEMENTS + 1] for part in parts])
    if not len(x := x[np.ptp(x, axis=(1, 2)) > 0]):
        return 0.0, np.inf
    return float(array_stats.ess(x).min()), float(array_stats.rhat(x).max())


def _ours(model: pm.Model, point: Point) -> Callable[[], xr.DataTree]:
    sampler = nsh.compile(model)
    return lambda: sampler.sample(initvals=point, cores=1, random_seed=1, quiet=True)


def _nutpie(model: pm.Model, point: Point) -> Callable[[], xr.DataTree]:
    import nutpie

    # PyMC cannot undo every transform of a NumPy array.
    given = {name: pt.as_tensor(value) for name, value in (point or {}).items()}
    compiled = nutpie.compile_pymc_model(model, initial_points=given)
    return lambda: nutpie.sample(compiled, chains=4, cores=1, seed=1, progress_bar=False, save_warmup=False)


SAMPLERS = {"nsh_pymc": _ours, "nutpie": _nutpie}


def _race(path: Path, sampler: str, cap: float, pipe: Connection) -> None:
    """Send each finding as it is made, since the timer kills the process."""
    signal.setitimer(signal.ITIMER_PROF, cap)
    model, point = build(path)
    pipe.send({"outcome": "error"})
    signal.setitimer(signal.ITIMER_PROF, cap)
    began = process_time()
    sample = SAMPLERS[sampler](model, point)
    pipe.send({"compile_s": process_time() - began})
    tree = sample()
    signal.setitimer(signal.ITIMER_PROF, 0)
    seconds, attrs, (ess, r_hat) = process_time() - began, tree["posterior"].attrs, convergence(tree, model)
    pipe.send(
        {"outcome": "finished", "seconds": seconds, "ess": ess, "r_hat": r_hat}
        | {"warned": everyday.has_warned(tree), "method": attrs.get("method"), "cures": attrs.get("cures")}
    )


def measure(path: Path, sampler: str, cap: float) -> dict[str, Any]:
    row, (ours, theirs) = {"model": path.stem, "sampler": sampler}, multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_race, args=(path, sampler, cap, theirs))
    process.start()
    process.join()
    while ours.poll():
        row |= ours.recv()
    is_stopped = "outcome" in row and process.exitcode == -signal.SIGPROF
    return {"outcome": "not built"} | row | ({"outcome": "stopped", "seconds": cap} if is_stopped else {})


def report(runs: pd.DataFrame) -> None:
    runs = runs[runs["outcome"] != "not built"]
    runs = runs.assign(
        finished=runs["outcome"] == "finished",
        converged=(runs["ess"] >= LEAST_ESS) & (runs["r_hat"] <= MOST_R_HAT) & (runs["warned"] == 0),
        seconds=runs["seconds"].fillna(np.inf),
    )
    counts = {"models": ("model", "size"), "finished": ("finished", "sum"), "converged": ("converged", "sum")}
    table = runs.groupby(["half", "sampler"]).agg(**counts, median_seconds=("seconds", "median"))
    print(table.to_markdown(floatfmt=".3g"), end="\n\n")
    rates = runs.assign(rate=runs["ess"] / runs["seconds"]).pivot_table("rate", ["half", "model"], "sampler")
    if set(SAMPLERS) <= set(rates):
        ratios = (rates["nsh_pymc"] / rates["nutpie"]).dropna()
        print("Effective draws a second over nutpie's, with compilation, where both finished:")
        print(ratios.groupby("half").agg(["size", gmean, "min", "max"]).to_markdown(floatfmt=".3g"))
        print("\nLosses:", ratios[ratios < 1].round(2).to_string(), sep="\n")


def _load(samplers: list[str]) -> None:
    """Pay once, before any fork, for what each sampler loads at its first call."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pm.HalfCauchy("scale", 1), shape=3), observed=[1, 2, 3])
    for sampler in samplers:
        SAMPLERS[sampler](model, None)()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cap", type=float, default=40)
    parser.add_argument("--half", choices=["odd", "even"])
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    threadpool_limits(1)
    if not (files := halves(arguments.folder)):
        parser.error(f"{arguments.folder} holds no Python file: give the folder of the models themselves.")
    if not arguments.results.exists():
        pd.DataFrame(columns=COLUMNS).to_csv(arguments.results, index=False)
    done = set(pd.read_csv(arguments.results, dtype=str).set_index(["model", "sampler"]).index)
    _load(arguments.samplers)
    for path, half in files.items():
        is_wanted = arguments.half in (None, half) and path.stem in (arguments.models or [path.stem])
        for sampler in arguments.samplers:
            if is_wanted and (path.stem, sampler) not in done:
                row = pd.DataFrame([measure(path, sampler, arguments.cap)], columns=COLUMNS)
                row.to_csv(arguments.results, mode="a", header=False, index=False)
    runs = pd.read_csv(arguments.results, dtype={"model": str})
    report(runs.assign(half=runs["model"].map({path.stem: half for path, half in files.items()})))


if __name__ == "__main__":
    main()
