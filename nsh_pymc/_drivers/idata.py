"""What `idata_kwargs` adds to a result, as in `pm.sample`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, dict_to_dataset_drop_incompatible_coords

from nsh_pymc._arguments import Unserved, names
from nsh_pymc._diagnostics.draws import SAMPLE_DIMS
from nsh_pymc._model.pointwise import log_densities
from nsh_pymc._results import DECODED

_KEYS = ("log_likelihood", "log_prior", "include_transformed", "coords", "dims")
_LABELLED = ("posterior", "reference_draws", *DECODED, "observed_data", "constant_data")


class Additions:
    """A request that is checked before any draw is made. `var_names` are the variables to record."""

    def __init__(self, model: pm.Model, asked: Mapping[str, Any], var_names: Sequence[str] | None) -> None:
        if not isinstance(asked, Mapping):
            raise ValueError(f"idata_kwargs must be a dict, but is {asked!r}.")
        if others := [key for key, value in asked.items() if key not in _KEYS and value]:
            raise Unserved(f"idata_kwargs holds {others}, but takes only {', '.join(_KEYS)}.")
        self._model, self._asked, self.var_names = model, asked, var_names
        if asked.get("include_transformed") and var_names is None:
            self.var_names = [v.name for v in model.unobserved_value_vars]
        elif asked.get("include_transformed"):
            named = list(names(var_names) or ())
            self.var_names = named + [model.rvs_to_values[v].name for v in model.free_RVs if v.name in named]
        self._likelihood = self._terms("log_likelihood", model.observed_RVs)
        self._prior = self._terms("log_prior", model.free_RVs)

    def _terms(self, group: str, variables: Sequence[Any]) -> list[str]:
        """The variables whose log densities go in `group`."""
        asked, known = self._asked.get(group) or [], [v.name for v in variables]
        chosen = known if asked is True else [asked] if isinstance(asked, str) else list(asked)
        if not set(chosen) <= set(known):
            raise ValueError(f"idata_kwargs asks for the {group} of {chosen}, but must name some of {known}.")
        if chosen and self.var_names is not None:
            recorded = [self.var_names] if isinstance(self.var_names, str) else self.var_names
            if missing := [v.name for v in self._model.free_RVs if v.name not in recorded]:
                raise ValueError(f"The {group} needs every free variable: add {missing} to var_names.")
        return chosen

    def add_to(self, tree: xr.DataTree, rewrites: bool) -> xr.DataTree:
        if self._asked.get("coords") or self._asked.get("dims"):
            for group in set(_LABELLED) & set(tree.children):
                tree[group] = self._relabelled(tree[group].to_dataset())
        for group, terms in ("log_likelihood", self._likelihood), ("log_prior", self._prior):
            if terms:
                tree[group] = log_densities(self._model, tree["posterior"].to_dataset(), terms, rewrites)
        return tree

    def _relabelled(self, group: xr.Dataset) -> xr.Dataset:
        coords, dims = coords_and_dims_for_inferencedata(self._model)
        return dict_to_dataset_drop_incompatible_coords(
            {name: variable.values for name, variable in group.items()},
            coords=coords | dict(self._asked.get("coords") or {}),
            dims=dims | dict(self._asked.get("dims") or {}),
            sample_dims=[dim for dim in SAMPLE_DIMS if dim in group.dims],
            attrs=group.attrs,
        )
