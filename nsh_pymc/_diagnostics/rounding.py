"""The digits of the summary: those that `round_to` keeps, and those worth printing."""

import re
from collections.abc import Callable
from math import floor, isfinite, log10
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from arviz_base import rcParams

# Columns in the variable's own units.
_IN_UNITS = re.compile(r"(corrected_)?mean|sd|median|mad|(eti|hdi)\d+_[lu]b")
_COUNTS = re.compile(r"ess_\w+|draws_\d+|min_ss")
_DIGITS = 3  # Of the spread, and of the cost: finer than most runs' Monte Carlo error.
_DIGITS_WITHOUT_SPREAD = 6  # Enough for a narrow posterior far from zero.
_MOST_DECIMALS, _LARGEST_PLAIN = 6, 1e9  # Beyond either, an exponent is shorter.


def rounder(round_to: Any) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """What ArviZ's `round_to` does to the numbers that a table holds."""
    round_to = rcParams["stats.round_to"] if round_to is None else round_to
    if round_to in (None, "auto", "none", "None"):
        return lambda table: table
    if isinstance(round_to, Integral) and not isinstance(round_to, bool):
        return lambda table: table.round(int(round_to))
    if isinstance(round_to, str) and re.fullmatch(r"[1-9]\d?g", round_to):
        return lambda table: table.map(lambda value: float(f"{value:.{round_to}}"))
    raise ValueError(
        'round_to must be a number of decimals, significant digits such as "3g", "auto" or "none", '
        f"but is {round_to!r}."
    )


def _to_scale(value: float, scale: float, digits: int) -> str:
    """`value`, to the place of the last of `digits` significant digits of `scale`."""
    if not (isfinite(value) and isfinite(scale) and scale):
        return f"{value:.{_DIGITS_WITHOUT_SPREAD}g}"
    decimals = digits - 1 - floor(log10(abs(scale)))
    if decimals <= _MOST_DECIMALS and abs(value) < _LARGEST_PLAIN:
        return f"{value:z.{max(decimals, 0)}f}"
    return np.format_float_scientific(round(value, decimals), trim="-") if round(value, decimals) else "0"


def _spread(frame: pd.DataFrame) -> np.ndarray:
    """Each row's least positive measure of spread, as heavy tails inflate an sd; NaN if it has none."""
    numbers = frame.select_dtypes(float)
    ends = numbers.filter(regex=r"^(eti|hdi)\d+_[lu]b$")
    spreads = numbers.filter(["sd", "mad"]).assign(interval=(ends.max(axis=1) - ends.min(axis=1)) / 2)
    return spreads.where(spreads > 0).min(axis=1).to_numpy()


def _automatic(name: str, value: float, spread: float) -> str:
    if _IN_UNITS.fullmatch(name):
        return _to_scale(value, spread, _DIGITS)
    if _COUNTS.fullmatch(name):
        return _to_scale(value, max(value, 1), 1)
    if name in ("r_hat", "lag1"):
        return _to_scale(value, max(value, 1), _DIGITS)
    return _to_scale(value, value, _DIGITS - ("mcse" in name))


def as_text(frame: pd.DataFrame, automatic: bool) -> pd.DataFrame:
    """Each cell as it is printed: with the digits that matter if `automatic`, or else all that it has."""
    spreads, cells = _spread(frame), {}
    for name, column in frame.items():
        if column.dtype != float:
            cells[name] = [str(value) for value in column]
        else:
            texts = [
                _automatic(str(name), value, spread) if automatic else str(value)
                for value, spread in zip(column, spreads, strict=True)
            ]
            cells[name] = ["NaN" if text == "nan" else text for text in texts]
    return pd.DataFrame(cells, frame.index)
