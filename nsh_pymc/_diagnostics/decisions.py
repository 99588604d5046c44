"""Probabilities and quantiles from each window of draws.

Counting ten draws gives a probability to about 0.15. A decoder gives the window's mean m and sd s far more
precisely. If the standardised variable has the distribution function F, then P(x > t) = 1 - F((t - m) / s).
F is recorded in warm-up, so skew is allowed for. Where m and s are too rough for that, draws are counted.

Throughout, `windows` is (chain, window, draw, element). `parts` holds each window's mean, sd and their
standard errors, as (4, chain, window, element), and `shape` the standardised quantiles (score, element).
"""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from nsh_pymc._arguments import names
from nsh_pymc._decoding.shape import NORMAL_SCORES, standard_quantiles
from nsh_pymc._diagnostics.draws import group
from nsh_pymc._results import SHAPE

_LEAST_FOR_SHAPE = 1000  # Draws. They give a probability to about 0.01.
_FAR = 10.0  # The normal score to which a shape is continued, with the slope of its outer sd.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(3)


def thresholds(above: Mapping[str, ArrayLike] | None, draws: xr.Dataset) -> dict[Hashable, np.ndarray]:
    """Each variable's, for each of its elements."""
    if above is not None and not isinstance(above, Mapping):
        raise ValueError(f"above must map variables to thresholds, as in {{'effect': 0}}, but is {above!r}.")
    found: dict[Hashable, np.ndarray] = {}
    for name, value in zip(names(above) or (), (above or {}).values(), strict=True):
        if name not in draws:
            raise ValueError(f"above names {name}, but must name some of {list(draws)}.")
        try:
            found[name] = np.broadcast_to(np.asarray(value, float), draws[name].shape[2:]).ravel()
        except ValueError:
            found[name] = np.array([np.nan])
        if np.isnan(found[name]).any():
            raise ValueError(
                f"above gives {name} the threshold {value!r}. Give one number, or an array of the shape "
                f"{draws[name].shape[2:]}."
            )
    return found


def levels(given: ArrayLike | None) -> np.ndarray:
    found = np.ravel([] if given is None else given)
    if found.dtype.kind not in "iuf" or not ((found > 0) & (found < 1)).all():
        raise ValueError(
            f"quantiles must lie strictly between 0 and 1, as in [0.05, 0.95], but is {given!r}."
        )
    return found


def shape_of(
    tree: xr.DataTree, name: Hashable, x: np.ndarray, m: np.ndarray, v: np.ndarray
) -> np.ndarray | None:
    """As warm-up recorded it. A step method records none, so a long run's own draws serve."""
    if name in (recorded := group(tree, SHAPE)) and recorded[name].dtype.kind == "f":
        draws = group(tree, "posterior")[name]
        dims = [dim for dim in draws.dims if dim in recorded.dims]
        own = recorded[name].reindex_like(draws).transpose("normal_score", *dims)
        return own.values.reshape(len(NORMAL_SCORES), -1)
    if x[..., 0].size < _LEAST_FOR_SHAPE:
        return None
    return standard_quantiles(*map(np.concatenate, (x, m, v)))


def _continued(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores, and an element's standardised quantiles at them, well beyond those that were kept."""
    low, high = column[[0, -1]] - np.interp(NORMAL_SCORES[[0, -1]] + [1, -1], NORMAL_SCORES, column)
    beyond = _FAR - NORMAL_SCORES[-1]
    return np.r_[-_FAR, NORMAL_SCORES, _FAR], np.r_[
        column[0] + beyond * low, column, column[-1] + beyond * high
    ]


def _exceeds(column: np.ndarray, threshold: float, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    scores, values = _continued(column)
    with np.errstate(all="ignore"):
        return ndtr(-np.interp(np.nan_to_num((threshold - mean) / np.maximum(sd, 0)), values, scores))


def _beats_counting(column: np.ndarray, threshold: float, parts: np.ndarray, n: int) -> bool:
    """Whether the errors of the mean and the sd disturb the probability less than counting would."""
    (mean, sd), (mean_error, sd_error) = parts[:2].mean((1, 2)), np.sqrt((parts[2:] ** 2).mean((1, 2)))
    disturbed = _exceeds(column, threshold, mean + mean_error * _NODES[:, None], sd + sd_error * _NODES)
    weights, p = np.outer(_NODE_WEIGHTS, _NODE_WEIGHTS), disturbed[1, 1]
    return bool(np.average((disturbed - p) ** 2, weights=weights) <= p * (1 - p) / n)


def _decoded_elements(shape: np.ndarray | None, parts: np.ndarray) -> list[tuple[int, np.ndarray]]:
    if shape is None:
        return []
    return [
        (i, shape[:, i]) for i in np.flatnonzero(np.isfinite(shape.sum(0) + parts.sum((0, 1, 2)))).tolist()
    ]


def above(
    threshold: np.ndarray, windows: np.ndarray, parts: np.ndarray, shape: np.ndarray | None
) -> np.ndarray:
    """(chain, window, element)"""
    found = np.where(np.isnan(windows), np.nan, windows > threshold).mean(2)
    for i, column in _decoded_elements(shape, parts):
        if _beats_counting(column, threshold[i], parts[..., i], windows.shape[2]):
            found[..., i] = _exceeds(column, threshold[i], *parts[:2, ..., i])
    return found


def quantiles(
    probabilities: np.ndarray, windows: np.ndarray, parts: np.ndarray, shape: np.ndarray | None
) -> np.ndarray:
    """(chain, window, quantile, element)"""
    found = np.moveaxis(np.quantile(windows, probabilities, axis=2, method="median_unbiased"), 0, 2)
    for i, column in _decoded_elements(shape, parts):
        for k, z in enumerate(np.interp(ndtri(probabilities), *_continued(column))):
            decoded = parts[0, ..., i] + z * parts[1, ..., i]
            if _beats_counting(column, decoded.mean(), parts[..., i], windows.shape[2]):
                found[..., k, i] = decoded
    return found
