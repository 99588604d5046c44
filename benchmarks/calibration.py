"""Simulation-based calibration (Talts et al. 2018), on a small regression and on a centred hierarchy.

    python -m benchmarks.calibration [--simulations 2000]

If a sampler is right, the rank of the true parameter among thinned draws is uniform.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import chisquare

import nsh_pymc as nsh

X = np.linspace(0, 2, 8)
KEPT, THIN = 19, 20


class Problem(NamedTuple):
    """A model, a draw from its prior, and the mean and sd of the data given rows of parameters."""

    build: Callable[[], tuple]
    prior: Callable[[np.random.Generator], np.ndarray]
    data: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _regression() -> tuple:
    beta, sigma = pm.Normal("beta", shape=2), pm.LogNormal("sigma", 0, 0.5)
    return beta[0] + beta[1] * X, sigma


def _hierarchy() -> tuple:
    return pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau", 2), shape=len(X)), 0.5 + X


def _hierarchy_prior(rng: np.random.Generator) -> np.ndarray:
    mu, tau = rng.normal(), 2 * abs(rng.normal())
    return np.append([mu, tau], rng.normal(mu, tau, len(X)))


PROBLEMS = {
    "regression": Problem(
        _regression,
        lambda rng: np.append(rng.normal(size=2), rng.lognormal(0, 0.5)),
        lambda rows: (rows[:, :1] + rows[:, 1:2] * X, rows[:, 2:]),
    ),
    "hierarchy": Problem(_hierarchy, _hierarchy_prior, lambda rows: (rows[:, 2:], 0.5 + X)),
}


@cache
def _compiled(problem: str) -> tuple:
    with pm.Model() as model:
        pm.Normal("seen", *PROBLEMS[problem].build(), observed=pm.Data("y", X))
    return model, nsh.compile(model)


def p_values(problem: str, method: str, simulations: int) -> np.ndarray:
    """Of the uniformity of the ranks of the first three parameters and of the likelihood."""
    (_, prior, data), (model, sampler) = PROBLEMS[problem], _compiled(problem)
    rng, ranks = np.random.default_rng(0), []
    for _ in range(simulations):
        truth = prior(rng)
        pm.set_data({"y": (y := rng.normal(*data(truth[None]))[0])}, model)
        options = {"chains": 1, "cores": 1, "random_seed": rng, "progressbar": False}
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
            found = sampler.sample(KEPT * THIN, n=10, method=method, **options)["posterior"]
        rows = np.vstack([truth, np.column_stack([found[v.name][0, ::THIN] for v in model.free_RVs])])
        mean, sd = data(rows)
        quantities = np.column_stack([rows[:, :3], (np.log(sd) + ((y - mean) / sd) ** 2 / 2).sum(1)])
        ranks.append((quantities[1:] < quantities[0]).sum(0))
    return chisquare([np.bincount(r // 2, minlength=10) for r in np.transpose(ranks)], axis=1).pvalue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulations", type=int, default=2000)
    simulations = parser.parse_args().simulations
    cases = [("regression", "linear_gaussian"), ("regression", "langevin")]
    cases += [("hierarchy", "auto"), ("hierarchy", "walnuts")]
    table = {", ".join(case): p_values(*case, simulations) for case in cases}
    print(pd.DataFrame(table, ["first", "second", "third", "likelihood"]).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
