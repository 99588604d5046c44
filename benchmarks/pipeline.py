"""CPU time and peak memory of the default sweeps as their grid grows.

python -m benchmarks.pipeline [--factors 1 4 10] [--cores 2]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr
from tabulate import tabulate

SWEEPS = ("gaussian", "eight_schools")


def measure(seeds: int, cores: int) -> tuple[int, float, float]:
    """Cells, CPU seconds and the largest process's peak megabytes, for a run in an empty folder."""
    config = {"all_studies": False, "sweeps": {name: {"seeds": list(range(seeds))} for name in SWEEPS}}
    with TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        command = [sys.executable, "-m", "nsh_pymc._cli", "run", "--cores", str(cores), "--quiet", "all"]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
        if status:
            sys.exit(f"The run with {seeds} seeds failed.")
        cells = sum(xr.load_dataset(f"{folder}/results/datasets/{name}.nc")["cost"].size for name in SWEEPS)
    return (
        cells,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factors", type=int, nargs="+", default=[1, 4, 10], help="times the default grid")
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    measure(1, arguments.cores)  # Fills the compile caches.
    runs = [measure(3 * factor, arguments.cores) for factor in arguments.factors]
    _, first_time, first_peak = runs[0]
    rows = [(cells, time, time / first_time, peak, peak / first_peak) for cells, time, peak in runs]
    header = ["cells", "CPU seconds", "ratio", "peak MB", "ratio"]
    print(tabulate(rows, header, "pipe", floatfmt=["", ".0f", ".2f", ".0f", ".2f"]))


if __name__ == "__main__":
    main()
