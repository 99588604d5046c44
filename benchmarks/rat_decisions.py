"""The decision analyses on a rat that compares trains of clicks.

    python -m benchmarks.rat_decisions DATA_FOLDER

The data are rat T103 of the Brody lab, Princeton: examples/data/T103_303075.mat in
github.com/Brody-Lab/PulseInputDDM.jl (Apache-2.0), as three CSV files, in seconds from the first click:

    trials.csv   trial, duration_s, chose_right, correct_is_right
    clicks.csv   trial, time_s, side (-1 or 1)
    spikes.csv   trial, unit, time_s
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from nsh_pymc import neural

BIN = 0.05
WINDOW = 4
# A separate fit of the same regression: the intercept, then the quarters of the stimulus.
REFERENCE = [-0.078, 0.181, 0.132, 0.167, -0.022]


def click_weights(trials: pd.DataFrame, clicks: pd.DataFrame) -> pd.DataFrame:
    quarter = (4 * clicks["time_s"] / clicks["trial"].map(trials["duration_s"])).astype(int).clip(0, 3)
    evidence = clicks.groupby(["trial", quarter])["side"].sum().unstack().reindex(trials.index)
    fit = neural.choice_weights(evidence, trials["chose_right"])
    print(
        f"Do both the first and the last quarter outweigh the middle? p = {fit['edge_pvalue'].item():.2f}\n"
    )
    columns = {
        "reference": REFERENCE,
        "weight": np.r_[fit["intercept"], fit["weight"]],
        "stderr": np.r_[fit["intercept_stderr"], fit["stderr"]],
    }
    return pd.DataFrame(columns, ["intercept", *(f"quarter {i}" for i in range(1, 5))])


def analyse_unit(trials: pd.DataFrame, spikes: pd.DataFrame) -> dict[str, str]:
    durations, chose = trials["duration_s"], trials["chose_right"]
    counts = [
        np.histogram(spikes["time_s"][spikes["trial"] == trial], np.arange(0, duration, BIN))[0]
        for trial, duration in durations.items()
    ]
    rates = [row / len(row) / BIN for row in counts]
    weights = neural.choice_weights(rates, chose, bins=4)
    last = neural.choice_correlation(counts, chose, conditions=trials["stimulus"]).sel(time=0)
    growth = neural.variability(
        counts, durations, conditions=trials["opening"], groups=3, window=WINDOW, poisson=True, random_seed=1
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # shown as "unresolved"
        decay = neural.timescale(counts, BIN, conditions=trials["stimulus"], max_lag=10, random_seed=1)

    def interval(*values: float, digits: int = 2) -> str:
        if np.isnan(values[0]):
            return "unresolved"
        return "{:.{d}f} ({:.{d}f}, {:.{d}f})".format(*map(float, values), d=digits)

    ends = ("", "_lower", "_upper")
    return {
        "edge p": f"{weights['edge_pvalue'].item():.2f}",
        "choice correlation, last bin": interval(last["correlation"], last["lower"], last["upper"]),
        "rate variance per doubling": interval(*(growth["slope" + end] for end in ends)),
        "growth p": f"{growth['slope_pvalue'].item():.3f}",
        "opening rate, Hz: short, long": "{:.1f}, {:.1f}".format(*growth["mean"].values[[0, -1]] / BIN),
        "timescale, ms": interval(*(1000 * decay["timescale" + end] for end in ends), digits=0),
        "n": interval(*(decay["n" + end] for end in ends), digits=1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    trials, clicks, spikes = (pd.read_csv(folder / f"{name}.csv") for name in ("trials", "clicks", "spikes"))
    trials = trials.set_index("trial")
    print(click_weights(trials, clicks).to_markdown(floatfmt=".3f"), end="\n\n")

    # Variability is measured in the opening bins, so its conditions are the clicks heard by then.
    # Those of the whole trial would explain a short trial's opening better than a long one's.
    for name, heard in {"stimulus": clicks, "opening": clicks[clicks["time_s"] < WINDOW * BIN]}.items():
        net = heard.groupby("trial")["side"].sum().reindex(trials.index, fill_value=0)
        trials[name] = pd.qcut(net, 6, labels=False, duplicates="drop")
    rows = {unit: analyse_unit(trials, own) for unit, own in spikes.groupby("unit")}
    print(pd.DataFrame(rows).T.rename_axis("unit").to_markdown(disable_numparse=True))


if __name__ == "__main__":
    main()
