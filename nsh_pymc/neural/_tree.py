"""Circuits' draws in the form that ArviZ and the diagnostics read."""

import numpy as np
import xarray as xr

from nsh_pymc._results import STAMP

type Seed = int | np.random.Generator | None


def as_tree(**variables: tuple[list[str], np.ndarray]) -> xr.DataTree:
    """A posterior group. Each variable is given as its dimensions after (chain, draw), and its values."""
    posterior = xr.Dataset(
        {name: (["chain", "draw", *dims], values) for name, (dims, values) in variables.items()}, attrs=STAMP
    )
    posterior = posterior.assign_coords({dim: np.arange(size) for dim, size in posterior.sizes.items()})
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=STAMP), "posterior": posterior})
