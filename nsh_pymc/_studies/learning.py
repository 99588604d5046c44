"""Learning tuning curves online from a few samples a step: the poster's section 4."""

import warnings
from collections.abc import Sequence
from itertools import cycle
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
    "too large. One sample a step is enough. Neurons far from the origin are rarely driven, and stay near "
    "where they began. The spikes cannot reveal a shift of all centres at once, so the model holds the mean "
    "of the central ones fixed. The poster puts its boundary effects down to underestimated uncertainty. To "
    "test that, the controls learn from the same spikes with the posterior's variance scaled, and nothing "
    f"else changed. Learned values are averages over the last quarter of a run. {_cues.FITTED}"
)

_CENTRAL = 20  # The source, of sd 6, is within this distance of the origin in 999 steps of 1,000,
_CORE = 10  # and within this in nine of ten. The centres in between are the boundary.
_PARTS, _PARTS_AT_ONCE = 40, 5  # The paths are kept as means over parts, which saves memory.
_CONTROL_DRAWS = 2  # The fewest with which the gradient decoder corrects a variance too.


def _model(start: Population) -> tuple[pm.Model, Any]:
    """The model, and its function from the learned `positions` (..., neuron) to the centres.

    Its density is raised to the power 1 / `variance`, which scales the posterior's variance about its mode.
    """
    central = 1.0 * (abs(start.centres) < _CENTRAL)

    def anchored(positions: Any) -> Any:
        return positions - central * ((positions - start.centres) * central / central.sum()).sum(
            -1, keepdims=True
        )

    with pm.Model() as model:
        centres, widths = anchored(pm.Data("positions", start.centres)), pm.Data("widths", start.widths)
        variance, counts = pm.Data("variance", 1.0), pm.Data("counts", np.zeros(len(start.gains)))
        sd = (variance * _tracking.PROCESS_VARIANCE) ** 0.5
        x = pm.Normal("x", _tracking.PERSISTENCE * pm.Data("x_prev", 0.0), sd)
        pm.Potential("spikes", Population(centres, widths, start.gains).log_likelihood(x, counts) / variance)
    return model, anchored


def _learn(model: pm.Model, counts: np.ndarray, variance: float, **settings: Any) -> tuple[np.ndarray, Any]:
    """The positions and widths (2, part, neuron), and the draws (draw, time) of the last part."""
    tracker = nsh.Filter(model, {"x": "x_prev"}, components=1, learn=["positions", "widths"], **settings)
    parts = []
    for part in np.split(counts, _PARTS // _PARTS_AT_ONCE):
        # Until the curves are learned, or with too little variance, the filter rightly faults the model.
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
            tree = tracker.run({"counts": part, "variance": np.full(len(part), variance)}, progressbar=False)
        paths = [tree["learned"][name].data for name in ("positions", "widths")]
        parts.append([path.reshape(_PARTS_AT_ONCE, -1, path.shape[1]).mean(axis=1) for path in paths])
    return np.concatenate(parts, axis=1), tree["posterior/x"].data[0, :, -len(counts) // _PARTS :]


def run(
    *, seed: int, n: Sequence[int], steps: int, step_size: float, variances: Sequence[float]
) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    true = _cues.population()
    budgets = np.unique(n)
    scales = np.unique(variances)
    start = Population(rng.normal(true.centres, 2), 1.3 * true.widths, true.gains)
    (model, anchored), length = _model(start), -(-steps // _PARTS)
    counts = _tracking.simulate_source(true, _PARTS * length, rng)[1]
    chain: dict[str, Any] = {"decoder": "mean", "step_size": step_size, "precondition": None}
    runs = [(1.0, chain | {"n": budget}) for budget in budgets] + [(v, {"n": _CONTROL_DRAWS}) for v in scales]
    centres, widths = (np.tile(first, (len(runs), _PARTS + 1, 1)) for first in start[:2])
    dispersion = np.empty(len(runs))
    for i, (variance, settings) in enumerate(runs):
        (positions, widths[i, 1:]), draws = _learn(model, counts, variance, random_seed=rng, **settings)
        centres[i, 1:] = anchored(positions)
        learned = Population(centres[i, -1], widths[i, -1], true.gains)
        mean, sd = _tracking.source_kalman(learned, counts[-2 * length :])
        dispersion[i] = np.mean(((draws - mean[length:]) / sd[length:]) ** 2)
    variables: dict[str, Any] = {
        "true_centre": ("neuron", true.centres),
        "true_width": ("neuron", true.widths),
    }
    for prefix, dim, part in (
        ("", "n", slice(len(budgets))),
        ("control_", "variance", slice(len(budgets), None)),
    ):
        variables[f"{prefix}centre"] = (dim, "time", "neuron"), centres[part]
        variables[f"{prefix}width"] = (dim, "time", "neuron"), widths[part]
        variables[f"{prefix}dispersion"] = dim, dispersion[part]
    return xr.Dataset(variables, {"n": budgets, "variance": scales, "time": length * np.arange(_PARTS + 1)})


def _runs(dataset: xr.Dataset) -> tuple[dict[str, xr.Dataset], dict[str, xr.Dataset]]:
    """The poster's chains and the controls, by their labels. Format version 1 had no controls."""
    chains = {f"{n} sample{'s' * int(n > 1)} a step": dataset.sel(n=n) for n in dataset["n"].values}
    if "variance" not in dataset.coords:
        return chains, {}
    own = dataset.drop_dims("n").rename({f"control_{k}": k for k in ("centre", "width", "dispersion")})
    return chains, {f"control, variance × {v:g}": own.sel(variance=v) for v in dataset["variance"].values}


def _final(run: xr.Dataset) -> xr.Dataset:
    return run.isel(time=slice(-_PARTS // 4, None)).mean("time")


def _rmse(run: xr.Dataset, low: float = 0, high: float = np.inf) -> xr.DataArray:
    """Of the centres that truly lie this far from the origin."""
    distance = abs(run["true_centre"])
    return ((run["centre"] - run["true_centre"]).where((low <= distance) & (distance < high)) ** 2).mean(
        "neuron"
    ) ** 0.5


def _outward(run: xr.Dataset) -> float:
    """The mean error of the boundary's centres, away from the origin."""
    true = run["true_centre"]
    shift = (_final(run)["centre"] - true) * np.sign(true)
    return float(shift.where((abs(true) > _CORE) & (abs(true) < _CENTRAL)).mean())


def plot(dataset: xr.Dataset) -> Figure:
    figure, (course, centres, widths, boundary) = panels(2, 2)
    true, (chains, controls) = dataset["true_centre"], _runs(dataset)
    states = [("at the start", "#bbbbbb", dataset.isel(n=0, time=0))]
    for (label, run), colour in zip(chains.items(), cycle(COLOURS)):
        course.plot(dataset["time"], _rmse(run), color=colour, label=f"{label}: all {true.size}")
        course.plot(dataset["time"], _rmse(run, 0, _CENTRAL), "--", color=colour, label=f"within ±{_CENTRAL}")
        states.append((label, colour, _final(run)))
        if "dispersion" in run:
            boundary.plot(run["dispersion"], _outward(run), "o", color=colour, label=label)
    for label, colour, state in states:
        centres.plot(true, state["centre"] - true, ".", color=colour, markersize=4, label=label)
        widths.plot(true, state["width"] / state["true_width"], ".", color=colour, markersize=4, label=label)
    if controls:
        points = [(float(run["dispersion"]), _outward(run)) for run in controls.values()]
        boundary.plot(*np.transpose(points), "ks-", markersize=4, linewidth=1, label="controls")
    course.set(xlabel="time step", ylabel="rms error of centres", ylim=(0, None), title="Learning")
    centres.set(xlabel="true centre", ylabel="learned minus true centre", title="Centres")
    widths.set(xlabel="true centre", ylabel="learned over true width", title="Widths")
    boundary.set(xlabel="the draws' variance over the posterior's", title="The boundary effect")
    boundary.set_ylabel(f"outward error of centres at {_CORE} to {_CENTRAL}")
    course.locator_params(axis="x", nbins=5)
    legend(course, 0.35, ncols=2)
    for ax, level in ((centres, 0), (widths, 1), (boundary, 0)):
        ax.axhline(level, color=GREY, linewidth=0.8, label="no error" * (ax is boundary))
        legend(ax, 0.3)
    return figure


def tables(dataset: xr.Dataset) -> str:
    true, (chains, controls) = dataset["true_centre"].values, _runs(dataset)
    central, bands = abs(true) < _CENTRAL, [(0, np.inf), (0, _CENTRAL), (_CENTRAL, np.inf)]
    states = {"at the start": dataset.isel(n=0, time=0)} | {k: _final(run) for k, run in chains.items()}
    errors = [[label, *(float(_rmse(state, *band)) for band in bands)] for label, state in states.items()]
    groups = [f"all {true.size}", f"the {central.sum()} within ±{_CENTRAL}", f"the {(~central).sum()} beyond"]
    effects = []
    for label, run in (chains | controls).items():
        final = _final(run)
        slope = np.polyfit(true[central], final["centre"].values[central], 1)[0]
        ratio = (final["width"] / final["true_width"]).values[abs(true) < _CORE].mean()
        dispersion = float(run["dispersion"]) if "dispersion" in run else ""
        effects.append([label, dispersion, f"{_outward(run):+.2f}", f"{slope:.3f}", f"{ratio:.3f}"])
    header = [
        "",
        "draws' variance over the posterior's",
        "outward error",
        "slope on true centres",
        "width ratio",
    ]
    return (
        "Rms error of the centres. The poster gives no figures.\n\n"
        + table(["", *groups], errors)
        + f"The boundary effect is the outward error of the centres {_CORE} to {_CENTRAL} from the origin. "
        + f"The slope is of those within ±{_CENTRAL}, and the widths are within ±{_CORE}.\n\n"
        + table(header, effects)
    )
