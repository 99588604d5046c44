"""Ising models and Hopfield memory (Appendix D)."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from nsh_pymc import neural
from nsh_pymc._figures import panels
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "Gibbs sampling of spins (thesis Appendix D). A spin glass visits each state as often as enumeration "
    "says, and the antiferromagnetic chain has the exact correlations (−tanh β)^distance. A Hopfield network "
    "recalls a stored pattern from a corrupted cue, until its memory collapses near 0.14 patterns per "
    "neuron. The collapse sharpens, and moves down towards that load, as the network grows."
)

_BETAS = np.array([0.4, 1.0])
_DISTANCES = np.arange(1, 9)
_LOADS = np.array([0.05, 0.1, 0.12, 0.14, 0.15, 0.16, 0.18, 0.2, 0.25])
_CAPACITY = 0.14
_GLASS, _CHAIN, _SIDE = 8, 50, 20  # spins; the last is the side of a square picture


def _corrupted(pattern: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.permutation(len(pattern)) < share * len(pattern), -pattern, pattern)


def _overlaps(size: int, load: float, cues: int, corruption: float, rng: np.random.Generator) -> list[float]:
    patterns = rng.choice([-1, 1], (round(load * size), size))
    memory, found = neural.Hopfield(patterns), []
    for pattern in patterns[np.arange(cues) % len(patterns)]:
        tree = memory.sample(
            1, tune=60, chains=1, start=_corrupted(pattern, corruption, rng), random_seed=rng
        )
        found.append(tree["posterior/spins"].data[0, 0] @ pattern / size)
    return found


def _pictures(rng: np.random.Generator) -> np.ndarray:
    """A ring that is stored among random patterns, a cue with 30% of it flipped, and what is recalled."""
    radius = np.hypot(*(np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2)).ravel()
    ring = np.where((radius > 4) & (radius < 9), 1, -1)
    cue = _corrupted(ring, 0.3, rng)
    memory = neural.Hopfield([ring, *rng.choice([-1, 1], (15, ring.size))])
    recalled = memory.recall(cue, random_seed=rng)["posterior/spins"].data[0, -1]
    return np.reshape([ring, cue, recalled], (3, _SIDE, _SIDE))


def run(*, seed: int, sweeps: int, sizes: Sequence[int], cues: int, corruption: float) -> xr.Dataset:
    rng, neurons = np.random.default_rng(seed), np.unique(sizes)
    glass = neural.Ising(np.triu(rng.normal(size=(_GLASS, _GLASS)), 1) / np.sqrt(_GLASS))
    visited = (glass.sample(sweeps, random_seed=rng)["posterior/spins"].data > 0) @ 2 ** np.arange(_GLASS)
    correlations = []
    for beta in _BETAS:
        chain = neural.Ising(np.eye(_CHAIN, k=1), beta)
        s = chain.sample(sweeps, chains=1, random_seed=rng)["posterior/spins"].data
        correlations.append([(s[..., k:] * s[..., :-k]).mean() for k in _DISTANCES])
    overlaps = [[_overlaps(size, load, cues, corruption, rng) for load in _LOADS] for size in neurons]
    variables = {
        "probability": glass.enumerate()["probability"],
        "frequency": ("state", np.bincount(visited.ravel(), minlength=2**_GLASS) / visited.size),
        "correlation": (("beta", "distance"), correlations),
        "exact_correlation": (("beta", "distance"), (-np.tanh(_BETAS[:, None])) ** _DISTANCES),
        "picture": (("stage", "row", "column"), _pictures(rng)),
        "overlap": (("neurons", "load", "cue"), overlaps),
    }
    coords = {"beta": _BETAS, "distance": _DISTANCES, "neurons": neurons, "load": _LOADS}
    return xr.Dataset(variables, {**coords, "stage": ["stored", "cue", "recalled"]})


def plot(dataset: xr.Dataset) -> Figure:
    figure, (glass, chain, recall, capacity) = panels(2, 2)
    span = np.sort(dataset["probability"].values)[[0, -1]]
    glass.loglog(span, span, color=GREY, linewidth=0.6, label="equality")
    glass.plot(dataset["probability"], dataset["frequency"], ".", label="one state")
    glass.set(
        xlabel="probability, by enumeration", ylabel="share of draws", title=f"A glass of {_GLASS} spins"
    )
    for beta in dataset["beta"].values:
        [line] = chain.plot(
            dataset["distance"], dataset["exact_correlation"].loc[beta], label=f"β = {beta:g}, exact"
        )
        chain.plot(dataset["distance"], dataset["correlation"].loc[beta], color=line.get_color(), **POINTS)
    chain.plot([], [], color=GREY, label="sampled", **POINTS)
    chain.set(xlabel="distance", ylabel="correlation", title="The antiferromagnetic chain")

    framed = np.pad(dataset["picture"].values.astype(float), [(0, 0), (0, 0), (1, 1)], constant_values=np.nan)
    strip = np.hstack(list(framed))
    recall.imshow(strip, cmap="cividis")
    recall.set_xticks((_SIDE + 2) * (np.arange(3) + 0.5) - 0.5, dataset["stage"].values)
    recall.set(yticks=[], title="Recall: one neuron a pixel, yellow if firing", frame_on=False)
    for size in dataset["neurons"].values:
        capacity.plot(
            dataset["load"], dataset["overlap"].loc[size].mean("cue"), "o-", label=f"{size} neurons"
        )
    capacity.axvline(_CAPACITY, color=GREY, linestyle=":", label=f"load {_CAPACITY}")
    capacity.set(
        xlabel="patterns per neuron", ylabel="overlap with the memory", title="Capacity", ylim=(0, 1.05)
    )
    capacity.set_xticks(np.arange(1, 6) / 20)
    legend(glass)
    legend(chain, 0.3, loc="upper right")
    legend(capacity, loc="lower left")
    return figure


def tables(dataset: xr.Dataset) -> str:
    stored, cue, recalled = dataset["picture"].values
    rows = [
        [
            "glass: total variation from enumeration",
            abs(dataset["frequency"] - dataset["probability"]).sum().item() / 2,
        ],
        [
            "chain: largest error of a correlation",
            abs(dataset["correlation"] - dataset["exact_correlation"]).max().item(),
        ],
        [
            "picture: wrong neurons in the cue, and after recall",
            f"{(cue != stored).sum()}, {(recalled != stored).sum()}",
        ],
    ]
    overlap = dataset["overlap"].mean("cue")
    recall = [[size, *(f"{m:.2f}" for m in overlap.loc[size].values)] for size in dataset["neurons"].values]
    return (
        table(["check", "value"], rows) + "Mean overlap of recall with the memory, by patterns per neuron. "
        f"Large networks fail near {_CAPACITY}.\n\n"
        + table(["neurons", *(f"{load:g}" for load in dataset["load"].values)], recall)
    )
