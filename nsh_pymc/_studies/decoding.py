"""Optimal decoding weights and the error that they save (section 3.6), beside the gradient decoder."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc import neural, theory
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies import _two_choice
from nsh_pymc._studies._drawing import POINTS, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Above, the linear-Gaussian chain: the weighted average of least variance trusts its first and last "
    "draws most (thesis Figure 7). Bars are the closed form; circles are Algorithm 1 applied to the "
    "covariance of simulated chains. The weights save most when the budget is a few correlation times long; "
    "circles there are the simulated saving. Below, a neuron's spikes leave one of nine mildly skewed "
    "posteriors, a Langevin chain samples it, and a subject reports the sign of the mean that each decoder "
    "reads from the same n draws. The gradient decoder, which is not in the papers, was first fitted to each "
    "posterior in a warm-up that n does not count. Warm-up alone is the plain mean of that warm-up's draws, "
    "which already chooses well with no further draw. So the decoder owes its accuracy at small n to "
    "warm-up, and is no evidence that one draw is enough."
)


def _chains(coupling: float, n: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    circuit = neural.LinearCircuit(coupling, np.sqrt(1 - coupling**2))
    return circuit.sample(n, chains=chains, random_seed=rng)["posterior/x"].data[..., 0]


def run(
    *,
    seed: int,
    coupling: float,
    n: int,
    budgets: Sequence[int],
    chains: int,
    task_budgets: Sequence[int],
    task_step_size: float,
    task_draws: int,
) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique(budgets)
    x, couplings = _chains(coupling, n, chains, rng), np.linspace(0, 0.99, 100)
    tried = np.array([0.25, 0.5, 0.75, 0.9, 0.97])

    def saved(a: np.ndarray, size: int) -> np.ndarray:
        covariance = theory.chain_law(a, 1, size).covariance
        return 1 - theory.decoding_variance(covariance) / covariance.mean((-2, -1))

    def simulated(a: float, size: int) -> float:
        draws = _chains(a, size, chains, rng)
        return 1 - np.mean((draws @ theory.chain_weights(a, size)) ** 2) / np.mean(draws.mean(1) ** 2)

    variables = {
        "weight": (("power", "draw"), [theory.chain_weights(coupling, n, power=k) for k in (1, 2)]),
        "simulated_weight": (("power", "draw"), [theory.decoding_weights(np.cov(x.T**k)) for k in (1, 2)]),
        "saved": (("n", "coupling"), [saved(couplings, size) for size in sizes]),
        "expected_saved": (("n", "tried"), [saved(tried, size) for size in sizes]),
        "simulated_saved": (("n", "tried"), [[simulated(a, size) for a in tried] for size in sizes]),
    }
    coords = {"power": [1, 2], "draw": np.arange(1, n + 1), "n": sizes, "coupling": couplings, "tried": tried}
    task = _two_choice.run(np.unique(task_budgets), task_step_size, task_draws, rng)
    return xr.Dataset(variables, coords, {"coupling": coupling}).merge(task)


def plot(dataset: xr.Dataset) -> Figure:
    figure, axes = panels(2 if "wrong_choices" in dataset else 1, 3)  # The first release had no task.
    *bars, saving = axes[:3]
    if "wrong_choices" in dataset:
        _two_choice.draw(dataset, *axes[3:])
    titles = (f"Figure 7: weights for x, coupling {dataset.attrs['coupling']:g}", "Weights for x²")
    for ax, power, title in zip(bars, (1, 2), titles, strict=True):
        own = dataset.sel(power=power)
        ax.bar(own["draw"], own["weight"], color=COLOURS[5], label="closed form")
        ax.plot(own["draw"], own["simulated_weight"], color="black", label="simulated", **POINTS)
        ax.set(xlabel="draw", ylabel="decoding weight", title=title)
        legend(ax, 0.2)
    for n in dataset["n"].values:
        [line] = saving.plot(dataset["coupling"], 100 * dataset["saved"].loc[n], label=f"n = {n}")
        saving.plot(
            dataset["tried"], 100 * dataset["simulated_saved"].loc[n], color=line.get_color(), **POINTS
        )
    saving.set(xlabel="coupling", ylabel="squared error saved, %", title="Against equal weights")
    legend(saving, 0.05)
    return figure


def tables(dataset: xr.Dataset) -> str:
    weights = map("{:.3f} ({:.3f})".format, *(dataset[v].values[0] for v in ("simulated_weight", "weight")))
    saved = [
        [
            n,
            *map(
                "{:.1%} ({:.1%})".format,
                *(dataset[v].loc[n].values for v in ("simulated_saved", "expected_saved")),
            ),
        ]
        for n in dataset["n"].values
    ]
    return (
        f"Weights at coupling {dataset.attrs['coupling']:g}: simulated "
        "(published: 1, 1 − a, …, 1, normalised).\n\n"
        + table(["draw", *map(str, dataset["draw"].values)], [["weight", *weights]])
        + "Squared error saved against equal weights: simulated (closed form).\n\n"
        + table(["n", *(f"coupling {a:g}" for a in dataset["tried"].values)], saved)
        + (_two_choice.tables(dataset) if "wrong_choices" in dataset else "")
    )
