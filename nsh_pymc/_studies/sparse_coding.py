"""The poster's Gibbs network for sparse coding, against NUTS."""

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc import neural
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "A Gibbs network infers sparse causes under a Laplace prior (poster section 1). Its dictionary is "
    "overcomplete, with two overlapping features for each input, and the input is a sum of two features. The "
    "network agrees with NUTS on the same PyMC model. Without its lateral weights, every feature that "
    "resembles the input responds. With them, the neurons explain each other away, and neighbours are "
    "anticorrelated."
)

_INPUTS, _NEURONS = 6, 12
_CAUSES = {3: 3.0, 8: 2.0}
_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
_BATCHES = 20


def _moments(x: np.ndarray) -> list[np.ndarray]:
    """The mean, its standard error by batch means, the sd, the quantiles and the correlations."""
    flat = x.reshape(-1, _NEURONS)
    batches = np.array([batch.mean(0) for batch in np.array_split(flat, _BATCHES)])
    stderr = batches.std(0, ddof=1) / np.sqrt(_BATCHES)
    return [flat.mean(0), stderr, flat.std(0), np.quantile(flat, _QUANTILES, axis=0), np.corrcoef(flat.T)]


def run(*, seed: int, observation_sd: float, prior_scale: float, sweeps: int, nuts_draws: int) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    angle = 2 * np.pi * (np.arange(_INPUTS)[:, None] / _INPUTS - np.arange(_NEURONS) / _NEURONS)
    dictionary = np.exp(2.5 * np.cos(angle))
    dictionary /= np.linalg.norm(dictionary, axis=0)
    causes = np.array([_CAUSES.get(k, 0.0) for k in range(_NEURONS)])
    y = dictionary @ causes

    def network(features: np.ndarray, draws: int) -> np.ndarray:
        circuit = neural.SparseCoding(features, observation_sd, prior_scale)
        return circuit.sample(y, draws, chains=2, random_seed=rng)["posterior/x"].data

    with pm.Model():
        x = pm.Laplace("x", 0, prior_scale, shape=_NEURONS)
        pm.Normal("y", dictionary @ x, observation_sd, observed=y)
        options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
        reference = pm.sample(
            nuts_draws, tune=min(nuts_draws, 500), nuts_sampler="pymc", random_seed=rng, **options
        )
    gibbs = network(dictionary, sweeps)
    mean, stderr, sd, quantiles, correlation = zip(
        *map(_moments, (gibbs, reference["posterior/x"].data)), strict=True
    )
    each = ("sampler", "neuron")
    variables = {
        "dictionary": (("input", "neuron"), dictionary),
        "cause": ("neuron", causes),
        "mean": (each, np.array(mean)),
        "stderr": (each, np.array(stderr)),
        "sd": (each, np.array(sd)),
        "quantiles": (("sampler", "probability", "neuron"), np.array(quantiles)),
        "correlation": ((*each, "other"), np.array(correlation)),
        "mean_alone": ("neuron", [network(column[:, None], 500).mean() for column in dictionary.T]),
        "draws": (("draw", "neuron"), gibbs[0, :: max(1, sweeps // 800)]),
        "nuts_divergences": reference["sample_stats/diverging"].data.sum(),
    }
    return xr.Dataset(
        variables, {"sampler": ["Gibbs", "NUTS"], "probability": _QUANTILES, "neuron": range(_NEURONS)}
    )


def plot(dataset: xr.Dataset) -> Figure:
    figure, (features, agreement, response, pair) = panels(2, 2)
    image = features.imshow(dataset["dictionary"], cmap="cividis", aspect="auto")
    features.set(xlabel="neuron", ylabel="input", title="An overcomplete dictionary")
    figure.colorbar(image, label="weight")

    gibbs, nuts = (dataset.sel(sampler=name) for name in ("Gibbs", "NUTS"))
    agreement.axline((0, 0), slope=1, color=GREY, linewidth=0.6, label="equality")
    agreement.plot(
        *(d["quantiles"].values.ravel() for d in (nuts, gibbs)), label="five quantiles a neuron", **POINTS
    )
    agreement.plot(*(d["correlation"].values.ravel() for d in (nuts, gibbs)), "+", label="correlations")
    agreement.set(xlabel="NUTS", ylabel="Gibbs network", title="The same posterior")

    neuron = dataset["neuron"]
    response.bar(neuron, dataset["cause"], color="#dddddd", label="true causes")
    response.plot(neuron, dataset["mean_alone"], "s--", color=COLOURS[1], label="no lateral weights")
    response.plot(neuron, gibbs["mean"], "o-", color=COLOURS[0], label="Gibbs network")
    response.plot(neuron, nuts["mean"], "kx", label="NUTS")
    response.set(xlabel="neuron", ylabel="mean activity", title="Explaining away")

    k = min(_CAUSES)
    label = f"draws; correlation {gibbs['correlation'][k, k + 1]:.2f}"
    pair.plot(dataset["draws"][:, k], dataset["draws"][:, k + 1], ".", markersize=3, label=label)
    pair.set(xlabel=f"neuron {k}", ylabel=f"neuron {k + 1}", title="Two neighbours compete")
    for ax, headroom in ((agreement, 0.05), (response, 0.4), (pair, 0.2)):
        legend(ax, headroom)
    return figure


def tables(dataset: xr.Dataset) -> str:
    gibbs, nuts = (dataset.sel(sampler=name) for name in ("Gibbs", "NUTS"))
    gap = abs(gibbs["mean"] - nuts["mean"])
    idle = dataset["cause"] == 0
    neighbours = [np.roll(d["correlation"].values, -1, 1).diagonal().mean() for d in (gibbs, nuts)]
    rows = [
        ["largest gap between the means, in posterior sds", (gap / nuts["sd"]).max().item()],
        ["the same, in standard errors", (gap / np.hypot(gibbs["stderr"], nuts["stderr"])).max().item()],
        ["largest relative gap between the sds", abs(gibbs["sd"] / nuts["sd"] - 1).max().item()],
        ["divergences of NUTS", dataset["nuts_divergences"].item()],
        ["mean correlation of neighbours: Gibbs, NUTS", "{:.2f}, {:.2f}".format(*neighbours)],
        [
            "mean activity of absent causes: with lateral weights, without",
            f"{gibbs['mean'][idle].mean():.2f}, {dataset['mean_alone'][idle].mean():.2f}",
        ],
    ]
    return table(["Gibbs network and NUTS", "value"], rows)
