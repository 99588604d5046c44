"""The joint KL cost against the moment cost (sections 3.3 to 3.5, Appendix B)."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

import nsh_pymc as nsh
from nsh_pymc import theory
from nsh_pymc._diagnostics.cost import window_cost
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Two costs for n draws of a standard Gaussian at fixed noise. Beyond a few draws the joint KL decouples "
    "the chain (thesis Figure 5), so its law stays too narrow however large n is. The moment cost trades "
    "bias against variance, and its best coupling tends to the one that makes the target stationary. The "
    "thesis keeps the coupling positive; a negative one costs less. Lines are closed forms. Circles come "
    "from the unadjusted linear-Gaussian sampler on a PyMC model, which tunes itself unless the coupling "
    "must be positive."
)

_RULES = ("moments, coupling ≥ 0", "moments, any coupling", "joint KL", "moments, free noise")
_FIGURE_5 = (0.0, 0.2)
_SETTLING = 500


def _closed_forms(noise: float, n: int, largest: int) -> xr.Dataset:
    a = xr.DataArray(np.linspace(-0.95, 0.95, 191), dims="coupling")
    sizes = xr.DataArray(np.unique(np.geomspace(1, largest, 50).round().astype(int)), dims="n")
    cost, free = theory.moment_cost(a, noise, 1, n), theory.optimal_chain(1, sizes)
    couplings = [
        theory.optimal_coupling(noise, 1, sizes),
        theory.optimal_coupling(noise, 1, sizes, bounds=(-1, 1)),
        theory.optimal_coupling(noise, 1, sizes, objective="kl"),
        free.coupling,
    ]
    best = xr.concat(couplings, "rule")
    noises = xr.concat([xr.full_like(free.noise, noise)] * 3 + [free.noise], "rule")
    weights = xr.DataArray([1, 0.5], dims="moment")
    variables = {
        "bias": cost.bias**2 @ weights,
        "variance": cost.variance @ weights,
        "kl": theory.joint_kl(a, noise, 1, n),
        "best_coupling": best,
        "best_cost": theory.moment_cost(best, noises, 1, sizes).total,
        "best_variance": theory.stationary_variance(best, noises),
        "limit": theory.optimal_coupling(noise, 1, np.inf),
        # One step's KL depends on the draw before only through its mean square, which Figure 5 takes as 1.
        "step_kl": ("ellipse", theory.joint_kl(np.array(_FIGURE_5), noise, 1, 1, start=1)),
    }
    return xr.Dataset(
        variables, {"coupling": a, "n": sizes, "rule": list(_RULES), "ellipse": list(_FIGURE_5)}
    )


def _simulated_kl(x: np.ndarray, a: float, noise: float, n: int) -> float:
    """The mean of log Q - log P over the chain's own draws."""

    def log_normal(values: np.ndarray, variance: float) -> float:
        return -np.mean(values**2) / (2 * variance) - np.log(variance) / 2

    first = log_normal(x, theory.stationary_variance(a, noise))
    return first + (n - 1) * log_normal(x[:, 1:] - a * x[:, :-1], noise**2) - n * log_normal(x, 1)


def run(*, seed: int, noise: float, n: int, budgets: Sequence[int], windows: int) -> xr.Dataset:
    rng, sizes = np.random.default_rng(seed), np.unique(budgets)
    with pm.Model() as model:
        pm.Normal("x")
    sampler = nsh.compile(model)

    def sample(size: int, **settings: Any) -> tuple[np.ndarray, float]:
        options: Any = {"exact": False, "precondition": None, "chains": 1, "cores": 1, "progressbar": False}
        with warnings.catch_warnings(action="ignore", category=nsh.SamplingWarning):  # Bias is the subject.
            tree = sampler.sample(
                _SETTLING + size * windows,
                n=size,
                method="linear_gaussian",
                random_seed=rng,
                **options,
                **settings,
            )
        return tree["posterior/x"].data[:, _SETTLING:], tree["sample_stats/coupling"].data[0, 0]

    def cost(x: np.ndarray, size: int) -> list[float]:
        return [np.asarray(part).item() for part in window_cost(x[..., None], size)]

    def tuned(size: int) -> list[list[float]]:
        positive = {"noise": noise, "coupling": theory.optimal_coupling(noise, 1, size)}
        rules: list[Any] = [positive, {"noise": noise}, {"noise": noise, "objective": "kl"}, {}]
        return [[a, sum(cost(x, size)), np.mean(x**2)] for x, a in (sample(size, **rule) for rule in rules)]

    tried = np.linspace(-0.9, 0.9, 13)
    chains = (sample(n, coupling=a, noise=noise, tune=0) for a in tried)
    fixed = np.transpose([[*cost(x, n), _simulated_kl(x, a, noise, n)] for x, a in chains])
    dataset = _closed_forms(noise, n, sizes[-1]).assign_coords(tried=tried, budget=sizes)
    for name, values in zip(("bias", "variance", "kl"), fixed, strict=True):
        dataset[f"simulated_{name}"] = "tried", values
    for name, values in zip(
        ("coupling", "cost", "variance"), np.transpose([tuned(s) for s in sizes]), strict=True
    ):
        dataset[f"tuned_{name}"] = ("rule", "budget"), values
    return dataset.assign_attrs(noise=noise, n=n)


def _plot_ellipses(ax: Any, dataset: xr.Dataset) -> None:
    angle = np.linspace(0, 2 * np.pi, 200)
    before, fresh = np.cos(angle), np.sin(angle)
    ax.plot(before, fresh, label="target, P")
    for a, kl, style in zip(dataset["ellipse"].values, dataset["step_kl"].values, ("-", "--"), strict=True):
        label = f"chain, Q: coupling {a:g}, KL {kl:.3f}"
        ax.plot(before, a * before + dataset.attrs["noise"] * fresh, style, color=COLOURS[1], label=label)
    ax.set(
        xlabel="previous draw", ylabel="draw", title="Figure 5: one-sd ellipses", xlim=(-2, 2), aspect="equal"
    )
    legend(ax, 0.35)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (ellipses, kl, trade, coupling, width, cost) = panels(2, 3)
    _plot_ellipses(ellipses, dataset)
    d, n = dataset, dataset.attrs["n"]
    kl.plot(d["coupling"], d["kl"], label="closed form")
    kl.plot(d["tried"], d["simulated_kl"], color=COLOURS[0], label="sampler", **POINTS)
    kl.set(xlabel="coupling", ylabel="joint KL, nats", title=f"The KL cost at n = {n}")
    parts = {"bias²": ["bias"], "variance": ["variance"], "total": ["bias", "variance"]}
    for label, names in parts.items():
        [line] = trade.plot(d["coupling"], sum(d[name] for name in names), label=label)
        trade.plot(
            d["tried"], sum(d[f"simulated_{name}"] for name in names), color=line.get_color(), **POINTS
        )
    trade.plot([], [], color=GREY, label="sampler", **POINTS)
    trade.set(xlabel="coupling", ylabel="moment cost", title=f"The moment cost at n = {n}")
    trade.set_ylim(0, 1.8 * (d["bias"] + d["variance"]).median())

    for ax, name in ((coupling, "coupling"), (width, "variance"), (cost, "cost")):
        for rule, colour in zip(_RULES, COLOURS, strict=False):
            line, points = d[f"best_{name}"].loc[rule], d[f"tuned_{name}"].loc[rule]
            ax.semilogx(d["n"], line, color=colour, label=rule)
            ax.plot(d["budget"], points, color=colour, **POINTS)
    coupling.axhline(d["limit"].item(), color=GREY, linestyle=":", label="limits as n → ∞")
    coupling.axhline(-d["limit"].item(), color=GREY, linestyle=":")
    width.axhline(1, color=GREY, linestyle=":", label="target")
    cost.loglog(d["n"], theory.independent_cost(1, d["n"]), ":", color=GREY, label="independent draws")
    coupling.set(xlabel="budget n", ylabel="best coupling", title="What each cost chooses")
    width.set(xlabel="budget n", ylabel="stationary variance", title="The law that results")
    cost.set(xlabel="budget n", ylabel="moment cost", title="The error that results")
    for ax in (kl, trade):
        ax.set_xticks([-1, -0.5, 0, 0.5, 1])
        legend(ax, loc="upper center")
    for ax in (coupling, width):
        legend(ax, 0.3, ncols=2)
    legend(cost, loc="lower left")
    return figure


def tables(dataset: xr.Dataset) -> str:
    noise, sizes = dataset.attrs["noise"], dataset["budget"].values
    best = theory.optimal_coupling(noise, 1, sizes)
    appendix = theory.moment_cost(best, noise, 1, sizes).total
    rows = []
    for size, expected in zip(sizes, appendix, strict=True):
        a, cost = (dataset[name].sel(budget=size).values for name in ("tuned_coupling", "tuned_cost"))
        pairs = [f"{a[i]:z.3f}, {cost[i]:.3g}" for i in range(len(_RULES))]
        rows.append([size, f"{pairs[0]} ({expected:.3g})", *pairs[1:], 2 / size])
    zero, coupled = dataset["step_kl"].values
    claims = [
        ["Figure 5: KL of one step at couplings 0 and 0.2", f"{zero:.3f}, {coupled:.3f} (smaller at 0)"],
        [
            "coupling of least KL, from a fixed start",
            f"{theory.optimal_coupling(noise, 1, 10, start=1, objective='kl'):.3f} (0)",
        ],
        [
            "stationary variance of least moment cost, n → ∞",
            f"{theory.stationary_variance(dataset['limit'].item(), noise):.3f} (1)",
        ],
    ]
    return (
        table([f"noise {noise:.3g}", "ours (published)"], claims)
        + "The sampler's coupling and its measured moment cost (published: Appendix B's formula).\n\n"
        + table(["n", *_RULES, "independent draws"], rows)
    )
