"""`Sampler.sample_many`: from the data sets to one result, with its warnings and its store."""

import os
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

import xarray as xr

from nsh_pymc._diagnostics.checks import listed, warn
from nsh_pymc._drivers.batches import fit_each
from nsh_pymc._drivers.pymc_keywords import translated
from nsh_pymc._drivers.stacked import Fit, arrays_of, stacked
from nsh_pymc._model.datasets import Data, checked
from nsh_pymc._model.identity import identity
from nsh_pymc._store import Store

if TYPE_CHECKING:
    from nsh_pymc._drivers.compiled import Sampler

_NOT_OF_THE_RESULT = ("cores", "progressbar", "quiet", "compute_convergence_checks", "random_seed")


def troubles(fits: Sequence[Fit], labels: Sequence[Hashable], what: str = "data sets") -> list[str]:
    """A message for each status other than "ok"."""
    found = []
    for status, words in ("not run", "were not fitted"), ("failed", "failed"), ("warned", "have warnings"):
        if own := [i for i, fit in enumerate(fits) if fit["checks", "status"][1] == status]:
            first = str(fits[own[0]]["checks", "message"][1]).splitlines()[0]
            names = listed([str(labels[i]) for i in own])
            found.append(f"{len(own)} of {len(fits)} {what} {words} ({names}). The first says: {first}")
    return found


def sample_many(
    sampler: "Sampler",
    datasets: Sequence[Data] | Mapping[Any, Data],
    executor: Executor | None,
    keep_draws: bool,
    path: str | os.PathLike[str] | None,
    keywords: Mapping[str, Any],
) -> xr.DataTree:
    """See `Sampler.sample_many`."""
    labels, data = checked(sampler.model, datasets)
    keywords = translated(keywords, set(signature(sampler.sample).parameters) - {"reuse_tuning"})
    fit = partial(fit_each, sampler, data, partial(arrays_of, keep_draws=keep_draws), executor)
    if path is None:
        tree = _result(fit(keywords), labels)
    else:
        asked = {name: value for name, value in keywords.items() if name not in _NOT_OF_THE_RESULT}
        asked |= {"datasets": [labels, data], "keep_draws": keep_draws}
        model = identity(sampler._density, outputs := sampler._current_outputs(keywords.get("var_names")))
        with Store(path, *model, asked, keywords.get("random_seed"), outputs.layout) as store:
            tree = (
                store.result()
                if store.is_complete
                else _result(fit(keywords | {"random_seed": store.seed}, store), labels)
            )
            if not (store.is_complete or (tree["checks"]["status"] == "not run").any()):
                for group, node in tree.children.items():
                    store.write(group, node.to_dataset())
                tree = store.finish()
    if not keywords.get("quiet") and keywords.get("compute_convergence_checks", True):
        warn(tree["checks"].attrs["warnings"].splitlines())
    return tree


def _result(fits: Sequence[Fit], labels: Sequence[Hashable]) -> xr.DataTree:
    tree = stacked(fits, labels)
    tree["checks"].attrs["warnings"] = "\n".join(troubles(fits, labels))
    return tree
