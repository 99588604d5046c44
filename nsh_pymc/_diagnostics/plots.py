"""Figures of a result. Each averages over the chosen variables' elements."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nsh_pymc._diagnostics.cost import Moments, elements
from nsh_pymc._diagnostics.draws import budget, posterior, series
from nsh_pymc._diagnostics.estimate import window_weights
from nsh_pymc._figures import panels


def plot_cost(
    tree: xr.DataTree,
    *,
    var_names: Sequence[str] | None = None,
    moments: Moments | None = None,
    order: int = 2,
) -> Figure:
    """The cost against n, with its bias and variance, beside that of independent draws. See `summary`."""
    draws = posterior(tree, var_names)
    budgets = np.unique(np.geomspace(1, draws.sizes["draw"], 24).round().astype(int))
    with np.errstate(all="ignore"):
        rows = [
            [(*element.cost(n), element.single_draw_cost / n) for n in budgets]
            for element in elements(tree, draws, moments, order)
        ]
    bias, variance, independent = np.ma.masked_invalid(rows).mean(0).T
    figure, (ax,) = panels()
    ax.loglog(budgets, bias + variance, "o-", markersize=3, label="cost")
    if np.any(bias > 0.05 * variance):
        ax.loglog(budgets, variance, "-.", label="variance")
        ax.loglog(budgets, np.ma.masked_less(bias, 0.01 * variance), ":", label="squared bias")
    ax.loglog(budgets, independent, "--", color="black", linewidth=1, label="independent draws")
    ax.set(xlabel="draws in a window, n", ylabel="cost (mean over parameters)")
    ax.legend(frameon=False)
    return figure


def plot_weights(
    tree: xr.DataTree, *, n: int | None = None, var_names: Sequence[str] | None = None
) -> Figure:
    """The weights that `estimate` gives to each draw of a window."""
    x = np.concatenate([series(variable) for variable in posterior(tree, var_names).values()], axis=2)
    n = budget(tree, n)
    first, second, _ = window_weights(x, n)
    figure, (ax,) = panels()
    for weights, style, label in (first, "o-", "for the mean"), (second, "s-.", "for the variance"):
        ax.plot(np.arange(1, n + 1), weights.mean(1), style, markersize=4, label=label)
    ax.axhline(1 / n, color="black", linestyle="--", linewidth=1, label="equal")
    ax.set(xlabel="draw in the window", ylabel="weight (mean over parameters)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
