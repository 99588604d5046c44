"""The figure of a filter's result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from nsh_pymc._figures import COLOURS, panels

_MOST_PANELS = 6  # Of states, of learned parameters and of observations, each.
_MOST_STEPS = 4000  # A longer series is thinned to about the figure's width in pixels, several times over.
_MOST_LINES = 4  # More channels or values than this are drawn as an image.
_FAINT = 0.02  # A component with less weight is not drawn.


def _group(tree: Any, name: str) -> Any:
    return tree[name].to_dataset() if name in tree.children else xr.Dataset()


def _named(group: xr.Dataset, suffix: str) -> list[str]:
    return [str(key).removesuffix(suffix) for key in group if str(key).endswith(suffix)]


def _elements(name: str, array: xr.DataArray) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The label and index of each element of an array (time, ...)."""
    for index in np.ndindex(array.shape[1:]):
        labels = [str(array[dim].values[i]) for dim, i in zip(array.dims[1:], index, strict=True)]
        yield name + f"[{', '.join(labels)}]" * bool(labels), index


def _truths(truth: Any, names: list[str], filtered: xr.Dataset) -> dict[str, Any]:
    if truth is not None and not isinstance(truth, Mapping):
        if len(names) != 1:
            raise ValueError(f"truth must be a dict by name, as the figure shows {', '.join(names)}.")
        truth = {names[0]: truth}
    truths = {name: np.asarray(values, float) for name, values in (truth or {}).items()}
    for name, values in truths.items():
        if f"{name}_mean" not in filtered:
            raise ValueError(f"truth names {name!r}, but the result has {_named(filtered, '_mean')}.")
        if values.shape != (shape := filtered[f"{name}_mean"].shape):
            raise ValueError(f"The truth of {name} has shape {values.shape}, but must have shape {shape}.")
    return truths


def _channels(ax: Any, array: xr.DataArray, name: str, unit: str, **style: Any) -> None:
    """Lines for a few channels, and an image for many."""
    values, time = array.values.reshape(len(array), -1), array["time"].values
    if values.shape[1] <= _MOST_LINES:
        for (label, _), channel in zip(_elements(name, array), values.T, strict=True):
            ax.plot(time, channel, label=label, **style)
        ax.set_ylabel(unit, parse_math=False)
    else:
        image = ax.pcolormesh(time, np.arange(values.shape[1]), values.T, cmap="Greys", rasterized=True)
        ax.figure.colorbar(image, cax=ax.inset_axes((1.01, 0, 0.015, 1)), label=unit)
        ax.set_ylabel(f"{name}, by index", parse_math=False)
        ax.locator_params(axis="y", integer=True)


def _on_circle(angles: np.ndarray) -> np.ndarray:
    """Within half a turn of 0, with a gap wherever a line would cross the figure."""
    angles = (angles + np.pi) % (2 * np.pi) - np.pi
    return np.where(np.abs(np.diff(angles, prepend=angles[:1])) > np.pi, np.nan, angles)


def _band(ax: Any, mean: xr.DataArray, sd: Any, colour: str, label: str) -> None:
    ax.plot(mean["time"], mean, color=colour, linewidth=1, label=label)
    ax.fill_between(mean["time"], mean - 2 * sd, mean + 2 * sd, color=colour, alpha=0.2, linewidth=0)


def _continuous(ax: Any, tree: Any, name: str, index: tuple[int, ...]) -> None:
    for group, colour in (("filtered", COLOURS[0]), ("smoothed", COLOURS[2])):
        if group in tree.children:
            mean, sd = (tree[group][f"{name}_{part}"][:, *index] for part in ("mean", "sd"))
            if "period" in tree["filtered"][f"{name}_mean"].attrs:
                mean = mean.copy(data=_on_circle(mean.values))
                ax.set_ylim(-np.pi, np.pi)
            _band(ax, mean, sd, colour, f"{group} ± 2 sd")
    belief = _group(tree, "belief")
    if f"{name}_mean" in belief:
        weights, places = belief["weight"].values, belief[f"{name}_mean"].values[:, :, *index]
        seen = weights > _FAINT
        steps, components = np.nonzero(seen & (seen.sum(axis=1, keepdims=True) > 1))
        if steps.size:
            where = (belief["time"].values[steps], places[steps, components])
            sizes = weights[steps, components]
            ax.scatter(*where, 8 * sizes, COLOURS[4], linewidths=0, zorder=1.5, label="components, by weight")


def _discrete(ax: Any, tree: Any, name: str, label: str, index: tuple[int, ...], true: Any) -> None:
    group = "smoothed" if "smoothed" in tree.children else "filtered"
    array = tree[group][f"{name}_probability"][:, *index]
    _channels(ax, array, label, f"{group} probability", linewidth=1)
    time, values = array["time"].values, array[array.dims[1]].values
    if true is not None and values.size > _MOST_LINES:
        ax.plot(time, true - values[0], color=COLOURS[1], linewidth=0.7, label="true value")
    elif true is not None:  # A strip on top, in the colour of the value that holds.
        colours = [COLOURS[k] for k in np.searchsorted(values[:-1], true)]
        ax.scatter(time, np.where(np.isnan(true), np.nan, 1.08), 6, colours, marker="s", label="true value")


def _learned(ax: Any, tree: Any, name: str, index: tuple[int, ...]) -> None:
    path, errors = tree["learned"][name][:, *index], _group(tree, "learned_se")
    error = errors[name][:, *index] if name in errors else 0 * path
    # The first standard errors are as large as the values, so only the last one sets the limits.
    ax.plot(path["time"], np.add.outer(path.values, 2 * error.values[-1] * np.array([-1, 1])), linewidth=0)
    ax.set_ylim(ax.get_ylim())
    _band(ax, path, error, COLOURS[3], "learned" + " ± 2 se" * (name in errors))


def _annotate(ax: Any, tree: Any) -> None:
    """Mark the lost steps and the trials of the whole series, and put the legend above."""
    time, statistics = tree["filtered"]["time"].values, _group(tree, "sample_stats")
    if "lost" in statistics and (lost := statistics["lost"].values).any():
        where = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(time[lost], np.ones(lost.sum()), "v", color=COLOURS[1], markersize=4, label="lost", **where)
    if "trial" in tree["filtered"].coords:
        starts = time[1:][np.diff(tree["filtered"]["trial"].values) > 0]
        where = {"transform": ax.get_xaxis_transform(), "label": "new trial" * bool(starts.size)}
        ax.vlines(starts, 0, 1, "grey", ":", linewidth=0.8, **where)
    if time.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)


def plot_track(
    tree: xr.DataTree, truth: Any = None, *, var_names: Sequence[str] | str | None = None
) -> Figure:
    """The observations, the belief over time with its components, and the steps at which it was lost.

    Parameters
    ----------
    tree
        From `Filter.run`, `smooth` or `forecast`. To show part of it, pass ``tree.sel(time=slice(a, b))``.
    truth
        ``{name: (time, ...) array}`` of true values, or one array if one variable is shown.
    var_names
        Default: the states. At most six elements are shown, and as many learned parameters.
    """
    if not isinstance(tree, xr.DataTree) or "filtered" not in tree.children:
        raise ValueError("plot_track needs the result of Filter.run, smooth or forecast.")
    filtered, belief = _group(tree, "filtered"), _group(tree, "belief")
    known = _named(filtered, "_mean")
    names = [k for k in known if f"{k}_mean" in belief or k in belief] or known
    if var_names is not None:
        names = [var_names] if isinstance(var_names, str) else list(var_names)
    if not names or set(names) - set(known) or not filtered.sizes["time"]:
        raise ValueError(f"plot_track needs a time step or more, and var_names among {known}.")
    truths, stride = _truths(truth, names, filtered), 1 + filtered.sizes["time"] // _MOST_STEPS
    thin: Any = tree.isel(time=slice(None, None, stride))
    observed = [(str(k), v) for k, v in _group(thin, "observed_data").items() if v.size][:_MOST_PANELS]
    states = [(k, *e) for k in names for e in _elements(k, filtered[f"{k}_mean"])][:_MOST_PANELS]
    paths = {str(k): v for k, v in _group(tree, "learned").items() if "time" in v.dims}
    learned = [(k, *e) for k, v in paths.items() for e in _elements(k, v)][:_MOST_PANELS]

    figure, axes = panels(len(observed) + len(states) + len(learned), 1)
    figure.set_size_inches(9.2, 0.6 + 1.9 * len(axes))
    rows, time = iter(axes), thin["filtered"]["time"].values
    for (name, array), ax in zip(observed, rows, strict=False):
        _channels(ax, array, name, "observed", marker=".", markersize=3, linestyle="")
    for (name, label, index), ax in zip(states, rows, strict=False):
        true = truths[name][::stride, *index] if name in truths else None
        if f"{name}_probability" in filtered:
            _discrete(ax, thin, name, label, index, true)
            continue
        _continuous(ax, thin, name, index)
        if true is not None:
            true = _on_circle(true) if "period" in filtered[f"{name}_mean"].attrs else true
            ax.plot(time, true, color="black", linewidth=0.8, label="true value")
        ax.set_ylabel(label, parse_math=False)
    for (key, label, index), ax in zip(learned, rows, strict=False):
        _learned(ax, thin, key, index)
        ax.set_ylabel(label, parse_math=False)
    for ax in axes:
        ax.sharex(axes[0])
        _annotate(ax, tree)
    axes[-1].set_xlabel("time")
    return figure
