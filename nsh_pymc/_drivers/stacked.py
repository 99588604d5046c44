"""Many fits as one result. Each travels as plain arrays, which are far quicker to join than trees."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from nsh_pymc._adaptation.chains import Trace
from nsh_pymc._diagnostics.batches import BATCHES, effective_draws
from nsh_pymc._kernels.state import Tree
from nsh_pymc._results import STAMP

type Fit = dict[tuple[str, Hashable], tuple[tuple[Hashable, ...], np.ndarray]]
"""The dims and the values of each variable, by its group and name. A coordinate has the name of its dim."""

_BY_DRAW = {"chain", "draw", "leapfrog_steps", *Trace._fields, *Tree._fields}
_SETTINGS = {"n", "exact", "decoder"}  # Statistics that the call sets for every fit.
_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}
_STATISTICS = np.array(["mean", "sd", *_QUANTILES])


def checks(status: str, message: str, **figures: object) -> Fit:
    own = {"status": status, "message": message} | figures
    return {("checks", name): ((), np.array(value)) for name, value in own.items()}


@np.errstate(all="ignore")
def _convergence(x: np.ndarray) -> dict[str, float]:
    """The least ESS, by batch means, and the largest split R-hat of the columns (chain, draw, column)."""
    if x.shape[1] < 2 * BATCHES:
        return {"ess": np.nan, "r_hat": np.nan}
    halves = x[:, : x.shape[1] // 2 * 2].reshape(2 * len(x), -1, x.shape[2])
    r_hat = np.sqrt(1 - 1 / halves.shape[1] + halves.mean(1).var(0, ddof=1) / halves.var(1, ddof=1).mean(0))
    return {"ess": np.fmin.reduce(effective_draws(x)[0]), "r_hat": np.fmax.reduce(r_hat)}


def checks_of(tree: xr.DataTree) -> Fit:
    attrs = (draws := tree.children["posterior"]).attrs
    parts = [
        v.values.real.reshape(*v.shape[:2], -1)
        for k, v in draws.variables.items()
        if k not in draws.dims and v.size
    ]
    return checks(
        "warned" if attrs["warnings"] else "ok",
        attrs["warnings"],
        **_convergence(np.concatenate(parts, axis=2, dtype=float)),
        divergences=tree["sample_stats"].variables["diverging"].values.sum(),
        **{name: attrs[name] for name in ("method", "cures", "cure_reasons", "warmup_evals")},
    )


@np.errstate(all="ignore")
def arrays_of(tree: xr.DataTree, keep_draws: bool) -> Fit:
    """A statistic that is the same for every draw, such as `step_size`, is kept once."""
    fit: Fit = {("summary", "statistic"): (("statistic",), _STATISTICS)}
    for group, node in tree.children.items():
        for name, variable in node.variables.items():
            dims, values = variable.dims, variable.values
            if group == "sample_stats" and name not in _BY_DRAW:
                dims, values = (), values[0, 0]
            if keep_draws or group == "evidence":
                fit[group, name] = dims, values
            if group == "posterior" and name in dims and name not in ("chain", "draw"):
                fit["summary", name] = dims, values
            elif group == "posterior" and name not in dims:
                x = np.sort(
                    values.real.reshape(values.shape[0] * values.shape[1], *values.shape[2:]).astype(float),
                    axis=0,
                )
                rows = [int(level * len(x)) for level in _QUANTILES.values()]
                fit["summary", name] = (
                    ("statistic", *dims[2:]),
                    np.array([x.mean(0), x.std(0, ddof=1), *x[rows]]),
                )
    return fit


def _padded(parts: dict[int, np.ndarray], count: int, shape: tuple[int, ...], has_flags: bool) -> np.ndarray:
    """(dataset, *shape). Gaps are NaN, so integers become floats. Text is empty there, and a flag off."""
    if len(parts) == count and all(part.shape == shape for part in parts.values()):
        return np.array(list(parts.values()))
    kind = np.result_type(*{part.dtype for part in parts.values()})
    gap = np.array(
        "" if kind.kind in "UO" else "NaT" if kind.kind in "Mm" else np.nan,
        None if kind.kind in "biu" else kind,
    )
    stacked = np.full((count, *shape), False if has_flags and kind.kind == "b" else gap)
    for i, part in parts.items():
        stacked[(slice(i, i + 1), *map(slice, part.shape))] = part
    return stacked


def stacked(fits: Sequence[Fit], labels: Sequence[Hashable]) -> xr.DataTree:
    """With the dim `dataset` after any chain and draw. Labels that differ between fits become DIM_label."""
    parts, dims_of = defaultdict[tuple[str, Hashable], dict[int, np.ndarray]](dict), {}
    sizes = defaultdict[tuple[str, Hashable], int](int)
    for i, fit in enumerate(fits):
        for key, (dims, values) in fit.items():
            parts[key][i], dims_of[key] = values, dims
            for dim, size in zip(dims, values.shape, strict=True):
                sizes[key[0], dim] = max(sizes[key[0], dim], size)
    groups = defaultdict[str, dict[Hashable, xr.Variable]](dict)
    for (group, name), own in parts.items():
        if name in (dims := dims_of[group, name]):
            longest = max(own.values(), key=len)
            if all(np.array_equal(part, longest[: len(part)]) for part in own.values()):
                groups[group][name] = xr.Variable(dims, longest)
                continue
            name = f"{name}_label"
        elif group == "sample_stats" and name in _SETTINGS:
            groups[group][name] = xr.Variable(dims, next(iter(own.values())))
            continue
        variable = xr.Variable(
            ("dataset", *dims),
            _padded(own, len(fits), tuple(sizes[group, dim] for dim in dims), group == "sample_stats"),
        )
        groups[group][name] = variable.transpose("chain", "draw", ..., missing_dims="ignore")
    datasets = {}
    for group, variables in groups.items():
        labelled = [name for name in variables if (group, name) not in parts]
        datasets[group] = xr.Dataset(variables, {"dataset": list(labels)}, STAMP).set_coords(labelled)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=STAMP)} | datasets)
