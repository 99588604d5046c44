"""Checks and broadcasting that the closed forms share."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# A number, an array or an `xarray.DataArray`. Results are labelled if an argument is a DataArray.
type Grid = Any


def require(condition: Any, message: str) -> None:
    """Raise ValueError unless `condition` holds everywhere."""
    if not np.all(np.asarray(condition)):
        raise ValueError(message)


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but one whole number of at least `least`."""
    require(
        isinstance(value, Integral) and int(value) >= least,
        f"{name} must be one whole number of at least {least}, not {value!r}.",
    )


def check_budget(n: Grid) -> None:
    """Refuse anything but whole numbers of draws, or infinity."""
    require((np.asarray(n) >= 1) & (np.floor(n) == n), "n must be a whole number of at least 1, or np.inf.")


def check_positive(**values: Grid) -> None:
    """Refuse values that are not positive and finite."""
    for name, value in values.items():
        require(np.isfinite(value) & (np.asarray(value) > 0), f"{name} must be positive and finite.")


def check_finite(**values: Grid) -> None:
    """Refuse NaN and infinity."""
    for name, value in values.items():
        require(np.isfinite(value), f"{name} must be finite: remove NaN and infinite values.")


def check_chain(coupling: Grid, noise: Grid, start: Grid = None) -> None:
    """Refuse parameters that define no chain."""
    check_finite(coupling=coupling, noise=noise, start=0 if start is None else start)
    require(np.asarray(noise) >= 0, "noise is a standard deviation and cannot be negative.")
    require(
        start is not None or np.abs(coupling) < 1,
        "The chain has a stationary law only if -1 < coupling < 1. Otherwise give a start and a finite n.",
    )


def check_covariance(name: str, value: Any) -> np.ndarray:
    """`value` as an array of symmetric, positive-definite matrices, or an error that says why it is not."""
    matrix = np.asarray(value, float)
    require(
        matrix.ndim >= 2 and matrix.shape[-1] == matrix.shape[-2] > 0,
        f"{name} must be a square matrix, not of shape {matrix.shape}.",
    )
    check_finite(**{name: matrix})
    variance = np.diagonal(matrix, axis1=-2, axis2=-1)
    require(variance > 0, f"{name} is singular or not positive definite: its diagonal must be positive.")
    sd = np.sqrt(variance)
    correlation = matrix / sd[..., None] / sd[..., None, :]
    require(np.abs(correlation - correlation.mT) < 1e-6, f"{name} must be symmetric.")
    spectrum = np.linalg.eigvalsh(correlation)
    require(
        spectrum[..., 0] > 4 * np.finfo(float).eps * np.sqrt(sd.shape[-1]) * spectrum[..., -1],
        f"{name} is singular or not positive definite. Drop entries that the others determine, "
        "estimate it from more replicates, or add a small multiple of the identity.",
    )
    return matrix


def last_dims(value: Grid, count: int = 1) -> list[Any]:
    """The names of a DataArray's last dimensions; none for a plain array."""
    return list(getattr(value, "dims", ())[-count:])


def broadcast(
    function: Callable[..., Any],
    *arguments: Grid,
    inputs: Sequence[Sequence[str]] | None = None,
    outputs: Sequence[Sequence[str]] = ((),),
) -> Any:
    """Call `function` on float arrays, matching DataArrays by name. Core dimensions come last."""

    def on_arrays(*values: Any) -> Any:
        result = function(*(None if value is None else np.asarray(value, float) for value in values))
        return tuple(np.asarray(r)[()] for r in result) if len(outputs) > 1 else np.asarray(result)[()]

    # xarray would take a pandas object for a mapping, and apply the function to each entry.
    plain = [np.asarray(a) if isinstance(a, pd.Series | pd.DataFrame) else a for a in arguments]
    return xr.apply_ufunc(
        on_arrays, *plain, input_core_dims=inputs, output_core_dims=outputs, keep_attrs=False
    )
