"""How much, and how fast, activity fluctuates from trial to trial."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import rankdata

from nsh_pymc._arguments import whole
from nsh_pymc._results import STAMP
from nsh_pymc.neural._tree import Seed
from nsh_pymc.neural._trials import (
    Trials,
    as_cells,
    as_table,
    bootstrap,
    check_order,
    lengths,
    per_trial,
    residuals,
    tails,
)
from nsh_pymc.theory._arguments import as_floats, as_positive, check_positive, require


def _growth_pvalue(
    x: np.ndarray, score: np.ndarray, cells: np.ndarray, resamples: int, rng: np.random.Generator
) -> float:
    """A test by shuffling `x`. Squares of spike counts are too skewed for a bootstrap test."""
    # The m residuals of a cell hold m - 1 independent values. Shuffling would count all m.
    size = np.bincount(cells)[cells]
    widened = (score - score.mean()) * np.sqrt(size / (size - 1))
    shuffled = np.array([rng.permutation(x) @ widened for _ in range(resamples)])
    tied = 1e-9 * np.abs(x * score).sum()
    return (1 + np.sum(shuffled >= x @ score - tied)) / (1 + resamples)


def variability(
    activity: Trials,
    decision_times: Any = None,
    *,
    conditions: Any = None,
    groups: int = 5,
    window: int | None = None,
    poisson: bool = False,
    level: float = 0.95,
    resamples: int = 1000,
    random_seed: Seed = None,
) -> xr.Dataset:
    """The variance of activity across trials, against the time allowed for the decision.

    All trials are measured in the same opening bins. A variance within trials, or over whole trials, would
    grow with their length for any slow or drifting signal.

    Parameters
    ----------
    activity
        (trial, time) padded with NaN, or a list of rows of any lengths.
    decision_times
        One for each trial, in any unit. By default, the trial's number of bins.
    conditions
        A label for each trial, such as its stimulus. Variance is taken within conditions.
    groups
        If there are more distinct decision times than this, they are pooled into this many quantiles.
    window
        The number of opening bins. By default, those of the shortest trial. Shorter trials are left out.
    poisson
        The activity is spike counts: subtract their mean, which leaves the variance of the underlying rate.
    level, resamples, random_seed
        For the percentile bootstrap over trials.

    Returns
    -------
    Dataset
        ``variance``, ``lower``, ``upper`` and ``trials`` by decision time, with the ``mean``, whose changes
        can move the variance too. ``slope``, ``slope_lower`` and ``slope_upper`` are the variance gained as
        the time doubles; ``slope_pvalue`` tests for growth by shuffling the times.
    """
    check_order(activity, decision_times, conditions)
    table = as_table("activity", activity)
    require(not (poisson and (table < 0).any()), "With poisson=True the activity must be raw spike counts.")
    length, bounds = lengths(table), tails(level)
    times = length if decision_times is None else per_trial("decision_times", decision_times, len(table))
    window = whole("window", int(length[length > 0].min()) if window is None else window)
    kept = (length >= window) & ~np.isnan(table[:, :window]).all(axis=1)
    cells = as_cells(conditions, len(table))[kept]
    table, times = table[kept, :window], as_floats("decision_times", times[kept])
    check_positive(decision_times=times)
    distinct, group = np.unique(times, return_inverse=True)
    if len(distinct) > whole("groups", groups, 2):
        group = ((rankdata(times) - 0.5) / len(times) * groups).astype(int)
    require(len(np.unique(group)) > 1, "Trials that fill the window must have two decision times or more.")

    cells = cells * len(distinct) + group
    squares = residuals(table, cells) ** 2 - (table if poisson else 0)
    score, mean = (pd.DataFrame(values).mean(axis=1).to_numpy() for values in (squares, table))
    score, mean, times, group, cells = (v[~np.isnan(score)] for v in (score, mean, times, group, cells))
    member = group[:, None] == np.unique(group)
    require(member.shape[1] > 1, "Two decision times must each have two trials in one condition.")
    x = np.log2(times) - np.log2(times).mean()

    def statistic(sums: np.ndarray) -> np.ndarray:
        count, total = np.split(sums[:, 3:], 2, axis=1)
        mean_x, mean_xx, mean_xy = sums[:, :3].T / len(x)
        return np.c_[(mean_xy - mean_x * total.sum(1) / len(x)) / (mean_xx - mean_x**2), total / count]

    rng = np.random.default_rng(random_seed)
    terms = np.c_[x, x**2, x * score, member, member * score[:, None]]
    value, resampled = bootstrap(statistic, terms, resamples, rng)
    lower, upper = np.nanquantile(np.where(np.isfinite(resampled), resampled, np.nan), bounds, axis=0)
    columns = {"variance": value[1:], "lower": lower[1:], "upper": upper[1:], "trials": member.sum(axis=0)}
    columns["mean"] = mean @ member / columns["trials"]
    slopes = {"slope": value[0], "slope_lower": lower[0], "slope_upper": upper[0]}
    slopes["slope_pvalue"] = _growth_pvalue(x, score, cells, resamples, rng)
    return xr.Dataset(
        {name: ("decision_time", column) for name, column in columns.items()} | slopes,
        {"decision_time": [np.median(times[inside]) for inside in member.T]},
        {**STAMP, "level": level, "window": window},
    )


def _fit_decay(curves: np.ndarray) -> np.ndarray:
    """Least squares of amplitude * exp(-lag / tau) + offset, both non-negative, to each row of `curves`.

    Both are linear, so only tau is searched. The columns returned are tau, amplitude and offset.
    At either end of the search, tau is given as 0 or infinity.
    """
    lags = np.arange(1, curves.shape[1] + 1)
    taus = np.geomspace(0.2, 10 * len(lags), 1500)
    decay = np.exp(-lags / taus[:, None])
    mean, power, product = decay.mean(1), (decay**2).mean(1), curves @ decay.T / len(lags)
    level = curves.mean(1, keepdims=True)
    offset = (level - mean * ((product - mean * level) / decay.var(1)).clip(0)).clip(0)
    amplitude = ((product - mean * offset) / power).clip(0)
    error = amplitude * (amplitude * power + 2 * mean * offset - 2 * product) + offset * (offset - 2 * level)
    best = np.arange(len(curves)), error.argmin(axis=1)
    taus[[0, -1]] = 0, np.inf
    return np.c_[taus[best[1]], amplitude[best], offset[best]]


def timescale(
    activity: Trials,
    bin_width: float,
    *,
    world_timescale: float = 0.5,
    conditions: Any = None,
    max_lag: int | None = None,
    level: float = 0.95,
    resamples: int = 1000,
    random_seed: Seed = None,
) -> xr.Dataset:
    """The time over which activity stays correlated, and the budget n that it implies (Table 2).

    The autocorrelation is taken across trials and fitted by ``amplitude * exp(-lag / timescale) + offset``.
    Lag 0 is left out, so spiking noise changes only the amplitude; slow drift goes to the offset. If no decay
    can be resolved, the estimates are NaN and a warning says so.

    Parameters
    ----------
    activity, conditions, level, resamples, random_seed
        As in `variability`. Cut a continuous recording into segments.
    bin_width, world_timescale
        In one unit. The default is the thesis's half second for features of the world.
    max_lag
        In bins. By default, two thirds of the median trial, and at most 100.

    Returns
    -------
    Dataset
        ``autocorrelation`` and ``fit`` by lag; ``timescale`` and ``n = world_timescale / timescale``, each
        with ``_lower`` and ``_upper``.
    """
    check_order(activity, conditions)
    bin_width = as_positive("bin_width", bin_width)
    world_timescale = as_positive("world_timescale", world_timescale)
    table, bounds = as_table("activity", activity), tails(level)
    max_lag = int(np.clip(2 * np.median(lengths(table)) / 3, 3, 100)) if max_lag is None else max_lag
    lags = np.arange(1, whole("max_lag", max_lag, 3) + 1)
    x = residuals(table, as_cells(conditions, len(table)))
    require(np.nanmax(np.abs(x)) > 0, "The activity is the same in every trial.")
    seen, x = ~np.isnan(x), np.nan_to_num(x)
    terms = np.hstack(
        [
            np.transpose([np.einsum("it,it->i", late[:, lag:], early[:, :-lag]) for lag in lags])
            for late, early in [(x, x), (x**2, seen), (seen, x**2)]
        ]
    )
    require(
        terms[:, max_lag:].any(axis=0), f"The trials are too short or silent for a lag of {max_lag} bins."
    )

    def statistic(sums: np.ndarray) -> np.ndarray:
        product, late, early = np.split(sums, 3, axis=1)
        curves = np.nan_to_num(product / np.sqrt(late * early))
        return np.c_[_fit_decay(curves), curves]

    value, resampled = bootstrap(statistic, terms, resamples, random_seed)
    tau = np.r_[value[0], np.quantile(resampled[:, 0], bounds, method="nearest")] * bin_width
    fall = resampled[:, 3 : 3 + max(1, max_lag // 4)].mean(1) - resampled[:, -max(1, max_lag // 2) :].mean(1)
    if not (np.quantile(fall, bounds[0]) > 0 and 0 < tau[0] < np.inf and tau[1] > 0):
        message = (
            "The autocorrelation has no resolvable decay. Use more trials, or change bin_width or max_lag."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        tau *= np.nan
    variables = {
        "autocorrelation": ("lag", value[3:]),
        "fit": ("lag", value[1] * np.exp(-lags * bin_width / tau[0]) + value[2]),
        **dict(zip(["timescale", "timescale_lower", "timescale_upper"], tau, strict=True)),
        **dict(zip(["n", "n_upper", "n_lower"], world_timescale / tau, strict=True)),
    }
    return xr.Dataset(variables, {"lag": lags * bin_width}, {**STAMP, "level": level})
