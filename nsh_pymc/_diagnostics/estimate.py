"""Estimates from each window of n draws, by the plain average, the thesis's weights or the gradient."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz
from scipy.special import ndtr, ndtri, stdtrit

from nsh_pymc._arguments import one_of
from nsh_pymc._diagnostics import decisions
from nsh_pymc._diagnostics.correlation import autocovariance
from nsh_pymc._diagnostics.decoded import UNSEEN, decoded, fallback_note, recorded
from nsh_pymc._diagnostics.draws import budget, posterior, series
from nsh_pymc._results import DECODERS, STAMP
from nsh_pymc.theory import chain_weights, decoding_weights
from nsh_pymc.theory._stationary import mean_correlation

_QUANTILE = ndtri(0.95)  # The half-width of a 90% interval, in standard errors.
_CALIBRATED = 0.93  # The share of windows that it is made to cover, so that it errs on the safe side.
_ENOUGH_WINDOWS = 50  # That leaves a few beyond the interval.
_KURTOSIS = 9.0  # An exponential's, assumed of what a decoder leaves where draws are too few to measure it.


def _windows(x: np.ndarray, n: int) -> np.ndarray:
    """(chain, window, n, element)."""
    return x[:, : x.shape[1] // n * n].reshape(len(x), -1, n, x.shape[2])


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


def _averages(x: np.ndarray, n: int, decoder: str) -> np.ndarray:
    """The mean and the sd, (2, chain, window, element), from the draws alone."""
    first, second, error = window_weights(x, n)
    if decoder == "mean":
        first = second = np.full_like(first, 1 / n)
        covariance = autocovariance(np.moveaxis(x, 2, 0))[:, :n]
        error = np.nan_to_num(covariance / covariance[:, :1]) @ (2 * np.arange(n, 0, -1) / n**2) - 1 / n
    windows = _windows(x, n)
    mean = (first * windows).sum(2)
    spread = np.maximum((second * (windows - mean[:, :, None]) ** 2).sum(2), 0)
    return np.array([mean, np.sqrt(spread / np.where(error < 1, 1 - error, np.nan))])


def _standard_error(x: np.ndarray, errors: np.ndarray, n: int) -> np.ndarray:
    """Of each window's average of `x` (chain, draw, element), which is `errors` from that of the whole run.

    What a decoder leaves has heavy tails, and a window's error is large just when its own draws scatter.
    So the variance is mostly the window's own. Where windows are many, the errors are then scaled so that
    intervals hold for them, as in the studentised bootstrap (Efron 1982). Where they are few, the scale is
    Student's, with the degrees of freedom that heavy tails leave to a variance (Satterthwaite 1946).
    """
    windows, total = _windows(x - x.mean((0, 1)), n), x.shape[0] * x.shape[1]
    own = (windows**2).mean(2)
    scale = np.sqrt(own ** (1 - 1 / n) * own.mean((0, 1)) ** (1 / n) / n)
    if errors[..., 0].size >= _ENOUGH_WINDOWS:
        ratios = np.nan_to_num(np.abs(errors) / scale)
        return scale * np.quantile(ratios, _CALIBRATED, axis=(0, 1)) / _QUANTILE
    lag1 = np.nan_to_num(
        (windows[:, :, 1:] * windows[:, :, :-1]).sum((0, 1, 2)) / ((n - 1) * own.sum((0, 1)))
    )
    inflation = n * mean_correlation(np.clip(lag1, 0, 1), n)
    freedom = max(2 * (total - 1) / (_KURTOSIS - 1), 1)
    return scale * np.sqrt(inflation) * stdtrit(freedom, ndtr(_QUANTILE)) / _QUANTILE


def _corrected(x: np.ndarray, m: np.ndarray, v: np.ndarray, n: int) -> np.ndarray:
    """The mean, the sd and their standard errors. Elements whose `m` is NaN get the thesis's weights."""
    mean = _windows(m, n).mean(2)
    sd = np.sqrt(np.maximum(_windows(m, n).var(2) + _windows(v, n).mean(2), 0))
    if (left_out := np.isnan(m[0, 0])).any():
        mean[..., left_out], sd[..., left_out] = _averages(x[..., left_out], n, "weighted")
        m, v = np.where(left_out, x, m), np.where(left_out, 0, v)
    squares = (m - m.mean((0, 1))) ** 2 + v
    variance = np.maximum(squares.mean((0, 1)), 0)
    mean_error = _standard_error(m, mean - m.mean((0, 1)), n)
    sd_error = _standard_error(squares, sd**2 - variance, n) / (sd + np.sqrt(variance))
    unseen = UNSEEN * variance / n  # The plain sd of n draws has half the variance of their mean.
    return np.array([mean, sd, np.sqrt(mean_error**2 + unseen), np.sqrt(sd_error**2 + unseen / 2)])


def estimate(
    tree: xr.DataTree,
    *,
    n: int | None = None,
    var_names: Sequence[str] | None = None,
    decoder: str | None = None,
    above: Mapping[str, ArrayLike] | None = None,
    quantiles: ArrayLike | None = None,
) -> xr.Dataset:
    """The mean and sd of each whole window of `n` draws, and any probabilities and quantiles.

    Parameters
    ----------
    n, var_names
        As in `summary`.
    decoder
        "mean" is the plain average, and "weighted" takes the thesis's weights of least variance. Both correct
        the variance for the error of the window's own mean, so the sd is NaN at n = 1. "gradient" subtracts
        the control variates that the sampler recorded. Default: the one that the sampler was tuned for, or
        else "weighted".
    above
        A threshold for some variables, or one for each element. It adds ``<name>_above``, the probability of
        exceeding it.
    quantiles
        Probabilities. They add ``<name>_quantile``, with the dim `quantile`. The gradient decoder finds both
        from a window's mean and sd, and the variable's shape as warm-up saw it. Other decoders count draws.

    Returns
    -------
    xarray.Dataset
        ``<name>_mean`` and ``<name>_sd``, with dims (chain, window, ...). The gradient decoder adds their
        standard errors, ``<name>_mean_se`` and ``<name>_sd_se``, and the attribute `decoder_note` names any
        variable for which it gave way to the weights. The standard errors err on the safe side: 90%
        intervals cover about 93% of windows, and more where the decoder is nearly exact.

    Notes
    -----
    The thesis's weights come from the measured autocorrelation if there are a hundred windows or more, and
    otherwise from the closed form at the lag-1 correlation.

    The gradient decoder reads the groups `decoded_mean` and `decoded_variance`, which have the posterior's
    shape, survive slicing and netCDF, and are NaN for an element that fell back to the weights. A step method
    records them in `sample_stats`, as ``<name>_decoded_mean`` and ``<name>_decoded_variance``. The group
    `decoded_shape` has 25 quantiles of each element. Where a window's mean and sd are too rough to beat
    counting, or where a variable has point masses, probabilities and quantiles are counted from the draws.
    Each standard error allows for 1e-5 of the posterior variance beyond the scatter that the run shows.
    """
    draws, n, (own, fallback) = posterior(tree, var_names), budget(tree, n), recorded(tree)
    one_of("decoder", decoder := decoder or own, DECODERS)
    if decoder == "gradient" != own:
        raise ValueError("This run did not record what the decoder needs: sample with decoder='gradient'.")
    if n > (length := draws.sizes["draw"]):
        raise ValueError(f"n is {n}, but a chain has only {length} draws: pass a smaller n, or draw more.")
    result, left_out = xr.Dataset(coords=draws.drop_dims("draw").coords, attrs=STAMP | {"n": n}), []
    thresholds, levels = decisions.thresholds(above, draws), decisions.levels(quantiles)
    for name, variable in draws.items():
        x, shape = series(variable), None
        with np.errstate(invalid="ignore", divide="ignore"):
            if decoder == "gradient":
                m, v = decoded(tree, name)
                parts = _corrected(x, m, v, n)
                shape = decisions.shape_of(tree, name, x, m, v) if name in thresholds or levels.size else None
                left_out += [name] if np.isnan(m[0, 0]).any() else []
            else:
                parts = _averages(x, n, decoder)
        parts[0] = np.where(
            ((x == 0) | (x == 1)).all((0, 1)), parts[0].clip(0, 1), parts[0]
        )  # A probability.
        found = dict(zip(("mean", "sd", "mean_se", "sd_se"), parts, strict=False))
        if name in thresholds:
            found["above"] = decisions.above(thresholds[name], _windows(x, n), parts, shape)
        if levels.size:
            found["quantile"] = decisions.quantiles(levels, _windows(x, n), parts, shape)
        for suffix, values in found.items():
            dims = ("chain", "window", "quantile")[: values.ndim - 1]
            shaped = values.reshape(*values.shape[:-1], *variable.shape[2:])
            result[f"{name}_{suffix}"] = (*dims, *variable.dims[2:]), shaped
    if levels.size:
        result.coords["quantile"] = levels
    result.attrs["decoder"] = decoder
    if decoder == "gradient":
        result.attrs["decoder_note"] = fallback_note(fallback, left_out)
    return result.assign_coords(window=np.arange(length // n))
