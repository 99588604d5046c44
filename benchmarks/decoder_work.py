"""The CPU time that a given error takes, with and without the gradient decoder, and beside nutpie.

    uv run --group benchmark python -m benchmarks.decoder_work POSTERIORDB_FOLDER

The goal is the cost of so many independent draws. A sampler's time is that of a run of ten draws, which is
nearly all warm-up, plus its time for a draw times the draws that it needs. Those follow from its cost in
windows of 250, against the corrected moments of separate runs. Compilation is not timed; `nsh.estimate` is.
nutpie has its low-rank adaptation, which on these posteriors is as fast as its diagonal one, or faster.
"""

import argparse
import logging
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import contenders, decoder, posteriors

GOALS = np.array([1000, 100_000])
FEW, MANY, WINDOW, SEEDS = 10, 5000, 250, (1, 2)


def seconds(
    run: contenders.Run, decodes: bool, names: list[str], truth: np.ndarray, single: np.ndarray
) -> np.ndarray:
    """To reach each of the `GOALS`."""

    def timed(draws: int, seed: int) -> tuple[float, float]:
        began, n = process_time(), min(draws, WINDOW)
        tree = run(draws, seed)
        x = decoder.flat(tree["posterior"], names)
        estimate = decoder.corrected(tree, names, n) if decodes else decoder.plain(x, n)
        return process_time() - began, np.mean(n * decoder.cost(estimate, *truth) / single)

    (start, _), (whole, relative) = (np.mean([timed(k, s) for s in SEEDS], axis=0) for k in (FEW, MANY))
    each = (whole - start) / (contenders.CHAINS * (MANY - FEW))
    return start + each * np.maximum(GOALS * relative - contenders.CHAINS * FEW, 0)


def measure(database: Path, name: str) -> dict[str, np.ndarray]:
    model, reference = posteriors.model(database, name), posteriors.reference(database, name)
    names, single = list(reference), decoder.moments(np.hstack(list(reference.values()))[None])["single"]
    runs = {
        "gradient": contenders.compiled(model, cores=1, n=decoder.N, decoder="gradient"),
        "plain": contenders.compiled(model, cores=1),
    }
    for seed in SEEDS:  # A kernel compiles at its first use.
        runs["plain"](FEW, seed), runs["gradient"](FEW, seed)
    truth = decoder.pooled([decoder.corrected(runs["gradient"](MANY, 0), names, WINDOW)])
    runs["nutpie"] = contenders.nutpie("low_rank", model, cores=1)
    return {label: seconds(run, label == "gradient", names, truth, single) for label, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database", type=Path)
    known = decoder.NEAR_GAUSSIAN
    parser.add_argument("--posteriors", nargs="+", choices=known, default=list(known))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    rows = {name: measure(arguments.database, known[name]) for name in arguments.posteriors}
    for i, goal in enumerate(GOALS):
        table = pd.DataFrame(rows).T.map(lambda times, i=i: times[i])
        table.loc["geometric mean"] = gmean(table)
        print(
            f"Seconds to the cost of {goal:,} independent draws:", table.to_markdown(floatfmt=".3f"), sep="\n"
        )


if __name__ == "__main__":
    main()
