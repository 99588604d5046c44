"""A model's log density when NaN in the data means not observed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import MvNormalRV


def typical(model: pm.Model, rv: Any, transform: Any = None) -> Any:
    """PyMC's support point of `rv`, as a function of its parents' values; None if it has none."""
    try:
        point = support_point(rv)
    except NotImplementedError:
        return None
    if transform is not None:
        point = transform.forward(point, *rv.owner.inputs)
    return model.replace_rvs_by_values([point])[0]


def uncast(value: Any) -> Any:
    """An observed value, before PyMC made it whole."""
    is_cast = value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), Cast)
    return value.owner.inputs[0] if is_cast else value


def _in_floats(value: Any, floats: Mapping[Variable, Variable]) -> Any:
    """`value`, computed from the float copies of the data, so that NaN passes through whole numbers too."""
    if value in floats or value.owner is None:
        return floats.get(value, value)
    first, *rest = value.owner.inputs
    if isinstance(value.owner.op, Elemwise | Join):
        rest = [_in_floats(part, floats) for part in rest]  # Other operations take indices there.
    return value.owner.op.make_node(_in_floats(first, floats), *rest).outputs[value.index]


def _marginal_normal(model: pm.Model, rv: Any, value: Any, absent: Any) -> Any:
    """Absent channels become independent and equal to their means, which adds a constant to take off."""
    mean, covariance = model.replace_rvs_by_values(rv.owner.op.dist_params(rv.owner))
    either = absent[..., :, None] | absent[..., None, :]
    covariance = pt.switch(either, pt.eye(absent.shape[-1]), covariance)
    filled = pm.logp(pm.MvNormal.dist(pt.zeros_like(value), covariance), pt.switch(absent, 0.0, value - mean))
    return filled + absent.sum(axis=-1) * np.log(2 * np.pi) / 2


def log_terms(model: pm.Model, floats: Mapping[Variable, Variable]) -> dict[str, Any]:
    """Each variable's and potential's log density, by name, with absent observations left out.

    `floats` maps each `pm.Data` to a float copy, which can hold NaN. A term that cannot leave out what is
    absent is NaN.
    """
    blanks = {rv: rv.type() for rv in model.observed_RVs}
    logps = transformed_conditional_logp(
        model.basic_RVs, rvs_to_values=model.rvs_to_values | blanks, rvs_to_transforms=model.rvs_to_transforms
    )
    terms = dict(zip(model.basic_RVs, logps, strict=True))
    terms |= zip(model.potentials, model.replace_rvs_by_values(model.potentials), strict=True)
    seen = {rv: _in_floats(uncast(model.rvs_to_values[rv]), floats) for rv in blanks}
    absent = {rv: pt.isnan(value) for rv, value in seen.items()}
    filled, found = {}, {}
    for rv, blank in blanks.items():
        # Any valid value will do in the gaps, but an invalid one would make the gradient 0 * NaN.
        stand_in = typical(model, rv)
        stand_in = pt.ones((), rv.dtype) if stand_in is None else disconnected_grad(stand_in)
        filled[blank] = pt.switch(absent[rv], stand_in, seen[rv]).astype(rv.dtype)  # No NaN is made whole.
    for rv, term in terms.items():
        upstream = set(ancestors([rv])) - {rv}
        for parent in (parent for parent in blanks if parent in upstream):
            term = term + pt.switch(absent[parent].any(), np.nan, 0.0)
        if rv in blanks and isinstance(rv.owner.op, MvNormalRV):
            term = _marginal_normal(model, rv, model.rvs_to_values[rv], absent[rv])
        elif rv in blanks:
            joint = tuple(range(term.ndim, rv.ndim))
            if joint:
                term = term + pt.switch(absent[rv].any(joint), np.nan, 0.0)
            term = pt.switch(absent[rv].all(joint) if joint else absent[rv], 0.0, term)
        found[rv.name] = term.sum()
    return dict(zip(found, graph_replace(list(found.values()), filled, strict=False), strict=True))
