"""The figure and tables of the study of the thesis's predictions."""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, diagram, legend
from nsh_pymc._studies._text import table

NEURON, WORLD = 50.0, 500.0  # Table 2's timescales, in ms

# A colour stands for one simulated subject in every panel.
_COLOURS = dict(zip(["optimal", "uniform", "sampling", "population"], COLOURS, strict=False))
_SUBJECTS = {"weights": ("optimal", "uniform"), "variability": ("sampling", "population")}
_SHOWN_BUDGETS = [5, 8, 10, 20, 200]


def _plot_task(ax: Any) -> None:
    stages = ["stimulus", "sensory population: Poisson spikes", "sampler: n posterior draws"]
    stages += ["readout: a weighted average", "choice: its sign"]
    nodes = {stage: (0.5, 0.92 - 0.21 * i, 6) for i, stage in enumerate(stages)}
    diagram(ax, nodes, pairwise(stages), "round")
    ax.set_title("Figure 6: the task")


def _plot_band(ax: Any, x: Any, own: xr.Dataset, name: str, colour: str, label: str) -> None:
    ax.plot(x, own[name], ".-", color=colour, label=label)
    ax.fill_between(x, own[f"{name}_lower"], own[f"{name}_upper"], color=colour, alpha=0.25, linewidth=0)


def _plot_choices(weights: Any, correlation: Any, d: xr.Dataset) -> None:
    sample = d["time"] + 1
    for name, shift in zip(d["readout"].values, (-0.1, 0.1), strict=True):
        own, colour, label = d.sel(readout=name), _COLOURS[name], f"{name} readout"
        weights.plot(sample, own["true_weight"], color=colour, linewidth=1, label=f"{label}, true")
        error = 1.96 * own["stderr"]
        weights.errorbar(sample + shift, own["weight"], error, color=colour, label="fitted", **POINTS)
        _plot_band(correlation, sample, own, "correlation", colour, label)
    weights.set(xlabel="sample", ylabel="regression weight", title="Prediction 1: raised edges")
    correlation.set(xlabel="sample", ylabel="correlation with the choice")
    correlation.set_title("Correlations do not show it")
    for ax in (weights, correlation):
        ax.locator_params(axis="x", integer=True)
        legend(ax, 0.25, ncols=2)


def _plot_domain(ax: Any, d: xr.Dataset) -> None:
    for name, style in zip(d["tuning"].values, ("-", "--", ":"), strict=True):
        ax.loglog(d["budget"], d["edge_ratio"].loc[name], style, color=_COLOURS["optimal"], label=name)
    ax.axhline(1, color=_COLOURS["uniform"], linewidth=1, label="uniform readout")
    ax.set(xlabel="budget n", ylabel="edge weight over middle weight", title="It needs a positive coupling")
    ax.set_yticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    legend(ax, 0.25)


def _plot_windows(ax: Any, d: xr.Dataset) -> None:
    tests = {"edge_pvalue": ("x:", -0.08), "readout_pvalue": ("o-", 0.08)}
    for name in d["readout"].values:
        for test, (style, shift) in tests.items():
            share = d["detected"].sel(readout=name, test=test)
            ax.plot(d["margin"] + shift, share, style, color=_COLOURS[name], label=f"{name}, {test}")
    ax.set(
        xlabel="bins analysed beyond each end of the readout", ylabel="share of experiments that detect it"
    )
    ax.set(title="A narrow window fakes it", xticks=d["margin"], yticks=np.linspace(0, 1, 6))
    legend(ax, 0.25, ncols=2)


def _plot_variability(ax: Any, d: xr.Dataset) -> None:
    for name in d["code"].values:
        _plot_band(ax, d["decision_time"], d.sel(code=name), "variance", _COLOURS[name], f"{name} code")
    ax.set(xlabel="samples allowed", ylabel="variance across trials", xscale="log")
    ax.set_title("Prediction 2: variability grows")
    ax.set_xticks(d["decision_time"], [f"{n:g}" for n in d["decision_time"].values])
    ax.minorticks_off()
    legend(ax, 0.25, ncols=2)


def _plot_power(ax: Any, d: xr.Dataset) -> None:
    for prediction, subjects in _SUBJECTS.items():
        noun = "readout" if prediction == "weights" else "code"
        for name, share in zip(subjects, ("power", "false_positives"), strict=True):
            ax.semilogx(
                d["trials"], d[share].loc[prediction], ".-", color=_COLOURS[name], label=f"{name} {noun}"
            )
    ax.axhline(d.attrs["power"], color=GREY, linewidth=0.6, label="power wanted")
    ax.set(xlabel="trials", ylabel="share of experiments that detect it", title="Power, in a known window")
    ax.set_yticks(np.linspace(0, 1, 6))
    legend(ax, 0.3, ncols=2)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (weights, correlation, domain, windows, variance, power, decay, task) = panels(2, 4)
    d = dataset
    _plot_choices(weights, correlation, d)
    _plot_variability(variance, d)
    _plot_power(power, d)
    _plot_task(task)
    if "margin" in d.dims:  # A stored result may lack the two controls.
        _plot_domain(domain, d)
        _plot_windows(windows, d)
    decay.plot(d["lag"], d["autocorrelation"], color=GREY, label="spike counts", **POINTS)
    decay.plot(d["lag"], d["fit"], color="black", label=f"fit: {d['timescale']:.0f} ms, n = {d['n']:.1f}")
    decay.set(xlabel="lag, ms", ylabel="autocorrelation", title="Table 2: the budget of a neuron")
    legend(decay)
    return figure


def _control_tables(d: xr.Dataset) -> str:
    ratios = [[name, *d["edge_ratio"].loc[name, _SHOWN_BUDGETS].values] for name in d["tuning"].values]
    windows = [
        [name, margin, *(f"{share:.0%}" for share in d["detected"].sel(readout=name, margin=margin).values)]
        for name in d["readout"].values
        for margin in d["margin"].values
    ]
    return (
        "The optimal readout's edge weight over its middle weight, for the best sampler at each budget. The "
        "prediction holds where this exceeds 1, and reverses where it is less.\n\n"
        + table(["sampler", *(f"n = {n}" for n in _SHOWN_BUDGETS)], ratios)
        + f"The share of {d.attrs['experiments']} experiments, of {d.attrs['window_trials']:,} trials each, "
        f"with p ≤ {d.attrs['significance']:g} when the readout's window is unknown. A negative margin "
        "crops it.\n\n" + table(["readout", "margin, bins", *d["test"].values], windows)
    )


def tables(dataset: xr.Dataset) -> str:
    d = dataset

    def interval(own: xr.Dataset, name: str, digits: int) -> str:
        value, lower, upper = (f"{own[name + end].item():z.{digits}f}" for end in ("", "_lower", "_upper"))
        return f"{value}, {lower} to {upper}"

    def profile(values: xr.DataArray) -> str:
        return f"{values[0]:.3f}, {values[1:-1].mean():.3f}, {values[-1]:.3f}"

    readouts = [
        [
            name,
            *(profile(d[v].loc[name]) for v in ("weight", "true_weight", "correlation")),
            d["edge_pvalue"].loc[name].item(),
        ]
        for name in d["readout"].values
    ]
    codes = [
        [name, interval(d.sel(code=name), "slope", 3), d["slope_pvalue"].loc[name].item()]
        for name in d["code"].values
    ]
    times = [
        ["feature of the world, ms", f"taken as published ({WORLD:.0f})"],
        ["firing rate, ms", f"{interval(d, 'timescale', 0)} ({NEURON:.0f})"],
        ["budget n", f"{interval(d, 'n', 1)} (of order 10)"],
    ]
    needed, least, most = [], *d["trials"].values[[0, -1]]
    for name, size in zip(d["prediction"].values, d["trials_needed"].values, strict=True):
        text = (
            f"over {most}"
            if np.isnan(size)
            else f"at most {least}"
            if size <= least
            else f"about {float(f'{size:.2g}'):.0f}"
        )
        needed.append([name, text, f"{d['false_positives'].loc[name].mean():.1%}"])
    return (
        "Each cell gives the first sample, the mean of the middle ones, and the last.\n\n"
        + table(["readout", "fitted weight", "true weight", "correlation", "p for raised edges"], readouts)
        + (_control_tables(d) if "margin" in d.dims else "")
        + table(["code", "variance gained as the time doubles, 95% interval", "p for growth"], codes)
        + "Table 2, recovered from a neuron that was simulated with the published timescale.\n\n"
        + table(["timescale", "ours, 95% interval (published)"], times)
        + f"Trials for {d.attrs['power']:.0%} power at p ≤ {d.attrs['significance']:g}, from "
        f"{d.attrs['experiments']} simulated experiments of each size.\n\n"
        + table(["prediction", "trials needed", "false positives in its control"], needed)
    )
