"""Which moments of a trial a choice leans on."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize, sparse, special

from nsh_pymc._arguments import whole
from nsh_pymc._results import STAMP
from nsh_pymc.neural._edges import edge_tests
from nsh_pymc.neural._trials import (
    Align,
    Trials,
    as_cells,
    as_choices,
    as_table,
    check_order,
    lengths,
    residuals,
    tails,
    time_axis,
)


def _stretch(table: np.ndarray, bins: int) -> np.ndarray:
    """Sums over `bins` equal parts of each trial. A value that straddles two parts is shared between them."""
    totals = np.pad(np.nancumsum(table, axis=1), ((0, 0), (1, 0)))
    cuts = np.linspace(0, lengths(table), bins + 1, axis=1)
    return np.diff([np.interp(at, np.arange(len(row)), row) for at, row in zip(cuts, totals, strict=True)])


def _separated(design: np.ndarray, chose: np.ndarray) -> np.ndarray:
    """The trials that some weights predict with certainty while contradicting no other trial."""
    trials, size = design.shape
    margins = sparse.hstack([sparse.csr_array(design * (1 - 2 * chose)[:, None]), sparse.eye_array(trials)])
    bounds = [(-1e6, 1e6)] * size + [(0, 1)] * trials
    fit = optimize.linprog(np.r_[np.zeros(size), -np.ones(trials)], margins, np.zeros(trials), bounds=bounds)
    return fit.x[size:] > 0.5


def _logistic(design: np.ndarray, chose: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Coefficients, their covariance and whether they converged. Those that the trials leave open are NaN."""
    from statsmodels.discrete.discrete_model import Logit

    # Fitting in an orthonormal basis copes with collinear columns and any units.
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    kept = singular > 1e-9 * singular[0]
    back = right[kept].T / singular[kept] * np.sqrt(len(design))
    with warnings.catch_warnings(action="ignore"):
        model = Logit(chose, left[:, kept] * np.sqrt(len(design)), check_rank=False)
        fit = model.fit(
            disp=False, skip_hessian=True, method="minimize", min_method="trust-exact", gtol=1e-12
        )
        curvature, axes = np.linalg.eigh(-model.hessian(fit.params))
    converged = curvature[0] > 1e-4
    back[(right[kept] ** 2).sum(axis=0) < 1 - 1e-9] = np.nan
    root = back @ axes / np.sqrt(curvature.clip(1e-300))
    return back @ fit.params, root @ root.T, converged


def choice_weights(
    evidence: Trials,
    choices: Any,
    *,
    align: Align = "start",
    bins: int | None = None,
    positive: Any = None,
    whole_window: bool = False,
) -> xr.Dataset:
    """Unpenalised logistic regression, with an intercept, of the choice on the evidence in each time bin.

    A weight that the trials do not determine, as under perfect separation, is NaN with an infinite standard
    error, and a warning says why.

    Parameters
    ----------
    evidence
        (trial, time) padded with NaN, or a list of rows of any lengths. An absent value counts as 0,
        so subtract the mean from firing rates if the trials differ in length.
    choices
        Any two values, such as 0 and 1, -1 and 1, booleans or labels.
    align
        Line up the trials' starts or their ends.
    bins
        Instead, cut each trial into this many equal parts and sum the evidence in each.
    positive
        The choice that positive weights favour. By default it is the one that sorts last.
    whole_window
        The choice is known to rest on these bins alone, and on no evidence before or after them.

    Returns
    -------
    Dataset
        ``weight`` and ``stderr`` by time; ``intercept`` and ``intercept_stderr``. With three bins or more,
        ``edge_excess`` and ``edge_stderr`` compare the first and the last weight with the mean of the others,
        and ``edge_pvalue`` is small only if both exceed it, as the thesis predicts. A window narrower than
        the readout's raises them too: where that could be the cause, ``edge_ambiguous`` is true and a
        warning says so. ``readout_pvalue`` holds its level in any window. It looks for a raised weight in
        each outer third, and on correlated evidence it needs some bins beyond both ends of the readout.
    """
    check_order(evidence, choices)
    align = align if bins is None else "start"
    table = as_table("evidence", evidence, align)
    chose, label = as_choices(choices, len(table), positive)
    table = np.nan_to_num(table) if bins is None else _stretch(table, whole("bins", bins))
    design = np.c_[np.ones(len(table)), table]
    unit = np.where(design.any(axis=0), np.abs(design).max(axis=0), 1)
    design /= unit

    beta, covariance, converged = _logistic(design, chose)
    certain = np.zeros(len(chose), bool) if converged else _separated(design, chose)
    if certain.all():
        beta, covariance = beta * np.nan, covariance * np.nan
    elif certain.any():
        beta, covariance, _ = _logistic(design[~certain], chose[~certain])
    if np.isnan(beta).any():
        cause = (
            f"Perfect separation: the evidence predicts {certain.sum()} of {len(chose)} choices without error"
            if certain.any()
            else "The evidence is constant in some time bins, or collinear"
        )
        message = f"{cause}, so {np.isnan(beta[1:]).sum()} weights are NaN. Use more trials or fewer bins."
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    beta, covariance = beta / unit, covariance / np.outer(unit, unit)
    stderr = np.where(np.isnan(beta), np.inf, np.sqrt(covariance.diagonal()))
    variables = {
        "weight": ("time", beta[1:]),
        "stderr": ("time", stderr[1:]),
        "intercept": beta[0],
        "intercept_stderr": stderr[0],
    }
    coords: dict[str, Any] = {"time": time_axis(table, align)}
    if table.shape[1] > 2:
        variables |= edge_tests(table, beta[1:], covariance[1:, 1:], whole_window)
        coords["edge"] = ["first", "last"]
    return xr.Dataset(variables, coords, {**STAMP, "positive": label, "separated_trials": int(certain.sum())})


def choice_correlation(
    activity: Trials,
    choices: Any,
    *,
    align: Align = "end",
    conditions: Any = None,
    positive: Any = None,
    level: float = 0.95,
) -> xr.Dataset:
    """The correlation across trials between the choice and the activity at each time before it.

    Parameters
    ----------
    activity, choices, align, positive
        As in `choice_weights`. Each bin uses the trials that have a value there.
    conditions
        A label for each trial, such as its stimulus. What the condition explains is removed first.
    level
        The coverage of the interval, from Fisher's transformation.

    Returns
    -------
    Dataset
        ``correlation``, ``lower``, ``upper`` and ``trials`` by time, which by default is 0 at the last bin.
    """
    check_order(activity, choices, conditions)
    table = as_table("activity", activity, align)
    chose, label = as_choices(choices, len(table), positive)
    cells = as_cells(conditions, len(table))
    x, y = residuals(table, cells), residuals(np.where(np.isnan(table), np.nan, chose[:, None]), cells)
    seen = ~np.isnan(x)
    freedom = seen.sum(axis=0) - np.array([len(np.unique(cells[column])) for column in seen.T]) - 2
    with np.errstate(all="ignore"):
        r = (np.nansum(x * y, 0) / np.sqrt(np.nansum(x**2, 0) * np.nansum(y**2, 0))).clip(-1, 1)
        r[freedom < 1] = np.nan
        lower, upper = np.tanh(np.arctanh(r) + special.ndtri(tails(level))[:, None] / np.sqrt(freedom))
    columns = {"correlation": r, "lower": lower, "upper": upper, "trials": seen.sum(axis=0)}
    return xr.Dataset(
        {name: ("time", column) for name, column in columns.items()},
        {"time": time_axis(table, align)},
        {**STAMP, "positive": label, "level": level},
    )
