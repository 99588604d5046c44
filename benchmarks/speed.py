"""True draws per second on posteriordb, beside other samplers.

    uv run --group benchmark python -m benchmarks.speed POSTERIORDB_FOLDER [--figure speed.png]

True draws are the draws over the worst parameter's relative cost in windows of 250. Each figure is the median
over seeds, for 4 chains on 2 cores, warm-up included and compilation apart.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import posteriors
from benchmarks.bare import seconds_per_evaluation
from benchmarks.contenders import CHAINS, CONTENDERS, CORES
from nsh_pymc._figures import panels

LIMIT = "limit"
PEERS = ["nutpie diag", "nutpie low_rank"]
IN_PYMC = ["LinearGaussian step", "Langevin step", "PyMC NUTS"]
PATIENCE = 10  # Seconds. After a longer run, a sampler gets no further seeds or draws on that posterior.


def measure(database: Path, name: str, chosen: list[str], seeds: int) -> Iterator[dict]:
    model, truth = posteriors.model(database, name), posteriors.reference(database, name)
    short = posteriors.POSTERIORS[name].__name__
    yield {
        "posterior": short,
        "sampler": LIMIT,
        "draws": 10_000,
        "rate": CORES / seconds_per_evaluation(model),
    }
    for label in chosen:
        run, seconds = CONTENDERS[label](model), 0.0
        for draws in (1000,) if label in IN_PYMC else (1000, 10_000):
            if seconds > PATIENCE:
                break
            if label not in IN_PYMC + PEERS:
                # These compile at their first call.
                run(min(draws, 1000) if label == "walnutpie" else draws, 0)
            for seed in range(1, seeds + 1):
                began = perf_counter()
                tree = run(draws, seed)
                seconds = perf_counter() - began
                rate = CHAINS * draws / posteriors.relative_cost(tree, truth, 250).max() / seconds
                yield {"posterior": short, "sampler": label, "draws": draws, "rate": rate}
                if seconds > PATIENCE:
                    break


def plot(rates: pd.DataFrame, path: Path) -> None:
    figure, (ax,) = panels()
    figure.set_size_inches(8.5, 7)
    for (label, column), marker in zip(rates.items(), "oPsDX^v<>|", strict=False):
        colour = {"color": "grey", "markersize": 14, "markeredgewidth": 2} if label == LIMIT else {}
        offset = 0 if label == LIMIT else 0.1 * (rates.columns.get_loc(label) - 4)
        ax.semilogx(column, np.arange(len(rates)) + offset, marker, label=label, **{"markersize": 5} | colour)
    for row in range(0, len(rates), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.94", zorder=0)
    ax.set(yticks=range(len(rates)), yticklabels=rates.index, ylim=(len(rates) - 0.5, -0.5))
    ax.set(xlabel="true draws per second", ylabel="posterior")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path)


def report(runs: pd.DataFrame, figure: Path | None) -> None:
    rates = runs.pivot_table("rate", "posterior", ["draws", "sampler"], "median", sort=False)
    long, short = rates[10_000], rates[1000]
    shown = long.combine_first(short).loc[
        rates.index, [c for c in [*CONTENDERS, LIMIT] if c in set(runs.sampler)]
    ]
    print(shown.to_markdown(floatfmt=",.0f"), end="\n\n")
    ratios = pd.DataFrame()
    for label, table in ("4 x 10,000", long), ("4 x 1,000", short):
        for own in table.filter(regex="^compiled|walnutpie") if table.columns.isin(PEERS).any() else ():
            ratios[f"{own} / nutpie, {label}"] = table[own] / table.filter(PEERS).max(axis=1)
    for step in IN_PYMC[:2]:
        if {step, "PyMC NUTS"} <= set(short):
            ratios[f"{step} / NUTS"] = short[step] / short["PyMC NUTS"]
    if not ratios.empty:
        ratios.loc["geometric mean, without radon"] = gmean(ratios.drop("radon", errors="ignore"))
        print(ratios.to_markdown(floatfmt=".1f"))
    if figure:
        plot(shown, figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    parser.add_argument(
        "--posteriors", nargs="+", choices=posteriors.POSTERIORS, default=posteriors.POSTERIORS
    )
    parser.add_argument("--samplers", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--csv", type=Path, help="where to keep each run's figure")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    rows: list[dict] = []
    for name in arguments.posteriors:
        rows += measure(arguments.database, name, arguments.samplers, arguments.seeds)
        if arguments.csv:
            pd.DataFrame(rows).to_csv(arguments.csv, index=False)
    report(pd.DataFrame(rows), arguments.figure)


if __name__ == "__main__":
    main()
