"""Checks of what users give the filter."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from nsh_pymc._model.one_step import OneStep, current_data, observed_data


def names(given: Any) -> list[str]:
    """One name or variable, or several, as a list of names."""
    several = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "owner")
    return list(dict.fromkeys(getattr(item, "name", item) for item in (given if several else [given])))


def by_name(what: str, given: Any, example: str) -> dict[str, Any]:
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
    if discrete := [v.name for v in model.discrete_value_vars]:
        raise ValueError(
            f"The filter tracks continuous variables only, and {', '.join(discrete)} is discrete. "
            "Marginalise it, for example with pm.Mixture."
        )
    data, unobserved = current_data(model), [v.name for v in model.free_RVs + model.deterministics]
    _among("previous", previous, unobserved, "a free variable or deterministic")
    _among("previous", previous.values(), data, "a pm.Data")
    _among("var_names", var_names, unobserved, "a free variable or deterministic")
    taken = [*previous.values(), *observed_data(model)]
    _among("learn", learn, [name for name in data if name not in taken], "a pm.Data parameter")
    if len(set(previous.values())) < len(previous):
        raise ValueError(f"previous is {previous}, but each state needs a pm.Data of its own.")
    for name in (*previous.values(), *learn):
        if data[name].dtype.kind != "f":
            raise ValueError(f"{name} holds {data[name].dtype} and must vary smoothly: give pm.Data floats.")


def _numbers(what: str, value: Any) -> np.ndarray:
    try:
        return np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not an array of numbers: {error}") from None


def first_belief(step: OneStep, starts: dict[str, Any], initial: Any) -> tuple[np.ndarray, np.ndarray]:
    """The carried state's mean and covariance: `initial` where it says, and otherwise exactly `starts`."""
    initial = by_name("initial", {} if initial is None else initial, "{'x': (mean, sd)}")
    _among("initial", initial, starts, "a state")
    mean, covariance = np.zeros(step.states.size), np.zeros((step.states.size,) * 2)
    for name, start in starts.items():
        try:
            centre, sd = (
                np.broadcast_to(np.asarray(v, float), start.shape) for v in initial.get(name, (start, 0))
            )
        except (TypeError, ValueError):
            raise ValueError(
                f"initial[{name!r}] must be a pair (mean, sd) that fits the shape {start.shape}."
            ) from None
        if not (np.isfinite(centre + sd) & (sd >= 0)).all():
            raise ValueError(f"The initial mean and sd of {name} must be finite, and the sd not negative.")
        part = step.states.slices[name]
        mean[part], covariance[part, part] = step.unconstrain(name, centre, sd)
        if np.isnan(mean[part]).any() or not np.isfinite(covariance).all():
            raise ValueError(
                f"{name} starts at {centre}, which is not inside its support. Pass initial={{{name!r}: "
                "(mean, sd)}}."
            )
    return mean, covariance


def read(
    step: OneStep, allowed: Collection[str], given: Any, time: int, series: bool
) -> tuple[Mapping[str, np.ndarray], np.ndarray]:
    """Checked data by name, and the same as one table (time, column). The first step is number `time`."""
    where = f"Time step {time}"
    given = by_name(f"{where}: the data", given, "{'counts': values}")
    _among(f"{where}: the data", given, allowed, "an observation or input")
    if series and not given:
        raise ValueError("run needs at least one array, to know the number of steps. NaN means not observed.")
    arrays = {}
    for name, value in given.items():
        shape = step.data.shapes[name]
        if series and isinstance(value, list | tuple):
            for t, row in enumerate(value if shape else ()):
                if np.shape(row) != shape:
                    raise ValueError(
                        f"Time step {time + t}: {name} has shape {np.shape(row)}, but must have {shape}."
                    )
        array = _numbers(f"{where}: {name}", value)
        if not series and name in step.observed and array.ndim == 0 and np.isnan(array):
            array = np.full(shape, np.nan)
        if array.shape[series:] != shape or array.ndim < series:
            wanted = f"({', '.join(map(str, ('time', *shape)))})" if series else shape
            raise ValueError(f"{where}: {name} has shape {array.shape}, but must have shape {wanted}.")
        arrays[name] = array if series else array[None]
    lengths = {name: len(array) for name, array in arrays.items()}
    length = min(lengths.values(), default=1)
    if length != max(lengths.values(), default=1):
        raise ValueError(
            f"Time step {time + length}: the series must be equally long, but have lengths {lengths}."
        )

    for name, array in arrays.items():
        faults = {"is infinite": np.isinf(array)}
        if name not in step.observed:
            faults["is NaN, but only the `observed` data of a distribution can be missing"] = np.isnan(array)
        if name in step.whole:
            faults["is not a whole number"] = np.floor(array) < array
        for fault, found in faults.items():
            if found.any():
                t, *index = np.argwhere(found)[0].tolist()
                raise ValueError(f"Time step {time + t}: {name}{index or ''} {fault}.")
    flat = [array.reshape(length, np.prod(array.shape[1:], dtype=int)) for array in arrays.values()]
    return arrays, np.ascontiguousarray(np.concatenate([np.zeros((length, 0)), *flat], axis=1))
