"""Tracking a source while it is hidden: the poster's section 3."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies import _cues, _tracking
from nsh_pymc._studies._drawing import legend
from nsh_pymc._studies._text import table

CAPTION = (
    "The poster's moving source is tracked from two populations of neurons. First the visual population is "
    "hidden, and later both. With propagation, the filter's sd grows as the Kalman filter's does, and "
    "matches its error. Without, it stays at one step's worth while the error grows. Both recover at the "
    f"first new observation, with no burn-in. {_cues.FITTED}"
)

_FILTERS = ["propagation", "no propagation", "Kalman"]
_PHASES = ["in view", "visual hidden", "in view again", "both hidden", "after"]


def run(*, seed: int, n: int, hidden_steps: int, repeats: int) -> xr.Dataset:
    rng, neurons = np.random.default_rng(seed), _cues.population((23.0, 23.0))
    model, phase = _tracking.source_model(neurons), np.repeat(np.arange(len(_PHASES)), hidden_steps)
    truth, estimates = np.empty((repeats, phase.size)), np.empty((2, len(_FILTERS), repeats, phase.size))
    for repeat in range(repeats):
        truth[repeat], counts = _tracking.simulate_source(neurons, phase.size, rng)
        counts[phase == 1, : counts.shape[1] // 2] = counts[phase == 3] = np.nan
        for i, propagate in enumerate((True, False)):
            tracker = nsh.Filter(model, {"x": "x_prev"}, n=n, propagate=propagate, random_seed=rng)
            estimates[:, i, repeat] = _tracking.moments(tracker.run({"counts": counts}, progressbar=False))
        estimates[:, -1, repeat] = _tracking.source_kalman(neurons, counts)
    dims = ("filter", "repeat", "time")
    return xr.Dataset(
        {"source": (dims[1:], truth), "mean": (dims, estimates[0]), "sd": (dims, estimates[1])},
        {"filter": _FILTERS, "time": np.arange(phase.size), "phase": ("time", np.array(_PHASES)[phase])},
    )


def _squares(dataset: xr.Dataset) -> xr.Dataset:
    return xr.Dataset({"sd": dataset["sd"], "error": dataset["mean"] - dataset["source"]}) ** 2


def plot(dataset: xr.Dataset) -> Figure:
    figure, (path, growth) = panels(1, 2)
    time, first = dataset["time"], dataset.isel(repeat=0, filter=0)
    band = first["mean"] - 2 * first["sd"], first["mean"] + 2 * first["sd"]
    path.fill_between(time, *band, color=COLOURS[0], alpha=0.25, linewidth=0, zorder=1.5)
    path.plot(time, first["mean"], color=COLOURS[0], label="filter, ± 2 sd")
    path.plot(time, first["source"], ".", color="black", markersize=3, label="source")
    path.set(xlabel="time step", ylabel="position", title="One trial, with propagation")
    size = _squares(dataset).mean("repeat") ** 0.5
    for name, colour in zip(_FILTERS[:2], COLOURS, strict=False):
        growth.plot(time, size["sd"].sel(filter=name), color=colour, label=f"{name}: sd")
        growth.plot(time, size["error"].sel(filter=name), ".", color=colour, markersize=3, label="its error")
    growth.plot(time, size["sd"].sel(filter="Kalman"), "--", color="black", linewidth=1, label="Kalman: sd")
    growth.set(xlabel="time step", ylabel="root mean square over trials", title="Uncertainty and error")
    for ax in (path, growth):
        for name, shade in (("visual hidden", "#f0f0f0"), ("both hidden", "#d8d8d8")):
            steps = time[dataset["phase"] == name].values
            ax.axvspan(
                steps[0] - 0.5, steps[-1] + 0.5, 0, 0.72, color=shade, zorder=0, label=name * (ax is path)
            )
    legend(path, 0.4)
    legend(growth, 0.4, ncols=2)
    return figure


def tables(dataset: xr.Dataset) -> str:
    size = _squares(dataset).mean("repeat").groupby("phase").mean().transpose("filter", "phase") ** 0.5
    rows = [
        [phase, *(f"{size['sd'].loc[k, phase]:.2f} ({size['error'].loc[k, phase]:.2f})" for k in _FILTERS)]
        for phase in _PHASES
    ]
    return "Reported sd (actual error), as root mean squares.\n\n" + table(["phase", *_FILTERS], rows)
