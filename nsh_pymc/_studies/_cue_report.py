"""The figure and tables of the cue-combination study."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._cues import FITTED, THRESHOLDS
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table

POSTER = {
    0.0: (4, 10.3, 20.4, 0),
    0.4: (75, 208, 419, 0.9),
    0.7: (22, 63, 130, 0.7),
    1.0: (10, 26, 50, 0.42),
    1.3: (6, 15, 31, 0.17),
    1.9: (7, 18, 38, 0.28),
}
"""By step size, 0 for independent draws: the samples needed at each threshold, then the lag-1 correlation."""


def _label(step: float) -> str:
    return f"ε = {step:g}" if step else "independent"


def _least(values: xr.DataArray) -> float:
    """The scanned step size at the minimum of a cubic through `values`."""
    fine = np.linspace(values["scan"].values[0], values["scan"].values[-1], 141)
    return fine[np.polynomial.Polynomial.fit(values["scan"].values, values.values, 3)(fine).argmin()]


def _sampling_error(dataset: xr.Dataset) -> xr.DataArray:
    """The squared error about the source: the posterior mean's plus sampling's, which are uncorrelated."""
    return dataset["squared_error"].loc["posterior mean"] + dataset["excess"] * dataset["posterior_variance"]


def _plot_trial(spikes: Any, posterior: Any, d: xr.Dataset) -> None:
    for cue, shift in (("visual", -0.22), ("auditory", 0.22)):
        spikes.bar(d["centre"] + shift, d["example_counts"].loc[cue], 0.44, label=cue)
    draws = d["example_draws"].values
    spikes.set(xlabel="preferred position", ylabel="spike count", title="One trial's input")
    spikes.set_xlim(draws.mean() - 25, draws.mean() + 25)
    posterior.hist(draws, 30, density=True, color="#cccccc", label="draws, ε = 1.3")
    posterior.plot(d["x"], d["example_posterior"], color=COLOURS[0], label="exact posterior")
    posterior.set(xlabel="position", ylabel="density", title="Its posterior")
    posterior.set_xlim(draws.mean() - 4.5, draws.mean() + 4.5)


def _plot_steps(ax: Any, d: xr.Dataset) -> None:
    steps = d["step_size"].values[1:]
    ax.plot(d["scan"], d["scan_lag1"], color=COLOURS[0], label="lag-1 autocorrelation")
    ax.plot(steps, d["lag1"][1:], color=COLOURS[0], **POINTS)
    ax.plot(list(POSTER)[1:], [row[3] for row in POSTER.values()][1:], "kx", label="the same, poster")
    ax.plot(d["scan"], d["scan_cost"], color=COLOURS[1], label=f"moment cost at n = {d.attrs['n']}")
    ax.vlines(_least(d["scan_lag1"]), 0, 0.5, COLOURS[0], ":", label="least autocorrelation")
    ax.vlines(d["tuned_step_size"].median(), 0, 0.5, COLOURS[1], "--", label="the tuner's median choice")
    ax.set(xlabel="step size ε", ylabel="autocorrelation, or cost", title="Choosing the step size")
    legend(ax, loc="upper right")


def plot(dataset: xr.Dataset) -> Figure:
    figure, (spikes, posterior, weights, excess, error, steps) = panels(2, 3)
    d = dataset
    _plot_trial(spikes, posterior, d)
    gain = d["visual_gain"]
    weights.semilogx(gain, d["predicted_visual_weight"], label="predicted from reliability")
    weights.errorbar(
        gain, d["visual_weight"], 2 * d["visual_weight_stderr"], label="sampler ± 2 se", **POINTS
    )
    weights.set(xlabel="gain of the visual neurons", ylabel="weight of vision", title="Conflicting cues")
    weights.set_xticks(gain, [f"{value:g}" for value in gain.values])
    weights.minorticks_off()

    for step in d["step_size"].values:
        [line] = excess.loglog(d["n"], d["excess"].loc[step], label=_label(step))
        if step in POSTER:
            excess.plot(POSTER[step][:3], THRESHOLDS, "x", color=line.get_color())
        error.semilogx(d["n"], _sampling_error(d).loc[step], color=line.get_color(), label=_label(step))
    excess.plot([], [], "kx", label="poster")
    excess.set(xlabel="draws n", ylabel="excess error", title="Samples needed")
    for name, style in (("maximum likelihood", "--"), ("population code", ":")):
        error.axhline(d["squared_error"].loc[name].item(), color=GREY, linestyle=style, label=name)
    error.set(
        xlabel="draws n", ylabel="squared error about the source", title="Against the optimal estimators"
    )
    _plot_steps(steps, d)
    for ax, headroom in ((spikes, 0.15), (posterior, 0.15), (weights, 0.05)):
        legend(ax, headroom)
    legend(excess, loc="lower left")
    legend(error, loc="upper right")
    return figure


def tables(dataset: xr.Dataset) -> str:
    d, n = dataset, dataset.attrs["n"]
    names = [*(f"samples for excess ≤ {limit:.0%}" for limit in THRESHOLDS), "lag-1 autocorrelation"]
    columns = []
    for step in d["step_size"].values:
        needed = [
            f"{k:.0f}" if k > 0 else f"over {d.sizes['n']}" for k in d["samples_needed"].loc[step].values
        ]
        ours = [*needed, f"{d['lag1'].loc[step].item():z.3f}"]
        columns.append(list(map("{} ({})".format, ours, POSTER.get(step, ["none"] * 4))))
    best = d["step_size"].values[1:][d["lag1"].values[1:].argmin()]
    errors = dict(zip(d["estimator"].values, d["squared_error"].values, strict=True))
    errors |= {f"sampler, n = {k}, ε = {best:g}": _sampling_error(d).loc[best, k].item() for k in (1, 10, 30)}
    low, middle, high = np.quantile(d["tuned_step_size"], [0.25, 0.5, 0.75])
    steps = [
        ["least lag-1 autocorrelation, of the table's steps", f"{best:g} (1.3)"],
        ["least lag-1 autocorrelation, on a finer grid", f"{_least(d['scan_lag1']):.2f}"],
        [f"least moment cost at n = {n}, on that grid", f"{_least(d['scan_cost']):.2f}"],
        [f"the tuner's at n = {n}: median, quartiles over trials", f"{middle:.2f}, {low:.2f} to {high:.2f}"],
    ]
    parts = (d[name].values for name in ("visual_weight", "visual_weight_stderr", "predicted_visual_weight"))
    weights = ["weight of vision", *map("{:.2f} ± {:.2f} ({:.2f})".format, *parts)]
    return (
        f"Ours (published). {FITTED} Independent draws meet the limits exactly at 4, 10 and 20, so a "
        "simulation gives those or one more.\n\n"
        + table(["", *map(_label, d["step_size"].values)], zip(names, *columns, strict=True))
        + table(["step size", "ours (published)"], steps)
        + table(
            ["estimator", "squared error", "over maximum likelihood's"],
            [
                [name, f"{value:.3f}", f"{value / errors['maximum likelihood']:.3f}"]
                for name, value in errors.items()
            ],
        )
        + "With conflicting cues: the sampler's mean (predicted from reliability).\n\n"
        + table(["visual gain", *(f"{gain:g}" for gain in d["visual_gain"].values)], [weights])
    )
