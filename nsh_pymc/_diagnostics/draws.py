"""Reading any sampler's result."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from nsh_pymc._arguments import whole


def posterior(tree: xr.DataTree, var_names: Sequence[str] | None) -> xr.Dataset:
    """The chosen variables as floats, each with dims (chain, draw, ...)."""
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise ValueError("Pass a DataTree with a posterior group, as nsh.sample and pm.sample return.")
    draws = tree["posterior"].to_dataset()
    names = [var_names] if isinstance(var_names, str) else list(draws if var_names is None else var_names)
    if not names or not set(names) <= set(draws):
        raise ValueError(f"var_names is {names}, but must name some of {list(draws)}.")
    return draws[names].transpose("chain", "draw", ...).astype(float)


def statistics(tree: xr.DataTree) -> dict[str, np.ndarray]:
    group = tree["sample_stats"].to_dataset() if "sample_stats" in tree.children else xr.Dataset()
    return {str(name): stat.values for name, stat in group.items()}


def budget(tree: xr.DataTree, n: int | None) -> int:
    """`n` if given; else the budget that the sampler was tuned for; else the length of a chain."""
    if n is None:
        return int(np.max(statistics(tree).get("n", tree["posterior"].sizes["draw"])))
    return whole("n", n)


def series(variable: xr.DataArray) -> np.ndarray:
    """(chain, draw, element)."""
    return variable.values.reshape(*variable.shape[:2], -1)
