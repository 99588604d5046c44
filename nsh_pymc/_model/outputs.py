"""The variables that a result reports, and the DataTree that holds them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_base import make_attrs
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
    find_observations,
)
from pymc.util import get_default_varnames

from nsh_pymc._model.density import Density
from nsh_pymc._model.native import Native
from nsh_pymc._results import STAMP


class Outputs:
    """Untransformed free variables and deterministics, as a flat function of the density's vector."""

    def __init__(self, density: Density, var_names: Sequence[str] | None) -> None:
        self._density = density
        known = {v.name: v for v in density.model.unobserved_value_vars}
        names = list(get_default_varnames(known, False) if var_names is None else dict.fromkeys(var_names))
        if not names or not known.keys() >= set(names):
            raise ValueError(f"var_names is {names}, but must name some of {list(known)}.")
        self._dtypes = {name: known[name].dtype for name in names}
        self._x, self._graphs = density.on_vector(
            [pt.as_tensor(known[name], allow_xtensor_conversion=True) for name in names]
        )
        self._measure = pm.compile(
            [self._x], [g.shape for g in self._graphs], mode="FAST_COMPILE", on_unused_input="ignore"
        )

    @cached_property
    def native(self) -> Native:
        with self._density.model:
            return Native(self._x, 0.0, pt.concatenate([g.ravel().astype("float64") for g in self._graphs]))

    def read_data(self, x: np.ndarray) -> None:
        """Take in the model's data and coordinates as they are now. `x` is any valid point."""
        model = self._density.model
        self._shapes = {
            name: tuple(shape) for name, shape in zip(self._dtypes, self._measure(x), strict=True)
        }
        self._ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes.values()])
        self.width = int(self._ends[-1])
        coords, dims = coords_and_dims_for_inferencedata(model)

        def label(arrays: dict[str, Any], sample_dims: list[str]) -> xr.Dataset:
            return dict_to_dataset_drop_incompatible_coords(
                arrays, dims=dims, coords=coords, sample_dims=sample_dims, inference_library=pm
            )

        self._template = label(self.split(np.zeros((1, 1, self.width))), ["chain", "draw"])
        self._data = {}
        for group, arrays in (
            ("observed_data", find_observations(model)),
            ("constant_data", find_constants(model)),
        ):
            if arrays or group == "observed_data":
                self._data[group] = label(arrays, [])

    def split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Views by name of `values` (..., width)."""
        parts = np.split(values, self._ends[:-1], axis=-1)
        return {
            name: part.reshape(values.shape[:-1] + shape).astype(self._dtypes[name], copy=False)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def name_of(self, column: int) -> str:
        return list(self._shapes)[np.searchsorted(self._ends, column, side="right")]

    def _labelled(self, values: np.ndarray, leading: dict[str, Any], attrs: dict[str, Any]) -> xr.Dataset:
        arrays = {k: ((*leading, *self._template[k].dims[2:]), v) for k, v in self.split(values).items()}
        coords = {k: v.variable for k, v in self._template.coords.items() if k not in ("chain", "draw")}
        return xr.Dataset(arrays, leading | coords, attrs)

    def tree(
        self, values: np.ndarray, stats: dict[str, Any], attrs: dict[str, Any], reference: np.ndarray | None
    ) -> xr.DataTree:
        """What `pm.sample` would return. Constant `stats` are broadcast; `reference` holds exact draws."""
        shape = values.shape[:2]
        leading = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
        attrs = self._template.attrs | make_attrs(attrs) | STAMP
        statistics = {name: (tuple(leading), np.broadcast_to(stat, shape)) for name, stat in stats.items()}
        groups = {
            "/": xr.Dataset(attrs=STAMP),
            "posterior": self._labelled(values, leading, attrs),
            "sample_stats": xr.Dataset(statistics, leading, attrs),
        }
        if reference is not None:
            groups["reference_draws"] = self._labelled(
                reference[None], {"chain": [0], "draw": np.arange(len(reference))}, STAMP
            )
        return xr.DataTree.from_dict(groups | self._data)
