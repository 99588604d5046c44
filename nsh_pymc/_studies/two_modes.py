"""Samples against a Gaussian, as representations of a posterior with two modes: the poster's first table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy import integrate, special, stats

import nsh_pymc as nsh
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies import _cues
from nsh_pymc._studies._drawing import GREY, legend
from nsh_pymc._studies._text import table
from nsh_pymc.neural._population import Population

CAPTION = (
    "The poster argues that samples can represent any distribution, where a parametric code is bound to its "
    "family. Here its visual and auditory neurons fire at their mean rates for two different positions, and "
    "only one cue, the visual one with probability 0.6, comes from the source. So the posterior has a mode "
    "for each cue. The Gaussian with the right mean and sd puts its peak between them, and no amount of time "
    "mends that. Draws visit both modes, but need time: the poster's Langevin chain seldom crosses from one "
    "to the other. The tuned sampler crosses freely, because its warm-up, which n does not count, has found "
    "both. The error is the Kolmogorov distance, the largest error in the probability that the source lies "
    f"left of any point. Bars are standard errors over four chains. {_cues.FITTED}"
)

_VISUAL_SHARE, _CHAINS = 0.6, 4
_SAMPLERS = ["poster's chain", "tuned sampler", "independent draws"]
_GRID = np.linspace(-30, 30, 1201)
_SHOWN = 1000  # Draws in the figure's trace and histogram.


def _posterior(separation: float) -> tuple[pm.Model, np.ndarray]:
    """The model, and its density on `_GRID`. The cue that is not the source's has a source of its own."""
    neurons, prior, terms = _cues.population(), stats.norm.logpdf(_GRID, 0, _cues.PRIOR_SD), []
    cues = [Population(*fields) for fields in zip(*(np.split(field, 2) for field in neurons), strict=True)]
    for cue, side, share in zip(cues, (-1, 1), (_VISUAL_SHARE, 1 - _VISUAL_SHARE), strict=True):
        counts = cue.rates(np.array(side * separation / 2))
        evidence = special.logsumexp(cue.log_likelihood(_GRID, counts) + prior)
        terms.append((cue, counts, np.log(share) - evidence))

    def log_likelihoods(x: Any) -> list[Any]:
        return [cue.log_likelihood(x, counts) + offset for cue, counts, offset in terms]

    with pm.Model() as model:
        pm.Potential("spikes", pm.math.logaddexp(*log_likelihoods(pm.Normal("x", 0, _cues.PRIOR_SD))))
    return model, special.softmax(np.logaddexp(*log_likelihoods(_GRID)) + prior) / np.diff(_GRID)[0]


def _distance(levels: np.ndarray, n: int) -> np.ndarray:
    """Each chain's mean Kolmogorov distance over windows of n draws, given the exact CDF at each draw."""
    windows = np.sort(levels[:, : levels.shape[1] // n * n].reshape(len(levels), -1, n))
    return (abs(windows - (np.arange(n) + 0.5) / n).max(-1) + 0.5 / n).mean(-1)


def run(
    *, seed: int, separation: float, step_size: float, budgets: Sequence[int], windows: int
) -> xr.Dataset:
    rng, sizes, (model, density) = np.random.default_rng(seed), np.unique(budgets), _posterior(separation)
    cdf = integrate.cumulative_trapezoid(density, _GRID, initial=0)
    sampler, length = nsh.compile(model), max(int(sizes[-1]) * windows, _SHOWN)
    chain: dict[str, Any] = {"precondition": None, "step_size": step_size, "leapfrog_steps": 1}
    trees = [
        sampler.sample(length, chains=_CHAINS, cores=1, random_seed=rng, quiet=True, **own)
        for own in (chain, {"n": 10})
    ]
    draws = np.array(
        [*(tree["posterior/x"].data for tree in trees), np.interp(rng.random((_CHAINS, length)), cdf, _GRID)]
    )
    mean = np.average(_GRID, weights=density)
    gaussian = stats.norm(mean, np.average((_GRID - mean) ** 2, weights=density) ** 0.5)
    distance = [[_distance(levels, n) for n in sizes] for levels in np.interp(draws, _GRID, cdf)]
    variables = {
        "density": ("position", density),
        "gaussian_density": ("position", gaussian.pdf(_GRID)),
        "gaussian_distance": abs(gaussian.cdf(_GRID) - cdf).max(),
        "draws": (("sampler", "draw"), draws[:, 0, :_SHOWN]),
        "distance": (("sampler", "n", "chain"), distance),
        "warmup_evals": ("sampler", [*(tree["posterior"].attrs["warmup_evals"] for tree in trees), 0]),
    }
    return xr.Dataset(variables, {"position": _GRID, "sampler": _SAMPLERS, "n": sizes})


def _errors(dataset: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    return dataset["distance"].mean("chain"), dataset["distance"].std("chain", ddof=1) / np.sqrt(_CHAINS)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (trace, shape, error) = panels(1, 3)
    x, draws, (mean, stderr) = dataset["position"], dataset["draws"], _errors(dataset)
    seen = x.values[dataset["density"] > 1e-3 * dataset["density"].max()][[0, -1]] + [-1, 1]
    trace.plot(draws[1], ".", color=COLOURS[1], markersize=2, alpha=0.6, label=_SAMPLERS[1])
    trace.plot(draws[0], color=COLOURS[0], linewidth=0.7, label=_SAMPLERS[0])
    trace.set(xlabel="draw", ylabel="position of the source", title="Draws visit both modes")
    legend(trace, 0.15, ncols=2, markerscale=3)
    for own, name, colour in zip(draws[:2], _SAMPLERS, COLOURS, strict=False):
        style = {"histtype": "step", "density": True, "color": colour}
        shape.hist(own, 35, range=seen, label=f"{name}, {_SHOWN:,} draws", **style)
    shape.plot(x, dataset["density"], "k", label="exact posterior")
    shape.plot(x, dataset["gaussian_density"], "--", color=GREY, label="Gaussian of equal mean and sd")
    shape.set(xlabel="position of the source", ylabel="density", xlim=seen, title="What each represents")
    legend(shape, 0.35, loc="upper right")
    for name, marker in zip(_SAMPLERS, "os^", strict=True):
        error.errorbar(dataset["n"], mean.loc[name], stderr.loc[name], marker=marker, ms=4, label=name)
    error.axhline(dataset["gaussian_distance"], linestyle="--", color=GREY, label="Gaussian")
    error.set(xlabel="budget n (draws)", ylabel="largest error in a probability", xscale="log", yscale="log")
    error.set_yticks(ticks := [0.02, 0.05, 0.1, 0.2, 0.5], map(str, ticks))
    error.minorticks_off()
    error.set_title("Samples improve with time")
    legend(error, loc="lower left")
    return figure


def tables(dataset: xr.Dataset) -> str:
    mean, stderr = (own.values.T for own in _errors(dataset))
    rows = [
        [n, *map("{:.4f} ± {:.4f}".format, *cells)]
        for n, *cells in zip(dataset["n"].values, mean, stderr, strict=True)
    ]
    return (
        f"The largest error in a probability. The Gaussian's is {dataset['gaussian_distance']:.3f}. The "
        f"tuned sampler's warm-up took {dataset['warmup_evals'][1]:,} evaluations.\n\n"
        + table(["n", *_SAMPLERS], rows)
    )
