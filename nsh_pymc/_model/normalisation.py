"""Where PyMC's prior density does not integrate to one, and draws of the prior that it does describe.

A transform such as `ordered` confines a variable to its range, and PyMC does not divide by the mass that is
left there. Its forward draws ignore the transform altogether.
"""

from collections.abc import Sequence
from math import lgamma, prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import CARRV, ICARRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import CircularTransform, LogTransform
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.xtensor.type import XTensorType

from nsh_pymc._compiler.evaluate import without_c

_NUMBERS, _DRAWS = 2**18, 10_000  # That are drawn at once, in milliseconds; or else one by one, in seconds.
_LEAST_INSIDE = 100  # The log of the share inside is then known to 0.1 at worst.


def _steps(model: pm.Model, rv: Variable) -> list[transforms.Transform]:
    transform = model.rvs_to_transforms[rv]
    return list(getattr(transform, "transform_list", [transform] if transform else []))


def improper(model: pm.Model) -> list[Variable]:
    """The free variables whose prior has no finite mass."""
    return [
        rv
        for rv in model.free_RVs
        if isinstance(getattr(rv.owner.op, "core_op", rv.owner.op), FlatRV | HalfFlatRV | ICARRV)
    ]


def of_unknown_mass(model: pm.Model) -> list[Variable]:
    """Those; those whose constant PyMC leaves out; and angles, whose density repeats along the whole line."""
    return improper(model) + [
        rv
        for rv in model.free_RVs
        if isinstance(rv.owner.op, CARRV) or any(isinstance(t, CircularTransform) for t in _steps(model, rv))
    ]


def confined(model: pm.Model) -> list[Variable]:
    """The free variables whose transform is not their distribution's own, and may cut their support."""

    def is_own(rv: Variable) -> bool:
        given, own = model.rvs_to_transforms[rv], transforms._default_transform(rv.owner.op, rv)
        if own is None and isinstance(rv.type, XTensorType):  # pymc.dims has transforms of its own.
            own = transforms._default_transform(getattr(rv.owner.op, "core_op", None), rv)
            return given is None or (own is not None and given.name == own.name != "interval")
        if given is None or given is own:
            return True
        value, inputs = model.rvs_to_values[rv], rv.owner.inputs
        return type(given) is type(own) and equal_computations(
            *([t.backward(value, *inputs)] for t in (given, own))
        )

    return [rv for rv in model.free_RVs if not is_own(rv)]


def _is_inside(model: pm.Model, rv: Variable, draws: Variable) -> pt.TensorVariable:
    """Whether each element survives a trip through the variable's transform."""
    transform, inputs = model.rvs_to_transforms[rv], rv.owner.inputs
    pair = transform.backward(transform.forward(draws, *inputs), *inputs), draws
    return pt.isclose(*(pt.as_tensor(own, allow_xtensor_conversion=True) for own in pair))


def _drawn(graphs: Sequence[Variable], count: int, rng: np.random.Generator) -> list[np.ndarray]:
    with without_c(), np.errstate(all="ignore"):
        return pm.draw(graphs, count, random_seed=rng, mode="FAST_COMPILE")


def simulate(
    model: pm.Model, graphs: Sequence[Variable], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Whether each of `count` forward draws lies in the range of every transform, and then the `graphs`."""
    is_inside = pt.all([np.array(True), *(_is_inside(model, rv, rv).all() for rv in confined(model))])
    return _drawn([is_inside, *graphs], count, rng)


def _is_sorted_sample(model: pm.Model, rv: Variable) -> bool:
    """Whether independent elements of one law are only put in order, which keeps exactly 1/k! of the mass."""
    *others, last = _steps(model, rv)
    own = transforms._default_transform(rv.owner.op, rv)
    return (
        isinstance(last, transforms.Ordered)
        and (not last.positive or (not others and isinstance(own, LogTransform)))
        and all(step is own for step in others)
        and rv.owner.op.ndim_supp == 0
        and all(not p.ndim or p.type.broadcastable[-1] for p in rv.owner.op.dist_params(rv.owner))
    )


def _log_share(is_inside: np.ndarray) -> tuple[float, float]:
    """And its variance."""
    inside = is_inside.sum()
    return (
        (np.log(is_inside.mean()), 1 / inside - 1 / len(is_inside))
        if inside >= _LEAST_INSIDE
        else (np.nan, np.nan)
    )


def _log_mass(
    model: pm.Model, rv: Variable, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[float, float]:
    """Of a variable whose mass depends on no other, with its variance. It can be drawn many times at once."""
    if _is_sorted_sample(model, rv):
        return -prod(shape[:-1]) * lgamma(shape[-1] + 1), 0.0
    count = _NUMBERS // prod(shape)
    [is_inside] = _drawn([_is_inside(model, rv, change_dist_size(rv, (count,), expand=True))], 1, rng)
    return _log_share(is_inside.reshape(count, -1).all(1))


def log_prior_mass(
    model: pm.Model, shapes: dict[str, tuple[int, ...]], rng: np.random.Generator
) -> tuple[float, float] | None:
    """The log of the mass that the transforms leave, and its standard error; None if it cannot be found.

    `shapes` are those of the value variables.
    """

    def stands_alone(rv: Variable) -> bool:
        has_parents = not set(model.basic_RVs).isdisjoint(ancestors(rv.owner.inputs))
        return isinstance(rv, pt.TensorVariable) and (_is_sorted_sample(model, rv) or not has_parents)

    cut = confined(model)
    try:
        if all(map(stands_alone, cut)):
            parts = [_log_mass(model, rv, shapes[model.rvs_to_values[rv].name], rng) for rv in cut]
        else:
            parts = [_log_share(simulate(model, [], _DRAWS, rng)[0])]
    except NotImplementedError:  # A prior that cannot be drawn from.
        return None
    log_mass, variance = np.reshape(parts, (-1, 2)).sum(0)
    return None if np.isnan(log_mass) else (log_mass, np.sqrt(variance))
