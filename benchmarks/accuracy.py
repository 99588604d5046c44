"""Errors against posteriordb's reference moments, the cost at n = 10, and how often the checks warn.

python -m benchmarks.accuracy POSTERIORDB_FOLDER [--seeds 40]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import gmean

import nsh_pymc as nsh
from benchmarks import posteriors


def measure(database: Path, name: str, seeds: int) -> dict[str, float]:
    model, truth = posteriors.model(database, name), posteriors.reference(database, name)
    sample = partial(nsh.compile(model).sample, progressbar=False)
    trees = {"compiled": sample(4000, random_seed=1)}
    for step in nsh.LinearGaussian, nsh.Langevin:
        options = {
            "chains": 4,
            "cores": 1,
            "random_seed": 1,
            "quiet": True,
            "compute_convergence_checks": False,
        }
        trees[step.__name__] = pm.sample(4000, step=step(model=model), model=model, **options)
    row = {}
    for label, tree in trees.items():
        z, _ = posteriors.standardise(tree, truth)
        row[f"{label}: mean"] = np.abs(z.mean((0, 1))).max()
        row[f"{label}: sd"] = np.abs(z.std((0, 1)) - 1).max()
    for exact in True, False:
        runs = (sample(10_000, n=10, exact=exact, random_seed=seed) for seed in (1, 2, 3))
        row[f"cost, exact={exact}"] = np.median([posteriors.relative_cost(t, truth, 10).mean() for t in runs])
    row["warned"] = np.mean(
        [bool(sample(random_seed=s)["posterior"].attrs["warnings"]) for s in range(seeds)]
    )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    names = {f.__name__: name for name, f in posteriors.POSTERIORS.items() if f is not posteriors.radon}
    table = pd.DataFrame(
        {k: measure(arguments.database, name, arguments.seeds) for k, name in names.items()}
    ).T
    print(table.to_markdown(floatfmt=".3f"), end="\n\n")
    near_gaussian = table.drop("eight_schools")
    print("Geometric means without eight schools:", near_gaussian.filter(like="cost").apply(gmean), sep="\n")


if __name__ == "__main__":
    main()
