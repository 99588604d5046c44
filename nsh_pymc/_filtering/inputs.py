"""Checks of what users give the filter."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from nsh_pymc._model.discrete import discrete_variables
from nsh_pymc._model.one_step import StepData, current_data, observed_data

type Data = Mapping[str, ArrayLike]
"""Values for `pm.Data`, by name."""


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


def among(what: str, given: Iterable[str], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{what} names {name!r}, which is not {kind}. The choices are {list(known)}.")


def states(previous: object) -> dict[str, str]:
    """Each state's `pm.Data`, by their names."""
    given = by_name("previous", previous, "{'x': 'x_prev'}")
    return {name: getattr(source, "name", source) for name, source in given.items()}


def check_roles(
    model: pm.Model, previous: dict[str, str], learn: list[str], var_names: list[str], keyword: str = "learn"
) -> None:
    """`keyword` is the argument that named the parameters to `learn`."""
    if not model.free_RVs:
        raise ValueError("The model has no free variables to filter.")
    data, unobserved = current_data(model), [v.name for v in model.free_RVs + model.deterministics]
    among("previous", previous, unobserved, "a free variable or deterministic")
    among("previous", previous.values(), data, "a pm.Data")
    among("var_names", var_names, unobserved, "a free variable or deterministic")
    taken = [*previous.values(), *observed_data(model)]
    among(keyword, learn, [name for name in data if name not in taken], "a pm.Data parameter")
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


def filled(value: object) -> np.ndarray:
    """Floats, with NaN for whatever is masked, None or pandas' NA, at any depth of lists."""
    if isinstance(value, list | tuple):
        return np.array([item if type(item) is float else filled(item) for item in value], float)
    array = np.asarray(value)
    if array.dtype.kind in "cmM":
        raise TypeError(f"it holds {array.dtype}, and only real numbers will do.")
    if np.ma.isMA(value):
        array = np.where(np.ma.getmaskarray(value), np.nan, array)
    if array.dtype != object:
        return array.astype(float, copy=False)
    return filled(array.tolist()) if array.ndim else np.array(np.nan if pd.isna(array) else float(array))


def numbers(what: str, value: object) -> np.ndarray:
    try:
        return filled(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not an array of numbers: {error}") from None


def _array(step: StepData, name: str, value: object, place: str, time: int, series: bool) -> np.ndarray:
    """With time first."""
    shape = step.data.shapes[name]
    if series and shape and isinstance(value, list | tuple):
        return np.reshape(
            [_array(step, name, row, place, time + t, False) for t, row in enumerate(value)],
            (len(value), *shape),
        )
    array = numbers(f"{place} {time}: {name}", value)
    if not series and name in step.observed and array.ndim == 0 and np.isnan(array):
        array = np.full(shape, np.nan)
    if array.shape[series:] != shape or array.ndim < series:
        wanted = f"({', '.join(map(str, ('time', *shape)))})" if series else shape
        raise ValueError(f"{place} {time}: {name} has shape {array.shape}, but must have shape {wanted}.")
    return array if series else array[None]


def read(step: StepData, given: object, time: int, series: bool, place: str = "Time step") -> Series:
    """Check a `series`, or the data of one step. The first step is number `time`."""
    given = by_name(f"{place} {time}: the data", given, "{'counts': values}")
    among(f"{place} {time}: the data", given, step.given, "an observation or input")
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


def read_series(step: StepData, given: Data | Sequence[Data], time: int) -> list[Series]:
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


def read_future(step: StepData, steps: int, given: object, time: int) -> Series:
    """Check the inputs of a forecast."""
    given = by_name("inputs", {} if given is None else given, "{'drive': values}")
    among("inputs", given, [name for name in step.given if name not in step.observed], "an input")
    if not given:
        return Series({}, np.zeros((steps, 0)), step.data.columns([]), "Time step")
    series = read(step, given, time, True)
    if len(series.table) != steps:
        raise ValueError(f"The forecast has {steps} steps, but the inputs have {len(series.table)}.")
    return series
