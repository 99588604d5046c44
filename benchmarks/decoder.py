"""The gradient decoder's cost at n = 10, its worst variable, its intervals and its forecast.

    python -m benchmarks.decoder POSTERIORDB_FOLDER [--posteriors NAME ...] [--seeds 5] [--cache FOLDER]

Costs are over those of independent draws, averaged over the elements and the seeds. `reference` is the part
of a cost that is the reference's own error.

The near-Gaussian posteriors, and wells, are scored against `quadrature`. posteriordb's 10,000 draws would add
0.001, which is fifty times what most of them cost. The other everyday ones are scored against a long run
with no decoder, on the elements with a finite fourth moment: those whose tails both have a fitted Pareto
shape below 1/4 in that run. Its error would swamp the intervals of a well decoded element, so on those
posteriors the intervals and the forecast are judged against the corrected moments of all seeds together.
`bias` shows how far these are from the reference.

`cover` is that of 90% intervals. `short cover` is the same when `nsh.estimate` sees only ten draws a chain.
`se` is the root mean square of a mean's standard error over that of its error, for the median element.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtri
from scipy.stats import gmean

import nsh_pymc as nsh
from benchmarks import everyday_models, posteriors, quadrature

N, DRAWS, REFERENCE_DRAWS, SHORT_RUNS = 10, 5000, 25_000, 25
NEAR_GAUSSIAN = {
    define.__name__: name
    for name, define in posteriors.POSTERIORS.items()
    if define not in (posteriors.eight_schools, posteriors.radon)
}
INTEGRATED = {*NEAR_GAUSSIAN, "wells"}
QUIET = {"cores": 1, "progressbar": False}


def flat(data: xr.Dataset | xr.DataTree, names: list[str], suffix: str = "") -> np.ndarray:
    """(chain, draw or window, element)."""
    parts = [data[name + suffix].values for name in names]
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)


def moments(x: np.ndarray) -> dict[str, np.ndarray]:
    """Of draws (chain, draw, element). `single` is the cost of one independent draw."""
    mean, sd = x.mean((0, 1)), x.std((0, 1))
    return {"mean": mean, "sd": sd, "single": 1 + (((x - mean) / sd) ** 2).var((0, 1)) / 2}


def _own_error(estimates: np.ndarray, truth: dict[str, np.ndarray]) -> np.ndarray:
    """The cost, by element, of the mean of some independent `estimates` (estimate, 2, element)."""
    each = cost(np.moveaxis(estimates, 1, 0)[:, None], truth["mean"], truth["sd"])
    return each / (len(estimates) - 1)


def by_quadrature(sampler: nsh.Sampler) -> dict[str, np.ndarray]:
    model, keep = sampler.model, {"include_transformed": True}
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    draws = sampler.sample(DRAWS, random_seed=0, idata_kwargs=keep, **QUIET)["posterior"]
    mean, sd = (estimates := quadrature.moments(model, draws, names)).mean(0)
    truth = moments(flat(draws, names)) | {"mean": mean, "sd": sd, "scored": np.ones(len(sd), bool)}
    return truth | {"names": np.array(names), "error": _own_error(estimates, truth)}


def by_long_run(sampler: nsh.Sampler) -> dict[str, np.ndarray]:
    posterior = sampler.sample(REFERENCE_DRAWS, random_seed=0, **QUIET)["posterior"]
    x = flat(posterior, names := list(map(str, posterior.data_vars)))
    shapes = np.array([array_stats.pareto_khat(column) for column in np.moveaxis(x, 2, 0)])
    truth = moments(x) | {"names": np.array(names), "scored": shapes < 1 / 4}
    return truth | {"error": _own_error(np.stack([x.mean(1), x.std(1)], axis=1), truth)}


def reference(name: str, sampler: nsh.Sampler, cache: Path | None) -> dict[str, np.ndarray]:
    if cache and (cache / f"{name}.npz").exists():
        return dict(np.load(cache / f"{name}.npz"))
    found = by_quadrature(sampler) if name in INTEGRATED else by_long_run(sampler)
    if cache:
        np.savez(cache / f"{name}.npz", **found)
    return found


def cost(estimate: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """By element, of windows' means and sds (2, chain, window, element)."""
    z = (estimate[0] - mean) / sd
    return np.mean(z**2 + (z**2 + (estimate[1] / sd) ** 2 - 1) ** 2 / 2, axis=(0, 1))


def plain(x: np.ndarray, n: int) -> np.ndarray:
    windows = x[:, : x.shape[1] // n * n].reshape(len(x), -1, n, x.shape[2])
    return np.array([windows.mean(2), windows.std(2)])


def corrected(tree: xr.DataTree, names: list[str], n: int) -> np.ndarray:
    """Means, sds and their standard errors, (4, chain, window, element)."""
    estimate = nsh.estimate(tree, n=n, var_names=names)
    return np.array([flat(estimate, names, suffix) for suffix in ("_mean", "_sd", "_mean_se", "_sd_se")])


def baseline(tree: xr.DataTree, names: list[str]) -> np.ndarray:
    """The plain average. Where the thesis's weights stand in, its sd is corrected as theirs is."""
    estimate = nsh.estimate(tree, var_names=names, decoder="mean")
    is_decoded = "decoded_mean" in tree and np.isfinite(flat(tree["decoded_mean"], names)[0, 0])
    like_weights = [flat(estimate, names, suffix) for suffix in ("_mean", "_sd")]
    return np.where(is_decoded, plain(flat(tree["posterior"], names), N), like_weights)


def pooled(estimates: list[np.ndarray]) -> np.ndarray:
    """The mean and sd of all windows together."""
    means, sds = np.concatenate(estimates, axis=1)[:2]
    return np.array([means.mean((0, 1)), np.sqrt(means.var((0, 1)) + (sds**2).mean((0, 1)))])


def short_runs(tree: xr.DataTree, names: list[str]) -> np.ndarray:
    """As `corrected`, with each of the first windows read as if it were the whole run."""
    parts = (tree.isel(draw=slice(i * N, (i + 1) * N), missing_dims="ignore") for i in range(SHORT_RUNS))
    return np.concatenate([corrected(part, names, N) for part in parts], axis=2)


def coverage(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Of the 90% intervals of means and sds, (2, element)."""
    return np.mean(np.abs(estimate[:2] - truth[:, None, None]) <= ndtri(0.95) * estimate[2:], axis=(1, 2))


def measure(sampler: nsh.Sampler, truth: dict[str, np.ndarray], is_precise: bool, seeds: int) -> pd.DataFrame:
    """A row for each seed."""
    names, scored, runs = truth["names"].tolist(), truth["scored"], []
    for seed in range(1, seeds + 1):
        tree = sampler.sample(DRAWS, n=N, decoder="gradient", random_seed=seed, **QUIET)
        forecast = tree["sample_stats"]["predicted_cost"].values[0, 0]
        runs.append((corrected(tree, names, N), short_runs(tree, names), baseline(tree, names), forecast))
    own, rows = pooled([run[0] for run in runs]), []
    best = np.array([truth["mean"], truth["sd"]]) if is_precise else own
    for estimate, short, average, forecast in runs:
        ours, theirs = (cost(e, truth["mean"], truth["sd"]) for e in (estimate, average))
        claimed, found = np.mean([estimate[2] ** 2, (estimate[0] - best[0]) ** 2], axis=(1, 2))
        rows.append(
            {
                "scored": scored.mean(),
                "plain": np.mean(N * theirs / truth["single"], where=scored),
                "gradient": np.mean(N * ours / truth["single"], where=scored),
                "reference": np.mean(N * truth["error"] / truth["single"], where=scored),
                "worst": np.max(ours / theirs),
                "cover": coverage(estimate, best).mean(),
                "least cover": coverage(estimate, best).min(),
                "short cover": coverage(short, best).mean(),
                "se": np.sqrt(np.median(claimed / found)),
                "forecast": forecast / cost(estimate, *best).mean(),
                "bias": np.max(np.abs(own[0] - truth["mean"]) / truth["sd"]),
            }
        )
    return pd.DataFrame(rows)


def summarised(runs: pd.DataFrame) -> dict[str, float]:
    extremes = {"worst": "max", "least cover": "min", "se": "median", "forecast": "median"}
    summary = {key: runs[key].agg(extremes.get(key, "mean")) for key in runs}
    return summary | {"over 10% worse": np.sum(runs["worst"] > 1.1)}


def compiled(database: Path, name: str) -> nsh.Sampler:
    if name in NEAR_GAUSSIAN:
        return nsh.compile(posteriors.model(database, NEAR_GAUSSIAN[name]))
    return nsh.compile(everyday_models.model(database, name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    known = [*NEAR_GAUSSIAN, *everyday_models.MODELS]
    parser.add_argument("--posteriors", nargs="+", choices=known, default=known)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the references")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    rows = {}
    for name in arguments.posteriors:
        sampler = compiled(arguments.database, name)
        truth = reference(name, sampler, arguments.cache)
        rows[name] = summarised(measure(sampler, truth, name in INTEGRATED, arguments.seeds))
        print(f"{name}: {rows[name]['gradient']:.2g}", file=sys.stderr)
    table = pd.DataFrame(rows).T
    print(table.to_markdown(floatfmt=".3g"), end="\n\n")
    kinds = np.where(table.index.isin(NEAR_GAUSSIAN), "near-Gaussian", "everyday")
    print("Geometric means:", table[["plain", "gradient"]].groupby(kinds).agg(gmean).to_markdown(), sep="\n")


if __name__ == "__main__":
    main()
