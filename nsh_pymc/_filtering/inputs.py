"""Checks of what users give the filter."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from nsh_pymc._model.discrete import discrete_variables
from nsh_pymc._model.one_step import OneStep, current_data, observed_data

type Data = Mapping[str, ArrayLike]
"""Values for `pm.Data`, by name."""

_SUM_TOLERANCE = 1e-6  # Of probabilities, which may have been rounded to single precision.


class FirstBelief(NamedTuple):
    """The moments of the continuous states where they are carried, and the probability of each regime."""

    mean: np.ndarray
    covariance: np.ndarray
    probabilities: np.ndarray


class Series(NamedTuple):
    """Checked data: `arrays` by name, and the same as a `table` (time, column) for the data's `columns`.

    `place` comes before a step's number in messages.
    """

    arrays: Mapping[str, np.ndarray]
    table: np.ndarray
    columns: np.ndarray
    place: str


def by_name(what: str, given: object, example: str) -> dict[str, Any]:
    if not hasattr(given, "items"):
        raise TypeError(f"{what} must be a dict such as {example}, but is a {type(given).__name__}.")
    return {getattr(key, "name", key): value for key, value in given.items()}


def _among(what: str, given: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{what} names {name!r}, which is not {kind}. The choices are {list(known)}.")


def check_roles(model: pm.Model, previous: dict[str, str], learn: list[str], var_names: list[str]) -> None:
    if not model.free_RVs:
        raise ValueError("The model has no free variables to filter.")
    data, unobserved = current_data(model), [v.name for v in model.free_RVs + model.deterministics]
    _among("previous", previous, unobserved, "a free variable or deterministic")
    _among("previous", previous.values(), data, "a pm.Data")
    _among("var_names", var_names, unobserved, "a free variable or deterministic")
    taken = [*previous.values(), *observed_data(model)]
    _among("learn", learn, [name for name in data if name not in taken], "a pm.Data parameter")
    if len(set(previous.values())) < len(previous):
        raise ValueError(f"previous is {previous}, but each state needs a pm.Data of its own.")
    for name in (*data, *previous, *var_names):
        if model[name].dtype.startswith("complex"):
            raise ValueError(
                f"{name} is complex, and the filter holds real numbers. Give its real and imaginary parts "
                "names of their own, or leave a deterministic out of var_names."
            )
    discrete = [rv.name for rv in discrete_variables(model)]
    continuous = {name: source for name, source in previous.items() if name not in discrete}
    for name in continuous:
        if not model[name].dtype.startswith("float"):
            raise ValueError(
                f"{name} is a discrete state, so it must be a free variable: use pm.Categorical."
            )
    for name in (*continuous.values(), *learn):
        if data[name].dtype.kind != "f":
            raise ValueError(f"{name} holds {data[name].dtype} and must vary smoothly: give pm.Data floats.")


def _filled(value: object) -> np.ndarray:
    """Floats, with NaN for whatever is masked, None or pandas' NA, at any depth of lists."""
    if isinstance(value, list | tuple):
        return np.array([item if type(item) is float else _filled(item) for item in value], float)
    array = np.asarray(value)
    if array.dtype.kind in "cmM":
        raise TypeError(f"it holds {array.dtype}, and only real numbers will do.")
    if np.ma.isMA(value):
        array = np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype != object:
        return array.astype(float, copy=False)
    return _filled(array.tolist()) if array.ndim else np.array(np.nan if pd.isna(array) else float(array))


def _numbers(what: str, value: object) -> np.ndarray:
    try:
        return _filled(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not an array of numbers: {error}") from None


def _first_moments(step: OneStep, name: str, given: Any) -> tuple[np.ndarray, np.ndarray]:
    shape = step.state.shapes[name]
    try:
        centre, sd = (np.broadcast_to(_filled(v), shape) for v in given)
    except (TypeError, ValueError):
        raise ValueError(
            f"initial[{name!r}] must be a pair (mean, sd) that fits the shape {shape}."
        ) from None
    if not (np.isfinite(centre + sd) & (sd >= 0)).all():
        raise ValueError(f"The initial mean and sd of {name} must be finite, and the sd not negative.")
    mean, covariance = step.unconstrain(name, centre, sd)
    if np.isnan(mean).any() or not np.isfinite(covariance).all():
        raise ValueError(
            f"{name} starts at {centre}, which is not inside its support. "
            f"Pass initial={{{name!r}: (mean, sd)}}."
        )
    return mean, covariance


def _first_probabilities(step: OneStep, name: str, start: np.ndarray, given: object) -> np.ndarray:
    """Of each value of each element of a discrete state, (element, value)."""
    support = step.cases.support[name]
    if given is None:
        if not np.isin(start, support).all():
            raise ValueError(
                f"{step.roles.previous[name]} is {start}, but {name} takes the values {support[0]} to "
                f"{support[-1]}. Change it, or pass initial={{{name!r}: probabilities}}."
            )
        return start.reshape(-1, 1) == support
    p, shape = _numbers(f"initial[{name!r}]", given), (*start.shape, support.size)
    if p.shape not in (shape, support.shape) or not (
        (p >= 0).all() and (abs(p.sum(-1) - 1) < _SUM_TOLERANCE).all()
    ):
        raise ValueError(
            f"{name} is discrete, so initial[{name!r}] must give the probabilities of its {support.size} "
            "values, which sum to 1."
        )
    return np.broadcast_to(p / p.sum(-1, keepdims=True), shape).reshape(-1, support.size)


def first_belief(step: OneStep, starts: Mapping[str, np.ndarray], initial: object) -> FirstBelief:
    """`initial` where it says, and otherwise exactly `starts`."""
    initial = by_name("initial", {} if initial is None else initial, "{'x': (mean, sd)}")
    _among("initial", initial, starts, "a state")
    mean, covariance = np.zeros(step.states.size), np.zeros((step.states.size,) * 2)
    for name, part in step.states.slices.items():
        mean[part], covariance[part, part] = _first_moments(step, name, initial.get(name, (starts[name], 0)))
    probabilities = np.ones(len(step.cases.regimes))
    for name, part in step.cases.states.slices.items():
        table = _first_probabilities(step, name, starts[name], initial.get(name))
        indices = step.cases.regimes[:, part] - step.cases.support[name][0]
        probabilities *= table[np.arange(len(table)), indices].prod(axis=1)
    return FirstBelief(mean, covariance, probabilities)


def _array(step: OneStep, name: str, value: object, place: str, time: int, series: bool) -> np.ndarray:
    """With time first."""
    shape = step.data.shapes[name]
    if series and shape and isinstance(value, list | tuple):
        return np.reshape(
            [_array(step, name, row, place, time + t, False) for t, row in enumerate(value)],
            (len(value), *shape),
        )
    array = _numbers(f"{place} {time}: {name}", value)
    if not series and name in step.observed and array.ndim == 0 and np.isnan(array):
        array = np.full(shape, np.nan)
    if array.shape[series:] != shape or array.ndim < series:
        wanted = f"({', '.join(map(str, ('time', *shape)))})" if series else shape
        raise ValueError(f"{place} {time}: {name} has shape {array.shape}, but must have shape {wanted}.")
    return array if series else array[None]


def read(step: OneStep, given: object, time: int, series: bool, place: str = "Time step") -> Series:
    """Check a `series`, or the data of one step. The first step is number `time`."""
    given = by_name(f"{place} {time}: the data", given, "{'counts': values}")
    _among(f"{place} {time}: the data", given, step.given, "an observation or input")
    if series and not given:
        raise ValueError("run needs at least one array, to know the number of steps. NaN means not observed.")
    arrays = {name: _array(step, name, value, place, time, series) for name, value in given.items()}
    lengths = {name: len(array) for name, array in arrays.items()}
    length = min(lengths.values(), default=1)
    if length != max(lengths.values(), default=1):
        raise ValueError(
            f"{place} {time + length}: the series must be equally long, but have lengths {lengths}."
        )

    for name, array in arrays.items():
        faults = {"is infinite": np.isinf(array)}
        if name not in step.observed:
            faults["is NaN, but only the `observed` data of a distribution can be missing"] = np.isnan(array)
        if name in step.whole:
            faults["is not a whole number"] = np.floor(array) < array
        if (kind := step.integers.get(name)) is not None:
            low, high = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
            faults[f"does not fit the {kind} of its pm.Data"] = (array < low) | (array >= high + 1)
        for fault, found in faults.items():
            if found.any():
                t, *index = np.argwhere(found)[0].tolist()
                raise ValueError(f"{place} {time + t}: {name}{index or ''} {fault}.")
    flat = [array.reshape(length, prod(array.shape[1:])) for array in arrays.values()]
    table = np.ascontiguousarray(np.concatenate([np.zeros((length, 0)), *flat], axis=1))
    return Series(arrays, table, step.data.columns(arrays), place)


def read_series(step: OneStep, given: Data | Sequence[Data], time: int) -> list[Series]:
    """One series, whose first step is number `time`, or a list of trials."""
    if not isinstance(given, list | tuple):
        return [read(step, given, time, True)]
    if not given:
        raise ValueError("The list of trials is empty.")
    trials = [read(step, trial, 0, True, f"Trial {k}, time step") for k, trial in enumerate(given)]
    for k, trial in enumerate(trials):
        if set(trial.arrays) != set(trials[0].arrays):
            raise ValueError(
                f"Trial {k} gives {list(trial.arrays)}, but trial 0 gives {list(trials[0].arrays)}. Give "
                "every trial the same names, with NaN for what was not observed."
            )
    return trials


def read_future(step: OneStep, steps: int, given: object, time: int) -> Series:
    """Check the inputs of a forecast."""
    given = by_name("inputs", {} if given is None else given, "{'drive': values}")
    _among("inputs", given, [name for name in step.given if name not in step.observed], "an input")
    if not given:
        return Series({}, np.zeros((steps, 0)), step.data.columns([]), "Time step")
    series = read(step, given, time, True)
    if len(series.table) != steps:
        raise ValueError(f"The forecast has {steps} steps, but the inputs have {len(series.table)}.")
    return series
