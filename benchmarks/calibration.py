"""Simulation-based calibration of the exact samplers, on a small regression with unknown noise.

    python -m benchmarks.calibration [--simulations 2000]

If a sampler is right, the rank of the true parameter among thinned draws is uniform.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import chisquare

import nsh_pymc as nsh

X = np.linspace(0, 2, 8)
KEPT, THIN = 19, 20


def model() -> pm.Model:
    with pm.Model() as built:
        beta, sigma = pm.Normal("beta", shape=2), pm.LogNormal("sigma", 0, 0.5)
        pm.Normal("seen", beta[0] + beta[1] * X, sigma, observed=pm.Data("y", X))
    return built


def p_values(method: str, simulations: int) -> np.ndarray:
    """Of the uniformity of the ranks of the level, the slope, the noise and the likelihood."""
    rng, sampler, ranks = np.random.default_rng(0), nsh.compile(built := model()), []
    for _ in range(simulations):
        truth = np.append(rng.normal(size=2), rng.lognormal(0, 0.5))
        pm.set_data({"y": (y := rng.normal(truth[0] + truth[1] * X, truth[2]))}, built)
        options = {"chains": 1, "cores": 1, "random_seed": rng, "progressbar": False}
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
            found = sampler.sample(KEPT * THIN, n=10, method=method, **options)["posterior"]
        rows = np.vstack([truth, np.column_stack([found["beta"][0], found["sigma"][0]])[::THIN]])
        level, slope, sigma = rows.T[..., None]
        fit = (np.log(sigma) + ((y - level - slope * X) / sigma) ** 2 / 2).sum(1)
        quantities = np.column_stack([rows, fit])
        ranks.append((quantities[1:] < quantities[0]).sum(0))
    return chisquare([np.bincount(r // 2, minlength=10) for r in np.transpose(ranks)], axis=1).pvalue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulations", type=int, default=2000)
    simulations = parser.parse_args().simulations
    table = {method: p_values(method, simulations) for method in ("linear_gaussian", "langevin")}
    print(pd.DataFrame(table, ["level", "slope", "noise", "likelihood"]).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
