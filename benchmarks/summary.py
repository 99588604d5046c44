"""The CPU time and memory of `nsh.summary` over those of `az.summary`, on autoregressive draws.

python -m benchmarks.summary [--parameters 5000] [--draws 1000] [--memory]
"""

import argparse
import tracemalloc
import warnings
from collections.abc import Callable
from time import process_time

import arviz as az
import numpy as np
import xarray as xr
from scipy.signal import lfilter

import nsh_pymc as nsh

CHAINS, COUPLING, BUDGET = 4, 0.3, 10


def result(parameters: int, draws: int) -> xr.DataTree:
    x = lfilter(
        [1], [1, -COUPLING], np.random.default_rng(0).normal(size=(CHAINS, draws, parameters)), axis=1
    )
    groups = {
        "posterior": xr.Dataset({"x": (("chain", "draw", "element"), x)}),
        "sample_stats": xr.Dataset({"n": (("chain", "draw"), np.full((CHAINS, draws), BUDGET))}),
    }
    return xr.DataTree.from_dict(groups)


def seconds(summarise: Callable, tree: xr.DataTree) -> float:
    summarise(result(2, 100))  # Imports are not timed.
    start = process_time()
    summarise(tree)
    return process_time() - start


def peak_bytes(summarise: Callable, tree: xr.DataTree) -> int:
    tracemalloc.start()
    summarise(tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=5000)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--memory", action="store_true", help="also trace the peak memory, which is slow")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    tree = result(arguments.parameters, arguments.draws)
    theirs, ours = seconds(az.summary, tree), seconds(nsh.summary, tree)
    print(f"az.summary {theirs:.1f} s, nsh.summary {ours:.1f} s, ratio {ours / theirs:.2f}")
    if arguments.memory:
        peak = peak_bytes(nsh.summary, tree)
        print(f"nsh.summary took {peak / 1e6:.0f} MB beside {tree['posterior'].nbytes / 1e6:.0f} MB of draws")


if __name__ == "__main__":
    main()
