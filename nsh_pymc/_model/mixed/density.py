"""The density of a model's continuous variables given its discrete ones, and the terms that those need."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike
from pytensor.tensor.variable import TensorVariable

from nsh_pymc._compiler.data import data_of, snapshot
from nsh_pymc._compiler.evaluate import without_c
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.density import Density
from nsh_pymc._model.mixed.blocks import Reading, factors, reading
from nsh_pymc._model.mixed.dependence import Dependence
from nsh_pymc._model.mixed.example import Example
from nsh_pymc._model.mixed.lookups import Lookups, find_lookups, without_lookups
from nsh_pymc._model.mixed.supports import read_supports
from nsh_pymc._model.mixed.terms import split
from nsh_pymc._native.guard import Guard
from nsh_pymc._posterior.sweep_plan import Factors, Supports


class _Terms(NamedTuple):
    """The terms for data of some shapes and lookups, which are the `key`, and what has been compiled."""

    key: tuple[list[tuple[int, ...]], Lookups]
    graphs: list[Any]
    natives: dict[Any, Native]


class MixedDensity(Density):
    """The continuous variables move, and there may be none. The discrete ones follow in the flat vector."""

    may_be_still = True

    def __init__(self, model: pm.Model, *, rewrites: bool = True) -> None:
        continuous = [v for v in model.value_vars if v not in model.discrete_value_vars]
        super().__init__(model, continuous, rewrites=rewrites)
        self._rewritten: list[tuple[Variable, list[Any], Lookups]] = []
        self._has_other_lookups = False
        self._terms: _Terms | None = None
        self._plan: list[tuple[Native, Factors]] | None = None
        with without_c():
            self._x, self._logps = self.on_vector(model.logp(sum=False))  # type: ignore[arg-type]
        self._read_data()

    def _read_data(self) -> None:
        self._version, self._plan = self.data_version(), None
        self._example = Example(self._x, self.flatten(self._starts.default()))
        shapes = {v: self.shapes[v.name] for v in self.variables}
        self.supports: Supports = read_supports(self.model, shapes, self._example, self._logps)

    def is_outdated(self) -> bool:
        """Or whether new data have changed the values that some label can pick from."""
        if super().is_outdated():
            return True
        if self._version != self.data_version():
            self._read_data()
            self._has_other_lookups = any(self._lookups(x, g) != old for x, g, old in self._rewritten)
        return self._has_other_lookups

    def _lookups(self, x: Variable, graphs: list[TensorVariable]) -> Lookups:
        example = self._example if x is self._x else Example(x, self._example.point)
        return find_lookups(example, self.supports, graphs) if self.rewrites else {}

    def trial_points(self) -> np.ndarray:
        """With indicators on, so that one that multiplies an effect is read as its scale."""
        points, (low, high, _) = super().trial_points(), self.supports
        points[:, self.size :] = np.where((low == 0) & (high == 1), 1, self._example.point)[self.size :]
        return points

    def native(self, x: Variable, scalar: TensorLike, vector: Any = (), **options: Any) -> Native:
        graphs = [pt.as_tensor(scalar), pt.as_tensor(vector)]
        if not (lookups := self._lookups(x, graphs)):
            return super().native(x, *graphs, **options)
        if x is not self._x:  # The terms are compiled anew when their lookups change.
            self._rewritten.append((x, graphs, lookups))
        return super().native(x, *without_lookups(graphs, lookups), original=graphs, **options)

    def _parts(self) -> list[Native]:
        return super()._parts() + list(dict.fromkeys(native for native, _ in self._plan or ()))

    @cached_property
    def _gradient(self) -> Variable | None:
        return super()._gradient if self.moving else pt.zeros(0)

    @cached_property
    def has_gradient(self) -> bool:
        return self._gradient is not None

    @cached_property
    def _with_gradient(self) -> Native:
        """With the gradient's graph from the start, since its lookups are rewritten too."""
        return self._compile(self._logp, self._gradient)

    def _native(self, terms: _Terms, read: Reading) -> Native:
        if read.terms not in terms.natives:
            parts = [terms.graphs[i].sum() if is_summed else terms.graphs[i] for i, is_summed in read.terms]
            vector = pt.concatenate([part.ravel() for part in parts])
            terms.natives[read.terms] = self.native(self._x, 0.0, vector)
        return terms.natives[read.terms]

    def _new_plan(self) -> list[tuple[Native, Factors]]:
        key = [snapshot(v).shape for v in data_of(self._logps)], self._lookups(self._x, self._logps)
        if self._terms is None or self._terms.key != key:
            self._terms = _Terms(key, split(self._example, self._logps, self.model.check_bounds), {})
        dependence, plan = Dependence(self._example, self.size), []
        for value, start, end in zip(self.variables, (0, *self._ends), self._ends, strict=False):
            places = frozenset(range(start, end))
            if value not in self.moving and places:
                read = reading(self._example, dependence, self._terms.graphs, places)
                name = self.model.values_to_rvs[value].name
                if not read.terms:
                    raise ValueError(f"The density does not depend on {name}: give it a proper prior.")
                plan.append(
                    (
                        self._native(self._terms, read),
                        factors(name, read, places)._replace(shape=self.shapes[value.name]),
                    )
                )
        return plan

    def bind_factors(self, guard: Guard) -> list[Factors]:
        """Each discrete variable's, on the data that `is_outdated` last saw. They last as long as `guard`."""
        if self._plan is None:
            self._plan = self._new_plan()
        return [own._replace(function=native.bind(guard)) for native, own in self._plan]


def density_of(model: pm.Model, rewrites: bool) -> Density:
    """The density that the compiled path samples."""
    return (MixedDensity if model.discrete_value_vars else Density)(model, rewrites=rewrites)
