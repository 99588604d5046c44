"""The figure and tables of the tracking study. Datasets of format version 1 lack the later variables."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import norm

from nsh_pymc._diagnostics.track_plot import plot_track
from nsh_pymc._studies._text import markdown, table

_ROWS = 30
_LEVEL = 0.9
_ESTIMATES = {"": "filtered", "smoothed_": "smoothed", "baseline_": "baseline without memory"}


def _by_element(dataset: xr.Dataset, suffixes: dict[str, str]) -> dict[str, xr.DataArray]:
    return {
        f"{label}{suffix}": dataset[key].sel(element=label, drop=True)
        for key, suffix in suffixes.items()
        if key in dataset
        for label in dataset["element"].values
    }


def plot(dataset: xr.Dataset) -> Figure:
    states, learned = (dataset.isel(element=dataset["is_learned"] == flag) for flag in (False, True))
    groups = {
        "filtered": _by_element(states, {"mean": "_mean", "sd": "_sd"}),
        "smoothed": _by_element(states, {"smoothed_mean": "_mean", "smoothed_sd": "_sd"}),
        "learned": _by_element(learned, {"mean": ""}),
        "learned_se": _by_element(learned, {"sd": ""}) if learned["sd"].notnull().any() else {},
    }
    for label in dataset["element"].values[dataset["is_angle"].values] if "is_angle" in dataset else ():
        groups["filtered"][f"{label}_mean"].attrs = {"period": 2 * np.pi}
    if "lost" in dataset:
        groups["sample_stats"] = {"lost": dataset["lost"]}
        groups["belief"] = _by_element(states, {"component_mean": "_mean"}) | {"weight": dataset["weight"]}
        groups["observed_data"] = {"data": dataset["observed"]} if dataset.sizes["channel"] else {}
    tree = xr.DataTree.from_dict({name: xr.Dataset(group) for name, group in groups.items() if group})
    if "trial" in dataset:
        tree["filtered"].coords["trial"] = dataset["trial"]
    truths = {k: v for k, v in _by_element(states, {"truth": ""}).items() if v.notnull().any()}
    return plot_track(tree, truths, var_names=states["element"].values.tolist())


def _first(dataset: xr.Dataset) -> list[xr.Dataset]:
    """Up to `_ROWS` elements, of which learned parameters get their half."""
    states, learned = (np.flatnonzero(dataset["is_learned"] == flag) for flag in (False, True))
    states = states[: max(_ROWS // 2, _ROWS - len(learned))]
    return [dataset.isel(element=i) for i in [*states, *learned][:_ROWS]]


def _cells(*numbers: float) -> list[str]:
    return ["" if np.isnan(number) else f"{number:.4g}" for number in numbers]


def _scores(own: xr.Dataset) -> list[list[str]]:
    """A row for each estimate of one element."""
    rows = []
    for prefix, name in _ESTIMATES.items():
        if f"{prefix}mean" in own:
            error = abs(own[f"{prefix}mean"] - own["truth"]).dropna("time")
            if own.get("is_angle", False):
                error = abs((error + np.pi) % (2 * np.pi) - np.pi)
            if error.size:
                inside = error <= norm.ppf((1 + _LEVEL) / 2) * own[f"{prefix}sd"][own["truth"].notnull()]
                errors = _cells(float((error**2).mean()) ** 0.5, float(error.median()))
                rows.append([markdown(own["element"].item()), name, *errors, f"{float(inside.mean()):.0%}"])
    return rows


def tables(dataset: xr.Dataset) -> str:
    notes = [
        f"{dataset.sizes['time']:,} steps, with {dataset['n_evals'].mean():.1f} density evaluations each and "
        f"{dataset['acceptance_rate'].mean():.0%} of proposals accepted.",
        markdown(dataset.attrs["warnings"]),
    ]
    if unused := dataset.attrs.get("unused_columns"):
        notes.append(f"Columns that were not used: {markdown(unused)}.")
    elements = _first(dataset)
    last = [
        [markdown(e["element"].item()), *_cells(e["mean"].values[-1], e["sd"].values[-1])] for e in elements
    ]
    text = " ".join(filter(None, notes)) + "\n\n" + table(["element", "last value", "its sd"], last)
    if scores := [row for own in elements for row in _scores(own)]:
        header = ["element", "estimate", "rms error", "median error", f"coverage of {_LEVEL:.0%} intervals"]
        text += table(header, scores)
    totals = {
        name: float(dataset[f"{prefix}log_evidence"].sum())
        for prefix, name in _ESTIMATES.items()
        if f"{prefix}log_evidence" in dataset
    }
    rows = [[name, f"{total:,.1f}", *_cells(total / dataset.sizes["time"])] for name, total in totals.items()]
    if "held_out" in dataset and (count := int(dataset["held_out"].sum())):
        total = float(dataset["log_evidence"][dataset["held_out"]].sum())
        rows.append([f"filtered, the {count:,} steps held out", f"{total:,.1f}", *_cells(total / count)])
    return text + (table(["estimate", "log evidence", "for each step"], rows) if rows else "")
