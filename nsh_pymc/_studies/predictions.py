"""The thesis's two predictions in a simulated task, its Table 2, and the trials that an experiment needs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc import neural, theory
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, diagram, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "A simulated two-choice task (thesis Figure 6), analysed with the functions that take real recordings. "
    "Under the optimal readout, choices lean on the first and last samples. That shows in regression "
    "weights; raw correlations are flat, and humped under a uniform readout. A sampler tuned to the time "
    "allowed varies more when given longer, and a population code does not. The autocorrelation of a "
    "simulated neuron's spikes recovers the budget of Table 2. Bars and bands are 95% intervals."
)

_READOUTS: Any = ("optimal", "uniform")
_CODES: Any = ("sampling", "population")
_NEURON, _WORLD, _BIN = 50.0, 500.0, 10.0  # ms; the first two are Table 2


def _choices(trials: int, n: int, task: dict[str, Any]) -> xr.Dataset:
    parts = []
    for readout in _READOUTS:
        data = neural.simulate_choices(trials, n, readout=readout, **task)
        fit = neural.choice_weights(data["activity"], data["choice"])
        lagged = neural.choice_correlation(data["activity"], data["choice"], align="start")
        fit["true_weight"] = data["readout"] / task["decision_noise"]
        parts.append(
            fit.assign(
                lagged.rename(lower="correlation_lower", upper="correlation_upper").drop_vars("trials")
            )
        )
    return xr.concat(parts, xr.DataArray(list(_READOUTS), dims="readout", name="readout"))


def _variability(trials: int, budgets: np.ndarray, task: dict[str, Any]) -> xr.Dataset:
    parts, each = [], trials // len(budgets)
    for code in _CODES:
        blocks = [neural.simulate_choices(each, n, code=code, **task) for n in budgets]
        activity = np.concatenate([block["activity"].values[:, : budgets[0]] for block in blocks])
        stimulus = np.concatenate([block["stimulus"].values for block in blocks])
        options = {"groups": len(budgets), "resamples": 400, "random_seed": task["random_seed"]}
        parts.append(neural.variability(activity, np.repeat(budgets, each), conditions=stimulus, **options))
    result = xr.concat(parts, xr.DataArray(list(_CODES), dims="code", name="code"))
    return result.rename(lower="variance_lower", upper="variance_upper").drop_vars(["trials", "mean"])


def _timescale(rng: np.random.Generator) -> xr.Dataset:
    """From the spikes of a neuron whose rate, 100 ± 50 Hz, forgets its past on Table 2's timescale."""
    a = np.exp(-_BIN / _NEURON)
    z = neural.LinearCircuit(a, np.sqrt(1 - a**2)).sample(100, chains=2000, random_seed=rng)["posterior/x"]
    spikes = rng.poisson((1 + 0.5 * z.data[..., 0]).clip(0))
    return neural.timescale(spikes, _BIN, world_timescale=_WORLD, max_lag=25, resamples=400, random_seed=rng)


def run(
    *,
    seed: int,
    trials: int,
    n: int,
    budgets: Sequence[int],
    noise: float,
    decision_noise: float,
    recording_noise: float,
    power_trials: Sequence[int],
    experiments: int,
) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique(budgets)
    noises = {"noise": noise, "decision_noise": decision_noise, "recording_noise": recording_noise}
    task = {**noises, "random_seed": rng}
    power = neural.detection_power(
        power_trials,
        n=n,
        budgets=sizes[[0, -1]].tolist(),
        experiments=experiments,
        task=noises,
        random_seed=rng,
    )
    parts = [_choices(trials, n, task), _variability(trials, sizes, task), _timescale(rng), power]
    dataset = xr.merge(parts, join="exact", compat="no_conflicts", combine_attrs="drop")
    return dataset.assign(coupling=("decision_time", theory.optimal_coupling(noise, 1, sizes))).assign_attrs(
        power.attrs
    )


def _plot_task(ax: Any) -> None:
    stages = ["stimulus", "sensory population: Poisson spikes", "sampler: n posterior draws"]
    stages += ["readout: a weighted average", "choice: its sign"]
    nodes = {stage: (0.5, 0.92 - 0.21 * i, 0 if 0 < i < 4 else 2) for i, stage in enumerate(stages)}
    diagram(ax, nodes, pairwise(stages), "round")
    ax.set_title("Figure 6: the task")


def _plot_band(ax: Any, x: Any, own: xr.Dataset, name: str, colour: str, label: str) -> None:
    ax.plot(x, own[name], ".-", color=colour, label=label)
    ax.fill_between(x, own[f"{name}_lower"], own[f"{name}_upper"], color=colour, alpha=0.25, linewidth=0)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (task, weights, correlation, variance, decay, power) = panels(2, 3)
    _plot_task(task)
    d, sample = dataset, dataset["time"] + 1
    for i, colour in enumerate(COLOURS[:2]):
        own = d.isel(readout=i, code=i, prediction=i)
        label = f"{_READOUTS[i]} readout"
        weights.plot(sample, own["true_weight"], color=colour, linewidth=1, label=f"{label}, true")
        weights.errorbar(
            sample + 0.2 * i - 0.1,
            own["weight"],
            1.96 * own["stderr"],
            color=colour,
            label="fitted",
            **POINTS,
        )
        _plot_band(correlation, sample, own, "correlation", colour, label)
        _plot_band(variance, d["decision_time"], own, "variance", colour, f"{_CODES[i]} code")
        name = own["prediction"].item()
        power.semilogx(d["trials"], own["power"], "o-", color=colour, label=name)
        power.plot(d["trials"], own["false_positives"], "x:", color=colour, label=f"{name}, control")
    power.axhline(d.attrs["power"], color=GREY, linewidth=0.6, label="power wanted")
    decay.plot(d["lag"], d["autocorrelation"], label="spike counts", **POINTS)
    decay.plot(d["lag"], d["fit"], label=f"fit: {d['timescale']:.0f} ms, n = {d['n']:.1f}")
    weights.set(xlabel="sample", ylabel="regression weight", title="Prediction 1: the edges count most")
    correlation.set(
        xlabel="sample", ylabel="correlation with the choice", title="Correlations do not show it"
    )
    variance.set(xlabel="samples allowed", ylabel="variance across trials", xscale="log")
    variance.set_title("Prediction 2: variability grows")
    decay.set(xlabel="lag, ms", ylabel="autocorrelation", title="Table 2: the budget of a neuron")
    power.set(xlabel="trials", ylabel="share of experiments that detect it", title="Power")
    power.set_yticks(np.linspace(0, 1, 6))
    variance.set_xticks(d["decision_time"], [f"{n:g}" for n in d["decision_time"].values])
    variance.minorticks_off()
    for ax in (weights, correlation):
        ax.locator_params(axis="x", integer=True)
    for ax in (weights, correlation, variance):
        legend(ax, 0.25, ncols=2)
    legend(power, 0.3, ncols=2)
    legend(decay)
    return figure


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
        for name in _READOUTS
    ]
    codes = [
        [name, interval(d.sel(code=name), "slope", 3), d["slope_pvalue"].loc[name].item()] for name in _CODES
    ]
    times = [
        ["feature of the world, ms", f"taken as published ({_WORLD:.0f})"],
        ["firing rate, ms", f"{interval(d, 'timescale', 0)} ({_NEURON:.0f})"],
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
        + table(["code", "variance gained as the time doubles, 95% interval", "p for growth"], codes)
        + "Table 2, recovered from a neuron that was simulated with the published timescale.\n\n"
        + table(["timescale", "ours, 95% interval (published)"], times)
        + f"Trials for {d.attrs['power']:.0%} power at p ≤ {d.attrs['significance']:g}, from "
        f"{d.attrs['experiments']} simulated experiments of each size.\n\n"
        + table(["prediction", "trials needed", "false positives in its control"], needed)
    )
