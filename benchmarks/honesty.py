"""On hard targets, is every run either right or warned about?

    python -m benchmarks.honesty [--seeds 20] [--targets TEXT] [--settings NAME ...]

A run is wrong if, for any element, the share of its draws below a true quantile is off by too many standard
errors, the error being the one that ArviZ's ESS for that quantile implies. For a single element the limit
is 4. It rises with their number, so that a right run is as seldom called wrong.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtr, ndtri

import nsh_pymc as nsh
from benchmarks.hard_targets import TARGETS
from nsh_pymc._options import Options

LEVELS = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
LIMIT = 4
SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "no cures": {},
    "n = 10": {"draws": 5000, "n": 10},
    "linear_gaussian": {"draws": 2000, "method": "linear_gaussian"},
}

Quantiles = Mapping[str, np.ndarray]
"""For each variable: (level,) if its elements share them, or else (level, element)."""


def build(name: str) -> tuple[pm.Model, Quantiles]:
    """A target and its true quantiles at `LEVELS`."""
    with pm.Model() as model:
        truth = TARGETS[name]()
    return model, {variable: np.quantile(x, LEVELS, axis=0) for variable, x in truth.items()}


def worst_error(tree: xr.DataTree, quantiles: Quantiles) -> float:
    """In standard errors, as a single element's that is as improbable (by Bonferroni's correction)."""
    errors = []
    for name, cuts in quantiles.items():
        x = tree["posterior"][name].values
        x = np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0)
        ess = np.array([array_stats.ess(x, method="quantile", prob=level) for level in LEVELS])
        shares = (x <= cuts.reshape(len(LEVELS), -1, 1, 1)).mean((2, 3))
        errors += [*np.max(np.abs(shares.T - LEVELS) * np.sqrt(ess.T / (LEVELS * (1 - LEVELS))), axis=1)]
    return float(-ndtri(min(len(errors) * ndtr(-np.max(errors)), 0.5)))


def verdict(tree: xr.DataTree, quantiles: Quantiles) -> str:
    is_right, has_warned = worst_error(tree, quantiles) <= LIMIT, tree["posterior"].attrs["warnings"]
    return f"{'right' if is_right else 'wrong'}, {'warned' if has_warned else 'silent'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--targets", default="", help="only those whose names hold this text")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments, rows = parser.parse_args(), []
    for name in (name for name in TARGETS if arguments.targets in name):
        model, quantiles = build(name)
        sampler = nsh.compile(model)
        for label in arguments.settings:
            sampler._options = Options().without("cures") if label == "no cures" else Options()
            for seed in range(arguments.seeds):
                tree = sampler.sample(**SETTINGS[label], random_seed=seed, cores=1, quiet=True)
                cured = "after a cure" if tree["posterior"].attrs["cures"] else "first attempt"
                rows.append(
                    {"target": name, "settings": label, "run": cured, "verdict": verdict(tree, quantiles)}
                )
    runs = pd.DataFrame(rows)
    for keys in ["target"], ["settings"], ["settings", "run"]:
        print(
            pd.crosstab([runs[key] for key in keys], runs["verdict"], margins=True).to_markdown(), end="\n\n"
        )
    print(runs[runs["verdict"] == "wrong, silent"].value_counts(["target", "settings", "run"]).to_string())


if __name__ == "__main__":
    main()
