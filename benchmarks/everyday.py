"""True draws per CPU second on everyday posteriors, beside nutpie and walnutpie.

    uv run --group benchmark python -m benchmarks.everyday POSTERIORDB_FOLDER REFERENCES_FOLDER

Each sampler runs 4 x 2,000 draws at its defaults, for three seeds. Draws become normal scores under the
reference, so that heavy tails cannot dominate. True draws are all the runs' draws over the worst element's
relative cost in windows of 250. Warm-up is timed, and compilation is not.

A reference is NAME.npz, from a long run: the variables' `names`, each element's `quantiles` at the normal
scores `KNOTS`, its scores' `mean` and `sd`, and `one_draw`, the cost of one independent draw.
"""

import argparse
import logging
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import gmean

from benchmarks import contenders, everyday_models

KNOTS = np.linspace(-2.75, 2.75, 23)
DRAWS, WINDOW = 2000, 250
RIGHT = 0.15  # A run is right if no mean or sd is off by more, in the reference's sds.
MOST_FOR_LOW_RANK = 100  # With more parameters, nutpie's low-rank adaptation is always the slower.
SAMPLERS = {
    "compiled": partial(contenders.compiled, cores=1),
    "compiled, no rewrites": partial(contenders.compiled, cores=1, rewrites=False),
    "nutpie diag": partial(contenders.nutpie, "diag", cores=1),
    "nutpie low_rank": partial(contenders.nutpie, "low_rank", cores=1),
    "walnutpie": contenders.walnutpie,
}

Reference = Mapping[str, np.ndarray]


def scores(tree: xr.DataTree, reference: Reference) -> np.ndarray:
    """Standardised normal scores (chain, draw, element), clipped at the outer knots."""
    draws = [tree["posterior"][name].values for name in reference["names"]]
    x = np.concatenate([part.reshape(*part.shape[:2], -1) for part in draws], axis=2)
    z = np.stack([np.interp(x[..., i], cuts, KNOTS) for i, cuts in enumerate(reference["quantiles"])], axis=2)
    return (z - reference["mean"]) / reference["sd"]


def relative_cost(z: np.ndarray, reference: Reference) -> float:
    windows = z[:, : z.shape[1] // WINDOW * WINDOW].reshape(-1, WINDOW, z.shape[2])
    cost = (windows.mean(1) ** 2 + ((windows**2).mean(1) - 1) ** 2 / 2).mean(0)
    return float((cost * WINDOW / reference["one_draw"]).max())


def is_right(z: np.ndarray) -> bool:
    return bool(max(np.abs(z.mean((0, 1))).max(), np.abs(z.std((0, 1)) - 1).max()) < RIGHT)


def has_warned(tree: xr.DataTree) -> bool:
    """A divergence counts as a peer's warning."""
    diverged = "sample_stats" in tree and tree["sample_stats"]["diverging"].any()
    return bool(diverged or tree["posterior"].attrs.get("warnings"))


def measure(run: contenders.Run, reference: Reference, seeds: int) -> dict[str, float]:
    seconds, warned, runs = 0.0, 0, []
    for seed in range(1, seeds + 1):
        began = process_time()
        tree = run(DRAWS, seed)
        seconds += process_time() - began
        warned += has_warned(tree)
        runs.append(scores(tree, reference))
    z = np.concatenate(runs)
    rate = len(z) * DRAWS / relative_cost(z, reference) / seconds
    return {"rate": rate, "wrong": seeds - sum(map(is_right, runs)), "warned": warned}


def report(runs: pd.DataFrame) -> None:
    rates = runs.pivot_table("rate", "posterior", "sampler", sort=False)
    print(rates.to_markdown(floatfmt=",.0f"), end="\n\n")
    print(runs.groupby("sampler", sort=False)[["wrong", "warned"]].sum().to_markdown(), end="\n\n")
    if not (peers := rates.filter(like="nutpie ")).empty:
        ratios = rates.drop(columns=peers.columns).div(peers.max(axis=1), axis=0)
        ratios.loc["geometric mean"] = gmean(ratios)
        print("Over nutpie's better adaptation:", ratios.to_markdown(floatfmt=".2f"), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    parser.add_argument("references", type=Path)
    models = everyday_models.MODELS
    parser.add_argument("--posteriors", nargs="+", choices=models, default=list(models))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--csv", type=Path, help="where to keep each figure")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    rows = []
    for name in arguments.posteriors:
        model = everyday_models.model(arguments.database, name)
        reference = dict(np.load(arguments.references / f"{name}.npz"))
        for label in arguments.samplers:
            if label == "nutpie low_rank" and len(reference["mean"]) > MOST_FOR_LOW_RANK:
                continue
            run = SAMPLERS[label](model)
            if not label.startswith("nutpie"):
                run(DRAWS, 0)  # These compile at their first call.
            rows.append({"posterior": name, "sampler": label} | measure(run, reference, arguments.seeds))
            if arguments.csv:
                pd.DataFrame(rows).to_csv(arguments.csv, index=False)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
