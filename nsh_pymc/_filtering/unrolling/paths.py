"""The variables of an unrolled model that stand for a path, (time, ...), and for its start in each trial."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV

from nsh_pymc._filtering import initial
from nsh_pymc._filtering.unrolling.template import Template
from nsh_pymc._model.discrete import Cases
from nsh_pymc._model.step_graphs import evaluate, is_constant, reads, replace

type Dims = tuple[str, ...]


def _supports(model: pm.Model) -> dict[str, np.ndarray]:
    """The values that the elements of each discrete variable can take."""
    return Cases(model, dict.fromkeys(model.named_vars, ()), []).support


def first_state(model: pm.Model, name: str, start: np.ndarray, given: object, trials: int) -> TensorVariable:
    """A state just before each trial, (trial, ...). It is a free variable unless it is known exactly."""
    label, shape = f"{name}_initial", (trials, *start.shape)
    if given is None:
        return pt.as_tensor(np.broadcast_to(start, shape))
    if isinstance(given, TensorVariable):
        return pm.modelcontext(None).register_rv(initial.resized(f"initial[{name!r}]", given, shape), label)
    if (values := _supports(model).get(name)) is not None:
        p = initial.probabilities(name, values, start.shape, given).reshape(*start.shape, -1)
        return values[0] + pm.Categorical(label, p, shape=shape)
    mean, sd = initial.mean_and_sd(name, start.shape, given)
    if not sd.any():
        return pt.as_tensor(np.broadcast_to(mean, shape))
    if model.rvs_to_transforms.get(model[name]) not in (None, pm.distributions.transforms.circular):
        raise ValueError(
            f"{name} is constrained, so a normal start will not do. Give initial[{name!r}] a distribution "
            "with its support, such as pm.LogNormal.dist(0, 1)."
        )
    if sd.all():
        return pm.Normal(label, mean, sd, shape=shape)
    return pm.Deterministic(label, mean + sd * pm.Normal(f"{label}_noise", shape=shape))


def _no_density(value: TensorVariable, _: TensorVariable) -> TensorVariable:
    return pt.zeros_like(value)


def _starting_point(_: TensorVariable, size: TensorVariable, start: TensorVariable) -> TensorVariable:
    return start


def _given(bounds: list[np.ndarray | None], *_: TensorVariable) -> list[TensorVariable | None]:
    return [None if bound is None else pt.as_tensor(bound) for bound in bounds]


def _transform(model: pm.Model, rv: TensorVariable) -> Transform | None:
    """The step's own. Bounds that move are left to the density, as walls."""
    transform = model.rvs_to_transforms[rv]
    if not isinstance(transform, IntervalTransform):
        return transform
    bounds = transform.args_fn(*rv.owner.inputs)
    fixed = [evaluate({}, [b])[0] if b is not None and is_constant(b) else None for b in bounds]
    return None if all(b is None for b in fixed) else Interval(bounds_fn=partial(_given, fixed))


def free_path(model: pm.Model, name: str, start: np.ndarray, dims: Dims) -> tuple[TensorVariable, float]:
    """A variable that is uniform over the support, and its log density at each step.

    Paths depend on each other's past, and PyMC allows no cycle of variables. So their densities are added
    later, as potentials. `start` (time, ...) is where samplers begin.
    """
    if (values := _supports(model).get(name)) is not None:
        if values[0] == 0:
            path = pm.Categorical(name, np.ones(len(values)) / len(values), shape=start.shape, dims=dims)
        else:
            path = pm.DiscreteUniform(name, values[0], values[-1], shape=start.shape, dims=dims)
        return path, -start[0].size * np.log(len(values))
    functions = {"logp": _no_density, "support_point": _starting_point}
    return pm.CustomDist(
        name,
        start,
        **functions,
        default_transform=_transform(model, model[name]),
        shape=start.shape,
        dims=dims,
    ), 0.0


def _is_elementwise_affine(graph: Variable, x: TensorVariable) -> bool:
    if graph is x or not reads([graph], [x]):
        return True
    op, parts = getattr(graph.owner.op, "scalar_op", graph.owner.op), graph.owner.inputs
    varying = [part for part in parts if reads([part], [x])]
    is_linear = (
        isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity | ViewOp)
        or (isinstance(op, ps.Mul) and len(varying) == 1)
        or (isinstance(op, ps.TrueDiv) and varying == parts[:1])
    )
    return is_linear and all(_is_elementwise_affine(part, x) for part in varying)


def autoregression(
    template: Template,
    name: str,
    source: str,
    parameters: Mapping[str, TensorVariable],
    first: TensorVariable,
    length: int,
    dims: Dims,
) -> TensorVariable | None:
    """The path as a `pm.AR`, whose structure samplers know, or None if it is not one.

    It is one if each element is normal about an affine function of its own previous value, the input
    `source`, and nothing else but `parameters` enters. `first` is (trial, ...), and each trial has this
    `length`.
    """
    law, x = template.laws[name], template.inputs[source]
    if not isinstance(law.owner.op, NormalRV):
        return None
    mean, sd = law.owner.op.dist_params(law.owner)
    others = template.reads([mean]) - {source} | template.reads([sd])
    if others - set(parameters) or not _is_elementwise_affine(mean, x):
        return None
    intercept, at_one = (replace([mean], {x: pt.as_tensor(np.full(x.type.shape, v))})[0] for v in (0.0, 1.0))
    intercept, slope, sd = (template.at(graph, parameters) for graph in (intercept, at_one - intercept, sd))
    trials, *shape = first.type.shape
    is_plain = trials == 1 and not shape
    start = pm.Normal.dist((intercept + slope * (first[0] if is_plain else first))[..., None], sd[..., None])
    terms = {"rho": pt.stack(pt.broadcast_arrays(intercept, slope), axis=-1), "sigma": sd, "init_dist": start}
    if is_plain:
        return pm.AR(name, **terms, constant=True, ar_order=1, shape=length, dims=dims)
    path = pm.AR(f"{name}_by_trial", **terms, constant=True, ar_order=1, shape=(trials, *shape, length))
    return pm.Deterministic(name, pt.moveaxis(path, -1, 1).reshape((trials * length, *shape)), dims=dims)
