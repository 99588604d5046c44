"""Learning tuning curves online from a few samples a step: the poster's section 4."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies import _cues, _tracking
from nsh_pymc._studies._drawing import GREY, legend
from nsh_pymc._studies._text import table
from nsh_pymc.neural._population import Population

CAPTION = (
    "The poster's chain tracks a moving source and learns the centres and widths of 200 tuning curves by "
    "online EM, from the plain average over its samples. Centres start with errors of sd 2, and widths 30% "
    "too large. One sample a step is enough. Neurons far from the origin are rarely driven, and drift "
    "outward. The spikes cannot reveal a shift of all centres at once, so the model holds the mean of the "
    f"central ones fixed. Learned values are averages over the last quarter of a run. {_cues.FITTED}"
)

_CENTRAL = 20  # Centres within this distance of the origin are scored,
_CORE = 10  # and widths within this.
_PARTS = 40


def _model(start: Population) -> tuple[pm.Model, Any]:
    """The model, and its function from the learned `positions` (..., neuron) to the centres."""
    weights = (abs(start.centres) < _CENTRAL) / np.sum(abs(start.centres) < _CENTRAL)

    def anchored(positions: Any) -> Any:
        return positions - ((positions - start.centres) * weights).sum(axis=-1, keepdims=True)

    with pm.Model() as model:
        centres, widths = anchored(pm.Data("positions", start.centres)), pm.Data("widths", start.widths)
        x = pm.Normal("x", _tracking.PERSISTENCE * pm.Data("x_prev", 0.0), _tracking.PROCESS_VARIANCE**0.5)
        rates = Population(centres, widths, start.gains).rates(x)
        pm.Poisson("spikes", rates, observed=pm.Data("counts", np.zeros(len(start.gains), int)))
    return model, anchored


def run(*, seed: int, n: Sequence[int], steps: int, step_size: float) -> xr.Dataset:
    rng, true, budgets = np.random.default_rng(seed), _cues.population(), np.unique(n)
    start = Population(rng.normal(true.centres, 2), 1.3 * true.widths, true.gains)
    (model, anchored), length = _model(start), -(-steps // _PARTS)
    chain: dict[str, Any] = {"decoder": "mean", "step_size": step_size, "precondition": None}
    paths = np.empty((2, len(budgets), _PARTS + 1, len(true.gains)))
    paths[0, :, 0], paths[1, :, 0] = start.centres, start.widths
    counts = _tracking.simulate_source(true, _PARTS * length, rng)[1]
    for i, budget in enumerate(budgets):
        learn = ["positions", "widths"]
        tracker = nsh.Filter(model, {"x": "x_prev"}, n=budget, learn=learn, random_seed=rng, **chain)
        for j, part in enumerate(np.split(counts, _PARTS), 1):
            learned = tracker.run({"counts": part}, progressbar=False)["learned"]
            paths[:, i, j] = [learned[name].data.mean(axis=0) for name in learn]
    dims = ("n", "time", "neuron")
    variables = {
        "centre": (dims, anchored(paths[0])),
        "width": (dims, paths[1]),
        "true_centre": ("neuron", true.centres),
        "true_width": ("neuron", true.widths),
    }
    return xr.Dataset(variables, {"n": budgets, "time": length * np.arange(_PARTS + 1)})


def _final(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.isel(time=slice(-_PARTS // 4, None)).mean("time")


def _rmse(dataset: xr.Dataset) -> xr.DataArray:
    error = (dataset["centre"] - dataset["true_centre"]).where(abs(dataset["true_centre"]) < _CENTRAL)
    return (error**2).mean("neuron") ** 0.5


def plot(dataset: xr.Dataset) -> Figure:
    figure, (course, centres, widths) = panels(1, 3)
    true, start = dataset["true_centre"], dataset.isel(n=0, time=0)
    states = [("at the start", "#bbbbbb", start)]
    for i, n in enumerate(dataset["n"].values):
        label, colour = f"{n} sample{'s' * int(n > 1)} a step", COLOURS[i % len(COLOURS)]
        course.plot(dataset["time"], _rmse(dataset.sel(n=n)), color=colour, label=label)
        states.append((label, colour, _final(dataset.sel(n=n))))
    for label, colour, state in states:
        centres.plot(true, state["centre"] - true, ".", color=colour, markersize=4, label=label)
        widths.plot(true, state["width"] / state["true_width"], ".", color=colour, markersize=4, label=label)
    course.set(xlabel="time step", ylabel=f"rms error of centres within ±{_CENTRAL}", ylim=(0, None))
    centres.set(xlabel="true centre", ylabel="learned minus true centre", title="Centres")
    widths.set(xlabel="true centre", ylabel="learned over true width", title="Widths")
    course.set_title("Learning")
    course.locator_params(axis="x", nbins=5)
    legend(course)
    for ax, level in ((centres, 0), (widths, 1)):
        ax.axhline(level, color=GREY, linewidth=0.8)
        legend(ax, 0.25)
    return figure


def tables(dataset: xr.Dataset) -> str:
    true, rows = dataset["true_centre"].values, []
    central = abs(true) < _CENTRAL
    for n in dataset["n"].values:
        final = _final(dataset.sel(n=n))
        slope = np.polyfit(true[central], final["centre"].values[central], 1)[0]
        ratio = (final["width"] / final["true_width"]).values[abs(true) < _CORE].mean()
        errors = float(_rmse(dataset.sel(n=n, time=0))), float(_rmse(final))
        rows.append([n, *errors, f"{slope:.3f}", f"{ratio:.3f}"])
    header = ["samples a step", "centre RMSE at the start", "learned", "slope on true centres", "width ratio"]
    note = (
        f"Centres within ±{_CENTRAL} of the origin, and widths within ±{_CORE}. The poster gives no figures."
    )
    return f"{note}\n\n{table(header, rows)}"
