"""Exact cross-validation, by holding out terms of the likelihood (Vehtari, Gelman and Gabry 2017).

An observation's score is the log of its likelihood, averaged over the draws of a fit that left out its fold.
"""

import warnings
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLOOKFold
from numpy.typing import ArrayLike
from pymc.util import RandomState
from pytensor.graph.basic import Variable
from scipy.special import logsumexp

from nsh_pymc._analysis.copies import compiled, copy_of, log_likelihood, sampling
from nsh_pymc._compiler.evaluate import Program
from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._drivers.batches import fit_each
from nsh_pymc._drivers.many import troubles
from nsh_pymc._drivers.stacked import Fit

_NO_FOLD = -1
# The weights have a finite variance below this. ArviZ allows 0.7, but an estimate of k is off by 0.15 at
# times, and the score is then off by a nat.
_MOST_PARETO_K = 0.5


class _HoldingOut(pm.Model):
    """Its density lacks some terms of one variable. Its graph, and so its hierarchy, is as it was."""

    held_out: tuple[Variable, pt.TensorVariable]

    def logp(self, vars: Any = None, jacobian: bool = True, sum: bool = True) -> Any:
        chosen = self.basic_RVs + self.potentials if vars is None else vars
        chosen, (rv, is_held) = chosen if isinstance(chosen, list | tuple) else [chosen], self.held_out
        terms = [
            pt.as_tensor(own, allow_xtensor_conversion=True) for own in super().logp(chosen, jacobian, False)
        ]
        terms = [pt.switch(is_held, 0, own) if v is rv else own for v, own in zip(chosen, terms, strict=True)]
        return pt.add(0.0, *(own.sum() for own in terms)) if sum else terms


def _observed(model: pm.Model, var_name: str | None) -> Any:
    known = {rv.name: rv for rv in model.observed_RVs}
    if var_name is None and len(known) == 1:
        return model.observed_RVs[0]
    if var_name not in known:
        raise ValueError(f"var_name must say which of {list(known)} to hold out, but is {var_name!r}.")
    return known[var_name]


def _folds(folds: int | str | ArrayLike, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The number of each term's fold, flat."""
    count = int(np.prod(shape))
    if count < 2:
        raise ValueError(
            "The likelihood is one joint term, so no part of it can be held out. Write it term by term."
        )
    if isinstance(folds, str) and folds in ("loo", "psis"):
        return np.arange(count)
    if isinstance(folds, Integral) and 2 <= int(folds) <= count:
        return rng.permutation(count) % int(folds)
    labels = np.asarray(folds)
    if labels.ndim and labels.shape == shape[: labels.ndim]:
        numbers = np.repeat(pd.factorize(labels.ravel())[0], count // labels.size)
        if numbers.min() >= 0 and numbers.max() > 0:
            return numbers
    raise ValueError(
        f"folds must be a number from 2 to {count}, 'loo', 'psis', or labels of the shape {shape}, at "
        "least two of them different and none missing."
    )


def plan(
    model: pm.Model, folds: int | str | ArrayLike, var_name: str | None, rng: np.random.Generator
) -> tuple[Any, pt.TensorVariable, np.ndarray]:
    """The variable to hold out, the terms of its log likelihood, and the number of each term's fold."""
    terms, point = log_likelihood(model, rv := _observed(model, var_name)), model.initial_point(0)
    with np.errstate(all="ignore"):
        shape = np.shape(Program([terms])({v: point[v.name] for v in model.value_vars})[0])
    return rv, terms, _folds(folds, shape, rng).reshape(shape)


def _scores(tree: xr.DataTree, name: str) -> Fit:
    terms = tree["posterior"].variables[name].values
    return {("held_out", name): (("term",), logsumexp(terms, axis=(0, 1)) - np.log(terms[..., 0].size))}


def cross_validate(
    model: pm.Model | None = None,
    folds: int | str | ArrayLike = 10,
    *,
    var_name: str | None = None,
    executor: Executor | None = None,
    random_seed: RandomState = None,
    **keywords: Any,
) -> ELPDData:
    """Score a model by refitting it without each fold of its observations. It is compiled once.

    Parameters
    ----------
    model
        As it is, with no need of `pm.Data`. Default: the one in context.
    folds
        A number of random folds; or a label for each observation, or for each row of them, to hold out
        groups. "loo" holds out each alone. "psis" does so by Pareto-smoothed importance sampling, and refits
        only where the Pareto k is over 0.5. Give the models that you compare the same folds and
        `random_seed`.
    var_name
        The observed variable to hold out, if there are several.
    executor, **keywords
        As in `Sampler.sample_many`.

    Returns
    -------
    arviz_stats.utils.ELPDData
        With each observation's score, so that `az.compare` takes it.

    Warns
    -----
    SamplingWarning
        If any fit has a warning. The result's `warning` is then set.
    """
    model, keywords, rng = copy_of(model), sampling(keywords), np.random.default_rng(random_seed)
    rv, terms, numbers = plan(model, folds, var_name, rng)
    shape, numbers = numbers.shape, numbers.ravel()
    with model:
        fold = pm.Data("nsh_fold", np.array(_NO_FOLD))
        is_held = pt.eq(numbers, fold)
        name = pm.Deterministic(
            "nsh_held_out", terms.ravel()[(is_held | pt.eq(fold, _NO_FOLD)).nonzero()]
        ).name
    model.__class__ = _HoldingOut
    vars(model)["held_out"] = rv, is_held.reshape(shape)
    sampler = compiled(model, keywords)
    keywords |= {"var_names": [name], "random_seed": rng}

    own: dict[str, Any] = keywords | {"var_names": [name, *(v.name for v in model.free_RVs)], "quiet": True}
    whole = sampler.sample(**own)
    if whole["posterior"].attrs["interrupted"]:
        raise KeyboardInterrupt
    dims = [*model.named_vars_to_dims.get(rv.name, ()), *[None] * len(shape)][: len(shape)]
    dims = [dim or f"{rv.name}_dim_{i}" for i, dim in enumerate(dims)]
    coords = {
        dim: np.array(model.coords.get(dim) or range(size)) for dim, size in zip(dims, shape, strict=True)
    }
    fitted, draws = _scores(whole, name)["held_out", name][1], whole["posterior"].variables[name].values
    scores, refitted, approximate = np.empty(len(numbers)), np.unique(numbers), None
    if isinstance(folds, str) and folds == "psis":
        likelihood = xr.DataArray(draws.reshape(*draws.shape[:2], *shape), coords, ["chain", "draw", *dims])
        groups = {
            "posterior": whole["posterior"].to_dataset().drop_vars(name),
            "log_likelihood": likelihood.to_dataset(name=rv.name),
        }
        with warnings.catch_warnings(
            action="ignore", category=UserWarning
        ):  # Of the points that are refitted.
            approximate = az.loo(xr.DataTree.from_dict(groups), pointwise=True)
        scores = approximate.elpd_i.values.ravel().copy()
        refitted = np.flatnonzero(
            ~(approximate.pareto_k.values.ravel() <= min(approximate.good_k, _MOST_PARETO_K))
        )

    fits = fit_each(
        sampler, [{fold.name: np.array(k)} for k in refitted], partial(_scores, name=name), executor, keywords
    )
    found = troubles(fits, refitted.tolist(), "folds")
    if not all(("held_out", name) in fit for fit in fits):
        raise RuntimeError(f"{found[0]} No score is given, since one without those folds would mislead.")
    for k, fit in zip(refitted, fits, strict=True):
        scores[numbers == k] = fit["held_out", name][1]
    found += whole["posterior"].attrs["warnings"].splitlines()
    found = [message.replace(name, f"the log likelihood of {rv.name}") for message in found]
    if not keywords.get("quiet"):
        warn(found)

    figures: dict[str, Any] = {
        "elpd": scores.sum(),
        "se": np.sqrt(len(scores) * scores.var()),
        "p": (fitted - scores).sum(),
        "elpd_i": xr.DataArray(scores.reshape(shape), coords, dims, "elpd_i"),
        "warning": bool(found),
    }
    if approximate is None:
        figures |= {"n_samples": draws[..., 0].size, "n_data_points": len(scores), "good_k": None}
        return ELPDDataLOOKFold(**figures, n_folds=len(fits), scale="log")
    pareto_k = approximate.pareto_k.where(
        approximate.pareto_k <= min(approximate.good_k, _MOST_PARETO_K), 0
    )  # As `az.reloo` has it.
    return replace(approximate, **figures, pareto_k=pareto_k)
