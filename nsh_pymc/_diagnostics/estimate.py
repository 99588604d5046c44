"""Estimates from each window of n draws, with the thesis's decoding weights."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.linalg import toeplitz

from nsh_pymc._diagnostics.correlation import autocovariance
from nsh_pymc._diagnostics.draws import budget, posterior, series
from nsh_pymc._results import STAMP
from nsh_pymc.theory import chain_weights, decoding_weights


def _best_weights(x: np.ndarray, n: int) -> tuple[np.ndarray, float]:
    """Weights for n draws of `x` (chain, draw), and the variance of their average over that of one draw.

    With a hundred windows or more they come from the measured autocorrelation. Fewer would make those weights
    noisier than they are worth, so the closed form is used, at a lag-1 correlation shrunk toward 0.
    """
    if n == 1 or not np.ptp(x) > 0:
        return np.full(n, 1 / n), 1 / n
    covariance = autocovariance(x)[:n]
    correlation = covariance / covariance[0]
    if x.size >= 100 * n and n <= 200 and np.linalg.eigvalsh(toeplitz(correlation))[0] > 1e-6:
        weights = decoding_weights(toeplitz(correlation))
    else:
        lag1 = np.clip(correlation[1], -1, 1) * x.size / (x.size + 20)
        weights, correlation = chain_weights(lag1, n), lag1 ** np.arange(n)
    return np.asarray(weights), float(correlation @ weights)


def window_weights(x: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `x` (chain, draw, element): weights (n, element) for mean and variance, and the mean's error."""
    if n > x.shape[1]:
        raise ValueError(
            f"n is {n}, but a chain has only {x.shape[1]} draws: pass a smaller n, or draw more."
        )
    columns = np.moveaxis(x, 2, 0)
    first, error = zip(*(_best_weights(column, n) for column in columns), strict=True)
    second = [_best_weights((column - column.mean()) ** 2, n)[0] for column in columns]
    return np.transpose(first), np.transpose(second), np.array(error)


def estimate(
    tree: xr.DataTree, *, n: int | None = None, var_names: Sequence[str] | None = None
) -> xr.Dataset:
    """The mean and sd of each whole window of `n` draws, under the weights of least variance.

    Returns ``<name>_mean`` and ``<name>_sd`` with dims (chain, window, ...). The variance is corrected for
    the error of the window's own mean, so the sd is NaN at n = 1. `n` defaults as in `summary`.
    """
    draws = posterior(tree, var_names)
    n = budget(tree, n)
    chains, count = draws.sizes["chain"], draws.sizes["draw"] // n
    result = xr.Dataset(coords=draws.drop_dims("draw").coords, attrs=STAMP | {"n": n})
    for name, variable in draws.items():
        x = series(variable)
        first, second, error = window_weights(x, n)
        windows = x[:, : count * n].reshape(chains, count, n, -1)
        mean = (first * windows).sum(2)
        spread = np.maximum((second * (windows - mean[:, :, None]) ** 2).sum(2), 0)
        sd = np.sqrt(spread / np.where(error < 1, 1 - error, np.nan))
        for suffix, values in ("mean", mean), ("sd", sd):
            shaped = values.reshape(chains, count, *variable.shape[2:])
            result[f"{name}_{suffix}"] = ("chain", "window", *variable.dims[2:]), shaped
    return result.assign_coords(window=np.arange(count))
