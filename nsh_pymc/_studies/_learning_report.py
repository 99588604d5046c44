"""The figure and tables of `learning`. Each measure is a mean over repeats, with its standard error."""

from itertools import cycle, pairwise

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, legend
from nsh_pymc._studies._text import table

CENTRAL = 20  # The source, of sd 6, is within this distance of the origin in 999 steps of 1,000,
_CORE = 10  # and within this in nine of ten. The centres in between are the boundary.
_SILENT = 40  # A neuron beyond this fires less than once in a thousand steps.
PARTS = 40  # The paths are kept as means over parts, which saves memory.

type _Runs = dict[str, xr.Dataset]


def _runs(dataset: xr.Dataset) -> tuple[_Runs, _Runs]:
    """The poster's chains and the controls, by their labels. Old datasets lack repeats or controls."""
    learned = {
        name: dataset.get(f"repeated_{name}", own.expand_dims("repeat"))
        for name, own in dataset.items()
        if not str(name).startswith(("true_", "repeated_"))
    }
    dataset = dataset[["true_centre", "true_width"]].assign(learned)
    chains = {f"{n} sample{'s' * int(n > 1)} a step": dataset.sel(n=n) for n in dataset["n"].values}
    if "variance" not in dataset.coords:
        return chains, {}
    own = dataset.drop_dims("n").rename({f"control_{k}": k for k in ("centre", "width", "dispersion")})
    return chains, {f"control, variance × {v:g}": own.sel(variance=v) for v in dataset["variance"].values}


def _over_repeats(measure: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The mean and its standard error, which is NaN for one repeat."""
    return measure.mean("repeat"), measure.std("repeat") / np.sqrt(measure.sizes["repeat"] - 1 or np.nan)


def _cell(measure: xr.DataArray, form: str = ".2f") -> str:
    mean, error = map(float, _over_repeats(measure))
    return f"{mean:{form}}" + f" ± {error:{form.lstrip('+')}}" * bool(np.isfinite(error))


def _final(run: xr.Dataset) -> xr.Dataset:
    return run.isel(time=slice(-PARTS // 4, None)).mean("time")


def _band(values: xr.DataArray, run: xr.Dataset, low: float, high: float) -> xr.DataArray:
    """The mean over the neurons whose centres truly lie this far from the origin."""
    distance = abs(run["true_centre"])
    return values.where((low <= distance) & (distance < high)).mean("neuron")


def _rmse(run: xr.Dataset, low: float = 0, high: float = np.inf) -> xr.DataArray:
    return _band((run["centre"] - run["true_centre"]) ** 2, run, low, high) ** 0.5


def _moved(run: xr.Dataset, low: float, high: float) -> xr.DataArray:
    return _band((_final(run)["centre"] - run["centre"].isel(time=0)) ** 2, run, low, high) ** 0.5


def _outward(run: xr.Dataset) -> xr.DataArray:
    """The mean error of the boundary's centres, away from the origin."""
    true = run["true_centre"]
    return _band((_final(run)["centre"] - true) * np.sign(true), run, _CORE, CENTRAL)


def _point(run: xr.Dataset) -> list[float]:
    """Its x, y, and their errors in the order of `errorbar`."""
    (x, x_error), (y, y_error) = _over_repeats(run["dispersion"]), _over_repeats(_outward(run))
    return [float(value) for value in (x, y, y_error, x_error)]


def plot(dataset: xr.Dataset) -> Figure:
    figure, (course, centres, widths, boundary) = panels(2, 2)
    true, time, (chains, controls) = dataset["true_centre"], dataset["time"], _runs(dataset)
    states = [("at the start", "#bbbbbb", dataset.isel(n=0, time=0))]
    for (label, run), colour in zip(chains.items(), cycle(COLOURS)):
        for high, line, name in (
            (np.inf, "-", f"{label}: all {true.size}"),
            (CENTRAL, "--", f"within ±{CENTRAL}"),
        ):
            mean, error = _over_repeats(_rmse(run, 0, high))
            course.plot(time, mean, line, color=colour, label=name)
            course.fill_between(time, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
        states.append((label, colour, _final(run).isel(repeat=0)))
        if "dispersion" in run:
            boundary.errorbar(*_point(run), "o", color=colour, capsize=2, label=label)
    for label, colour, state in states:
        centres.plot(true, state["centre"] - true, ".", color=colour, markersize=4, label=label)
        widths.plot(true, state["width"] / state["true_width"], ".", color=colour, markersize=4, label=label)
    if controls:
        points = np.transpose([_point(run) for run in controls.values()])
        boundary.errorbar(*points, "ks-", markersize=4, linewidth=1, capsize=2, label="controls")
    course.set(xlabel="time step", ylabel="rms error of centres", ylim=(0, None), title="Learning")
    centres.set(xlabel="true centre", ylabel="learned minus true centre", title="Centres, in one run")
    widths.set(xlabel="true centre", ylabel="learned over true width", title="Widths, in one run")
    boundary.set(xlabel="the draws' variance over the posterior's", title="The boundary effect")
    boundary.set_ylabel(f"outward error of centres at {_CORE} to {CENTRAL}")
    course.locator_params(axis="x", nbins=5)
    legend(course, 0.35, ncols=2)
    for ax, level in ((centres, 0), (widths, 1), (boundary, 0)):
        ax.axhline(level, color=GREY, linewidth=0.8, label="no error" * (ax is boundary))
        legend(ax, 0.3)
    return figure


def _centres(true: np.ndarray, chains: _Runs) -> str:
    bands = [(0, np.inf), *pairwise([0, CENTRAL, _SILENT, np.inf])]
    places = "all {}", f"the {{}} within ±{CENTRAL}", f"the {{}} from there to ±{_SILENT}", "the {} beyond"
    counts = [((low <= abs(true)) & (abs(true) < high)).sum() for low, high in bands]
    start = next(iter(chains.values())).isel(time=0)
    rows = [["error at the start", *(_cell(_rmse(start, *band)) for band in bands)]]
    rows += [[f"error, {k}", *(_cell(_rmse(_final(run), *b)) for b in bands)] for k, run in chains.items()]
    rows += [[f"distance moved, {k}", *(_cell(_moved(run, *b)) for b in bands)] for k, run in chains.items()]
    return table(["", *map(str.format, places, counts)], rows)


def _effects(run: xr.Dataset) -> list[str]:
    final, true = _final(run), run["true_centre"]
    slope = _band(final["centre"] * true, run, 0, CENTRAL) / _band(true**2, run, 0, CENTRAL)  # True mean: 0.
    ratio = _band(final["width"] / final["true_width"], run, 0, _CORE)
    dispersion = _cell(run["dispersion"]) if "dispersion" in run else ""
    return [dispersion, _cell(_outward(run), "+.2f"), _cell(slope, ".3f"), _cell(ratio, ".3f")]


def tables(dataset: xr.Dataset) -> str:
    chains, controls = _runs(dataset)
    header = "draws' variance over the posterior's", "outward error", "slope on true centres", "width ratio"
    return (
        "The centres, as root mean squares over neurons. The poster gives no figures.\n\n"
        + _centres(dataset["true_centre"].values, chains)
        + f"The boundary effect is the outward error of the centres {_CORE} to {CENTRAL} from the origin. "
        + f"The slope is of those within ±{CENTRAL}, and the widths are within ±{_CORE}.\n\n"
        + table(["", *header], [[label, *_effects(run)] for label, run in (chains | controls).items()])
    )
