"""How the sparse layers scale, and whether they are calibrated.

    uv run python -m benchmarks.latent [--no-calibration]

Each model is sampled at two sizes, with 4 x 1,000 draws of its global parameters, on one core. Times include
compilation, and memory is the peak that NumPy holds. Then two of them are refitted to draws of their priors.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from time import process_time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

import nsh_pymc as nsh


def lattice(side: int) -> sparse.csr_array:
    """The adjacency matrix of a square."""
    line = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1)
    return sparse.csr_array(sparse.kronsum(line, line), dtype=int)


def two_walks(n: int) -> pm.Model:
    rng = np.random.default_rng(0)
    x, (level, slope) = rng.normal(1, 1, n), rng.normal(0, [[0.05], [0.02]], (2, n)).cumsum(1)
    with pm.Model() as model:
        steps = pm.HalfNormal("steps", 0.1, shape=2)
        walks = pm.GaussianRandomWalk("walks", 0, steps, init_dist=pm.Normal.dist(), shape=(2, n))
        noise = pm.LogNormal("noise", -2, 0.5)
        pm.Normal("y", walks[0] + x * walks[1], noise, observed=rng.normal(level + x * slope, 0.1))
    return model


def field(n: int) -> pm.Model:
    """Counts on a lattice, whose prior is a `Potential`."""
    side, rng = round(np.sqrt(n)), np.random.default_rng(0)
    (i, j), wave = sparse.triu(lattice(side)).nonzero(), np.sin(np.arange(side) / 4)
    with pm.Model() as model:
        sd, log_rate = pm.HalfNormal("sd"), pm.Flat("log_rate", shape=side**2)
        pm.Potential(
            "smooth", -(((log_rate[i] - log_rate[j]) / sd) ** 2).sum() / 2 - (side**2 - 1) * pt.log(sd)
        )
        pm.Poisson("y", pt.exp(log_rate), observed=rng.poisson(np.exp(1 + np.outer(wave, wave).ravel())))
    return model


def beta_effects(n: int) -> pm.Model:
    with pm.Model() as model:
        mean, size = pm.Beta("mean", 5, 5), pm.LogNormal("size", 4.5, 1)
        pm.Binomial("y", 30, pm.Beta("p", mean * size, (1 - mean) * size, shape=n), observed=np.full(n, 15))
    return model


def measure(build: Callable[[int], pm.Model], n: int, names: list[str]) -> dict[str, object]:
    model, began = build(n), process_time()
    tracemalloc.start()
    tree = nsh.sample(model=model, var_names=names, cores=1, random_seed=1, quiet=True)
    seconds, peak = process_time() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    attrs, ess = tree["posterior"].attrs, nsh.summary(tree)["ess_bulk"].min()
    row = {"model": build.__name__, "size": n, "seconds": seconds, "MB": peak / 1e6, "least ESS": ess}
    return row | {"warned": bool(attrs["warnings"]), "transport": attrs["transport"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-calibration", action="store_true")
    calibrations = [(two_walks(60), 200, ["steps", "noise"]), (beta_effects(80), 100, ["mean", "size"])]
    calibrations *= not parser.parse_args().no_calibration
    cases = [(two_walks, 500, ["steps", "noise"]), (field, 900, ["sd"])]
    for build, n, names in cases:
        measure(build, n // 5, names)  # Loads the kernels.
    rows = [measure(build, factor * n, names) for build, n, names in cases for factor in (1, 10)]
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3g"), flush=True)
    for model, simulations, names in calibrations:
        tree = nsh.calibrate(model, simulations, var_names=names, random_seed=1, progressbar=False)
        print(tree.attrs["verdict"], tree["recovery"]["p_value"].to_series().to_markdown(), sep="\n")


if __name__ == "__main__":
    main()
