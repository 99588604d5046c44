"""Putting one data set after another into a model, so that none leaves a trace in the next."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from nsh_pymc._compiler.data import is_data

type Data = Mapping[str, Any]
"""Values by the name of a `pm.Data`, and labels by the name of a dim."""


def checked(model: pm.Model, datasets: Any) -> tuple[list[Hashable], list[Data]]:
    """The labels and the data sets, unless some name is none of the model's."""
    is_labelled = isinstance(datasets, Mapping)
    given = datasets.values() if is_labelled else datasets
    data = list(given) if isinstance(given, Iterable) else []
    if not data or not all(hasattr(own, "keys") for own in data):
        raise ValueError(
            "Pass a list of data sets, such as [{'y': first}, {'y': second}], or a dict of them."
        )
    if taken := {"dataset", "statistic"} & {*model.named_vars, *model.coords}:
        raise ValueError(f"The result needs the name {taken.pop()!r} for a dim: rename it in the model.")
    data = [{model.name_for(str(name)): own[name] for name in own.keys()} for own in data]  # noqa: SIM118
    known = [name for name, v in model.named_vars.items() if is_data(v)] + [
        model.name_for(dim) for dim in model.coords
    ]
    if unknown := sorted({name for own in data for name in own} - set(known)):
        raise ValueError(
            f"The data sets name {', '.join(unknown)}, but the model's pm.Data and dims are {known}. "
            "Wrap what differs between them in pm.Data."
        )
    labels = list(datasets) if is_labelled else list(range(len(data)))
    is_plain = len(set(map(type, labels))) == 1 and not isinstance(labels[0], tuple)
    return labels if is_plain else list(map(str, labels)), data


def present(model: pm.Model, datasets: Sequence[Data]) -> Data:
    """The model's own values of all that any data set changes."""
    names = [name for name in model.named_vars if any(name in own for own in datasets)]
    dims = [dim for name in names for dim in model.named_vars_to_dims.get(name, ()) if dim is not None]
    dims += [dim for dim in model.coords if any(model.name_for(dim) in own for own in datasets)]
    return {name: model[name].get_value() for name in names} | {
        model.name_for(dim): model.coords[dim] for dim in dims
    }


def assign(model: pm.Model, own: Data, data: Data) -> None:
    """Set `data`, and the model's `own` values of the rest. A dim with no labels to suit it is counted."""
    values = {**own, **data}
    labels = {dim: values[model.name_for(dim)] for dim in model.coords if model.name_for(dim) in values}
    arrays = {name: values[name] for name in model.named_vars if name in values}
    first: dict[str, tuple[str, int]] = {}
    for name, array in arrays.items():
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), np.shape(array), strict=False):
            if dim is not None and (seen := first.setdefault(dim, (name, length)))[1] != length:
                raise ValueError(
                    f"{name} has length {length} along {dim!r}, and {seen[0]} has {seen[1]}. Give both."
                )
            if labels.get(dim) is not None and len(labels[dim]) != length and model.name_for(dim) not in data:
                labels[dim] = range(length)
    for name, array in arrays.items():
        dims = model.named_vars_to_dims.get(name, ())
        model.set_data(name, array, {dim: labels[dim] for dim in dims if labels.get(dim) is not None})
    for dim, given in labels.items():
        if given is not None and model.coords[dim] != tuple(given):
            model.set_dim(dim, len(given), given)
