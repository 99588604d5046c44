"""The filter's error against its budget n, beside the exact and bootstrap filters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import panels
from nsh_pymc._studies import _reference_filters, _tracking
from nsh_pymc._studies._drawing import legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Error against the budget: n draws for each of the filter's three decoders, or n particles for a "
    "bootstrap filter. The exact filter is Kalman's for the linear-Gaussian model, where a fifth of the "
    "observations are missing, and a grid for stochastic volatility. Excess error is the squared distance "
    "from the exact mean, over the exact variance. The filter also spends evaluations on finding each "
    "step's peak and curvature; the table counts them."
)

_DECODERS = {"gradient-corrected": "gradient", "thesis's weights": "weighted", "plain mean": "mean"}
_METHODS = [*_DECODERS, "bootstrap"]
_TITLES = {"linear": "Linear-Gaussian", "volatility": "Stochastic volatility"}
_NEGLIGIBLE = 1e-6


def _score(world: Any, x: np.ndarray, y: np.ndarray, budgets: np.ndarray, rng: np.random.Generator) -> Any:
    model, (exact, exact_sd) = world.model(), world.exact(y)
    scores = np.empty((4, len(_METHODS), len(budgets)))
    for i, j in np.ndindex(scores.shape[1:]):
        n = budgets[j]
        if decoder := _DECODERS.get(_METHODS[i]):
            tracker = nsh.Filter(model, {"x": "x_prev"}, n=n, decoder=decoder, random_seed=rng)
            tree = tracker.run({"y": y}, progressbar=False)
            (mean, sd), work = _tracking.moments(tree), tree["sample_stats/n_evals"].data.sum() / len(y)
        else:
            particles, work = np.zeros((n, *x.shape[1:])), n
            mean, sd = _reference_filters.bootstrap(particles, world.move, world.log_likelihood, y, rng)
        excess = np.mean(((mean - exact) / exact_sd) ** 2)
        scores[:, i, j] = np.mean((mean - x) ** 2) ** 0.5, excess, np.mean(sd / exact_sd), work
    names = ("rmse", "excess", "sd_ratio", "n_evals")
    variables: dict[str, Any] = {k: (("estimator", "n"), v) for k, v in zip(names, scores, strict=True)}
    return xr.Dataset(variables | {"exact_rmse": np.mean((exact - x) ** 2) ** 0.5})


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


def plot(dataset: xr.Dataset) -> Figure:
    figure, axes = panels(dataset.sizes["model"], 2)
    for name, (error, excess) in zip(dataset["model"].values, axes.reshape(-1, 2), strict=True):
        own = dataset.sel(model=name)
        for method, marker in zip(_METHODS, "os^D", strict=True):
            line, style = own.sel(estimator=method), {"marker": marker, "markersize": 4}
            error.plot(own["n"], line["rmse"], label=method, **style)
            exact = bool(line["excess"].max() < _NEGLIGIBLE)
            label = method + ": under $10^{-6}$" * exact
            excess.plot(own["n"], line["excess"].where(not exact), label=label, **style)
        reference = "Kalman filter" if name == "linear" else "exact filter"
        error.axhline(own["exact_rmse"], color="black", linestyle="--", linewidth=1, label=reference)
        error.set(ylabel="rms error from the true state", title=_TITLES[name])
        excess.set(ylabel="excess error", yscale="log", title=f"Distance from the {reference}")
        for ax, headroom in ((error, 0), (excess, 0.25)):
            ax.set(xlabel="draws or particles per step, n", xscale="log")
            legend(ax, headroom, loc="upper right")
    return figure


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
        text += f"{_TITLES[name]}: excess error. The last two columns are for the first decoder.\n\n"
        text += table(["n", *_METHODS, "sd over exact sd", "evaluations per step"], rows)
    return text
