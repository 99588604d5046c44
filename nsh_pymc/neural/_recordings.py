"""From spike times to counts, and from counts to tuning curves that a PyMC model can use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from nsh_pymc.theory._arguments import as_floats

_SPACING = 1.43  # Of knots, in widths. Gaussians this close sum to a constant, to one part in 10,000.
_MAX_KNOTS = 100_000


def _from_trains(trains: Any) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """The time and unit of each spike, and all the units. A pynapple `Ts` keeps its times in `t`."""
    by_unit = dict(trains.items() if hasattr(trains, "items") else enumerate(trains))
    times = [as_floats("times", getattr(train, "t", train)) for train in by_unit.values()]
    if not times or any(train.ndim != 1 for train in times):
        raise ValueError(
            "Without units, times must be one array of spike times for each unit: a list, a dict or a "
            "pynapple TsGroup."
        )
    return np.concatenate(times), np.repeat([*by_unit], [*map(len, times)]), [*by_unit]


def bin_spikes(
    times: Any,
    units: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
) -> np.ndarray:
    """Spike counts (bin, unit), where bin i is ``edges[i] <= time < edges[i + 1]``.

    In ``bin_spikes(times, units, edges)``, `times` and `units` have one entry for each spike, in any order.
    The columns are all the units that occur, sorted.

    In ``bin_spikes(trains, edges)``, the trains are a list or dict of each unit's spike times, or a pynapple
    `TsGroup`. The columns are in their order, silent units included.

    `labels` chooses the columns instead, which gives two recordings the same ones.
    """
    if units is None and edges is None:
        raise TypeError("bin_spikes needs the edges of the bins, such as np.arange(0, duration, 0.1).")
    if units is None or edges is None:
        edges = units if edges is None else edges
        times, units, everyone = _from_trains(times)
        labels = everyone if labels is None else labels
    hidden = np.ma.getmask(units)
    times, units, edges = as_floats("times", times), np.asarray(units), as_floats("edges", edges)
    if times.ndim != 1 or times.shape != units.shape:
        raise ValueError(
            f"times and units need one entry for each spike, but have shapes {times.shape} and {units.shape}."
        )
    if (blank := np.isnan(times) | pd.isna(units) | hidden).any():
        raise ValueError(f"Spike {blank.argmax()} has no time or no unit. Drop such rows.")
    if edges.ndim != 1 or edges.size < 2 or not (np.diff(edges) > 0).all():
        raise ValueError("edges must be two or more increasing times, such as np.arange(0, duration, 0.1).")
    index = pd.Index(np.unique(units) if labels is None else np.asarray(labels))
    if not index.is_unique:
        raise ValueError(f"labels repeats {index[index.duplicated()][0]!r}.")
    row, column = np.searchsorted(edges, times, side="right") - 1, index.get_indexer(units)
    kept = (row >= 0) & (row < edges.size - 1) & (column >= 0)
    if times.size and not kept.any():
        raise ValueError(
            f"No spike is counted. Spikes run from {times.min():g} to {times.max():g} and edges from "
            f"{edges[0]:g} to {edges[-1]:g}: check their units of time, and any labels."
        )
    counts = np.zeros((edges.size - 1, len(index)), int)
    np.add.at(counts, (row[kept], column[kept]), 1)
    return counts


@dataclass(frozen=True, eq=False)
class TuningCurves:
    """Expected counts per bin: the rows of `table` (knot, unit), averaged by nearness to each knot.

    The weights are Gaussian, of sd `width` (axis,), about a grid with one array of `knots` for each axis. So
    the rates are smooth and positive everywhere, and level off beyond the grid.
    """

    knots: tuple[np.ndarray, ...]
    width: np.ndarray
    table: np.ndarray

    def rates(self, x: Any) -> Any:
        """The rates (..., unit) at a NumPy or PyTensor `x` of shape (...), or (..., 2) in two dimensions."""
        if not hasattr(x, "owner"):
            x = np.asarray(x, float)
        if len(self.knots) > 1 and (x.type.shape if hasattr(x, "owner") else x.shape)[-1:] not in (
            (2,),
            (None,),
        ):
            raise ValueError(
                "These tuning curves are two-dimensional: the last axis of x must have length 2."
            )
        return _weights(x, self.knots, self.width) @ self.table


def _weights(x: Any, knots: tuple[np.ndarray, ...], width: np.ndarray) -> Any:
    normalise: Any = softmax
    if hasattr(x, "owner"):
        from pytensor.tensor.special import softmax as normalise
    axes = [x] if len(knots) == 1 else [x[..., 0], x[..., 1]]
    first, *rest = (
        normalise(-(((along[..., None] - grid) / sd) ** 2) / 2, axis=-1)
        for along, grid, sd in zip(axes, knots, width, strict=True)
    )
    if not rest:
        return first
    return (first[..., :, None] * rest[0][..., None, :]).reshape(
        (*first.shape[:-1], knots[0].size * knots[1].size)
    )


def fit_tuning_curves(
    positions: ArrayLike, counts: ArrayLike, *, width: ArrayLike | None = None, floor: float = 0.005
) -> TuningCurves:
    """Smooth each unit's counts over position.

    Parameters
    ----------
    positions, counts
        Shapes (bin,) or (bin, 2), and (bin, unit). What is NaN or masked in either is left out.
    width
        The sd of the smoothing, in the units of `positions`, for all axes or each. Default: a twentieth of
        the range.
    floor
        Added to every rate, in counts per bin, so that no stray spike is impossible.
    """
    positions, counts = as_floats("positions", positions), as_floats("counts", counts)
    if (
        positions.shape[1:] not in ((), (1,), (2,))
        or counts.ndim != 2
        or positions.shape[:1] != counts.shape[:1]
    ):
        raise ValueError(
            "positions must have shape (bin,) or (bin, 2) and counts (bin, unit), but they have "
            f"{positions.shape} and {counts.shape}. np.interp gives the positions at the bins' centres."
        )
    if (counts < 0).any() or np.isinf(counts).any() or not 0 < floor < np.inf:
        raise ValueError("counts must be finite and not negative, and floor must be positive.")
    points = positions[:, None] if positions.ndim == 1 else positions
    tracked = np.isfinite(points).all(axis=1)
    points, counts = points[tracked], counts[tracked]
    if not len(points) or not (span := np.ptp(points, axis=0)).all():
        raise ValueError("positions must vary along each axis. For a straight track, pass one coordinate.")
    sd = span / 20 if width is None else np.asarray(width, float)
    if sd.shape not in ((), span.shape) or not ((sd > 0) & (sd < np.inf)).all():
        raise ValueError(f"width must be a positive number, or one for each axis, but is {width!r}.")
    sd = np.broadcast_to(sd, span.shape)
    sizes = np.ceil(span / sd / _SPACING) + 1
    if sizes.prod() > _MAX_KNOTS:
        raise ValueError(
            f"width is {sd} and positions span {span}, which needs too many knots. Check their units."
        )
    knots = tuple(
        np.linspace(axis.min(), axis.max(), int(size)) for axis, size in zip(points.T, sizes, strict=True)
    )

    seen = ~np.isnan(counts)
    if not seen.any(axis=0).all():
        raise ValueError(
            f"Column {seen.any(axis=0).argmin()} of counts is NaN wherever the position is known. Drop it."
        )
    spikes, occupancy = np.zeros((2, int(sizes.prod()), counts.shape[1]))
    for part in np.array_split(np.arange(len(points)), 1 + len(points) * len(spikes) // 10**7):
        weights = _weights(points[part] if len(knots) > 1 else points[part, 0], knots, sd).T
        spikes += weights @ np.nan_to_num(counts[part])
        occupancy += weights @ seen[part]
    prior = 0.01 * occupancy.mean(axis=0)  # Where the animal never went, a unit has its mean rate.
    return TuningCurves(
        knots, sd, (spikes + prior * np.nanmean(counts, axis=0)) / (occupancy + prior) + floor
    )
