"""A firing rate as samples of a distribution: the thesis's Figures 1 to 4."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from nsh_pymc import neural, theory
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, diagram, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "A firing rate that follows the linear-Gaussian chain encodes a distribution (thesis Figure 1). At fixed "
    "noise, a stronger coupling widens the stationary law towards the target (Figure 4), but makes "
    "successive draws more alike. Figures 2 and 3 are diagrams: the world x gives an observation y, from "
    "which the brain forms one guess z, or n of them. Lines are closed forms and circles are simulated."
)


def _normal(x: Any, variance: Any) -> Any:
    return np.exp(-(x**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def run(*, seed: int, noise: float, couplings: Sequence[float], trace_length: int, draws: int) -> xr.Dataset:
    rng, a = np.random.default_rng(seed), np.unique(couplings)
    circuit = neural.LinearCircuit(np.diag(a), noise)
    x = circuit.sample(max(draws, trace_length), chains=1, random_seed=rng)["posterior/x"].data[0].T
    variance, lags = theory.stationary_variance(a, noise), np.arange(16)
    edges = np.linspace(-3.5, 3.5, 141) * max(1, np.sqrt(variance.max()))
    trace = x[-1, :trace_length]
    lagged = [(x[:, lag:] * x[:, : x.shape[1] - lag]).mean(1) for lag in lags]
    variables = {
        "trace": ("step", trace),
        "trace_density": ("rate", np.histogram(trace, edges, density=True)[0]),
        "density": (("coupling", "rate"), [np.histogram(row, edges, density=True)[0] for row in x]),
        "autocovariance": (("coupling", "lag"), theory.chain_law(a, noise, len(lags)).covariance[:, 0]),
        "simulated_autocovariance": (("lag", "coupling"), lagged),
    }
    return xr.Dataset(variables, {"coupling": a, "lag": lags, "rate": (edges[1:] + edges[:-1]) / 2})


def _plot_model(ax: Any, guesses: Sequence[str], title: str) -> None:
    """Two time steps of the world, with a guess for each of the superscripts `guesses`."""
    nodes: dict[str, tuple[float, float, int]] = {}
    arrows, chain = [("$x_1$", "$x_2$")], []
    for t, centre in ((1, 0.26), (2, 0.74)):
        nodes |= {f"$x_{t}$": (centre, 0.88, 0), f"$y_{t}$": (centre, 0.55, 2)}
        arrows.append((f"$x_{t}$", f"$y_{t}$"))
        for i, guess in enumerate(guesses):
            chain.append(f"$z_{t}^{{{guess}}}$")
            nodes[chain[-1]] = (centre + 0.16 * (i - (len(guesses) - 1) / 2), 0.2, 1)
            arrows.append((f"$y_{t}$", chain[-1]))
    diagram(ax, nodes, [*arrows, *pairwise(chain)], "circle")
    ax.text(0.5, 0, "x: world     y: observation     z: draw", ha="center", fontsize=9)
    ax.set_title(title)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (trace, encoded, laws, one, many, memory) = panels(2, 3)
    rate, variance = dataset["rate"], dataset["autocovariance"].sel(lag=0)
    trace.plot(dataset["trace"], linewidth=0.6, label=f"coupling {dataset['coupling'].values[-1]:g}")
    trace.set(xlabel="time step", ylabel="firing rate, rescaled", title="Figure 1: a firing rate")
    coarse = dataset[["trace_density"]].coarsen(rate=5).mean()
    width = np.diff(coarse["rate"])[0]
    encoded.bar(coarse["rate"], coarse["trace_density"], width, color="#cccccc", label="the trace, binned")
    encoded.plot(rate, gaussian_filter1d(dataset["trace_density"], 6), color=COLOURS[0], label="smoothed")
    encoded.plot(rate, _normal(rate, variance[-1]), "--", color=COLOURS[1], label="stationary law")
    encoded.set(xlabel="firing rate, rescaled", ylabel="density", title="Figure 1: what it encodes")

    laws.fill_between(rate, _normal(rate, 1), color="#dddddd", label="target")
    for a, own in dataset.groupby("coupling"):
        own = own.squeeze("coupling")
        [line] = laws.plot(rate, _normal(rate, own["autocovariance"][0]), label=f"coupling {a:g}")
        laws.plot(rate[::5], own["density"][::5], color=line.get_color(), **POINTS)
        memory.plot(own["lag"], own["autocovariance"], color=line.get_color(), label=f"coupling {a:g}")
        memory.plot(own["lag"], own["simulated_autocovariance"], color=line.get_color(), **POINTS)
    laws.set(xlabel="firing rate, rescaled", ylabel="density", title="Figure 4: stationary law and target")
    memory.axhline(1, color=GREY, linestyle=":", label="target's variance")
    memory.set(xlabel="lag", ylabel="autocovariance", title="The price of a wider law")
    _plot_model(one, [""], "Figure 2: one draw per observation")
    _plot_model(many, ["1", "2", "n"], "Figure 3: n draws per observation")
    for ax, headroom in ((trace, 0.1), (encoded, 0.25), (laws, 0), (memory, 0.45)):
        legend(ax, headroom)
    return figure


def tables(dataset: xr.Dataset) -> str:
    ours, published = (dataset[name] for name in ("simulated_autocovariance", "autocovariance"))
    rows = [
        [a, *(f"{ours.loc[lag, a]:z.3f} ({published.loc[a, lag]:.3f})" for lag in (0, 1))]
        for a in dataset["coupling"].values
    ]
    header = ["coupling", "stationary variance", "lag-1 autocovariance"]
    return "Simulated (published: Eqs. 2.2 and 3.16). The target's variance is 1.\n\n" + table(header, rows)
