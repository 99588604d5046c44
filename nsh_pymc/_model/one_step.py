"""A one-step model as a single compiled function of its free variables and its previous state."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import CircularTransform
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from nsh_pymc._model.missing import log_terms, typical, uncast
from nsh_pymc._model.native import Native
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

_COMPILED: WeakKeyDictionary[pm.Model, dict[Any, "OneStep"]] = WeakKeyDictionary()


class Layout:
    """Named arrays that lie end to end in one vector."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes, self.slices, self.size = dict(shapes), {}, 0
        for name, shape in shapes.items():
            self.slices[name] = slice(self.size, self.size + prod(shape))
            self.size += prod(shape)

    def split(self, vector: Any) -> dict[str, Any]:
        """Views of an array (..., size)."""
        return {
            k: vector[..., part].reshape(vector.shape[:-1] + self.shapes[k])
            for k, part in self.slices.items()
        }

    def columns(self, names: Iterable[str]) -> np.ndarray:
        parts = [np.arange(self.slices[name].start, self.slices[name].stop) for name in names]
        return np.concatenate([np.zeros(0, int), *parts])

    def only(self, names: Iterable[str]) -> "Layout":
        return Layout({name: self.shapes[name] for name in names})


def current_data(model: pm.Model) -> dict[str, np.ndarray]:
    return {v.name: v.get_value() for v in model.data_vars if hasattr(v, "get_value")}


def observed_data(model: pm.Model) -> list[str]:
    """The names of the `pm.Data` that are observations."""
    sources = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    return [name for name in current_data(model) if model[name] in sources]


def compiled(model: pm.Model, previous: dict[str, str], learn: list[str], var_names: list[str]) -> "OneStep":
    """A `OneStep`, which filters of one model share."""
    shapes = [value.shape for value in current_data(model).values()]
    key = repr((previous, learn, var_names, shapes, list(model.named_vars), model.coords))
    known = _COMPILED.setdefault(model, {})
    if key not in known:
        known[key] = OneStep(model, previous, learn, var_names)
    return known[key]


def _run(inputs: Mapping[Any, Any], outputs: Sequence[Any]) -> list[np.ndarray]:
    """Evaluate a graph once, without compiling it."""
    function = pm.compile(
        list(inputs), list(outputs), mode=_PYTHON, on_unused_input="ignore", random_seed=False
    )
    with np.errstate(all="ignore"):
        return function(*inputs.values())


_PYTHON = pytensor.compile.mode.Mode("py", "fast_compile")


def _replace(graphs: Iterable[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    return graph_replace(list(graphs), replacements, strict=False)  # type: ignore


class OneStep:
    """The function from (free variables, previous state) to the log density and (outputs, gradient).

    Each free variable is measured from its prediction, in PyMC's unconstrained space. So 0 is a good start,
    and nonlinear dynamics with little noise do not make a thin, curved ridge. A state is carried in that
    space too, unless it is a deterministic or its bounds move.

    Attributes
    ----------
    data, states, outputs
        The layouts of the `pm.Data`, the carried states, and the outputs: free variables' values, states,
        reported variables, and the scores of learned data.
    carried, reported, angles
        Indices into the outputs. The angles are those that lie on a circle.
    steer
        For each learned number, whether it enters the dynamics.
    observed, whole
        The names of the data that are observations, and of those that must be whole numbers.
    """

    def __init__(
        self, model: pm.Model, previous: dict[str, str], learn: list[str], var_names: list[str]
    ) -> None:
        self.data = Layout({name: value.shape for name, value in current_data(model).items()})
        self._floats = {
            k: pytensor.shared(np.zeros(shape), k, shape=shape) for k, shape in self.data.shapes.items()
        }
        observations = {rv: uncast(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        counts = [value for rv, value in observations.items() if rv.dtype.startswith("int")]
        self.observed = observed_data(model)
        self.whole = [k for k in self._floats if model[k] in counts or np.dtype(model[k].dtype).kind != "f"]

        names = list(dict.fromkeys([*(rv.name for rv in model.free_RVs), *previous, *var_names]))
        natural = dict(zip(names, model.replace_rvs_by_values([model[k] for k in names]), strict=True))
        shapes = self._measure(model, names)
        known = {
            model[k]: v.astype(model[k].dtype) for k, v in self._floats.items() if k not in previous.values()
        }
        known |= {
            v: pt.constant(v.get_value(), dtype=v.dtype)
            for v in model.dim_lengths.values()
            if hasattr(v, "get_value")
        }

        states, inputs, self._forward = {}, {}, {}
        moving = {*model.value_vars, *(model[name] for name in previous.values())}
        for name, source in previous.items():
            if shapes[name] != self.data.shapes[source]:
                raise ValueError(
                    f"{name} has shape {shapes[name]}, but {source} has shape {self.data.shapes[source]}. "
                    "Give the pm.Data the shape of the state."
                )
            value, transform = model.rvs_to_values.get(model[name]), model.rvs_to_transforms.get(model[name])
            if transform is not None and len(moving.intersection(ancestors([natural[name]]))) == 1:
                states[name], inputs[name] = value, pt.tensor(shape=shapes[value.name])
                before = _replace([natural[name]], {value: inputs[name].astype(value.dtype)})[0]
                given = pt.tensor(shape=shapes[name])
                self._forward[name] = given, transform.forward(given, *model[name].owner.inputs)
            else:
                states[name] = natural[name]
                before = inputs[name] = pt.tensor(shape=shapes[name])
            known[model[source]] = _replace([before], known)[0].astype(model[source].dtype)
        self.states = Layout({name: v.type.shape for name, v in inputs.items()})

        offsets = {}
        for rv in model.free_RVs:
            value = model.rvs_to_values[rv]
            offset = offsets[value.name] = pt.tensor(shape=shapes[value.name])
            centre = self._prediction(model, rv, known, offset)
            if states.get(rv.name) is value and {*inputs.values(), *offsets.values()}.isdisjoint(
                ancestors([centre])
            ):
                centre = inputs[rv.name]  # Some support points ignore the parameters, and a Flat has none.
            known[value] = (centre + offset).astype(value.dtype)
        self.free = sum(prod(v.type.shape) for v in offsets.values())

        terms = log_terms(model, {model[name]: copy for name, copy in self._floats.items()})
        self._terms = dict(zip(terms, _replace(terms.values(), known), strict=True))
        self._arguments = [*offsets.values(), *inputs.values()]
        gradient, scores = self._differentiate(learn)

        # An untransformed state is a value, a state and a reported variable at once, and is computed once.
        graphs = {v: v.name for v in model.value_vars}
        sizes = {v.name: shapes[v.name] for v in model.value_vars}
        for name in [*(k for k in previous if states[k] is natural[k]), *var_names]:
            sizes.setdefault(graphs.setdefault(natural[name], name), shapes[name])
        self.outputs = Layout(sizes | self.data.only(learn).shapes)
        self.carried = self.outputs.columns(graphs[state] for state in states.values())
        self.reported = self.outputs.columns(graphs[natural[name]] for name in var_names)
        circular = [rv for rv in model.free_RVs if isinstance(model.rvs_to_transforms[rv], CircularTransform)]
        angles = [v for rv in circular for v in (model.rvs_to_values[rv], natural[rv.name]) if v in graphs]
        self.angles = self.outputs.columns(graphs[v] for v in angles)
        dynamics = set(ancestors(_replace(states.values(), known)))
        steering = self.data.columns(name for name in learn if self._floats[name] in dynamics)
        self.steer = np.isin(self.data.columns(learn), steering)
        self.report = Layout({name: shapes[name] for name in var_names})
        vector = pt.concatenate(
            [v.ravel().astype("float64") for v in (*_replace(graphs, known), *scores, *gradient)]
        )

        layout = Layout({str(i): v.type.shape for i, v in enumerate(self._arguments)})
        x = pt.tensor("x", shape=(layout.size,), dtype="float64")
        parts = [x[part].reshape(layout.shapes[k]) for k, part in layout.slices.items()]
        with model:
            self._native = Native(
                x, *_replace([self._logp, vector], dict(zip(self._arguments, parts, strict=True)))
            )

    @staticmethod
    def _measure(model: pm.Model, names: list[str]) -> dict[str, tuple[int, ...]]:
        """The shapes of the named variables and of the value variables."""
        graphs = {name: model[name] for name in names}
        for rv in model.free_RVs:
            if transform := model.rvs_to_transforms[rv]:
                graphs[model.rvs_to_values[rv].name] = transform.forward(rv, *rv.owner.inputs)
        shapes = _run({}, [v.shape for v in graphs.values()])
        return {name: tuple(map(int, shape)) for name, shape in zip(graphs, shapes, strict=True)}

    @staticmethod
    def _prediction(model: pm.Model, rv: Any, known: dict[Any, Any], offset: Any) -> Any:
        centre = typical(model, rv, model.rvs_to_transforms[rv])
        if centre is None:
            return pt.zeros(offset.type.shape)
        own = {model.rvs_to_values[rv]: pt.zeros(offset.type.shape, rv.dtype)}
        [centre] = _replace([centre], known | own)
        return rewrite_graph(centre, include=("ShapeOpt", "canonicalize"), clone=True)

    def _differentiate(self, learn: list[str]) -> tuple[list[Any], list[Any]]:
        self._logp = rewrite_pregrad(clone_replace(pt.add(*self._terms.values(), 0.0)))
        wrt = self._arguments + [self._floats[name] for name in learn]
        try:
            parts: Any = pytensor.grad(self._logp, wrt, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise ValueError(
                f"The filter needs the gradient of the log density, and part of this model has none: {error}"
            ) from None
        return parts[: len(self._arguments)], parts[len(self._arguments) :]

    def bind(self, guard: Guard, data: np.ndarray) -> Function:
        """The function, which reads the vector `data` at each call. It is valid while `guard` lives."""
        return self._native.bind(
            guard, {self._floats[name]: view for name, view in self.data.split(data).items()}
        )

    def unconstrain(self, name: str, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of a state where it is carried, to first order."""
        if name not in self._forward:
            return mean.ravel(), np.diag(sd.ravel() ** 2)
        given, carried = self._forward[name]
        rows: Any = [pytensor.grad(carried.ravel()[i], given) for i in range(prod(self.states.shapes[name]))]
        centre, *rows = _run({given: mean}, [carried.ravel(), *rows])
        slopes = np.where(sd.ravel() > 0, np.reshape(rows, (centre.size, -1)), 0) * sd.ravel()
        return centre, slopes @ slopes.T

    def culprits(self, data: np.ndarray, state: np.ndarray) -> list[str]:
        """The terms that are not finite at the prediction."""
        values = [
            np.zeros(v.type.shape) for v in self._arguments[: len(self._arguments) - len(self.states.shapes)]
        ]
        given = dict(zip(self._arguments, [*values, *self.states.split(state).values()], strict=True))
        constants = {
            self._floats[name]: pt.constant(view, dtype="float64")
            for name, view in self.data.split(data).items()
        }
        logps = _run(given, _replace(self._terms.values(), constants))
        return [name for name, logp in zip(self._terms, logps, strict=True) if not np.isfinite(logp)]
