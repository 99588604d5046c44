"""A copy of a user's model, to alter."""

import pickle
from collections.abc import Mapping
from inspect import signature
from typing import Any

import cloudpickle
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from nsh_pymc._compiler.evaluate import lowered
from nsh_pymc._drivers.compiled import Sampler
from nsh_pymc._drivers.pymc_keywords import translated
from nsh_pymc._drivers.sample import compile

_OURS = {"self", "var_names", "store", "reuse_tuning", "evidence", "idata_kwargs"}


def copy_of(model: pm.Model | None) -> pm.Model:
    """PyMC's own copy would refuse a model with initial values."""
    if not isinstance(model := pm.modelcontext(model), pm.Model):
        raise TypeError(f"model must be a pm.Model, but is a {type(model).__name__}.")
    if not model.observed_RVs:
        raise ValueError(
            "The model has no observed variable. Write its likelihood with observed=, not as a Potential."
        )
    return pickle.loads(cloudpickle.dumps(model))


def log_likelihood(model: pm.Model, rv: Variable) -> pt.TensorVariable:
    """Term by term, as a plain tensor of the model's value variables."""
    [terms] = lowered(model.logp([rv], sum=False))
    return pt.as_tensor(terms)


def compiled(model: pm.Model, keywords: Mapping[str, Any]) -> Sampler:
    return compile(model, progressbar=keywords.get("progressbar", True) and not keywords.get("quiet"))


def sampling(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for each fit, unless one of them is not for the user to set."""
    return translated(keywords, set(signature(Sampler.sample).parameters) - _OURS)
