"""Why an entry of the summary is NaN."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nsh_pymc._diagnostics.correlation import ENOUGH_DRAWS

_ESS = ["ess_bulk", "ess_tail", "ess_median", "ess_mean"]
_MCSE = ["mcse_mean", "mcse_sd", "mcse_median"]
_MIXING = [*_ESS, *_MCSE, "r_hat", "lag1", "autocorr_time"]
_BIAS = ["cost", "cost_bias", "relative_cost"]
_COST = [*_BIAS, "cost_variance"]
_NEEDED = ["draws_25", "draws_10", "draws_5"]

_LEAST_FOR_ESS = 10  # Draws a chain. With fewer, ArviZ's ESS ignores the data.
_LEAST_FOR_R_HAT = 4  # Draws a chain, so that each half has a variance.
_LONG_STAY = 30  # Draws. One chain that stays for fewer may have done so by chance.


class _Case(NamedTuple):
    rows: np.ndarray | bool
    columns: Sequence[str]
    reason: str
    withhold: bool = False
    """Whether a number here would be no measurement. Otherwise the case only explains a NaN."""


def _cases(table: pd.DataFrame, values: np.ndarray, n: int, sees_bias: np.ndarray) -> Iterator[_Case]:
    """From the most basic cause to the least: an entry takes the first that fits."""
    chains, length, _ = values.shape
    low, high, every = values.min(1), values.max(1), list(table)
    finite = np.isfinite(low).all(0) & np.isfinite(high).all(0)
    yield _Case(~finite, every, "not finite: some draws are NaN or infinite")
    yield _Case(chains * length == 1, every, "a single draw has no spread, ESS, R-hat or cost")

    constant, same = (low.min(0) == high.max(0)) & (length > 1), "frozen: every draw is the same"
    yield _Case(constant, _MIXING, same, withhold=True)
    yield _Case(low.min(0) == high.max(0), every, same)
    frozen = (low == high).any(0) if length >= _LONG_STAY else (low == high).all(0) & (length > 1)
    yield _Case(frozen, _MIXING, "frozen: a chain never moved", withhold=True)

    short = f"too short for ESS and MCSE, which need {_LEAST_FOR_ESS} draws a chain"
    yield _Case(length < _LEAST_FOR_ESS, [*_ESS, *_MCSE, "min_ss"], short, withhold=True)
    yield _Case(chains == 1, ["r_hat"], "one chain: R-hat needs two")
    yield _Case(length < _LEAST_FOR_R_HAT, ["r_hat"], f"R-hat needs {_LEAST_FOR_R_HAT} draws a chain")

    total = chains * (length // 2 * 2)
    ess = table.reindex(columns=_ESS)
    capped = ess >= 0.999 * total * np.log10(max(total, 2))  # ArviZ's cap, less a margin for rounding.
    antithetic = "antithetic: ESS is above ArviZ's cap, so see autocorr_time"
    for column in "ess_bulk", "ess_mean", "ess_median":
        yield _Case(capped[column].to_numpy(), [column, *_MCSE], antithetic, withhold=True)
    yield _Case(capped["ess_tail"].to_numpy(), ["ess_tail"], "tail ESS is above ArviZ's cap", withhold=True)

    yield _Case(~sees_bias, _BIAS, "the cost's bias cannot be measured without moments")
    yield _Case(n > length, _COST, f"no cost: n = {n} is beyond the chain, and its correlation is unknown")
    yield _Case(length == 1, ["lag1", "autocorr_time"], "one draw a chain has no autocorrelation")
    slow = ["autocorr_time", *_NEEDED, *_COST]
    few = f"under {ENOUGH_DRAWS} draws in all: too few to see how far the correlation reaches"
    yield _Case(chains * length < ENOUGH_DRAWS, slow, few)
    if "lag1" in table:
        lasting = table["lag1"].notna().to_numpy() | frozen
        yield _Case(lasting, slow, "the chains are too short to see their correlation die")


def explain(table: pd.DataFrame, values: np.ndarray, n: int, sees_bias: np.ndarray) -> list[list[str]]:
    """Blank the entries of `table` that are not measurements, and return each row's reasons for its NaNs."""
    reasons: list[list[str]] = [[] for _ in range(len(table))]
    missing, explained = table.isna().to_numpy(), np.zeros(table.shape, bool)
    for case in _cases(table, values, n, sees_bias):
        entries = np.reshape(case.rows, (-1, 1)) & table.columns.isin(case.columns) & ~explained
        if not case.withhold:
            entries &= missing
        explained |= entries
        for row in np.flatnonzero(entries.any(1)):
            reasons[row].append(case.reason)
    left = missing & ~explained
    for row in np.flatnonzero(left.any(1)):
        names = ", ".join(table.columns[left[row]])
        reasons[row].append(f"no {names}: the draws take too few values, or too extreme ones")
    table[explained] = np.nan
    return reasons
