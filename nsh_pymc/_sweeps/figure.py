"""A sweep's figure: curves for the best of each method above, and every sampler's measures below."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nsh_pymc._figures import COLOURS
from nsh_pymc._sweeps.ranking import best_of_each_method, over_seeds, remarks, shortlist

_ROWS, _BUDGETS = 24, 5
_MARKERS = "osD^vPX"
_LINES = {"": "-", "biased": ":", "gradient decoder": "-."}
_WARNED: dict = {"color": "black", "marker": "o", "markersize": 10, "fillstyle": "none", "linestyle": ""}
_COST = "Cost over that of independent draws"
_PARAMETERS = {
    "coupling": "Coupling",
    "noise": "Noise",
    "step_size": "Step size",
    "leapfrog_steps": "Leapfrog steps",
}
_MEASURES = {
    "relative_cost": _COST,
    "lag1": "Lag-1 autocorrelation",
    "ess_per_draw": "ESS per draw, worst element",
    "evals_per_draw": "Evaluations per draw",
}


def plot(dataset: xr.Dataset) -> Figure:
    means = over_seeds(dataset)
    spread = means.isel(n=np.unique(np.linspace(0, means.sizes["n"] - 1, _BUDGETS).round().astype(int)))
    rows = shortlist(spread, _ROWS)
    swept = [key for key in _PARAMETERS if len(np.unique(means[key][_is_given(means, key)])) > 1]

    heights = [4.2, 1.5 + 0.3 * rows.sizes["sampler"]]
    figure = Figure(figsize=(max(14, 3.5 * (2 + len(swept))), sum(heights)), dpi=110, layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=heights)
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    by_budget, by_lag, *by_parameter = top.subplots(1, 2 + len(swept))
    _best_of_each_method(by_budget, by_lag, means)
    if by_budget.containers:
        top.legend(*by_budget.get_legend_handles_labels(), loc="outside upper left", ncols=7, frameon=False)
    for ax, key in zip(by_parameter, swept, strict=True):
        _profile(ax, spread, key)
    axes = bottom.subplots(1, len(_MEASURES), sharey=True)
    _dots(axes, rows, means.sizes["sampler"])
    bottom.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=_BUDGETS, frameon=False
    )
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _is_given(means: xr.Dataset, key: str) -> np.ndarray:
    return means[key].values > 0 if key == "leapfrog_steps" else means[key].notnull().values


def _bars(means: xr.Dataset) -> np.ndarray:
    """The relative cost's standard errors. A bar that reached zero would have no place on a log scale."""
    return np.minimum(means["stderr"].values, 0.9 * means["relative_cost"].values)


def _style(means: xr.Dataset, i: int) -> dict:
    """A budget's look, the same in every panel."""
    colour = colormaps["viridis"](0.8 * i / max(means.sizes["n"] - 1, 1))
    return {"color": colour, "marker": _MARKERS[i], "markersize": 4.5, "label": f"n = {means['n'].values[i]}"}


def _logarithmic(ax: Axes, name: str) -> None:
    """Plain numbers on a log scale, if the values span enough to need one."""
    low, high = getattr(ax.dataLim, f"interval{name}")
    if 0 < 5 * low < high < np.inf:
        ax.set(**{f"{name}scale": "log"})
        axis = getattr(ax, f"{name}axis")
        if high < 300 * low:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 40 * low else (1, 3)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def _best_of_each_method(by_budget: Axes, by_lag: Axes, means: xr.Dataset) -> None:
    middle = means["n"].values[(means.sizes["n"] - 1) // 2]
    methods = list(dict.fromkeys(means["method"].values))
    for label, best in best_of_each_method(means).items():
        i, line = methods.index(best["method"].values[0]), _LINES.get(label.partition(", ")[2], "--")
        style: dict = {"color": COLOURS[i], "marker": _MARKERS[i], "markersize": 4, "linestyle": line}
        error = best["stderr"] * best["independent_cost"]
        by_budget.errorbar(best["n"], best["cost"], error, label=label, **style)
        by_budget.plot(best["n"], best["cost"].where(best["warned"]), **_WARNED)
        by_lag.plot(best["lag"], best["autocorrelation"].sel(n=middle), **style)
    if means["warned"].any():
        by_budget.plot([], [], label="with a warning", **_WARNED)
    by_budget.plot(means["n"], means["independent_cost"], "_--", color="grey", label="independent draws")
    by_budget.set(xlabel="Budget n (draws)", ylabel="Cost", title="The best of each method at each n")
    _logarithmic(by_budget, "x")
    _logarithmic(by_budget, "y")
    if means.sizes["n"] <= _BUDGETS:
        by_budget.set_xticks(means["n"].values)
    by_lag.axhline(0, color="grey", linestyle="--")
    by_lag.set(xlabel="Lag (draws)", ylabel="Autocorrelation", title=f"The same, at n = {middle}")
    by_lag.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))


def _profile(ax: Axes, means: xr.Dataset, key: str) -> None:
    """Cost against one parameter, at the best of the other settings."""
    given = means.isel(sampler=_is_given(means, key))
    places = pd.DataFrame(given["relative_cost"].fillna(np.inf).values).groupby(given[key].values).idxmin()
    for i in range(means.sizes["n"]):
        best = given.isel(sampler=places[i].to_numpy(), n=i)
        ax.errorbar(best[key], best["relative_cost"], _bars(best), capsize=2, **_style(means, i))
    ax.set(xlabel=_PARAMETERS[key], ylabel=_COST, title=f"Cost against {_PARAMETERS[key].lower()}")
    ax.legend(frameon=False, fontsize="small")
    _logarithmic(ax, "y")
    if key != "coupling":
        _logarithmic(ax, "x")


def _dots(axes: np.ndarray, rows: xr.Dataset, total: int) -> None:
    y, budgets = np.arange(rows.sizes["sampler"]), rows.sizes["n"]
    for ax, (key, title) in zip(axes, _MEASURES.items(), strict=True):
        for i in range(budgets):
            one, shift = rows.isel(n=i), 0.6 * (i + 0.5) / budgets - 0.3
            error = _bars(one) if key == "relative_cost" else None
            ax.errorbar(one[key], y + shift, xerr=error, linestyle="", **_style(rows, i))
        for stripe in y[::2]:
            ax.axhspan(stripe - 0.5, stripe + 0.5, color="0.95", zorder=0)
        if key != "evals_per_draw":
            ax.axvline(key != "lag1", color="grey", linestyle="--", linewidth=1)
        if key != "lag1":
            _logarithmic(ax, "x")
        ax.set_xlabel(title)
    axes[0].set_yticks(y, remarks(rows), fontsize="small")
    axes[0].set(
        ylim=(len(y) - 0.5, -0.5), ylabel="Sampler" if len(y) == total else f"{len(y)} of {total:,} samplers"
    )
