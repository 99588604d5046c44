"""Reading what the gradient decoder recorded: for each draw, a mean m and a variance v.

The average of m estimates an element's mean, and that of m² + v its mean square, both without bias.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from nsh_pymc._diagnostics.draws import Coords, group, real, select, series, statistics
from nsh_pymc._results import DECODED, DECODERS, Fallback

UNSEEN = 1e-5
"""The share of an element's variance that every standard error allows for, beyond the scatter in the run.

A good decoder's error lies mostly in draws so rare that a run may hold none. This share is its typical size
on a near-Gaussian posterior.
"""

_REASONS = {
    Fallback.NO_HELP: "the gradient decoder does not help",
    Fallback.WALL: "the density has a wall or a jump, where the gradient decoder's identity fails",
    Fallback.UNADJUSTED: "the gradient decoder needs an exact chain",
    Fallback.NO_GRADIENT: "the gradient decoder needs a gradient",
    Fallback.NEW_DATA: "the gradient decoder was fitted to other data or variables",
}


def fallback_note(fallback: int, names: Sequence[Hashable] | None = None) -> str:
    """For one element, or for some of each variable that is named."""
    if names is not None and not names:
        return ""
    where = f" for some or all of {', '.join(map(str, names))}" if names else ""
    return f"the thesis's weights are used{where}, as {_REASONS[Fallback(fallback)]}"


def recorded(tree: xr.DataTree) -> tuple[str, int]:
    """The decoder that a result was tuned for, and its `Fallback`."""
    stats = statistics(tree)
    decoder = DECODERS[np.max(stats["decoder"])] if "decoder" in stats else "weighted"
    return decoder, int(np.nanmax(stats.get("decoder_fallback", 0)))


def decoded(tree: xr.DataTree, name: Hashable, coords: Coords | None = None) -> np.ndarray:
    """(2, chain, draw, element), or NaN where an element was not decoded."""
    draws, stats, parts = group(tree, "posterior")[name], statistics(tree), []
    for kind in DECODED:
        if name in (stored := group(tree, kind)):
            part = real(stored[name].reindex_like(draws))
        elif (flat := stats.get(f"{name}_{kind}")) is not None and flat.shape[:2] == draws.shape[:2]:
            part = real(draws)  # A step method's statistic is flat, with a last axis if several recorded it.
            part = part.copy(data=flat.reshape(*part.shape, -1)[..., 0])
        else:
            part = xr.full_like(real(draws), np.nan)
        parts.append(series(select(part.to_dataset(name=name), coords or {})[name]))
    both = np.array(parts)
    both[..., ~np.isfinite(both).all((0, 1, 2))] = np.nan
    return both
