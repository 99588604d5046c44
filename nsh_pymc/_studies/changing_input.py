"""The samples needed when the input changes: the poster's second table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc._figures import panels
from nsh_pymc._studies import _cues, _tracking
from nsh_pymc._studies._drawing import GREY, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "The poster's second table. Visual and auditory Poisson neurons respond to a moving source, and the "
    "Langevin chain samples its position. Shown are the samples needed before the plain mean's squared error "
    "is within 25, 10 and 5% of the optimal variance. The static chain has burn-in. The two dynamic chains "
    "have none: each step goes on from the last sample, and is compared with the Kalman filter. Without "
    f"propagation of uncertainty, some error remains however many samples are drawn. {_cues.FITTED}"
)

_PUBLISHED = {"static": (6, 15, 31), "no propagation": (7, 17, 40), "propagation": (6, 15, 30)}
_BURN_IN = 300


def _static(model: Any, neurons: Any, budgets: np.ndarray, trials: int, **chain: Any) -> list[float]:
    """With no persistence, each time step is a new trial. Every window of a long chain is an estimate."""
    rng = chain["random_seed"]
    counts = rng.poisson(neurons.rates(rng.normal(0, _cues.PRIOR_SD, trials)))
    data = {"counts": counts, "persistence": np.zeros(trials), "process_sd": np.full(trials, _cues.PRIOR_SD)}
    tracker = nsh.Filter(model, n=_BURN_IN + 10 * budgets.max(), propagate=False, **chain)
    draws = tracker.run(data, progressbar=False)["posterior/x"].data[0]
    mean, variance = _cues.posterior_moments(neurons, counts)
    sums = (draws - mean).cumsum(axis=0)[_BURN_IN - 1 :]
    return [np.mean(((sums[n:] - sums[:-n]) / n) ** 2) / variance.mean() for n in budgets]


def _needed(budgets: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Interpolate between the budgets, by a quadratic on log scales that also averages their noise."""
    kept = budgets >= min(3, budgets[-3])
    curve = np.polynomial.Polynomial.fit(np.log(budgets[kept]), np.log(excess[kept]), 2)
    every = np.arange(1, budgets[-1] + 1)
    return _cues.samples_needed(np.where(every >= budgets[0], np.exp(curve(np.log(every))), np.inf))


def run(*, seed: int, n: Sequence[int], step_size: float, steps: int, trials: int) -> xr.Dataset:
    rng, neurons, budgets = np.random.default_rng(seed), _cues.population((23.0, 23.0)), np.unique(n)
    model = _tracking.source_model(neurons)
    chain: dict[str, Any] = {"previous": {"x": "x_prev"}, "decoder": "mean", "random_seed": rng}
    chain |= {"step_size": step_size, "precondition": None}
    excess = np.empty((len(_PUBLISHED), len(budgets)))
    excess[0] = _static(model, neurons, budgets, trials, **chain)
    for j, budget in enumerate(budgets):
        counts = _tracking.simulate_source(neurons, steps, rng)[1]
        exact, sd = _tracking.source_kalman(neurons, counts)
        for i, propagate in ((1, False), (2, True)):
            tracker = nsh.Filter(model, n=budget, propagate=propagate, **chain)
            mean = _tracking.moments(tracker.run({"counts": counts}, progressbar=False))[0]
            excess[i, j] = np.mean((mean - exact) ** 2) / np.mean(sd**2)
    variables = {
        "excess": (("variant", "n"), excess),
        "samples_needed": (("variant", "threshold"), [_needed(budgets, row) for row in excess]),
        "published": (("variant", "threshold"), np.array(list(_PUBLISHED.values()))),
    }
    return xr.Dataset(
        variables, {"variant": list(_PUBLISHED), "n": budgets, "threshold": [*_cues.THRESHOLDS]}
    )


def plot(dataset: xr.Dataset) -> Figure:
    figure, (curves, needed) = panels(1, 2)
    places = np.arange(dataset.sizes["threshold"])
    for i, (name, marker) in enumerate(zip(_PUBLISHED, "os^", strict=True)):
        own, offset = dataset.sel(variant=name), 0.27 * (i - 1)
        curves.plot(own["n"], own["excess"], marker=marker, markersize=4, label=name)
        needed.bar(places + offset, own["samples_needed"], 0.25, label=name)
        needed.plot(places + offset, own["published"], "kD", markersize=4, label="poster" * (i == 2))
    curves.hlines(dataset["threshold"], *dataset["n"].values[[0, -1]], GREY, ":", label="25, 10 and 5%")
    curves.set(xscale="log", yscale="log", xlabel="samples per step, n", ylabel="excess error")
    curves.set_title("Error of the plain mean")
    needed.set_xticks(places, [f"{limit:.0%}" for limit in dataset["threshold"].values])
    needed.set(xlabel="limit on the excess error", ylabel="samples needed", title="The poster's second table")
    legend(curves)
    legend(needed, 0.05)
    return figure


def tables(dataset: xr.Dataset) -> str:
    def cell(own: xr.Dataset) -> str:
        needed = float(own["samples_needed"])
        ours = f"over {dataset['n'].values[-1]}" if np.isnan(needed) else f"{needed:.0f}"
        return f"{ours} ({own['published'].item()})"

    rows = [
        [f"< {limit:.0%}", *(cell(dataset.sel(variant=name, threshold=limit)) for name in _PUBLISHED)]
        for limit in dataset["threshold"].values
    ]
    return "Samples needed: simulated (published).\n\n" + table(["excess error", *_PUBLISHED], rows)
