"""DataTrees filled from templates.

Xarray's constructors align and copy what they are given, which takes milliseconds: longer than a short run of
the chains. So labels are made once, by PyMC, and each result is put together from them with Xarray's private
constructors.
"""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr


@lru_cache(maxsize=16)
def _counted(origin: int, chains: int, draws: int) -> xr.Dataset:
    return xr.Dataset(coords={"chain": np.arange(chains) + origin, "draw": np.arange(draws) + origin})


def _variable(dims: tuple[Any, ...], array: np.ndarray) -> xr.Variable:
    variable = object.__new__(xr.Variable)
    variable._dims, variable._data, variable._attrs, variable._encoding = dims, array, None, None
    return variable


class Labels:
    """The dimensions and coordinates of a Dataset's variables."""

    def __init__(self, template: xr.Dataset) -> None:
        self.attrs = template.attrs
        self._dims = {name: template.variables[name].dims for name in template.data_vars}
        self._coords = {name: template.variables[name] for name in template.coords}
        self._indexes, self._sizes = dict(template.xindexes), dict(template.sizes)

    def fill(self, arrays: Mapping[str, np.ndarray], attrs: Mapping[str, Any]) -> xr.Dataset:
        """A Dataset of `arrays`, which have the template's shapes."""
        return self._dataset(arrays, attrs, (), self._coords, self._indexes, self._sizes)

    def fill_draws(
        self, arrays: Mapping[str, np.ndarray], attrs: Mapping[str, Any], origin: int
    ) -> xr.Dataset:
        """The same with leading axes (chain, draw), counted from `origin`."""
        return self.fill_along(arrays, attrs, _counted(origin, *next(iter(arrays.values())).shape[:2]))

    def fill_along(
        self, arrays: Mapping[str, np.ndarray], attrs: Mapping[str, Any], axes: xr.Dataset
    ) -> xr.Dataset:
        """The same with the coordinates of `axes` as leading axes."""
        coords, indexes = axes._variables | self._coords, axes._indexes | self._indexes
        return self._dataset(arrays, attrs, tuple(axes._variables), coords, indexes, axes._dims | self._sizes)

    def _dataset(
        self,
        arrays: Mapping[str, Any],
        attrs: Any,
        leading: tuple[Hashable, ...],
        coords: Any,
        indexes: Any,
        sizes: Any,
    ) -> xr.Dataset:
        variables: dict[Any, xr.Variable] = {
            name: _variable(leading + self._dims.get(name, ()), array) for name, array in arrays.items()
        }
        variables |= {name: coord._replace() for name, coord in coords.items()}
        return xr.Dataset._construct_direct(variables, set(coords), dict(sizes), dict(attrs), dict(indexes))


UNLABELLED = Labels(xr.Dataset())


def _node(name: str | None, parent: xr.DataTree | None, dataset: xr.Dataset) -> xr.DataTree:
    node = object.__new__(xr.DataTree)
    node._set_node_data(dataset)
    node._name, node._parent, node._children = name, parent, {}
    return node


def assemble(attrs: Mapping[str, Any], groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """``xr.DataTree.from_dict`` for groups that nothing else refers to, under a root with only `attrs`."""
    root = _node(None, None, UNLABELLED.fill({}, attrs))
    root._children = {name: _node(name, root, dataset) for name, dataset in groups.items()}
    return root
