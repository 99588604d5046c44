"""On hard targets, is every run either right or warned about?

    python -m benchmarks.honesty [--seeds 20]

A run is wrong if the share of its draws below a true quantile is off by more than `LIMIT` standard errors,
the error being the one that ArviZ's ESS for that quantile implies.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

import nsh_pymc as nsh
from benchmarks.hard_targets import TARGETS

LEVELS = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
LIMIT = 4
SETTINGS = {
    "default": {},
    "n = 10": {"draws": 5000, "n": 10},
    "linear_gaussian": {"draws": 2000, "method": "linear_gaussian"},
}


def build(name: str) -> tuple[pm.Model, dict[str, np.ndarray]]:
    """A target and its true quantiles at `LEVELS`."""
    with pm.Model() as model:
        truth = TARGETS[name]()
    return model, {variable: np.quantile(x, LEVELS) for variable, x in truth.items()}


def worst_error(tree: xr.DataTree, quantiles: dict[str, np.ndarray]) -> float:
    """In standard errors."""
    errors = []
    for name, cuts in quantiles.items():
        x = tree["posterior"][name].values
        x = x.reshape(*x.shape[:2], -1)[..., 0]
        for level, cut in zip(LEVELS, cuts, strict=True):
            ess = array_stats.ess(x, method="quantile", prob=level)
            errors.append(abs(np.mean(x <= cut) - level) / np.sqrt(level * (1 - level) / ess))
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = parser.parse_args().seeds
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    rows = []
    for name in TARGETS:
        model, quantiles = build(name)
        sampler = nsh.compile(model)
        for label, settings in SETTINGS.items():
            for seed in range(seeds):
                tree = sampler.sample(**settings, random_seed=seed, progressbar=False)
                right = worst_error(tree, quantiles) <= LIMIT
                warned = bool(tree["posterior"].attrs["warnings"])
                verdict = f"{'right' if right else 'wrong'}, {'warned' if warned else 'silent'}"
                rows.append({"target": name, "settings": label, "verdict": verdict})
    runs = pd.DataFrame(rows)
    for key in ("target", "settings"):
        print(pd.crosstab(runs[key], runs["verdict"], margins=True).to_markdown(), end="\n\n")


if __name__ == "__main__":
    main()
