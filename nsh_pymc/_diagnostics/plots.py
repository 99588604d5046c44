"""Figures of a result. Each averages over those elements of the chosen variables that are finite and vary."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nsh_pymc._diagnostics.cost import Moments, elements
from nsh_pymc._diagnostics.draws import budget, columns, posterior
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
        parts = [
            [(*block.cost(n), block.single_draw_cost / n) for n in budgets]
            for block in elements(tree, draws, moments, order)
        ]
    curves = np.ma.masked_invalid(np.concatenate(parts, axis=2))  # (budget, curve, element)
    curves[:, 2] = np.ma.masked_where(
        np.ma.getmaskarray(curves[:, 1]), curves[:, 2]
    )  # Compare the same elements.
    bias, variance, independent = curves.mean(2).T
    figure, (ax,) = panels()
    ax.set(xlabel="draws in a window, n", ylabel="cost (mean over parameters)")
    if not variance.count():
        ax.text(0.5, 0.5, "No cost: the draws are constant,\nnot finite or too few.", ha="center")
        return figure
    label = "cost" if bias.count() else "cost without its bias, which is unknown"
    ax.loglog(budgets, bias.filled(0) + variance, "o-", markersize=3, label=label)
    if np.any(bias > 0.05 * variance):
        ax.loglog(budgets, variance, "-.", label="variance")
        ax.loglog(budgets, np.ma.masked_less(bias, 0.01 * variance), ":", label="squared bias")
    ax.loglog(budgets, independent, "--", color="black", linewidth=1, label="independent draws")
    ax.legend(frameon=False)
    return figure


def plot_weights(
    tree: xr.DataTree, *, n: int | None = None, var_names: Sequence[str] | None = None
) -> Figure:
    """The weights that `estimate` gives to each draw of a window."""
    x, n = columns(posterior(tree, var_names)), budget(tree, n)
    varies = np.isfinite(x).all((0, 1)) & (x != x[0, 0]).any((0, 1))
    first, second, _ = window_weights(x[..., varies] if varies.any() else np.zeros_like(x[..., :1]), n)
    figure, (ax,) = panels()
    for weights, style, label in (first, "o-", "for the mean"), (second, "s-.", "for the variance"):
        ax.plot(np.arange(1, n + 1), weights.mean(1), style, markersize=4, label=label)
    ax.axhline(1 / n, color="black", linestyle="--", linewidth=1, label="equal")
    ax.set(xlabel="draw in the window", ylabel="weight (mean over parameters)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
