"""A user's own one-step model, run on their series."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._filtering.inputs import check_roles
from nsh_pymc._model.one_step import current_data, observed_data
from nsh_pymc._studies import _series
from nsh_pymc._studies._drawing import legend
from nsh_pymc._studies._text import markdown, table
from nsh_pymc._studies._user import InputError, build_model

CAPTION = (
    "The one-step model and series that the config names, filtered with n draws per observation. Each "
    "state's mean and sd use only the observations up to that time. The figure shows the first six states "
    "and learned parameters; the dataset holds them all."
)

_PANELS, _ROWS = 6, 30


def _prepare(settings: dict[str, Any]) -> tuple[pm.Model, dict[str, str], _series.Series]:
    """The model, its states, and the series with any true states."""
    model, path = build_model(settings), settings["data"]
    shapes = {name: value.shape for name, value in current_data(model).items()}
    variables = [v.name for v in model.free_RVs + model.deterministics]
    previous = settings["previous"] or {k: f"{k}_prev" for k in variables if f"{k}_prev" in shapes}
    if not previous:
        raise InputError(
            f"The model in {settings['model']} has no state. For a state x, call the pm.Data of its previous "
            "value x_prev, or name it with `previous: {x: its_name}`."
        )
    check_roles(model, previous, settings["learn"], [])
    fixed = [*previous.values(), *settings["learn"]]
    shapes = {k: v for k, v in shapes.items() if k not in fixed} | {k: shapes[v] for k, v in previous.items()}
    for key, known in (("columns", [*shapes, "time"]), ("initial", previous)):
        if unknown := [name for name in settings[key] if name not in known]:
            raise InputError(f"{key} names {unknown[0]}, but the choices are {', '.join(known)}.")
    observations = [name for name in observed_data(model) if name in shapes]
    layout = {key: settings[key] for key in ("columns", "separator", "decimal", "date_format")}
    return model, previous, _series.read(path, shapes, observations, **layout)


def check(settings: dict[str, Any]) -> None:
    """Raise a `ValueError` if the model and the series do not fit each other. Nothing is compiled."""
    _prepare(settings)


def _elements(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each element's path, under a label such as "x[0]"."""
    return {
        f"{name}{list(index) or ''}": array[:, *index]
        for name, array in arrays.items()
        for index in np.ndindex(array.shape[1:])
    }


def run(*, seed: int, **settings: Any) -> xr.Dataset:
    model, previous, (arrays, time, unused) = _prepare(settings)
    truth = _elements({name: arrays.pop(name) for name in previous if name in arrays})
    options = {key: settings[key] for key in ("n", "propagate", "decoder", "learn", "learning_rate")}
    initial = {name: (given["mean"], given["sd"]) for name, given in settings["initial"].items()}
    try:
        tracker = nsh.Filter(model, previous, initial=initial, random_seed=seed, **options)
        tree = tracker.run(arrays, progressbar=False)
    except ValueError as error:
        raise InputError(f"{settings['model']} on {settings['data']}: {error}") from error
    names = list(dict.fromkeys([*previous, *(v.name for v in model.free_RVs + model.deterministics)]))
    keys = [name + "_" * (name in ("chain", "draw", "time")) for name in names]
    mean, sd = (_elements({k: tree["filtered"][f"{k}_{part}"].data for k in keys}) for part in ("mean", "sd"))
    learned = _elements({str(k): v.data for k, v in tree["learned"].items()} if settings["learn"] else {})
    blank, dims = np.full(len(time), np.nan), ("element", "time")
    variables = {
        "mean": (dims, [*mean.values(), *learned.values()]),
        "sd": (dims, [*sd.values(), *[blank] * len(learned)]),
        "truth": (dims, [truth.get(label, blank) for label in (*mean, *learned)]),
        "is_learned": ("element", [label in learned for label in (*mean, *learned)]),
        "n_evals": ("time", tree["sample_stats/n_evals"].data.sum(axis=(0, 1))),
        "acceptance_rate": ("time", tree["sample_stats/acceptance_rate"].data),
    }
    attrs = {"warnings": tree["filtered"].warnings, "unused_columns": ", ".join(unused)}
    return xr.Dataset(variables, {"element": [*mean, *learned], "time": time}, attrs)


def _first(dataset: xr.Dataset, count: int) -> list[xr.Dataset]:
    """Up to `count` elements, of which learned parameters get their half."""
    states, learned = (np.flatnonzero(dataset["is_learned"] == flag) for flag in (False, True))
    states = states[: max(count // 2, count - len(learned))]
    return [dataset.isel(element=i) for i in [*states, *learned][:count]]


def plot(dataset: xr.Dataset) -> Figure:
    shown = _first(dataset.isel(time=slice(None, None, 1 + dataset.sizes["time"] // 5000)), _PANELS)
    figure, axes = panels(len(shown), 1)
    figure.set_size_inches(9.2, 1.2 + 1.8 * len(shown))
    for own, ax in zip(shown, axes, strict=True):
        time, mean, sd = own["time"], own["mean"], own["sd"]
        ax.plot(time, mean, linewidth=1, label="learned value" if own["is_learned"] else "mean ± 2 sd")
        ax.fill_between(time, mean - 2 * sd, mean + 2 * sd, color=COLOURS[0], alpha=0.25, linewidth=0)
        if own["truth"].notnull().any():
            ax.plot(time, own["truth"], color="black", linewidth=0.7, label="true value")
        if time.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.set_xlabel("time")
        ax.set_ylabel(own["element"].item(), parse_math=False)
        legend(ax, 0.15, ncols=2)
    return figure


def tables(dataset: xr.Dataset) -> str:
    rows = []
    for own in _first(dataset, _ROWS):
        error = (own["mean"] - own["truth"]).dropna("time").values
        numbers = (
            own["mean"].values[-1],
            own["sd"].values[-1],
            np.mean(error**2) ** 0.5 if error.size else np.nan,
        )
        rows.append([markdown(own["element"].item()), *("" if np.isnan(v) else f"{v:.4g}" for v in numbers)])
    note = (
        f"{dataset.sizes['time']:,} steps, with {dataset['n_evals'].mean():.1f} density evaluations each and "
        f"{dataset['acceptance_rate'].mean():.0%} of proposals accepted. "
        f"{markdown(dataset.attrs['warnings'])}"
    )
    if unused := dataset.attrs.get("unused_columns"):
        note = f"{note.strip()} Columns that were not used: {markdown(unused)}."
    header = ["element", "last value", "its sd", "rms error, if the true value is given"]
    return f"{note.strip()}\n\n{table(header, rows)}"
