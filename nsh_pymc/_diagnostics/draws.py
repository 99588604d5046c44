"""Reading any sampler's result."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import extract, xarray_sel_iter
from arviz_base.labels import BaseLabeller

from nsh_pymc._arguments import one_of, whole

Coords = Mapping[str, Any]

SAMPLE_DIMS = ("chain", "draw")
"""Always passed to ArviZ, whose default follows the user's rcParams."""

_BLOCK = 2**18  # Numbers in a block of elements: 2 MB, so that its temporaries stay small and in cache.

# A ZarrTrace keeps each step's statistics apart, under the names that PyMC's other backend translates.
_ZARR_STAT = re.compile(r"sampler_(\d+)__(.+)")
_RENAMED = {
    "model_logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "depth": "tree_depth",
    "tree_size": "n_steps",
}


def group(tree: xr.DataTree, name: str) -> xr.Dataset:
    """A group of the result, which is empty if there is none."""
    return tree[name].to_dataset() if name in tree.children else xr.Dataset()


def real(variable: xr.DataArray) -> xr.DataArray:
    """`variable` as floats with dims (chain, draw, ...). A complex one gains a last dim, `complex_part`."""
    if variable.dtype.kind == "c":
        parts = xr.concat([variable.real, variable.imag], "complex_part")
        variable = parts.assign_coords(complex_part=["real", "imag"]).transpose(..., "complex_part")
    return variable.transpose(*SAMPLE_DIMS, ...).astype(float, copy=False)


def posterior(
    tree: xr.DataTree, var_names: Sequence[str] | None, filter_vars: str | None = None
) -> xr.Dataset:
    """The variables chosen, by ArviZ's rules, each made `real`. Those with no numbers are left out."""
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise ValueError("Pass a DataTree with a posterior group, as nsh.sample and pm.sample return.")
    draws = group(tree, "posterior")
    if not all(draws.sizes.get(dim) for dim in SAMPLE_DIMS):
        raise ValueError(f"The posterior needs a chain and a draw at least, but has {dict(draws.sizes)}.")
    one_of("filter_vars", filter_vars, (None, "like", "regex"))
    names = list(draws) if var_names is None else _matches(draws, var_names, filter_vars)
    chosen = {
        name: real(variable)
        for name, variable in draws[names].items()
        if variable.size and variable.dtype.kind in "biufc" and set(SAMPLE_DIMS) <= set(variable.dims)
    }
    if not chosen:
        raise ValueError(f"{names} hold no draws of numbers: each is empty, or not numeric.")
    return xr.Dataset(chosen, attrs=draws.attrs)


def _matches(draws: xr.Dataset, var_names: Sequence[str], filter_vars: Any) -> list[Any]:
    asked = [var_names] if isinstance(var_names, str) else list(var_names)
    refusal = f"var_names is {asked}, but must name some of {list(draws)}."
    try:
        found = extract(
            xr.DataTree.from_dict({"posterior": draws}),
            sample_dims=SAMPLE_DIMS,
            combined=False,
            var_names=asked,
            filter_vars=filter_vars,
            keep_dataset=True,
        )
    except re.error as error:
        raise ValueError(f"var_names holds {error.pattern!r}, a bad regular expression: {error}.") from None
    except (KeyError, TypeError):
        raise ValueError(refusal) from None
    if not found:
        raise ValueError(refusal)
    return list(found)


def select(data: xr.Dataset, coords: Coords) -> xr.Dataset:
    """The labels that `coords` names, along those of its dims that `data` has. Chain and draw stay dims."""
    labels = {
        dim: [label] if dim in SAMPLE_DIMS and np.isscalar(label) else label
        for dim, label in coords.items()
        if dim in data.dims or dim in data.coords
    }
    try:
        return data.sel(labels)
    except (KeyError, IndexError) as error:
        raise ValueError(f"coords asks for {labels}, but the result lacks some of those labels.") from error


def statistics(tree: xr.DataTree, coords: Coords | None = None) -> dict[str, np.ndarray]:
    """Each statistic as (chain, draw), with a third axis if several step methods recorded it."""
    stats, by_step = {}, defaultdict[str, dict[int, np.ndarray]](dict)
    for name, stat in select(group(tree, "sample_stats"), coords or {}).items():
        values = stat.transpose(*SAMPLE_DIMS, ..., missing_dims="ignore").values
        if match := _ZARR_STAT.fullmatch(str(name)):
            by_step[_RENAMED.get(match[2], match[2])][int(match[1])] = values
        else:
            stats[str(name)] = values
    for name, steps in by_step.items():
        arrays = [steps[index] for index in sorted(steps)]
        stats[name] = np.stack(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
    return stats


def budget(tree: xr.DataTree, n: int | None, coords: Coords | None = None) -> int:
    """`n` if given; else the budget that the sampler was tuned for; else the length of a chain."""
    if n is None:
        length = select(group(tree, "posterior"), coords or {}).sizes["draw"]
        return int(np.max(statistics(tree).get("n", length)))
    return whole("n", n)


def width(variable: xr.DataArray) -> int:
    """The number of scalars in one draw."""
    return prod(variable.shape[2:])


def series(variable: xr.DataArray) -> np.ndarray:
    """(chain, draw, element)."""
    return variable.values.reshape(*variable.shape[:2], width(variable))


def columns(draws: xr.Dataset) -> np.ndarray:
    """Every variable's `series`, side by side. A single variable is not copied."""
    parts = [series(variable) for variable in draws.values()]
    return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]


def labels(draws: xr.Dataset) -> list[str]:
    """ArviZ's name for each of the `columns`."""
    return [BaseLabeller().make_label_flat(*at) for at in xarray_sel_iter(draws, skip_dims=set(SAMPLE_DIMS))]


def blocks(count: int, size: int) -> Iterator[slice]:
    """Runs of `count` elements, of `size` numbers each, that are small enough to work on at once."""
    step = max(1, _BLOCK // size)
    return (slice(start, start + step) for start in range(0, count, step))
