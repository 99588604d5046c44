"""Draws docs/tuning.png from the closed forms. Run it as `uv run python docs/pictures.py`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from nsh_pymc import theory
from nsh_pymc._figures import COLOURS, panels

BUDGET = 10
GREY = "#666666"


def relative_cost(coupling: np.ndarray | float, sd: np.ndarray | float, n: int) -> np.ndarray:
    """Of a chain whose draws have this `sd`, on a standard Gaussian. Independent draws cost 2 / n."""
    return np.asarray(theory.moment_cost(coupling, sd * np.sqrt(1 - coupling**2), 1, n).total) * n / 2


def windows(ax: Axes) -> None:
    """Two exact chains that start at the same point and get the same random numbers."""
    shocks = np.random.default_rng(4).normal(size=BUDGET)
    for coupling, colour, marker in (0.9, COLOURS[1], "s"), (-0.3, COLOURS[0], "o"):
        z = [1.2]
        for shock in shocks[1:]:
            z.append(coupling * z[-1] + np.sqrt(1 - coupling**2) * shock)
        label = f"coupling {coupling}: average {np.mean(z):.2f}".replace("-", "−")
        ax.plot(np.arange(1, BUDGET + 1), z, marker=marker, markersize=4, color=colour, label=label)
    ax.axhline(0, color=GREY, linestyle=":", label="posterior mean")
    ax.set(title="A. Ten draws from two exact chains", xlabel="draw", ylabel="z, in posterior sds")
    ax.set(ylim=(-3.6, 2.6))
    ax.legend(loc="lower left", frameon=False)


def couplings(ax: Axes) -> None:
    coupling = np.linspace(-0.85, 0.55, 281)
    for n, colour, style in (2, COLOURS[2], "--"), (BUDGET, COLOURS[0], "-"), (1000, COLOURS[3], "-."):
        cost = relative_cost(coupling, 1.0, n)
        ax.plot(coupling, cost, style, color=colour, label=f"n = {n:,}")
        ax.plot(coupling[cost.argmin()], cost.min(), "o", color=colour)
    ax.set(title="B. The best coupling is negative", xlabel="coupling of an exact chain", ylim=(0.6, 2))


def widths(ax: Axes) -> None:
    sd, coupling = np.linspace(0.55, 1.15, 241), np.linspace(-0.999, 0, 1000)[:, None]
    for n, colour, style in (5, COLOURS[4], "--"), (BUDGET, COLOURS[0], "-"), (1000, COLOURS[3], "-."):
        cost = relative_cost(coupling, sd, n).min(0)
        ax.plot(sd, cost, style, color=colour, label=f"n = {n:,}")
        ax.plot(sd[cost.argmin()], cost.min(), "o", color=colour)
    ax.set(title="C. Few draws favour a narrow chain", xlabel="sd of the chain / sd of the posterior")
    ax.set(ylim=(0.4, 2))


if __name__ == "__main__":
    figure, axes = panels(1, 3)
    figure.set_size_inches(11.5, 3.6)
    for draw, ax in zip((windows, couplings, widths), axes, strict=True):
        draw(ax)
    for ax in axes[1:]:
        ax.axhline(1, color=GREY, linestyle=":", label="independent")
        ax.set(ylabel="cost / cost of independent draws")
    axes[1].legend(loc="upper center", frameon=False)
    axes[2].legend(loc="upper left", frameon=False)
    figure.savefig(Path(__file__).with_name("tuning.png"), dpi=100)
