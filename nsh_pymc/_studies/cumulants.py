"""The cumulant expansion of the KL divergence against its exact value (Appendix C)."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import special

from nsh_pymc import theory
from nsh_pymc._figures import COLOURS, panels
from nsh_pymc._studies._drawing import GREY, POINTS, legend
from nsh_pymc._studies._text import table

CAPTION = (
    "The KL divergence from a standard Gaussian q to a nearby p, by quadrature and by the expansion in "
    "cumulant gaps (thesis Eq. 3.10). The expansion is exact for a shift and holds to leading order "
    "otherwise. Adding Poisson noise makes every gap equal, which attains the bound: (e − 1)/2 times the "
    "squared gap, where the thesis prints e/2."
)

_X = np.linspace(-14, 14, 2801)
_FAMILIES = ("shift", "variance", "skew-normal", "Poisson")
_SHOWN = {"gap": 0.3, "method": "nearest"}


def _log_normal(x: Any, variance: float = 1.0) -> Any:
    return -(x**2) / (2 * variance) - np.log(2 * np.pi * variance) / 2


def _log_density(family: str, gap: float) -> np.ndarray:
    """The member of a family whose first cumulant to differ from a standard Gaussian's does so by `gap`."""
    if family == "shift":
        return _log_normal(_X - gap)
    if family == "variance":
        return _log_normal(_X, 1 + gap)
    if family == "Poisson":
        k = np.arange(20)[:, None]
        return special.logsumexp(_log_normal(_X - k) + k * np.log(gap) - gap - special.gammaln(k + 1), axis=0)
    shift = np.cbrt(2 * gap / (4 - np.pi))  # the mean over the sd, before standardising
    scale = np.hypot(1, shift)
    z, delta = (_X + shift) / scale, np.sqrt(np.pi / 2) * shift / scale
    return np.log(2 / scale) + _log_normal(z) + special.log_ndtr(z * delta / np.sqrt(1 - delta**2))


def run(*, seed: int, order: int, points: int) -> xr.Dataset:
    sizes, powers = np.geomspace(1e-3, 0.5, points), _X[:, None] ** np.arange(1, order + 1)
    log_p = np.array([[_log_density(family, gap) for gap in sizes] for family in _FAMILIES])
    log_q, step = _log_normal(_X), _X[1] - _X[0]
    of_p, of_q = (theory.cumulants(np.exp(log) @ powers * step) for log in (log_p, log_q))
    gaps, grid = of_p - of_q, ("family", "gap")
    shown = slice(1000, 1801, 5)
    variables = {
        "cumulant_gaps": ((*grid, "k"), gaps),
        "exact_kl": (grid, (log_q - log_p) @ np.exp(log_q) * step),
        "expansion": (grid, theory.cumulant_kl(gaps)),
        "bound": ("gap", theory.cumulant_kl_bound(sizes)),
        "density": ((*grid, "x"), np.exp(log_p[..., shown])),
        "gram_charlier": ((*grid, "x"), theory.gram_charlier(_X[shown], gaps[..., None, :4])),
    }
    coords = {"family": list(_FAMILIES), "gap": sizes, "k": np.arange(1, order + 1), "x": _X[shown]}
    return xr.Dataset(variables, coords)


def plot(dataset: xr.Dataset) -> Figure:
    figure, (size, ratio, density, bound) = panels(2, 2)
    gap = dataset["gap"]
    for family, colour in zip(_FAMILIES, COLOURS, strict=False):
        own = dataset.sel(family=family)
        size.loglog(gap, own["expansion"], color=colour, label=family)
        size.loglog(gap, own["exact_kl"], color=colour, **POINTS)
        ratio.loglog(gap, own["expansion"] / own["exact_kl"], color=colour, label=family)
    size.set(xlabel="leading cumulant gap", ylabel="KL, nats", title="Expansion (lines) and exact (circles)")
    ratio.set(xlabel="leading cumulant gap", ylabel="expansion / exact", title="The expansion's error")
    ratio.set(yscale="linear", ylim=(0.9, 2))

    skewed = dataset.sel(family="skew-normal").sel(**_SHOWN)  # type: ignore[arg-type]
    x = skewed["x"]
    density.plot(x, np.exp(_log_normal(x)), ":", color=GREY, label="Gaussian q")
    density.plot(x, skewed["density"], label=f"skew-normal p, skewness {skewed['gap']:.2f}")
    density.plot(x, skewed["gram_charlier"], "--", label="Gram–Charlier series")
    density.set(xlabel="x", ylabel="density", title="Eq. C.3: p from q and the gaps")

    bound.axhline(np.e / 2, color=GREY, linestyle=":", label="published bound, e/2")
    bound.semilogx(gap, dataset["bound"] / gap**2, label="corrected bound, (e − 1)/2")
    bound.semilogx(gap, dataset["exact_kl"].loc["Poisson"] / gap**2, label="Gaussian + Poisson", **POINTS)
    bound.set(xlabel="every cumulant gap", ylabel="KL / gap²", title="Section C.5: the bound")
    for ax, headroom in ((size, 0.05), (ratio, 0.05), (density, 0.3), (bound, 0.4)):
        legend(ax, headroom)
    return figure


def tables(dataset: xr.Dataset) -> str:
    some = dataset.isel(gap=np.unique(np.linspace(0, dataset.sizes["gap"] - 1, 4).astype(int)))
    rows = [
        [
            family,
            *map("{:.3g} ({:.3g})".format, *(some[v].loc[family].values for v in ("exact_kl", "expansion"))),
        ]
        for family in _FAMILIES
    ]
    least = dataset.sel(family="Poisson").isel(gap=0)
    bound, reached = (least[name].item() / least["gap"].item() ** 2 for name in ("bound", "exact_kl"))
    return (
        f"Exact KL (published: Eq. 3.10, to {dataset.sizes['k']} terms).\n\n"
        + table(["p", *(f"gap {gap:.2g}" for gap in some["gap"].values)], rows)
        + table(
            ["KL / gap²", "ours (published)"],
            [["tight bound", f"{bound:.3f} ({np.e / 2:.3f})"], ["reached by Gaussian + Poisson", reached]],
        )
    )
