"""The filter's error against its budget and its work, beside the exact, Laplace and bootstrap filters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies import _reference_filters, _tracking
from nsh_pymc._studies._drawing import legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Filtering a simulated linear-Gaussian model, with a fifth of its observations missing, and a simulated "
    "stochastic volatility. The exact filters are Kalman's and a grid. The budget is n draws for each of our "
    "filter's three decoders, or n particles for a bootstrap filter. Excess error is the squared distance "
    "from the exact mean, over the exact variance. The Laplace filter finds each step's mode and curvature, "
    "and draws nothing. Our filter does that work too before it draws, and the right panels count it, with a "
    "Hessian as one evaluation a state. With few draws, the papers' own estimators, the plain mean and the "
    "thesis's weights, are worse than the Laplace filter; the text above each table says up to which n. Only "
    "the gradient correction, which is not in the papers, makes a few draws worth their cost."
)

_DECODERS = {"gradient-corrected": "gradient", "thesis's weights": "weighted", "plain mean": "mean"}
_METHODS = [*_DECODERS, "bootstrap"]
_TITLES = {"linear": "Linear-Gaussian", "volatility": "Stochastic volatility"}
_NEGLIGIBLE, _UNSEEN = 1e-6, ": under $10^{-6}$"
_BUDGET = "draws or particles per step, n"


def _score(world: Any, x: np.ndarray, y: np.ndarray, budgets: np.ndarray, rng: np.random.Generator) -> Any:
    model, (exact, exact_sd) = world.model(), world.exact(y)
    scores = np.empty((4, len(_METHODS), len(budgets)))
    for i, j in np.ndindex(scores.shape[1:]):
        n = budgets[j]
        if decoder := _DECODERS.get(_METHODS[i]):
            tracker = nsh.Filter(model, {"x": "x_prev"}, n=n, components=1, decoder=decoder, random_seed=rng)
            tree = tracker.run({"y": y}, progressbar=False)
            (mean, sd), work = _tracking.moments(tree), tree["sample_stats/n_evals"].data.sum() / len(y)
        else:
            particles, work = np.zeros((n, *x.shape[1:])), n
            mean, sd = _reference_filters.bootstrap(particles, world.move, world.log_likelihood, y, rng)
        excess = np.mean(((mean - exact) / exact_sd) ** 2)
        scores[:, i, j] = np.mean((mean - x) ** 2) ** 0.5, excess, np.mean(sd / exact_sd), work
    names = ("rmse", "excess", "sd_ratio", "n_evals")
    variables: dict[str, Any] = {k: (("estimator", "n"), v) for k, v in zip(names, scores, strict=True)}
    mode, _, newton_steps = world.laplace(y)
    references = {
        "exact_rmse": np.mean((exact - x) ** 2) ** 0.5,
        "laplace_rmse": np.mean((mode - x) ** 2) ** 0.5,
        "laplace_excess": np.mean(((mode - exact) / exact_sd) ** 2),
        "laplace_n_evals": newton_steps * (1 + x[0].size),
    }
    return xr.Dataset(variables | references)


def run(*, seed: int, n: Sequence[int], models: Sequence[str], states: int, steps: int) -> xr.Dataset:
    rng, budgets, parts = np.random.default_rng(seed), np.unique(n), []
    for name in models:
        if name == "linear":
            linear = _tracking.Linear.random(states, rng)
            parts.append(_score(linear, *linear.simulate(steps, rng, missing=0.2), budgets, rng))
        else:
            volatility = _tracking.Volatility()
            parts.append(_score(volatility, *volatility.simulate(steps, rng), budgets, rng))
    return xr.concat(parts, "model").assign_coords(model=list(models), estimator=_METHODS, n=budgets)


def _add_laplace(own: xr.Dataset, error: Any, by_budget: Any, by_work: Any) -> None:
    exact, style = float(own["laplace_excess"]) < _NEGLIGIBLE, {"color": COLOURS[4], "linestyle": ":"}
    label, excess = "Laplace filter" + _UNSEEN * exact, np.nan if exact else float(own["laplace_excess"])
    error.axhline(own["laplace_rmse"], label="Laplace filter", **style)
    by_budget.plot(own["n"], np.full(own.sizes["n"], excess), label=label, **style)
    by_work.plot(own["laplace_n_evals"], excess, "*", color=COLOURS[4], markersize=10, label=label)


def plot(dataset: xr.Dataset) -> Figure:
    figure, axes = panels(dataset.sizes["model"], 3)
    for name, (error, by_budget, by_work) in zip(dataset["model"].values, axes.reshape(-1, 3), strict=True):
        own = dataset.sel(model=name)
        for method, marker in zip(_METHODS, "os^D", strict=True):
            line, style = own.sel(estimator=method), {"marker": marker, "markersize": 4}
            error.plot(own["n"], line["rmse"], label=method, **style)
            exact = bool(line["excess"].max() < _NEGLIGIBLE)
            for ax, x in ((by_budget, own["n"]), (by_work, line["n_evals"])):
                ax.plot(x, line["excess"].where(not exact), label=method + _UNSEEN * exact, **style)
        reference = "Kalman filter" if name == "linear" else "exact filter"
        error.axhline(own["exact_rmse"], color="black", linestyle="--", linewidth=1, label=reference)
        if "laplace_excess" in own:  # Format version 1 had none.
            _add_laplace(own, error, by_budget, by_work)
        error.set(xlabel=_BUDGET, ylabel="rms error from the true state", xscale="log", title=_TITLES[name])
        legend(error, loc="upper right")
        for ax, label in ((by_budget, _BUDGET), (by_work, "evaluations per step")):
            ax.set(xlabel=label, ylabel="excess error", xscale="log", yscale="log")
            ax.set_title(f"Distance from the {reference}")
            legend(ax, 0.4, loc="upper right")
    return figure


def _verdict(own: xr.Dataset) -> str:
    """Up to which budget the papers' estimators lose to the Laplace filter."""
    papers = own["excess"].sel(estimator=["thesis's weights", "plain mean"]).min("estimator")
    lost = own["n"].values[np.logical_and.accumulate((papers > own["laplace_excess"]).values)]
    if not lost.size:
        return ""
    extent = "at every n here" if lost.size == own.sizes["n"] else f"up to n = {lost[-1]}"
    return f" The papers' own estimators, the plain mean and the thesis's weights, both lose to it {extent}."


def tables(dataset: xr.Dataset) -> str:
    text = ""
    for name in dataset["model"].values:
        own = dataset.sel(model=name)
        excess = own["excess"].where(own["excess"] > _NEGLIGIBLE, 0)
        rows = [
            [
                n,
                *excess.sel(n=n).values,
                *(float(own[k].loc[_METHODS[0], n]) for k in ("sd_ratio", "n_evals")),
            ]
            for n in own["n"].values
        ]
        text += f"{_TITLES[name]}: excess error. The last two columns are for the first decoder."
        if "laplace_excess" in own:
            laplace = own["laplace_excess"].where(own["laplace_excess"] > _NEGLIGIBLE, 0)
            text += f" The Laplace filter has {laplace:.3g}, for {own['laplace_n_evals']:.3g} evaluations."
            text += _verdict(own)
        text += "\n\n"
        text += table(["n", *_METHODS, "sd over exact sd", "evaluations per step"], rows)
    return text
