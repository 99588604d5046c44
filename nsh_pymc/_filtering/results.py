"""What the filter returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from nsh_pymc._filtering.loop import History
from nsh_pymc._model.one_step import Layout, OneStep
from nsh_pymc._results import STAMP


@dataclass(frozen=True)
class Belief:
    """The result of time step number `time`, by variable. `draws` have the n draws first."""

    time: int
    mean: dict[str, np.ndarray]
    sd: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]
    learned: dict[str, np.ndarray]
    n_evals: int


def belief(step: OneStep, learned: Layout, history: History, time: int) -> Belief:
    moments = (step.report.split(array[0]) for array in (history.mean, history.sd, history.draws))
    return Belief(time, *moments, learned.split(history.learned[0]), int(history.n_evals[0]))  # type: ignore


def tree(
    model: pm.Model,
    step: OneStep,
    learned: Layout,
    history: History,
    data: Mapping[str, np.ndarray],
    time: int,
    attrs: dict[str, Any],
) -> xr.DataTree:
    length, n = history.draws.shape[:2]
    leading = {"chain": [0], "draw": np.arange(n), "time": np.arange(time, time + length)}

    def label(arrays: Mapping[str, np.ndarray], first: tuple[str, ...], suffix: str = "") -> xr.Dataset:
        variables, coords = {}, {dim: leading[dim] for dim in first}
        for name, array in arrays.items():
            shape = array.shape[len(first) :]
            dims = list(model.named_vars_to_dims.get(name) or [None] * len(shape))
            for axis, size in enumerate(shape):
                labels = model.coords.get(dims[axis])
                if dims[axis] is None or dims[axis] in leading:
                    dims[axis] = f"{name}_dim_{axis}"
                coords[dims[axis]] = (
                    np.arange(size) if labels is None else pd.Index(labels, tupleize_cols=False)
                )
            variables[name + "_" * (name in leading) + suffix] = ((*first, *dims), array)
        return xr.Dataset(variables, coords, attrs | STAMP)

    # A transition costs one evaluation. The rest of a step's go to its first draw.
    n_evals = np.ones((1, n, length), np.int32)
    n_evals[0, 0] = history.n_evals - (n - 1)
    stats = label({"acceptance_rate": history.acceptance_rate, "step_size": history.step_size}, ("time",))
    means = label(step.report.split(history.mean), ("time",), "_mean")
    groups = {
        "/": xr.Dataset(attrs=STAMP),
        "filtered": means.assign(label(step.report.split(history.sd), ("time",), "_sd")),
        "posterior": label(step.report.split(history.draws.swapaxes(0, 1)[None]), tuple(leading)),
        "sample_stats": label({"n_evals": n_evals}, tuple(leading)).assign(stats),
    }
    optional = {
        "learned": learned.split(history.learned),
        "observed_data": {
            name: array[:length].copy() for name, array in data.items() if name in step.observed
        },
        "constant_data": {
            name: array[:length].copy() for name, array in data.items() if name not in step.observed
        },
    }
    return xr.DataTree.from_dict(
        groups | {k: label(arrays, ("time",)) for k, arrays in optional.items() if arrays}
    )
