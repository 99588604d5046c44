"""A whole sweep: samplers × budgets × seeds on one model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from nsh_pymc._studies._user import InputError
from nsh_pymc._sweeps.figure import plot
from nsh_pymc._sweeps.tables import tables

__all__ = ["CAPTION", "gather", "plot", "tables"]

CAPTION = (
    "The error of n consecutive draws, measured against the posterior's moments. Cost is the mean squared "
    "error of a window's average of z, plus half that of z², where z is a standardised element of the model. "
    "An element that is always 0 or 1 is scored by its average alone. "
    "The average is the plain one, unless a decoder is named. Error bars are standard errors over seeds. "
    "The cost is per draw and leaves out warm-up, whose evaluations are given beside it."
)

_AXES = ("sampler", "n", "seed")

# What stands in a sampler's coordinate when the config leaves a keyword out. netCDF has no missing integer.
_UNSET = {
    "method": "",
    "exact": True,
    "coupling": np.nan,
    "noise": np.nan,
    "step_size": np.nan,
    "leapfrog_steps": 0,
    "precondition": "auto",
    "reparametrize": "auto",
    "target_accept": np.nan,
    "function": "",
    "decoder": "mean",
}


def gather(
    batches: Iterable[str], samplers: dict[str, dict[str, Any]], settings: dict[str, Any]
) -> xr.Dataset:
    """One dataset from the files of `batches`, less the cells that the grid no longer holds."""
    parts = [xr.load_dataset(file, engine="h5netcdf") for file in batches]
    cells = xr.concat(parts, "cell", data_vars="minimal", coords="minimal", compat="override", join="exact")
    row = {key: i for i, key in enumerate(zip(*(cells[axis].values.tolist() for axis in _AXES), strict=True))}
    labels, n, seeds = list(samplers), sorted(set(settings["n"])), sorted(set(settings["seeds"]))
    try:
        rows = [[[row[label, budget, seed] for seed in seeds] for budget in n] for label in labels]
    except KeyError as error:
        raise InputError(f"results/work/ has lost the cell {error}. Run again with --forceall.") from None
    dataset = cells.drop_vars(_AXES).isel(cell=xr.Variable(_AXES, rows)).drop_encoding()
    for key, unset in _UNSET.items():
        values = [keywords.get(key, unset) for keywords in samplers.values()]
        dataset.coords[key] = "sampler", ["none" if value is None else value for value in values]
    dataset = dataset.assign_coords(sampler=labels, n=n, seed=seeds).assign_attrs(order=settings["order"])
    # One independent draw costs var(z) + var(z²) / 2. Where its kurtosis is unknown, z is taken as Gaussian.
    kurtosis = dataset["target_kurtosis"].fillna(3).where(~dataset["is_indicator"], 1).mean().item()
    dataset["independent_cost"] = (1 + (kurtosis - 1) / 2 * (settings["order"] == 2)) / dataset["n"]
    return dataset.assign(relative_cost=dataset["cost"] / dataset["independent_cost"])
