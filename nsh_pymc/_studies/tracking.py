"""A user's own one-step model, run on their series."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._filtering.inputs import check_roles
from nsh_pymc._model.one_step import current_data, observed_data
from nsh_pymc._studies import _series
from nsh_pymc._studies._tracking_report import plot, tables
from nsh_pymc._studies._user import InputError, build_model

__all__ = ["CAPTION", "check", "plot", "run", "tables"]

CAPTION = (
    "The one-step model and series that the config names, filtered with n draws per observation. Filtered "
    "values use only the observations up to that time, and smoothed ones the whole series. The baseline has "
    "no memory: it begins every step from the mean and sd of the states over the series. A model whose "
    "evidence is below the baseline's gains nothing from its dynamics. The figure shows the first six states "
    "and learned parameters; the dataset holds them all."
)

_OPTIONS = "n", "components", "propagate", "decoder", "learn", "learning_rate"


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
    layout = {key: settings[key] for key in ("columns", "separator", "decimal", "date_format", "trials")}
    if settings["fit"] and not settings["learn"]:
        raise InputError("fit has nothing to fit. Name the model's parameters, as in `learn: [noise_sd]`.")
    series = _series.read(path, shapes, observations, **layout)
    if _held_out(series.trial, settings["held_out"]).all():
        raise InputError(f"held_out is {settings['held_out']}, which leaves none of {path} for training.")
    return model, previous, series


def _held_out(trial: np.ndarray, share: float) -> np.ndarray:
    """Whether each step is in this last `share` of the trials or, if there is only one, of its steps."""
    unit = trial if trial[-1] else np.arange(trial.size)
    return unit > unit[-1] - np.ceil(round(share * (unit[-1] + 1), 6))


def _by_trial(arrays: dict[str, np.ndarray], trial: np.ndarray) -> list[dict[str, np.ndarray]]:
    """The first `trial.size` steps."""
    return [{k: v[: trial.size][trial == number] for k, v in arrays.items()} for number in np.unique(trial)]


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


def _moments(group: Any, keys: list[str], prefix: str = "") -> dict[str, dict[str, np.ndarray]]:
    return {prefix + part: _elements({k: group[f"{k}_{part}"].data for k in keys}) for part in ("mean", "sd")}


def _key(name: str) -> str:
    return name + "_" * (name in ("chain", "draw", "time"))


def _overall(filtered: Any, name: str) -> Any:
    """A belief about a state that knows nothing of the time."""
    if f"{name}_probability" in filtered:
        return filtered[f"{name}_probability"].data.mean(axis=0)
    mean, sd = filtered[f"{name}_mean"].data, filtered[f"{name}_sd"].data
    return mean.mean(axis=0), np.sqrt(mean.var(axis=0) + (sd**2).mean(axis=0))


def _baseline(tracker: Any, filtered: Any, states: list[str], arrays: dict[str, np.ndarray]) -> xr.DataTree:
    """Each step as a trial of its own."""
    tracker.reset(initial={name: _overall(filtered, _key(name)) for name in states})
    trials = [{k: v[t : t + 1] for k, v in arrays.items()} for t in range(filtered.sizes["time"])]
    with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):
        return tracker.run(trials, progressbar=False)


def run(*, seed: int, **settings: Any) -> xr.Dataset:
    model, previous, (arrays, time, unused, trial) = _prepare(settings)
    paths = {"truth": _elements({name: arrays.pop(name) for name in previous if name in arrays})}
    options: dict[str, Any] = {key: settings[key] for key in _OPTIONS} | {"random_seed": seed}
    initial = {k: (v["mean"], v["sd"]) if isinstance(v, dict) else v for k, v in settings["initial"].items()}
    held_out, fit = _held_out(trial, settings["held_out"]), xr.Dataset(attrs={"warnings": ""})
    try:
        tracker = nsh.Filter(model, previous, initial=initial, **options)
        if settings["fit"]:
            fit = tracker.fit(_by_trial(arrays, trial[~held_out]), progressbar=False)
            pm.set_data({name: fit[_key(name)].data for name in settings["learn"]}, model)
            options["learn"] = []
            tracker = nsh.Filter(model, previous, initial=initial, **options)
        data = _by_trial(arrays, trial) if settings["trials"] else arrays
        tree = (tracker.smooth if settings["smooth"] else tracker.run)(data, progressbar=False)
    except ValueError as error:
        raise InputError(f"{settings['model']} on {settings['data']}: {error}") from error
    keys = [*map(_key, dict.fromkeys([*previous, *(v.name for v in model.free_RVs + model.deterministics)]))]
    paths |= _moments(tree["filtered"], keys)
    states, statistics, notes = list(paths["mean"]), tree["sample_stats"], tree["filtered"].warnings
    for part, group in (("mean", "learned"), ("sd", "learned_se")) if options["learn"] else ():
        paths[part] |= _elements({str(k): v.data for k, v in tree[group].items()})
    for part, suffix in (("mean", ""), ("sd", "_se")) if settings["fit"] else ():
        fitted = {k: fit[k + suffix].data for k in map(_key, settings["learn"])}
        paths[part] |= _elements({k: np.repeat(v[None], len(time), axis=0) for k, v in fitted.items()})
    notes = f"{fit.warnings} {notes}"
    circular = {
        k: tree["filtered"][f"{k}_mean"].data for k in keys if "period" in tree["filtered"][f"{k}_mean"].attrs
    }
    if settings["smooth"]:
        paths |= _moments(tree["smoothed"], keys, "smoothed_")
    series = {key: statistics[key].data for key in ("acceptance_rate", "log_evidence", "lost")}
    series["n_evals"] = statistics["n_evals"].data.sum(axis=(0, 1))
    series |= {"trial": trial, "held_out": held_out}
    if settings["baseline"] and settings["propagate"]:
        try:
            plain = _baseline(nsh.Filter(model, previous, **options), tree["filtered"], [*previous], arrays)
            paths |= _moments(plain["filtered"], keys, "baseline_")
            series["baseline_log_evidence"] = plain["sample_stats/log_evidence"].data
        except ValueError as error:
            notes += f" There is no baseline: {error}"

    angles = _elements(circular)
    labels, belief, blank = list(paths["mean"]), tree["belief"], np.full(len(time), np.nan)
    weight = belief["weight"].data
    means = {k: belief[f"{k}_mean"].data for k in keys if f"{k}_mean" in belief}
    flat = _elements({k: v.reshape(weight.size, *v.shape[2:]) for k, v in means.items()})
    components = {label: values.reshape(weight.shape) for label, values in flat.items()}
    observed = _elements({name: arrays[name] for name in observed_data(model) if name in arrays})
    variables: dict[str, Any] = {
        key: (("element", "time"), [found.get(label, blank) for label in labels])
        for key, found in paths.items()
    }
    variables |= {key: ("time", values) for key, values in series.items()} | {
        "is_learned": ("element", [label not in states for label in labels]),
        "is_angle": ("element", [label in angles for label in labels]),
        "weight": (("time", "component"), weight),
        "component_mean": (
            ("element", "time", "component"),
            [components.get(k, weight * np.nan) for k in labels],
        ),
        "observed": (("time", "channel"), np.reshape([*observed.values()], (len(observed), len(time))).T),
    }
    coords = {"element": labels, "time": time, "channel": np.array([*observed], str)}
    return xr.Dataset(variables, coords, {"warnings": notes.strip(), "unused_columns": ", ".join(unused)})
