"""True draws per CPU second on models with discrete variables, beside pm.sample.

Each sampler runs 4 x 1,000 draws at its defaults, on one core. The means of windows of 250 draws are compared
with the exact ones. A window is worth a variable's variance over that squared error, each summed over the
variable's elements, and the worst variable counts. Warm-up is timed, and compilation is not.
"""

import argparse
import logging
import warnings
from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import nsh_pymc as nsh
from benchmarks.discrete_models import CASES, Case

WINDOW = 250
RARE = 0.1  # The least sd in which errors are shown, so that a nearly constant label does not set them.

Run = Callable[[int], tuple[xr.DataTree, float]]


def ours(model: pm.Model) -> Run:
    sampler = nsh.compile(model)
    for method in "walnuts", "langevin", "linear_gaussian":  # Each kernel is loaded at its first use.
        sampler.sample(10, tune=10, method=method, quiet=True)

    def run(seed: int) -> tuple[xr.DataTree, float]:
        began = process_time()
        return sampler.sample(cores=1, random_seed=seed, quiet=True), process_time() - began

    return run


def pymc(model: pm.Model) -> Run:
    def run(seed: int) -> tuple[xr.DataTree, float]:
        times: list[float] = []
        options: Any = {"compute_convergence_checks": False, "progressbar": False, "random_seed": seed}
        tree = pm.sample(
            1000,
            tune=1000,
            chains=4,
            cores=1,
            model=model,
            callback=lambda **_: times.append(process_time()),
            **options,
        )
        return tree, times[-1] - times[0]

    return run


def measure(run: Run, case: Case, seeds: int, patience: float) -> dict[str, Any]:
    trees, seconds = list[xr.DataTree](), 0.0
    while len(trees) < seeds and seconds < patience:
        tree, spent = run(len(trees) + 1)
        trees, seconds = [*trees, tree], seconds + spent
    worth, mean_errors, sd_errors = {}, [], []
    for name, (mean, sd) in case.moments.items():
        windows = np.concatenate(
            [tree["posterior"][name].values.reshape(-1, WINDOW, np.size(sd)) for tree in trees]
        )
        worth[name] = len(windows) * np.sum(sd**2) / ((windows.mean(1) - mean) ** 2).mean(0).sum()
        mean_errors.append(np.max(np.abs(windows.mean((0, 1)) - mean) / np.maximum(sd, RARE)))
        sd_errors.append(np.max(np.abs(windows.std((0, 1)) - sd) / np.maximum(sd, RARE)))
    return {
        "runs": len(trees),
        "seconds a run": seconds / len(trees),
        "true draws a run": min(worth.values()) / len(trees),
        "true draws a second": min(worth.values()) / seconds,
        "worst": min(worth, key=worth.__getitem__),
        "error in a mean": max(mean_errors),
        "error in an sd": max(sd_errors),
        "warned": sum(bool(tree["posterior"].attrs.get("warnings")) for tree in trees),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    samplers = {"nsh": ours, "pymc": pymc}
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--samplers", nargs="+", choices=samplers, default=list(samplers))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--patience", type=float, default=20, help="CPU seconds after which no run is begun")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    for name in arguments.models:
        case = CASES[name]()
        rows = {
            label: measure(samplers[label](case.model), case, arguments.seeds, arguments.patience)
            for label in arguments.samplers
        }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(name)
        print(table.to_markdown(floatfmt=",.3f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
