"""A PyMC model's log density as a function of one flat vector."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fns_per_chain
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad
from pymc.util import get_value_vars_from_user_vars
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from nsh_pymc._model.native import Native
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function, Target

Point = dict[str, np.ndarray]


class Density:
    """The log density of `variables` (default: all), given the model's other free variables.

    The flat vector holds the `size` transformed coordinates that move, in the model's order, then the others.
    """

    def __init__(self, model: pm.Model, variables: Sequence[Any] | None = None) -> None:
        self.model = model
        chosen = model.value_vars if variables is None else get_value_vars_from_user_vars(variables, model)
        self.moving = [v for v in model.value_vars if v in chosen]
        if not self.moving:
            raise ValueError("The model has no free variables to sample.")
        if discrete := [v.name for v in self.moving if v in model.discrete_value_vars]:
            raise ValueError(
                f"These samplers move continuous variables only, and {', '.join(discrete)} is discrete. "
                "Marginalise it, or call pm.sample with a step such as nsh.Langevin([...]) that lists the "
                "continuous variables: PyMC gives the rest their own samplers."
            )
        self.variables = self.moving + [v for v in model.value_vars if v not in chosen]
        self._default_start = make_initial_point_fns_per_chain(model=model, overrides=None, chains=1)[0]
        point = self._default_start(0)
        self.shapes = {v.name: point[v.name].shape for v in self.variables}
        self._ends = np.cumsum([point[v.name].size for v in self.variables])
        self.size = int(self._ends[len(self.moving) - 1])
        self.width = int(self._ends[-1])
        graphs = [*model.named_vars.values(), *model.rvs_to_values.values(), *model.dim_lengths.values()]
        self._shared = [v for v in ancestors(graphs) if isinstance(v, TensorSharedVariable)]
        self._data: list[Any] = []
        self._version = 0

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling; another process reloads it from PyTensor's cache."""
        return {k: v for k, v in vars(self).items() if k not in ("_with_gradient", "_value_only")}

    def flatten(self, point: Point) -> np.ndarray:
        return np.concatenate([point[name].ravel() for name in self.shapes], dtype=float)

    def unflatten(self, x: np.ndarray, variables: Sequence[Any]) -> Point:
        """Copies of the leading `variables` of `x`."""
        starts = (0, *self._ends)
        return {
            v.name: x[start:end].astype(v.dtype).reshape(self.shapes[v.name])
            for v, start, end in zip(variables, starts, self._ends, strict=False)
        }

    def on_vector(self, outputs: list[Any]) -> tuple[Variable, list[Any]]:
        """A flat input, and `outputs` as functions of it."""
        point = {v.name: np.zeros(self.shapes[v.name], v.dtype) for v in self.variables}
        outputs, joined = join_nonshared_inputs(point, outputs, self.variables)
        x = pt.tensor("x", shape=(self.width,), dtype="float64")
        return x, graph_replace(outputs, {joined: x.astype(joined.dtype)}, strict=False)

    @cached_property
    def _logp(self) -> Variable:
        return rewrite_pregrad(self.model.logp())

    @cached_property
    def _gradient(self) -> Variable | None:
        try:
            parts: Any = pytensor.grad(self._logp, self.moving, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            return None
        return pt.concatenate([pt.as_tensor(part, allow_xtensor_conversion=True).ravel() for part in parts])

    @property
    def has_gradient(self) -> bool:
        return self._gradient is not None

    @cached_property
    def work(self) -> int:
        """A rough size of one evaluation: the numbers that it reads."""
        leaves = [v for v in ancestors([self._logp]) if v.owner is None]
        arrays = [
            v.get_value(borrow=True) if hasattr(v, "get_value") else getattr(v, "data", 0) for v in leaves
        ]
        return self.width + sum(np.size(array) for array in arrays)

    def _compile(self, *outputs: Any) -> Native:
        x, graph = self.on_vector(list(outputs))
        with self.model:
            return Native(x, *graph)

    @cached_property
    def _with_gradient(self) -> Native:
        return self._compile(self._logp, self._gradient)

    @cached_property
    def _value_only(self) -> Native:
        return self._compile(self._logp)

    def bind(self, guard: Guard, value_only: bool) -> Target:
        """The target on the data as they are now. It is valid while `guard` lives.

        Without `value_only`, the gradient's function serves for values too: slower, but one compilation less.
        """
        full = self._with_gradient.bind(guard) if self.has_gradient else Function()
        value = self._value_only.bind(guard) if value_only or not self.has_gradient else full
        return Target(full, value)

    def data_version(self) -> int:
        """A number that changes whenever `pm.set_data` has replaced any data or coordinates."""
        data = [v.get_value(borrow=True, return_internal_type=True) for v in self._shared]
        data += self.model.coords.values()
        if any(now is not before for now, before in zip_longest(data, self._data)):
            self._data, self._version = data, self._version + 1
        return self._version

    def is_outdated(self) -> bool:
        """Whether new data have changed the shape of a free variable."""
        return {name: value.shape for name, value in self._default_start(0).items()} != self.shapes

    def starts(self, initvals: Any, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """PyMC's initial points (count, width), and a mask of the coordinates that `initvals` leaves open."""
        given = [initvals] if initvals is None or isinstance(initvals, dict) else list(initvals)
        if isinstance(initvals, Sequence) and len(given) != count:
            raise ValueError(
                f"initvals has {len(given)} entries for {count} chains: give one each, or one dict."
            )
        functions: list[Any] = []
        masks = []
        for values in given:
            names = {str(getattr(key, "name", key)) for key in values or {}}
            known = [{v.name, self.model.values_to_rvs[v].name} for v in self.variables]
            if unknown := names.difference(*known):
                raise ValueError(
                    f"initvals names {sorted(unknown)}, which are not free variables of the model."
                )
            masks.append(np.repeat([not names & pair for pair in known], np.diff(self._ends, prepend=0)))
            functions += (
                make_initial_point_fns_per_chain(model=self.model, overrides=values, chains=1)
                if values
                else [self._default_start]
            )
        seeds = rng.integers(2**30, size=count)
        points = [self.flatten(functions[i % len(given)](seed)) for i, seed in enumerate(seeds)]
        return np.array(points), np.resize(masks, (count, self.width))

    def explain(self, x: np.ndarray) -> str:
        """Say why `x` is no start. An exception in the model's own code surfaces here."""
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
