"""Users' trials and choices, as checked arrays."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from nsh_pymc._arguments import one_of, whole
from nsh_pymc.neural._tree import Seed
from nsh_pymc.theory._arguments import as_floats, as_positive, require

# (trial, time) padded with NaN or masked, or a list of one array for each trial.
type Trials = Any
type Align = Literal["start", "end"]


def check_order(*columns: Any) -> None:
    """Trials are matched by position, which is surely wrong if pandas labels the same ones in two orders."""
    labels = [column.index for column in columns if isinstance(column, pd.Series | pd.DataFrame)]
    require(
        all(labels[0].equals(other) or set(labels[0]) != set(other) for other in labels[1:]),
        "The arguments' indexes list the trials in different orders. Align them with sort_index, "
        "or pass arrays to match them by position.",
    )


def lengths(table: np.ndarray) -> np.ndarray:
    """Each trial's number of bins, up to its last value."""
    return (~np.isnan(table) * np.arange(1, table.shape[1] + 1)).max(axis=1)


def as_table(name: str, trials: Trials, align: Align = "start") -> np.ndarray:
    """(trial, time), padded with NaN so that the trials' starts, or their ends, line up."""
    one_of("align", align, ("start", "end"))
    shape = f"{name} must be (trial, time), or a list with one row of numbers for each trial."
    if getattr(trials, "ndim", 1) == 2:
        named = set(getattr(trials, "dims", ())) == {"trial", "time"}
        table = as_floats(name, trials.transpose("trial", "time") if named else trials)
    else:
        rows = [as_floats(name, row) for row in trials] if np.iterable(trials) else []
        require(bool(rows) and all(row.ndim == 1 for row in rows), shape)
        table = np.full((len(rows), max(map(len, rows))), np.nan)
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
    require(~np.isinf(table), f"{name} must be finite, or NaN where there is no value.")
    require(len(table) > 1 and not np.isnan(table).all(), f"{name} needs values from at least two trials.")
    if align == "end":
        table = np.take_along_axis(
            table, (np.arange(table.shape[1]) + lengths(table)[:, None]) % table.shape[1], 1
        )
    return table


def time_axis(table: np.ndarray, align: Align) -> np.ndarray:
    """Bins since the start (0, 1, ...), or before the end (..., -1, 0)."""
    return np.arange(table.shape[1]) - (table.shape[1] - 1 if align == "end" else 0)


def per_trial(name: str, values: Any, trials: int) -> np.ndarray:
    """One value for each trial, none missing."""
    column = np.asarray(values, object if isinstance(values, list | tuple) else None)
    require(
        column.shape == (trials,),
        f"{name} must have one value for each of the {trials} trials, not shape {column.shape}.",
    )
    masked = any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values]))
    require(~pd.isna(column) & (not masked), f"{name} has missing values. Drop those trials.")
    return column


def as_choices(choices: Any, trials: int, positive: Any) -> tuple[np.ndarray, str]:
    """Choices as 0 and 1, and the label that counts as 1: `positive`, or the one that sorts last."""
    column = per_trial("choices", choices, trials)
    labels = pd.unique(column).tolist()
    require(not any(map(np.iscomplexobj, labels)), "choices are complex. Use real numbers or labels.")
    labels.sort(key=lambda label: (isinstance(label, str), label))
    require(len(labels) == 2, f"choices must take exactly two values, but has {len(labels)}: {labels[:5]}.")
    positive = labels[1] if positive is None else positive
    one_of("positive", positive, labels)
    return (column == positive).astype(float), str(positive)


def as_cells(conditions: Any, trials: int) -> np.ndarray:
    """Each trial's condition as 0, 1, ..."""
    return (
        np.zeros(trials, int)
        if conditions is None
        else pd.factorize(per_trial("conditions", conditions, trials))[0]
    )


def residuals(table: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Departures from the mean of each bin in each cell of trials, scaled so that their squares are unbiased.

    A value that is alone in its cell gives NaN.
    """
    grouped = pd.DataFrame(table).groupby(cells)
    mean, count = grouped.mean().to_numpy(), grouped.count().to_numpy()
    row = grouped.ngroup().to_numpy()
    result = (table - mean[row]) * np.sqrt(count / np.where(count > 1, count - 1, np.nan))[row]
    require(
        not np.isnan(result).all(), "No two trials share a condition. Group the conditions more coarsely."
    )
    return result


def bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray], terms: np.ndarray, resamples: int, random_seed: Seed
) -> tuple[np.ndarray, np.ndarray]:
    """A statistic of the column sums of `terms` (trial, term), and its values with the trials resampled."""
    rng, trials = np.random.default_rng(random_seed), len(terms)
    sums = [
        np.bincount(rng.integers(trials, size=trials), minlength=trials) @ terms
        for _ in range(whole("resamples", resamples, 20))
    ]
    with np.errstate(all="ignore"):
        values = statistic(np.array([terms.sum(axis=0), *sums]))
    return values[0], values[1:]


def tails(level: float) -> list[float]:
    """The quantiles that bound an interval."""
    level = as_positive("level", level)
    require(level < 1, f"level must lie between 0 and 1, not {level}.")
    return [(1 - level) / 2, (1 + level) / 2]
