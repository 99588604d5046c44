"""Where chains begin: PyMC's initial point, and the user's `initvals`."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_fn
from pytensor.graph.basic import Variable

from nsh_pymc._compiler.data import Watch, data_of
from nsh_pymc._compiler.evaluate import without_c

_PRIOR_DRAWS = 16  # They hit all the likelier modes of a prior with a few mixtures in it.

Point = dict[str, np.ndarray]


@without_c()
def _initial_point(model: pm.Model, overrides: dict[Any, Any]) -> Callable[[int], Point]:
    draw = make_initial_point_fn(model=model, overrides=overrides)
    draw(0)  # Inner graphs are linked at the first call.
    return draw


class Starts:
    """Initial points of a model's value variables."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._draw = _initial_point(model, {})
        given = [value for value in model.rvs_to_initial_values.values() if isinstance(value, Variable)]
        self._watch = Watch(data_of([*model.free_RVs, *given]))
        self._default, self._version = self._draw(0), self._watch.version()
        self._priors: tuple[int, list[Point]] = -1, []
        self._is_random = not all(map(np.array_equal, self._default.values(), self._draw(1).values()))

    def default(self) -> Point:
        """The point for the data as they are now. It is not a copy."""
        if (version := self._watch.version()) != self._version:
            self._default, self._version = self._draw(0), version
        return self._default

    def from_prior(self) -> list[Point]:
        """A few draws of the prior, always the same for the same data. Flat variables keep their default.

        They are only hints, so a prior that cannot be drawn from gives none.
        """
        if (version := self._watch.version()) != self._priors[0]:
            drawn = {
                rv: "prior" for rv in self._model.free_RVs if not isinstance(rv.owner.op, FlatRV | HalfFlatRV)
            }
            self._priors = version, []
            with suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                if drawn:
                    self._priors = version, list(map(_initial_point(self._model, drawn), range(_PRIOR_DRAWS)))
        return self._priors[1]

    def points(self, initvals: Any, seeds: np.ndarray) -> list[tuple[Point, set[str]]]:
        """For each seed, a point, and the names of the value variables in it that `initvals` sets."""
        if initvals is None or isinstance(initvals, Mapping):
            return self._points(initvals or {}, seeds)
        given = list(initvals) if np.iterable(initvals) else [initvals]
        if not all(entry is None or isinstance(entry, Mapping) for entry in given):
            raise ValueError("initvals must be a dict from variables to values, or one dict for each chain.")
        if len(given) != len(seeds):
            raise ValueError(
                f"initvals has {len(given)} entries for {len(seeds)} chains: give one each, or one dict."
            )
        return [self._points(entry or {}, [seed])[0] for entry, seed in zip(given, seeds, strict=True)]

    def _points(self, initvals: Mapping[Any, Any], seeds: Any) -> list[tuple[Point, set[str]]]:
        default = self.default()
        if not initvals:
            return [(self._draw(seed) if self._is_random else default, set()) for seed in seeds]
        model, overrides, names = self._model, {}, set()
        free = {
            v.name: model.rvs_to_values[rv].name
            for rv in model.free_RVs
            for v in (rv, model.rvs_to_values[rv])
        }
        for key, value in initvals.items():
            name = str(getattr(key, "name", key))
            name = name if name in free or name in model.named_vars else model.name_for(name)
            if name not in free and name not in model.named_vars:
                raise ValueError(f"initvals names {[name]}, which are not free variables of the model.")
            if (
                name in free and value is not None
            ):  # As in PyMC, deterministics are ignored: find_MAP has them.
                overrides[name] = (
                    value if isinstance(value, str | Variable) else pt.as_tensor(np.asarray(value))
                )
                names.add(free[name])
        draw = _initial_point(model, overrides)
        points = [draw(seed) for seed in seeds]
        for name, value in points[0].items():
            if value.shape != default[name].shape:
                raise ValueError(f"initvals gives {name} the shape {value.shape}, not {default[name].shape}.")
        return [(point, names) for point in points]
