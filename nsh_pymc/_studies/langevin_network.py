"""The poster's Langevin network on a stream of inputs, against the exact posterior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc import neural
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, diagram, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Two neurons track a rotating state through six noisy inputs, with the corrected weights of the poster's "
    "Langevin network (section 1). Given the input and the last time step's final draw, the exact posterior "
    "is Gaussian. The network has its mean, and a variance too large by a known factor, which a Metropolis "
    "test removes. The Kalman filter errs less, as it carries a mean and its uncertainty where the network "
    "carries a draw."
)

_DYNAMICS = 0.97 * np.array([[np.cos(0.15), -np.sin(0.15)], [np.sin(0.15), np.cos(0.15)]])
_PROCESS = 0.5 * np.eye(2)
_WEIGHTS = np.array([[1, 0], [0.9, 0.4], [0.7, 0.7], [0.4, 0.9], [0, 1], [-0.5, 0.6]])
_NOISE = 1.0
_INFORMATION = _WEIGHTS.T @ _WEIGHTS / _NOISE**2
_PRECISION = _INFORMATION + np.linalg.inv(_PROCESS)
_SHOWN = 80


def _kalman(y: np.ndarray) -> np.ndarray:
    mean, covariance, means = np.zeros(2), np.zeros((2, 2)), []
    for row in y:
        prior = np.linalg.inv(_DYNAMICS @ covariance @ _DYNAMICS.T + _PROCESS)
        covariance = np.linalg.inv(prior + _INFORMATION)
        means.append(mean := covariance @ (prior @ _DYNAMICS @ mean + row @ _WEIGHTS / _NOISE**2))
    return np.array(means)


def _departures(y: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Each time step's last draw less its exact posterior mean, in sds along the posterior's axes."""
    drive = y[1:] @ _WEIGHTS / _NOISE**2 + last[:-1] @ np.linalg.solve(_PROCESS, _DYNAMICS).T
    spectrum, axes = np.linalg.eigh(_PRECISION)
    return (last[1:] - drive @ np.linalg.inv(_PRECISION)) @ axes * np.sqrt(spectrum)


def run(*, seed: int, steps: int, n: int, step_sizes: Sequence[float]) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique(step_sizes)
    world = neural.LinearCircuit(_DYNAMICS, np.linalg.cholesky(_PROCESS))
    state = world.sample(steps, chains=1, start=0, random_seed=rng)["posterior/x"].data[0]
    y = state @ _WEIGHTS.T + rng.normal(0, _NOISE, (steps, len(_WEIGHTS)))
    circuits = [neural.LangevinCircuit(_WEIGHTS, _NOISE, _DYNAMICS, _PROCESS, size) for size in sizes]

    def draws(circuit: neural.LangevinCircuit, exact: bool) -> np.ndarray:
        return circuit.run(y, n, exact=exact, chains=1, random_seed=rng)["posterior/x"].data[0]

    def scores(x: np.ndarray) -> list[float]:
        z = _departures(y, x[-1])
        return [z.mean(), z.var(0).mean(), np.sqrt(np.mean((x.mean(0) - state) ** 2))]

    results = np.transpose(
        [[scores(draws(c, exact)) for c in circuits] for exact in (False, True)], (2, 0, 1)
    )
    middle, kalman = circuits[len(sizes) // 2], _kalman(y)
    inflation = 1 / (1 - sizes[:, None] ** 2 * np.linalg.eigvalsh(_PRECISION) / 4)
    grid = ("variant", "step_size")
    variables = {
        "mean_error": (grid, results[0]),
        "variance_ratio": (grid, results[1]),
        "rmse": (grid, results[2]),
        "predicted_variance_ratio": ("step_size", inflation.mean(1)),
        "kalman_rmse": np.sqrt(np.mean((kalman - state) ** 2)),
        "state": (("time", "neuron"), state[:_SHOWN]),
        "kalman_mean": (("time", "neuron"), kalman[:_SHOWN]),
        "draws": (("draw", "time", "neuron"), draws(middle, False)[:, :_SHOWN]),
        "feedforward": (("neuron", "input"), middle.feedforward),
        "recurrent": (("neuron", "source"), middle.recurrent),
        "adaptation": (("neuron", "source"), middle.adaptation),
    }
    coords = {"variant": ["network", "with Metropolis test"], "step_size": sizes}
    return xr.Dataset(variables, coords, {"step_size": sizes[len(sizes) // 2], "n": n})


def plot(dataset: xr.Dataset) -> Figure:
    figure, (wiring, stream, spread, error) = panels(2, 2)
    nodes = {
        "input y": (0.17, 0.85, 2),
        "last step's x": (0.83, 0.85, 2),
        "feed-forward\n(ε²/2) Wᵀ/σ²": (0.17, 0.55, 0),
        "adaptation\n(ε²/2) Σ⁻¹Λ": (0.83, 0.55, 0),
        "neurons x\n+ noise ε": (0.5, 0.4, 1),
        "recurrent\n−(ε²/2) (WᵀW/σ² + Σ⁻¹)": (0.5, 0.08, 0),
    }
    y, before, forward, adaptation, x, recurrent = nodes
    arrows = [
        (y, forward),
        (before, adaptation),
        (forward, x),
        (adaptation, x),
        (x, recurrent),
        (recurrent, x),
    ]
    diagram(wiring, nodes, arrows, "round")
    wiring.set_title("The network")

    first, time = dataset.isel(neuron=0), np.arange(dataset.sizes["time"])
    band = first["draws"].quantile([0.05, 0.95], "draw").values
    stream.fill_between(time, *band, color=COLOURS[5], alpha=0.6, linewidth=0, label="90% of the draws")
    stream.plot(first["kalman_mean"], color=COLOURS[1], linewidth=1, label="Kalman filter")
    stream.plot(first["state"], "k.", markersize=3, label="true state")
    stream.set(
        xlabel="time step", ylabel="first neuron", title=f"A stream, ε = {dataset.attrs['step_size']:g}"
    )

    sizes = dataset["step_size"]
    spread.plot(sizes, dataset["predicted_variance_ratio"], color=COLOURS[0], label="1 / (1 − ε²/4v)")
    spread.axhline(1, color=GREY, linestyle=":", label="exact posterior")
    for variant, colour in zip(dataset["variant"].values, COLOURS, strict=False):
        spread.plot(sizes, dataset["variance_ratio"].loc[variant], color=colour, label=variant, **POINTS)
        error.plot(sizes, dataset["rmse"].loc[variant], "o-", color=colour, label=variant)
    error.axhline(dataset["kalman_rmse"].item(), color=GREY, linestyle=":", label="Kalman filter")
    spread.set(xlabel="step size ε", ylabel="variance / posterior variance v", title="The draws' spread")
    error.set(xlabel="step size ε", ylabel="RMS error", title=f"The mean of {dataset.attrs['n']} draws")
    for ax, headroom in ((stream, 0.3), (spread, 0.05), (error, 0.35)):
        legend(ax, headroom)
    return figure


def tables(dataset: xr.Dataset) -> str:
    rows = []
    for size in dataset["step_size"].values:
        own = dataset.sel(step_size=size)
        network, adjusted = own["variance_ratio"].values
        spread = f"{network:.3f} ({own['predicted_variance_ratio']:.3f})"
        error = f"{own['rmse'].values[0]:.3f} ({own['kalman_rmse']:.3f})"
        rows.append([size, f"{own['mean_error'].values[0]:z.3f} (0)", spread, f"{adjusted:.3f} (1)", error])
    header = ["ε", "error of the mean, sds", "variance ratio", "with Metropolis test", "RMS error (Kalman)"]
    return "The network against the exact posterior: simulated (predicted).\n\n" + table(header, rows)
