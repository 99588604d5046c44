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


def as_floats(name: str, values: Any) -> np.ndarray:
    """Real numbers in double precision, with NaN for None, pandas's NA and whatever is masked, in any row."""
    if isinstance(values, list | tuple) and not all(map(np.isscalar, values)):
        rows = [as_floats(name, row) for row in values]
        require(len({row.shape for row in rows}) == 1, f"The rows of {name} must all have the same shape.")
        return np.array(rows)
    array = np.asarray(values)
    if array.dtype == object:
        array = np.array(np.where(pd.isna(array), np.nan, array).tolist())
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex, but must be real. Pass its real part or its magnitude.")
    try:
        array = array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    return np.where(np.ma.getmask(values), np.nan, array) if np.ma.isMaskedArray(values) else array


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse anything but one whole number of at least `least`."""
    require(
        isinstance(value, Integral) and int(value) >= least,
        f"{name} must be one whole number of at least {least}, not {value!r}.",
    )


def check_budget(n: Grid) -> None:
    """Refuse anything but whole numbers of draws, or infinity."""
    n = as_floats("n", n)
    require((n >= 1) & (np.floor(n) == n), "n must be a whole number of at least 1, or np.inf.")


def check_positive(**values: Grid) -> None:
    """Refuse values that are not positive and finite."""
    for name, value in values.items():
        array = as_floats(name, value)
        require(np.isfinite(array) & (array > 0), f"{name} must be positive and finite.")


def as_positive(name: str, value: Any) -> float:
    """One positive, finite number, in double precision."""
    check_positive(**{name: value})
    require(np.ndim(value) == 0, f"{name} must be one number.")
    return float(value)


def check_finite(**values: Grid) -> None:
    """Refuse missing values and infinity."""
    for name, value in values.items():
        require(
            np.isfinite(as_floats(name, value)), f"{name} must be finite: remove missing and infinite values."
        )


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
    matrix = as_floats(name, value)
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
        result = function(*(None if value is None else as_floats("An argument", value) for value in values))
        return tuple(np.asarray(r)[()] for r in result) if len(outputs) > 1 else np.asarray(result)[()]

    # xarray would take a pandas object for a mapping, and apply the function to each entry.
    plain = [as_floats("An argument", a) if isinstance(a, pd.Series | pd.DataFrame) else a for a in arguments]
    return xr.apply_ufunc(
        on_arrays, *plain, input_core_dims=inputs, output_core_dims=outputs, keep_attrs=False
    )
