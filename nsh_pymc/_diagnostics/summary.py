"""ArviZ's table, made safe for short chains, with the finite-n columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import summary as arviz_summary

from nsh_pymc._diagnostics.checks import bias_note, problems, warn
from nsh_pymc._diagnostics.cost import Element, Moments, elements
from nsh_pymc._diagnostics.draws import budget, posterior, series, statistics

_ESS, _MCSE = ["ess_bulk", "ess_tail"], ["mcse_mean", "mcse_sd"]
_CORRELATION = ["lag1", "autocorr_time"]


def _finite_n(element: Element, n: int) -> dict[str, float]:
    bias, variance = element.cost(n)
    return {
        "lag1": element.powers[0].lag1,
        "autocorr_time": element.powers[0].time,
        "cost": bias + variance,
        "cost_bias": bias,
        "cost_variance": variance,
        "relative_cost": (bias + variance) * n / element.single_draw_cost,
    } | {f"draws_{percent}": element.draws_needed(percent / 100) for percent in (25, 10, 5)}


def _withhold(table: pd.DataFrame, values: np.ndarray) -> list[list[str]]:
    """Blank the entries that are not measurements, and return the reasons by row."""
    chains, length, _ = values.shape
    still = np.ptp(values, axis=1) == 0
    frozen = still.any(0) if length >= 30 else still.all(0) & (length > 1)
    total = chains * (length // 2 * 2)
    capped = table[_ESS].to_numpy() >= 0.999 * total * np.log10(max(total, 2))
    measured = ~frozen & (length >= 10)
    cases = [
        (frozen, [*_ESS, *_MCSE, "r_hat", *_CORRELATION], "frozen: a chain never moved"),
        (~frozen & ~measured, _ESS + _MCSE, "too short for ESS and MCSE, which need 10 draws a chain"),
        (
            measured & capped[:, 0],
            ["ess_bulk", *_MCSE],
            "antithetic: ESS is above ArviZ's cap; see autocorr_time",
        ),
        (measured & capped[:, 1], ["ess_tail"], "tail ESS is above ArviZ's cap"),
    ]
    for rows, columns, _ in cases:
        table.loc[rows, columns] = np.nan
    return [[reason for rows, _, reason in cases if rows[i]] for i in range(len(table))]


def summary(
    tree: xr.DataTree,
    *,
    n: int | None = None,
    var_names: Sequence[str] | None = None,
    moments: Moments | None = None,
    order: int = 2,
) -> pd.DataFrame:
    """One row per scalar of any sampler's result.

    Parameters
    ----------
    n
        The budget. Default: the one that the sampler was tuned for, or else the length of a chain.
    moments
        Known ``{name: (mean, sd)}`` of the target. Without them, bias that no sampler recorded cannot be
        seen.
    order
        The highest moment in the cost.

    Returns
    -------
    ArviZ's columns; `lag1` and `autocorr_time`; the `cost` at n, as `cost_bias` plus `cost_variance`; its
    ratio to that of independent draws, `relative_cost`; the draws that bring the mean's squared error down to
    25%, 10% and 5% of the target's variance; and `notes`. Whatever the draws cannot measure is NaN.

    Warns
    -----
    SamplingWarning
        If the draws should not be trusted. The messages are also in ``attrs["warnings"]``.
    """
    draws, stats = posterior(tree, var_names), statistics(tree)
    n = budget(tree, n)
    values = np.concatenate([series(variable) for variable in draws.values()], axis=2)
    with np.errstate(all="ignore"):
        rows = [_finite_n(element, n) for element in elements(tree, draws, moments, order)]
        table = arviz_summary(draws, round_to="none").astype(float)
        table = pd.concat([table, pd.DataFrame(rows, table.index)], axis=1)
        notes = _withhold(table, values)

    found = problems(values, stats, lambda column: table.index[column])
    shared = [note for note in (bias_note(stats), *(message.split(": ")[0] for message in found)) if note]
    table["notes"] = ["; ".join(own + shared) for own in notes]
    table.attrs = {"n": n, "warnings": found}
    warn(found)
    return table
