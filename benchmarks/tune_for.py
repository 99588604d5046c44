"""Tuning for one decision among many nuisance parameters.

    python -m benchmarks.tune_for [--seeds 5]

Two of many Poisson rates are compared. Their posteriors are gamma, so the probability that the first is the
higher is known. The error is that of the plain average of ten draws, over that of ten independent ones. At
equal work it is multiplied by the evaluations in a draw.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import betainc

import nsh_pymc as nsh

N, DRAWS = 10, 2500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nuisance", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    counts = np.append([43, 40], np.random.default_rng(0).poisson(40, arguments.nuisance))
    with pm.Model() as model:
        rate = pm.Exponential("rate", 0.01, shape=len(counts))
        pm.Poisson("counts", rate, observed=counts)
        pm.Deterministic("first_is_higher", rate[0] > rate[1])
    sampler, p, rows = nsh.compile(model), betainc(counts[1] + 1, counts[0] + 1, 0.5), []
    for tune_for in None, "first_is_higher":
        for seed in range(1, arguments.seeds + 1):
            options = {
                "var_names": ["first_is_higher"],
                "random_seed": seed,
                "cores": 1,
                "progressbar": False,
            }
            tree = sampler.sample(DRAWS, n=N, tune_for=tune_for, **options)
            means, stats = nsh.estimate(tree, decoder="mean")["first_is_higher_mean"], tree["sample_stats"]
            error, work = N * np.mean((means.values - p) ** 2) / (p - p * p), stats["n_evals"].values.mean()
            choice = {
                k: stats[k].values.mean() for k in ("coupling", "step_size", "leapfrog_steps") if k in stats
            }
            label = {"tune_for": str(tune_for), "seed": seed, "method": tree["posterior"].attrs["method"]}
            rows.append(label | choice | {"evaluations": work, "error": error, "at equal work": error * work})
    table = pd.DataFrame(rows)
    print(table.to_markdown(index=False, floatfmt=".2f"), end="\n\n")
    print(
        table.groupby("tune_for")[["evaluations", "error", "at equal work"]]
        .mean()
        .to_markdown(floatfmt=".2f")
    )


if __name__ == "__main__":
    main()
