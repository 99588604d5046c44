"""The variables that a result reports, and the DataTree that holds them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_base import make_attrs, rcParams
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
    find_observations,
)
from pymc.util import get_default_varnames
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._compiler.evaluate import Program, shapes_of
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.density import Density
from nsh_pymc._model.trees import UNLABELLED, Labels, assemble
from nsh_pymc._results import STAMP

_NOTE = (
    "This arose in computing the deterministics of a draw. Mend the one at fault, or omit it from var_names."
)


def _real(graph: TensorVariable) -> Variable:
    """A flat float64 graph. A complex number takes two places."""
    flat = graph.ravel()
    return (pt.stack([flat.real, flat.imag], 1).ravel() if "complex" in flat.dtype else flat).astype(
        "float64"
    )


def _check_dims(shapes: dict[str, tuple[int, ...]], dims: dict[str, list[str]]) -> None:
    """Refuse variables that no Dataset can hold."""
    first: dict[str, tuple[str, int]] = {}
    for name, shape in shapes.items():
        own = dims.get(name, [])
        if len(own) > len(shape):
            raise ValueError(
                f"{name} has shape {shape}, but dims {tuple(own)}: give it one dim for each axis."
            )
        if name in ("chain", "draw") or "/" in name:
            raise ValueError(f"A result cannot hold a variable called {name!r}: rename it.")
        for dim, length in zip(own, shape, strict=False):
            other, expected = first.setdefault(dim, (name, length))
            if dim is not None and length != expected:
                raise ValueError(
                    f"{name} has length {length} along the dim {dim!r}, and {other} has length {expected}. "
                    "Give one of them a dim of its own."
                )


class Outputs:
    """Untransformed free variables and deterministics, as a flat function of the density's vector."""

    def __init__(self, density: Density, var_names: Sequence[str] | None) -> None:
        self._density = density
        known = {v.name: v for v in density.model.unobserved_value_vars}
        names = list(get_default_varnames(known, False) if var_names is None else dict.fromkeys(var_names))
        if not names or not known.keys() >= set(names):
            raise ValueError(f"var_names is {names}, but must name some of {list(known)}.")
        self._dtypes = {name: np.dtype(known[name].dtype) for name in names}
        self._x, self._graphs = density.on_vector(
            [pt.as_tensor(known[name], allow_xtensor_conversion=True) for name in names]
        )
        self._measure = [Program(shape) for shape in shapes_of(self._graphs)]
        self._labels: dict[str, tuple[Any, Labels]] = {}

    @cached_property
    def native(self) -> Native:
        vector = pt.concatenate([_real(graph) for graph in self._graphs])
        return self._density.native(self._x, 0.0, vector, note=_NOTE)

    def verify(self, x: np.ndarray) -> str | None:
        """As `Density.verify`, for the reported variables."""
        return self.native.verify(x)

    def read_data(self, x: np.ndarray) -> None:
        """Take in the model's data and coordinates as they are now. `x` is any valid point."""
        model = self._density.model
        self._density.check_indices()
        self._shapes = {
            name: tuple(map(int, measure({self._x: x})))
            for name, measure in zip(self._dtypes, self._measure, strict=True)
        }
        sizes = [prod(shape) * (1 + (self._dtypes[k].kind == "c")) for k, shape in self._shapes.items()]
        self._ends = list(accumulate(sizes))
        self.width = self._ends[-1]
        self.layout = dict(zip(self._shapes, map(range, [0, *self._ends], self._ends), strict=True))
        """The columns of each variable."""
        self._data = {"observed_data": find_observations(model)}
        if constants := find_constants(model):
            self._data["constant_data"] = constants
        self._posterior_labels()
        for group in self._data:
            self._data_group(group)

    def _labelled(self, arrays: dict[str, Any]) -> xr.Dataset:
        coords, dims = coords_and_dims_for_inferencedata(self._density.model)
        return dict_to_dataset_drop_incompatible_coords(
            arrays, dims=dims, coords=coords, sample_dims=[], inference_library=pm
        )

    def _key(self, shapes: Any) -> Any:
        """All that labels depend on."""
        return list(shapes), rcParams["data.index_origin"], dict(self._density.model.coords)

    def _posterior_labels(self) -> Labels:
        key = self._key(self._shapes.values())
        if self._labels.get("posterior", [None])[0] != key:
            _check_dims(self._shapes, self._density.model.named_vars_to_dims)
            template = self._labelled(self.split(np.zeros(self.width)))
            template.attrs["sample_dims"] = ["chain", "draw"]
            self._labels["posterior"] = key, Labels(template)
        return self._labels["posterior"][1]

    def _data_group(self, group: str) -> xr.Dataset:
        """A Dataset of copies, which its owner may change."""
        arrays = self._data[group]
        key = self._key(np.shape(array) for array in arrays.values())
        seen, labels = self._labels.get(group, (None, UNLABELLED))
        if seen == key:
            return labels.fill({name: np.array(array) for name, array in arrays.items()}, labels.attrs)
        dataset = self._labelled(arrays).copy(deep=True)
        if all(dataset[k].shape == np.shape(v) and not np.ma.isMA(v) for k, v in arrays.items()):
            self._labels[group] = key, Labels(dataset.copy())  # Or PyMC has padded or filled in some array.
        return dataset

    def columns(self, tune_for: Sequence[str] | None) -> np.ndarray:
        """Those of the variables that are tuned for; by default, all."""
        if unknown := [name for name in tune_for or () if name not in self.layout]:
            raise ValueError(
                f"tune_for names {unknown}, but must name some of the variables that are kept, "
                f"{list(self.layout)}. Wrap an expression in pm.Deterministic, and list it in any var_names."
            )
        return np.concatenate([self.layout[name] for name in tune_for or self.layout]).astype(int)

    def split(self, values: np.ndarray, as_floats: bool = False) -> dict[str, np.ndarray]:
        """Views by name of `values` (..., width)."""
        parts = {}
        for (name, shape), start, end in zip(
            self._shapes.items(), [0, *self._ends], self._ends, strict=False
        ):
            part, dtype = values[..., start:end], self._dtypes[name]
            if dtype.kind == "c":
                part = np.ascontiguousarray(part).view(complex)
            part = part.reshape(values.shape[:-1] + shape)
            parts[name] = part if as_floats else part.astype(dtype, copy=False)
        return parts

    def name_of(self, column: int) -> str:
        return list(self._shapes)[np.searchsorted(self._ends, column, side="right")]

    def draws(
        self, values: np.ndarray, attrs: Mapping[str, Any] = STAMP, as_floats: bool = False
    ) -> xr.Dataset:
        """A group of a result, from `values` (chain, draw, width)."""
        labels = self._posterior_labels()
        return labels.fill_draws(self.split(values, as_floats), attrs, rcParams["data.index_origin"])

    def along(self, axis: xr.Dataset, values: np.ndarray) -> xr.Dataset:
        """A group of floats, from `values` (row, width), whose rows are the coordinate of `axis`."""
        return self._posterior_labels().fill_along(self.split(values, as_floats=True), STAMP, axis)

    def tree(
        self, values: np.ndarray, stats: dict[str, Any], attrs: dict[str, Any], others: dict[str, xr.Dataset]
    ) -> xr.DataTree:
        """What `pm.sample` would return. Constant `stats` are repeated; `others` are more groups."""
        shape, attrs = values.shape[:2], self._posterior_labels().attrs | make_attrs(attrs) | STAMP
        stats = {k: v if getattr(v, "shape", ()) == shape else np.full(shape, v) for k, v in stats.items()}
        groups = {
            "posterior": self.draws(values, attrs),
            "sample_stats": UNLABELLED.fill_draws(stats, attrs, rcParams["data.index_origin"]),
        }
        return assemble(STAMP, groups | others | {group: self._data_group(group) for group in self._data})
