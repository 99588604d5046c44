"""Langevin, Hamiltonian and optimised circuits on an ill-conditioned Gaussian, at one level of noise."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.optimize import minimize_scalar

from nsh_pymc import theory
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table
from nsh_pymc.neural import LinearCircuit

CAPTION = (
    "Three linear circuits sample one ill-conditioned Gaussian, with the same noise in every neuron. Lines "
    "are the exact moment cost per neuron from a stationary start, and circles are simulated. Langevin "
    "dynamics diffuse slowly along the target's long axes. Momentum neurons help. Weights optimised for the "
    "budget, with the target kept as the stationary law, are far from symmetric: they turn the state "
    "quickly, as their complex eigenvalues show. This goes beyond the papers."
)

_CIRCUITS = ("Langevin", "Hamiltonian", "optimised")


def _scores(
    circuit: LinearCircuit, target: np.ndarray, n: int, chains: int, rng: np.random.Generator
) -> list[float]:
    """The exact cost, the same with cross moments, and the simulated cost with its standard error."""
    x = circuit.sample(n, chains=chains, random_seed=rng)["posterior/x"].data[..., : len(target)]
    z = x / np.sqrt(target.diagonal())
    errors = (z.mean(1) ** 2 + ((z**2).mean(1) - 1) ** 2 / 2).mean(1)
    exact = (
        theory.circuit_cost(circuit.transition, circuit.noise, target, n, cross_moments=cross).total
        for cross in (False, True)
    )
    return [*exact, errors.mean(), errors.std() / np.sqrt(chains)]


def _best_langevin(target: np.ndarray, n: int) -> float:
    """Langevin's cost if it may choose its own noise, up to the limit of stability."""

    def cost(noise: float) -> float:
        return theory.circuit_cost(LinearCircuit.langevin(noise, target).transition, noise, target, n).total

    return minimize_scalar(cost, bounds=(0.01, 1.999)).fun


def run(
    *, seed: int, dimensions: int, condition: float, noise: float, n: int, budgets: Sequence[int], chains: int
) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique([n, *budgets])
    axes = np.linalg.qr(rng.normal(size=(dimensions, dimensions))).Q
    target = axes * np.geomspace(1, condition, dimensions) @ axes.T
    langevin = LinearCircuit.langevin(noise, target)
    circuits = {
        size: [
            langevin,
            *(f(noise, target, size) for f in (LinearCircuit.hamiltonian, LinearCircuit.optimised)),
        ]
        for size in sizes
    }
    scores = np.transpose([[_scores(c, target, size, chains, rng) for c in circuits[size]] for size in sizes])
    spectra = np.full((3, 2 * dimensions), complex(np.nan, np.nan))
    for row, circuit in zip(spectra, circuits[n], strict=True):
        row[: len(circuit.transition)] = np.linalg.eigvals(circuit.transition)
    names = ("cost", "cross_moment_cost", "simulated_cost", "simulated_stderr")
    variables = {name: (("circuit", "n"), values) for name, values in zip(names, scores, strict=True)} | {
        "best_langevin_cost": ("n", [_best_langevin(target, size) for size in sizes]),
        "target_covariance": (("neuron", "source"), target),
        "optimised_weights": (("neuron", "source"), circuits[n][-1].transition),
        "eigenvalue_real": (("circuit", "mode"), spectra.real),
        "eigenvalue_imaginary": (("circuit", "mode"), spectra.imag),
    }
    return xr.Dataset(variables, {"circuit": list(_CIRCUITS), "n": sizes}, {"n": n})


def plot(dataset: xr.Dataset) -> Figure:
    figure, (cost, spectrum, weights) = panels(1, 3)
    sizes, angle = dataset["n"], np.linspace(0, 2 * np.pi, 200)
    spectrum.plot(np.cos(angle), np.sin(angle), color=GREY, linewidth=0.6)
    for name, colour, marker in zip(_CIRCUITS, COLOURS, "sx.", strict=False):
        own = dataset.sel(circuit=name)
        cost.loglog(sizes, own["cost"], color=colour, label=name)
        cost.plot(sizes, own["simulated_cost"], color=colour, **POINTS)
        points = own["eigenvalue_real"], own["eigenvalue_imaginary"]
        spectrum.plot(*points, marker, color=colour, markersize=4 + 3 * (marker == "."), label=name)
    cost.plot(
        sizes, dataset["best_langevin_cost"], "--", color=COLOURS[0], label="Langevin at its best noise"
    )
    cost.plot(sizes, 2 / sizes, ":", color=GREY, label="independent draws")
    cost.set_ylim(bottom=0.4 * dataset["cost"].min())
    cost.plot([], [], color=GREY, label="simulated", **POINTS)
    cost.set(xlabel="budget n", ylabel="moment cost", title=f"{dataset.sizes['neuron']} dimensions")
    cost.set_xticks(sizes, sizes.values)
    cost.set_xticks([], minor=True)
    legend(cost, loc="lower left")
    n = dataset.attrs["n"]
    spectrum.set(xlabel="real part", ylabel="imaginary part", title=f"Eigenvalues, n = {n}", aspect="equal")
    legend(spectrum, loc="center left", bbox_to_anchor=(1, 0.5))
    reach = abs(dataset["optimised_weights"]).max().item()
    image = weights.imshow(dataset["optimised_weights"], cmap="RdBu_r", vmin=-reach, vmax=reach)
    weights.set(xlabel="from neuron", ylabel="to neuron", title=f"Optimised weights, n = {n}")
    weights.locator_params(integer=True)
    figure.colorbar(image, label="weight")
    return figure


def tables(dataset: xr.Dataset) -> str:
    def row(own: xr.Dataset, name: str) -> list[object]:
        mine, base = own.sel(circuit=name), own.sel(circuit="Langevin")
        simulated = f"{mine['simulated_cost']:.3f} ± {mine['simulated_stderr']:.3f}"
        ratios = [(mine[v] / base[v]).item() for v in ("cost", "simulated_cost", "cross_moment_cost")]
        best = (mine["cost"] / own["best_langevin_cost"]).item()
        return [own["n"].item(), name, f"{mine['cost']:.3f}", simulated, *ratios, best]

    header = ["n", "circuit", "cost", "simulated", "over Langevin's", "the same, simulated"]
    header += ["the same, with cross moments", "over Langevin's at its best noise"]
    rows = [row(dataset.sel(n=n), name) for n in dataset["n"].values for name in _CIRCUITS]
    return (
        "Cross moments also score the products of different neurons; no circuit was tuned for them.\n\n"
        + table(header, rows)
    )
