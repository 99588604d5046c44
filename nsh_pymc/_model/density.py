"""A PyMC model's log density as a function of one flat vector."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform
from pymc.pytensorf import rewrite_pregrad
from pymc.util import get_value_vars_from_user_vars
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorLike

from nsh_pymc._compiler.check import points_near
from nsh_pymc._compiler.data import Watch, data_of
from nsh_pymc._compiler.evaluate import lowered, without_c
from nsh_pymc._compiler.indices import Indices
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.starts import Point, Starts
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function, Target


def _definition(model: pm.Model) -> list[Any]:
    """The objects that make a model what it is, apart from its data."""
    tables = model.named_vars, model.rvs_to_values, model.rvs_to_transforms, model.rvs_to_initial_values
    return [model.check_bounds, *model.potentials, *(item for table in tables for item in table.values())]


def _differ(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return any(this is not that for this, that in zip_longest(these, those))


def _is_log_odds(rv: Any, transform: Any) -> bool:
    if isinstance(transform, IntervalTransform):
        return all(bound is not None for bound in transform.args_fn(*rv.owner.inputs))
    return isinstance(transform, LogOddsTransform)


class Density:
    """The log density of `variables` (default: all), given the model's other free variables.

    The flat vector holds the `size` transformed coordinates that move, in the model's order, then the others.
    `rewrites=False` leaves the graph to PyTensor's own compiler.
    """

    may_be_still = False
    """Whether it is of use even if nothing moves."""

    def __init__(
        self, model: pm.Model, variables: Sequence[Variable] | None = None, *, rewrites: bool = True
    ) -> None:
        self.model, self.rewrites, self._definition = model, rewrites, _definition(model)
        chosen = model.value_vars if variables is None else get_value_vars_from_user_vars(variables, model)
        self.moving = [v for v in model.value_vars if v in chosen]
        if unreal := [v.name for v in model.value_vars if "complex" in v.dtype]:
            raise ValueError(f"{', '.join(unreal)} is complex: make its real and imaginary parts variables.")
        if discrete := [v.name for v in self.moving if v in model.discrete_value_vars]:
            raise ValueError(
                f"These samplers move continuous variables only, and {', '.join(discrete)} is discrete. "
                "Use nsh.sample, or call pm.sample with a step such as nsh.Langevin([...]) that lists the "
                "continuous variables: PyMC gives the rest their own samplers."
            )
        self.variables = self.moving + [v for v in model.value_vars if v not in chosen]
        self._indices = Indices([*model.basic_RVs, *model.potentials, *model.deterministics])
        self.check_indices()
        self._starts = Starts(model)
        point = self._starts.default()
        self.shapes = {v.name: point[v.name].shape for v in self.variables}
        self._ends = np.cumsum([point[v.name].size for v in self.variables], dtype=int)
        self.size = sum(point[v.name].size for v in self.moving)
        if not (self.size or (self.may_be_still and self._ends[-1])):
            raise ValueError("The model has no free variables to sample, or only empty ones.")
        self.width = int(self._ends[-1])
        graphs = [*model.named_vars.values(), *model.rvs_to_values.values(), *model.dim_lengths.values()]
        self._watch = Watch(data_of(graphs))
        self._coords, self._relabelled = list(model.coords.values()), 0
        self._guard = Guard()
        self.natives: list[Native] = []
        """All that has been compiled for this model."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_guard": Guard()}

    def flatten(self, point: Point) -> np.ndarray:
        return np.concatenate([point[name].ravel() for name in self.shapes], dtype=float)

    def unflatten(self, x: np.ndarray, variables: Sequence[Any]) -> Point:
        """Copies of the leading `variables` of `x`."""
        starts = (0, *self._ends)
        return {
            v.name: x[start:end].astype(v.dtype).reshape(self.shapes[v.name])
            for v, start, end in zip(variables, starts, self._ends, strict=False)
        }

    @cached_property
    def is_log_odds(self) -> np.ndarray:
        """Which of the coordinates that move stand for a value between two bounds."""
        rvs = [self.model.values_to_rvs[v] for v in self.moving]
        flags = [_is_log_odds(rv, self.model.rvs_to_transforms[rv]) for rv in rvs]
        return np.repeat(np.array(flags, bool), [prod(self.shapes[v.name]) for v in self.moving])

    def trial_points(self) -> np.ndarray:
        """Two arbitrary points, on either side of 0, at which to read the model's structure."""
        return points_near(np.zeros(self.width))

    def on_vector(self, outputs: list[Any], x: Any = None) -> tuple[Variable, list[Any]]:
        """A flat input, which is new unless it is given, and `outputs` as functions of it."""
        x = pt.tensor("x", shape=(self.width,), dtype="float64") if x is None else x
        parts = {}
        for v, start, end in zip(self.variables, (0, *self._ends), self._ends, strict=False):
            shape = self.shapes[v.name]
            part = x[start:end].reshape(shape) if shape else x[start]
            parts[v] = v.type.filter_variable(part.astype(v.dtype))
            parts[v].name = self.model.values_to_rvs[v].name
        return x, lowered(graph_replace(outputs, parts, strict=False))

    @cached_property
    @without_c()
    def _logp(self) -> Variable:
        return rewrite_pregrad(self.model.logp())

    @cached_property
    def _gradient(self) -> Variable | None:
        try:
            parts: Any = pytensor.grad(self._logp, self.moving, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            return None
        return pt.concatenate([pt.as_tensor(part, allow_xtensor_conversion=True).ravel() for part in parts])

    def _gradient_in(self, x: Variable) -> Variable:
        if self._gradient is None:
            raise NotImplementedError("PyTensor has no gradient for this model.")
        return self.on_vector([self._gradient], x)[1][0]

    @cached_property
    def has_gradient(self) -> bool:
        """Ours is tried first, since PyTensor may take seconds only to make the graph of its own."""
        return self._with_gradient.is_taken() or self._gradient is not None

    @property
    def work(self) -> int:
        """A rough size of one evaluation: the numbers that it reads."""
        native = self._with_gradient if self.has_gradient else self._value_only
        if native.work is None:
            native.bind(Guard())
        if native.work is not None:
            return self.width + native.work
        return self.width + sum(
            np.size(v.get_value(borrow=True) if v in native.shared else v.data) for v in self._leaves
        )

    @cached_property
    def _leaves(self) -> list[Any]:
        return [v for v in ancestors([self._logp]) if v.owner is None and v not in self.variables]

    def native(self, x: Variable, scalar: TensorLike, vector: Any = (), **options: Any) -> Native:
        """A function of the flat vector, which is checked near the initial point. See `Native`."""
        is_real = np.repeat(["float" in v.dtype for v in self.variables], np.diff(self._ends, prepend=0))
        points = points_near(self.any_point(), is_real)
        with self.model:
            self.natives.append(Native(x, scalar, vector, rewrites=self.rewrites, points=points, **options))
        return self.natives[-1]

    def _compile(self, *outputs: Any) -> Native:
        x, graphs = self.on_vector(list(outputs))
        return self.native(x, *graphs, gradient_size=self.size * (len(graphs) > 1))

    @cached_property
    def _with_gradient(self) -> Native:
        x, [logp] = self.on_vector([self._logp])
        return self.native(x, logp, partial(self._gradient_in, x), gradient_size=self.size)

    @cached_property
    def _value_only(self) -> Native:
        return self._compile(self._logp)

    def bind(self, guard: Guard, value_only: bool) -> Target:
        """The target on the data as they are now. It is valid while `guard` lives.

        Without `value_only`, a gradient's function that was slow to compile serves for values too.
        """
        self.check_indices()
        self._guard = guard
        full = self._with_gradient.bind(guard) if self.has_gradient else Function()
        separate = value_only or not self.has_gradient or self._with_gradient.work is not None
        return Target(full, self._value_only.bind(guard) if separate else full)

    def verify(self, x: np.ndarray) -> str | None:
        """Check what our compiler made of the density, at flat points (k, >= width) and on the data as now.

        A mismatch is returned as a sentence for the user, and later binds use PyTensor's compiler. Each point
        costs about as much as one evaluation by NumPy, a few milliseconds, so calls that are repeated and
        quick should ask a `check.Schedule` first.
        """
        found = [native.verify(x) for native in self._parts()]
        return next(filter(None, found), None)

    def _parts(self) -> list[Native]:
        """The functions that `verify` covers. It compiles none."""
        return [vars(self)[name] for name in ("_with_gradient", "_value_only") if name in vars(self)]

    @property
    def mismatch(self) -> str | None:
        """What any check of this model's compiled code has found, that of its outputs and priors included."""
        return next((native.mismatch for native in self.natives if native.mismatch), None)

    def check_indices(self) -> None:
        """Raise an IndexError, which names the variables, if the data put an index out of range."""
        self._indices.check()

    def data_version(self) -> int:
        """A number that changes whenever any data or coordinates have."""
        coords = list(self.model.coords.values())
        self._relabelled += _differ(coords, self._coords)
        self._coords = coords
        return self._watch.version() + self._relabelled

    def is_outdated(self) -> bool:
        """Whether the model has been added to or altered, or new data have reshaped a free variable."""
        if _differ(_definition(self.model), self._definition):
            return True
        self.check_indices()
        return {name: value.shape for name, value in self._starts.default().items()} != self.shapes

    def any_point(self) -> np.ndarray:
        return self.flatten(self._starts.default())

    def starts(self, initvals: Any, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """PyMC's initial points (count, width), and a mask of the coordinates that `initvals` leaves open."""
        points = self._starts.points(initvals, rng.integers(2**30, size=count))
        left_open = [[name not in given for name in self.shapes] for _, given in points]
        sizes = [prod(shape) for shape in self.shapes.values()]
        return np.array([self.flatten(point) for point, _ in points]), np.repeat(left_open, sizes, axis=1)

    def prior_draws(self) -> np.ndarray:
        """Points (draw, width), of which there may be none. Some entries may not be finite."""
        return np.reshape([self.flatten(point) for point in self._starts.from_prior()], (-1, self.width))

    @property
    def is_vectorised(self) -> bool:
        """Whether our own compiler made all of the density as last bound, so that `work` bounds its time."""
        return self.has_gradient and self._with_gradient.is_vectorised

    @without_c()
    def explain(self, x: np.ndarray) -> str:
        """The reason that no chain can start at `x`. An exception in the model's own code surfaces here."""
        self._guard.check()
        terms = self.model.basic_RVs + self.model.potentials
        logps = self.model.compile_fn(
            self.model.logp(terms, sum=False),
            inputs=self.model.value_vars,
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )(self.unflatten(x, self.variables))
        bad = [
            f"{t.name} ({np.sum(v)})" for t, v in zip(terms, logps, strict=True) if not np.isfinite(v).all()
        ]
        cause = f"the log density of {', '.join(bad)} is not finite" if bad else "the gradient is not finite"
        return f"No chain can start at the initial point: {cause}. Check the data, or pass other initvals."
