"""Seconds from a new process to its first result, on empty and on filled compile caches, beside nutpie.

uv run --group benchmark python -m benchmarks.startup POSTERIORDB_FOLDER

Each figure is a median over `--runs`. On a busy machine, the CPU times are the ones to trust.
"""

import argparse
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

_BUILD = (
    "import sys, pathlib, benchmarks.posteriors as p; m = p.model(pathlib.Path(sys.argv[1]), sys.argv[2])"
)
PROGRAMS = {
    "nsh": "import nsh_pymc; nsh_pymc.sample(model=m, cores=2, progressbar=False)",
    "nutpie": "import nutpie as n; n.sample(n.compile_pymc_model(m), chains=4, cores=2, progress_bar=False)",
}


def _clocks() -> np.ndarray:
    return np.array([perf_counter(), os.times().children_user + os.times().children_system])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    database, rows = arguments.database, []
    for name in "eight_schools-eight_schools_noncentered", "kidiq-kidscore_momiq", "arK-arK":
        for _, (label, program) in product(range(arguments.runs), PROGRAMS.items()):
            with TemporaryDirectory() as cache:
                caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
                for state in "cold", "warm":
                    began = _clocks()
                    command = [sys.executable, "-c", f"{_BUILD}; {program}", Path(database).resolve(), name]
                    subprocess.run(
                        command, env=os.environ | caches, cwd=Path(__file__).parents[1], check=True
                    )
                    rows.append((name.split("-")[0], state, label, *(_clocks() - began)))
    runs = pd.DataFrame(rows, columns=["posterior", "cache", "sampler", "elapsed", "CPU"])
    for clock in "elapsed", "CPU":
        table = runs.pivot_table(clock, ["posterior", "cache"], "sampler", "median")
        table = table.eval("ratio = nsh / nutpie").reset_index()
        print(f"{clock} seconds\n\n{table.to_markdown(index=False, floatfmt='.2f')}\n")


if __name__ == "__main__":
    main()
