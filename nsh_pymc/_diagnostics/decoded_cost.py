"""The summary's columns for a result that was sampled with the gradient decoder."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from nsh_pymc._diagnostics.correlation import Correlation
from nsh_pymc._diagnostics.cost import Elements, Moments, known_moments
from nsh_pymc._diagnostics.decoded import UNSEEN, decoded
from nsh_pymc._diagnostics.draws import Coords, blocks, group, series, width


def _error(errors: np.ndarray, n: int) -> np.ndarray:
    """The mean square of the average of n `errors` (element, chain, draw)."""
    return np.sum(Elements(errors, np.array([[0.0], [1.0]]), sees_bias=True).cost(n), axis=0)


def _block(x: np.ndarray, m: np.ndarray, v: np.ndarray, known: np.ndarray | None, n: int) -> pd.DataFrame:
    is_decoded = ~np.isnan(m[:, :1, :1])
    m, v = np.where(is_decoded, m, x), np.where(is_decoded, v, 0)
    corrected = m.mean((1, 2))
    own = np.array([corrected, np.sqrt(m.var((1, 2)) + v.mean((1, 2)))])
    mean, sd = (own if known is None else known)[..., None, None]
    z = (m - mean) / sd
    cost = _error(z, n) + _error(z * z + v / sd**2 - 1, n) / 2
    single = 1 + (((x - mean) / x.std((1, 2), keepdims=True)) ** 2).var((1, 2)) / 2
    return pd.DataFrame(
        {
            "corrected_mean": corrected,
            "corrected_mcse": np.sqrt(Correlation(m).grand_variance + UNSEEN * own[1] ** 2 / m[0].size),
            "decoder_cost": cost,
            "decoder_relative_cost": n * cost / single,
            "is_decoded": is_decoded.ravel(),
        }
    )


def decoder_columns(
    tree: xr.DataTree, draws: xr.Dataset, n: int, moments: Moments, coords: Coords
) -> Iterator[pd.DataFrame]:
    """In blocks of rows. An element that was not decoded gets the plain average's figures."""
    for name, variable in draws.items():
        arrays, known = (series(variable), *decoded(tree, name, coords)), None
        if name in moments:
            known = known_moments(str(name), group(tree, "posterior")[name], moments[str(name)], coords)
        for part in blocks(width(variable), variable.shape[0] * variable.shape[1]):
            x, m, v = (np.moveaxis(array[..., part], 2, 0) for array in arrays)
            yield _block(x, m, v, None if known is None else known[:, part], n)
