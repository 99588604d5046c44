"""ArviZ's table, made safe for short chains, with the finite-n columns."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import summary as arviz_summary
from arviz_stats.base import array_stats

from nsh_pymc._arguments import one_of
from nsh_pymc._diagnostics.bias import biases
from nsh_pymc._diagnostics.checks import Problem, problems, warn
from nsh_pymc._diagnostics.cost import Elements, Moments, check_order, elements
from nsh_pymc._diagnostics.decoded import fallback_note, recorded
from nsh_pymc._diagnostics.decoded_cost import decoder_columns
from nsh_pymc._diagnostics.draws import (
    SAMPLE_DIMS,
    Coords,
    blocks,
    budget,
    columns,
    labels,
    posterior,
    select,
    statistics,
    width,
)
from nsh_pymc._diagnostics.reasons import explain
from nsh_pymc._diagnostics.rounding import rounder
from nsh_pymc._diagnostics.table import Summary, finding, joined
from nsh_pymc._results import Finding

_WITH_COST = ("all", "diagnostics", "all_median", "diagnostics_median")
_KINDS = (*_WITH_COST, "stats", "stats_median", "mc_diagnostics")
_PERCENTS = (25, 10, 5)
_DEFAULT_DRAWS = 1000  # A sampler that is given no n records its `draws`, which `target_ess` may then exceed.
_INHERITED = "An exact step's variables count as exact, but can inherit error from those they depend on."


def _selected(tree: xr.DataTree, draws: xr.Dataset, coords: Coords) -> xr.Dataset:
    dims = sorted(map(str, {*tree["posterior"].dims, *draws.dims, *draws.xindexes}))
    if not isinstance(coords, Mapping) or not set(coords) <= set(dims):
        raise ValueError(f"coords must map some of the dims {dims} to labels, but is {coords!r}.")
    draws = select(draws, coords)
    if not (names := [name for name, variable in draws.items() if variable.size]):
        raise ValueError(f"coords is {coords!r}, which selects nothing.")
    return draws[names]


def _least_sample_size(x: np.ndarray) -> float:
    """ArviZ's `min_ss`. Its Pareto fit refuses tied tails, such as a count's, and warns of short ones."""
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        return float(array_stats.pareto_min_ss(x))
    return np.nan


def _arviz_block(values: np.ndarray, kind: str, **interval: Any) -> pd.DataFrame:
    if kind == "mc_diagnostics":  # ArviZ's own table fails whole if one element has no `min_ss`.
        x = np.moveaxis(values, 2, 0)
        mcse, ess = array_stats.mcse(x, method="mean"), array_stats.ess(x, method="mean")
        return pd.DataFrame({"mcse_mean": mcse, "ess_mean": ess, "min_ss": map(_least_sample_size, x)})
    block = xr.Dataset({"x": ((*SAMPLE_DIMS, "element"), values)})
    return arviz_summary(block, sample_dims=list(SAMPLE_DIMS), kind=kind, round_to="none", **interval)


def _arviz_columns(values: np.ndarray, **options: Any) -> pd.DataFrame:
    """ArviZ's table for `values` (chain, draw, element), in blocks, and clear of users' names for dims."""
    chains, length, count = values.shape
    tables = [_arviz_block(values[..., part], **options) for part in blocks(count, chains * length)]
    return pd.concat(tables, ignore_index=True).astype(float)


def _finite_n(block: Elements, n: int) -> pd.DataFrame:
    bias, variance = block.cost(n)
    needed = block.draws_needed([percent / 100 for percent in _PERCENTS])
    return pd.DataFrame(
        {
            "lag1": block.powers[0].lag1,
            "autocorr_time": block.powers[0].time,
            "cost": bias + variance,
            "cost_bias": bias,
            "cost_variance": variance,
            "relative_cost": (bias + variance) * float(n) / block.single_draw_cost,
            "sees_bias": block.sees_bias,
        }
        | {f"draws_{percent}": draws for percent, draws in zip(_PERCENTS, needed, strict=True)}
    )


def _cures(attrs: Mapping[Any, Any], stats: Mapping[str, np.ndarray]) -> list[str]:
    """Why a run was tuned or made again. A step method can record that only as the flags in a statistic."""
    if "cure_reasons" in attrs:
        reasons = [f"Cure {i}: {reason}" for i, reason in enumerate(attrs["cure_reasons"].splitlines(), 1)]
        return [*filter(None, map(attrs.get, ("compiler_mismatch", "retuned"))), *reasons]
    cured = Finding(int(np.bitwise_or.reduce(np.nan_to_num(stats.get("cured", 0)).ravel().astype(int))))
    words = ", ".join(str(flag.name).lower().replace("_", " ") for flag in cured)
    return [f"A trial run showed a problem ({words}), so the sampler was tuned again."] if cured else []


def summary(
    tree: xr.DataTree,
    *,
    n: int | None = None,
    var_names: Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Coords | None = None,
    kind: str = "all",
    ci_prob: float | None = None,
    ci_kind: str | None = None,
    round_to: int | str | None = "auto",
    moments: Moments | None = None,
    order: int = 2,
) -> pd.DataFrame:
    """One row per scalar of any sampler's result.

    It prints the main columns, rounded, with the notes and warnings beneath, and holds every column in full.
    If neither this call nor the sampler was given an `n`, the print has `ess_tail` and `mcse_mean`, and shows
    costs only if there is room.

    Parameters
    ----------
    n
        The budget. Default: the one that the sampler was tuned for, or else the length of a chain.
    var_names, filter_vars, coords
        As in ArviZ: the variables, where ``"~name"`` leaves one out; "like" or "regex" to match their names
        by pattern; and ``{dim: labels}`` to keep.
    kind
        ArviZ's choice of columns. The finite-n ones come with "all", "diagnostics" and their "_median" forms.
    ci_prob, ci_kind
        The interval's probability, and "eti" or "hdi". Default: ArviZ's rcParams.
    round_to
        "auto" rounds only the print, and "none" nothing. A number of decimals, or of significant digits as in
        "3g", rounds the values too. None takes ArviZ's rcParams.
    moments
        Known ``{name: (mean, sd)}`` of the target. Without them, bias that no sampler recorded cannot be
        seen.
    order
        The highest moment in the cost, at most 20.

    Returns
    -------
    ArviZ's columns; `lag1` and `autocorr_time`; the `cost` at n, as `cost_bias` plus `cost_variance`; its
    ratio to that of independent draws, `relative_cost`; the draws that bring the mean's squared error down to
    25%, 10% and 5% of the target's variance; and `notes`. Whatever the draws cannot measure is NaN, and the
    row's notes say why. A run with the gradient decoder adds the whole run's `corrected_mean` and
    `corrected_mcse`, and the `decoder_cost` of the first two moments with its `decoder_relative_cost`.

    Warns
    -----
    SamplingWarning
        If the draws should not be trusted. The messages are also in ``attrs["warnings"]``, and the reason
        for each cure is in ``attrs["cures"]``.

    Notes
    -----
    Booleans and integers count as numbers. A complex variable gains a last dim, `complex_part`, and empty or
    non-numeric variables are left out. The table is built in blocks, so it needs little memory beyond one
    copy of the draws.

    The cost is measured over windows of n draws, or from the autocorrelation if the windows are few. ESS and
    MCSE need 10 draws a chain, R-hat needs two chains of 4, and `autocorr_time` needs 100 draws in all and a
    correlation that dies out within a chain. `draws_25` and its kin are infinite if bias alone is too large.

    When several step methods ran, each variable takes the recorded bias of the step that moved it, and so
    does a deterministic of that step's variables alone. For one that mixes an unadjusted step's variables
    with others, the cost is NaN unless `moments` has it. An exact step's variables count as exact, although
    they can inherit error from biased ones. Each step records ``sample_stats["moved"]``, which is JSON that
    lists each variable under "wholly", "partly" or "not", by how many of the free variables behind it are
    that step's.
    """
    one_of("kind", kind, _KINDS)
    one_of("ci_kind", ci_kind, (None, "eti", "hdi"))
    if ci_prob is not None and not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
        raise ValueError(f"ci_prob must lie between 0 and 1, such as 0.95, but is {ci_prob!r}.")
    check_order(order)
    rounded = rounder(round_to)
    draws = _selected(tree, posterior(tree, var_names, filter_vars), coords or {})
    stats, is_given, n = statistics(tree, coords), n is not None, budget(tree, n, coords)
    has_budget = is_given or n < min(draws.sizes["draw"], _DEFAULT_DRAWS)
    values, names = columns(draws), labels(draws)

    with np.errstate(all="ignore"):
        costs = pd.DataFrame({"sees_bias": np.ones(len(names), bool)})
        if kind in _WITH_COST:
            parts = [_finite_n(block, n) for block in elements(tree, draws, moments, order, coords)]
            costs = pd.concat(parts, ignore_index=True)
        sees_bias = costs.pop("sees_bias").to_numpy()
        table = _arviz_columns(values, kind=kind, ci_prob=ci_prob, ci_kind=ci_kind).join(costs)
        notes = explain(table, values, n, sees_bias)
        decoder, fallback = recorded(tree)
        if decoder == "gradient" and kind in _WITH_COST:
            added = pd.concat(decoder_columns(tree, draws, n, moments or {}, coords or {}), ignore_index=True)
            for row in np.flatnonzero(~added.pop("is_decoded")).tolist():
                notes[row].append(fallback_note(fallback))
            table = table.join(added)

    bias_notes = [bias.note for name, bias in biases(stats, draws).items() for _ in range(width(draws[name]))]
    for own, note in zip(notes, bias_notes, strict=True):
        own.append(note)
    recorded_attrs = tree["posterior"].attrs
    found = problems(values, stats, names.__getitem__)
    found += map(Problem, recorded_attrs.get("sampler_warnings", "").splitlines())
    for message in found:
        for row in message.columns or range(len(names)):
            notes[row].append(finding(message))

    table = rounded(table).assign(notes=[joined(own) for own in notes]).set_axis(names)
    remarks = [] if np.all(stats.get("exact", True)) or all(bias_notes) else [_INHERITED]
    cures = _cures(recorded_attrs, stats)
    result = Summary.of(
        table, automatic_digits=round_to == "auto", remarks=remarks + cures, has_budget=has_budget
    )
    messages = list(dict.fromkeys(map(str, found)))
    result.attrs = {"n": n, "warnings": messages, "cures": cures}
    warn(messages)
    return result
