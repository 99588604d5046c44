"""A one-step model as a single compiled function of its free variables and its previous state."""

from collections.abc import Collection
from math import prod
from threading import RLock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import CircularTransform
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from nsh_pymc._compiler.check import Schedule
from nsh_pymc._compiler.native import Native
from nsh_pymc._model.discrete import Cases, discrete_variables
from nsh_pymc._model.layout import Layout
from nsh_pymc._model.linear_dynamics import LinearDynamics, gaussian_means, slopes
from nsh_pymc._model.missing import log_terms, typical, uncast
from nsh_pymc._model.step_graphs import evaluate, interpreted, reads, replace
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

_COMPILED: WeakKeyDictionary[pm.Model, dict[str, "OneStep"]] = WeakKeyDictionary()
_COMPILING = RLock()
_ROUNDING = 1e-4  # Of a log density, even in single precision.


class Roles(NamedTuple):
    """`Filter`'s arguments of these names, and whether linear dynamics may be taken in closed form."""

    previous: dict[str, str]
    learn: list[str]
    var_names: list[str]
    closed_form: bool


def current_data(model: pm.Model) -> dict[str, np.ndarray]:
    return {v.name: v.get_value() for v in model.data_vars if hasattr(v, "get_value")}


def observed_data(model: pm.Model) -> list[str]:
    """The names of the `pm.Data` that are observations."""
    sources = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    return [name for name in current_data(model) if model[name] in sources]


def compiled(model: pm.Model, roles: Roles) -> "OneStep":
    """A `OneStep`, which filters of one model share."""
    shapes = [value.shape for value in current_data(model).values()]
    key = repr((roles, shapes, list(model.named_vars), model.coords))
    with _COMPILING:
        known = _COMPILED.setdefault(model, {})
        if key not in known:
            known[key] = OneStep(model, roles)
        return known[key]


def _vector(shape: tuple[int, ...]) -> Any:
    return pt.tensor(shape=shape, dtype="float64")


def _shapes(model: pm.Model, names: list[str]) -> dict[str, tuple[int, ...]]:
    """The shapes of the named variables and of the value variables."""
    graphs = {name: model[name] for name in names}
    for rv in model.free_RVs:
        if transform := model.rvs_to_transforms[rv]:
            graphs[model.rvs_to_values[rv].name] = transform.forward(rv, *rv.owner.inputs)
    shapes = evaluate({}, [v.shape for v in graphs.values()])
    return {name: tuple(map(int, shape)) for name, shape in zip(graphs, shapes, strict=True)}


class StepData:
    """What a step can be given, which is any `pm.Data` that is not `taken` for another role.

    Attributes
    ----------
    data
        The layout of all of them.
    given, observed, whole
        The names of those that a step can be given, that are observations, and that must be whole numbers.
    integers
        The types of those that are not floats.
    """

    def __init__(self, model: pm.Model, taken: Collection[str]) -> None:
        data = current_data(model)
        counts = [uncast(model.rvs_to_values[rv]) for rv in model.observed_RVs if rv.dtype.startswith("int")]
        self.data = Layout({name: value.shape for name, value in data.items()})
        self.given, self.observed = [name for name in data if name not in taken], observed_data(model)
        self.integers = {name: value.dtype for name, value in data.items() if value.dtype.kind != "f"}
        self.whole = [name for name in data if model[name] in counts or name in self.integers]


class OneStep(StepData):
    """The function from (offsets, previous state) to the log density and (outputs, gradient).

    A continuous free variable is its prediction plus an offset, in PyMC's unconstrained space. So 0 is a good
    start, and nonlinear dynamics with little noise do not make a thin, curved ridge. A state is carried in
    that space too, unless it is a deterministic or its bounds move. Discrete variables are read as data.

    With `linear` dynamics there are no offsets. The function takes the free variables less their intercept in
    place of the previous state, and leaves out their prior.

    Attributes
    ----------
    data, learned, states, state, report
        The layouts of the data, the learned data, the continuous states as they are carried and as the user
        wrote them, and the reported variables.
    offsets, values, outputs
        How many numbers there are of each. The outputs begin with the continuous free variables' values, and
        end with the observations' log likelihood and the scores of the learned data.
    carried, shown, reported, angles
        The outputs that make up `states`, `state` and `report`, and those that lie on a circle.
    steer
        For each learned number, whether it enters the dynamics.
    learns_noise
        Whether any that does not enters a free variable's prior, as the sd of the process does.
    transformed
        The states that are carried in the unconstrained space.
    scales
        The states that set the spread of a free variable. One Gaussian cannot follow them.
    checks
        When to `verify`, by the time steps that all filters of the model have taken.
    """

    def __init__(self, model: pm.Model, roles: Roles) -> None:
        super().__init__(model, [*roles.previous.values(), *roles.learn])
        self.roles, self.free_names = roles, [rv.name for rv in model.free_RVs]
        self.has_potentials = bool(model.potentials)
        names = list(dict.fromkeys([*self.free_names, *roles.previous, *roles.var_names]))
        self._natural = dict(zip(names, model.replace_rvs_by_values([model[k] for k in names]), strict=True))
        self._shapes = _shapes(model, names)
        self._known: dict[Any, Any] = {}  # What stands for each of the model's inputs.
        self._read_data(model)
        self._carry_states(model)
        terms = log_terms(model, {model[name]: self._floats[name] for name in current_data(model)})
        self.linear = self._take_dynamics_apart(model, terms)
        if self.linear is None:
            self._offset_free_variables(model)
        self._terms = dict(zip(terms, replace(terms.values(), self._known), strict=True))
        self._compile(model, self._list_outputs(model))
        self.checks = Schedule()
        self.scales = [] if self.linear else [name for name in self._inputs if self._is_scale(model, name)]

    def _read_data(self, model: pm.Model) -> None:
        """Give the data and the discrete variables float copies, which can hold NaN."""
        data, previous = current_data(model), self.roles.previous
        for name, source in previous.items():
            if self._shapes[name] != data[source].shape:
                raise ValueError(
                    f"{name} has shape {self._shapes[name]}, but {source} has shape {data[source].shape}. "
                    "Give the pm.Data the shape of the state."
                )
        discrete = {rv.name: model.rvs_to_values[rv] for rv in discrete_variables(model)}
        self.cases = Cases(model, self._shapes, [name for name in previous if name in discrete])
        self.data = Layout(self.data.shapes | self.cases.variables.shapes)
        self.learned = self.data.only(self.roles.learn)
        self._floats = {
            k: pytensor.shared(np.array(data.get(k, np.zeros(shape)), float), k, shape=shape)
            for k, shape in self.data.shapes.items()
        }
        for name, variable in ({k: model[k] for k in data} | discrete).items():
            self._known[variable] = self._floats[name].astype(variable.dtype)
        for length in model.dim_lengths.values():
            if hasattr(length, "get_value"):
                self._known[length] = pt.constant(length.get_value(), dtype=length.dtype)

    def _carry_states(self, model: pm.Model) -> None:
        """Choose the space in which each continuous state is carried, and make an input of it there."""
        self._carried, self._inputs, self._forward = {}, {}, {}
        moving = {*model.value_vars, *(model[name] for name in self.roles.previous.values())}
        for name, source in self.roles.previous.items():
            if name in self.cases.support:
                continue
            natural, value = self._natural[name], model.rvs_to_values.get(model[name])
            transform = model.rvs_to_transforms.get(model[name])
            if transform is not None and len(moving.intersection(ancestors([natural]))) == 1:
                self._carried[name], self._inputs[name] = value, _vector(self._shapes[value.name])
                [before] = replace([natural], {value: self._inputs[name].astype(value.dtype)})
                given = _vector(self._shapes[name])
                self._forward[name] = given, transform.forward(given, *model[name].owner.inputs)
            else:
                self._carried[name] = natural
                before = self._inputs[name] = _vector(self._shapes[name])
            self._known[model[source]] = replace([before], self._known)[0].astype(model[source].dtype)
        self.transformed = list(self._forward)
        self.states = Layout({name: v.type.shape for name, v in self._inputs.items()})
        self.state = Layout({name: self._shapes[name] for name in self._inputs})

    def _take_dynamics_apart(self, model: pm.Model, terms: dict[str, Any]) -> LinearDynamics | None:
        """If the previous state acts only through linear-Gaussian dynamics, remove those from `terms`."""
        rest = [*self._natural.values(), *(term for k, term in terms.items() if k not in self.free_names)]
        sources = [model[name] for name in self.roles.previous.values()]
        if not self.roles.closed_form or self.roles.learn or not self.states.size or reads(rest, sources):
            return None
        gaussian = gaussian_means(model, self._known, self._shapes)
        if gaussian is None or (matrix := slopes(gaussian[0], self._inputs)) is None:
            return None
        intercepts = replace(gaussian[0], {v: pt.zeros(v.type.shape, v.dtype) for v in self._inputs.values()})
        self._arguments, self.offsets = [_vector(self._shapes[name]) for name in self.free_names], 0
        for rv, intercept, argument in zip(model.free_RVs, intercepts, self._arguments, strict=True):
            self._known[model.rvs_to_values[rv]] = (intercept + argument).astype(rv.dtype)
            del terms[rv.name]
        return LinearDynamics(matrix, gaussian[1])

    def _offset_free_variables(self, model: pm.Model) -> None:
        offsets: list[Any] = []
        for rv in model.free_RVs:
            if rv.name in self.cases.support:
                continue
            value = model.rvs_to_values[rv]
            offsets.append(_vector(self._shapes[value.name]))
            centre = self._prediction(model, rv, self._shapes[value.name])
            if self._carried.get(rv.name) is value and not reads(
                [centre], [*self._inputs.values(), *offsets]
            ):
                centre = self._inputs[rv.name]  # Some support points ignore the parameters; a Flat has none.
            self._known[value] = (centre + offsets[-1]).astype(value.dtype)
        self._arguments = [*offsets, *self._inputs.values()]
        self.offsets = sum(prod(v.type.shape) for v in offsets)

    def _prediction(self, model: pm.Model, rv: Any, shape: tuple[int, ...]) -> Any:
        centre = typical(model, rv, model.rvs_to_transforms[rv])
        if centre is None:
            return pt.zeros(shape)
        [centre] = replace([centre], self._known | {model.rvs_to_values[rv]: pt.zeros(shape, rv.dtype)})
        return rewrite_graph(centre, include=("ShapeOpt", "canonicalize"), clone=True)

    def _is_scale(self, model: pm.Model, name: str) -> bool:
        """Whether a state changes the height of a free variable's prior at its centre, as a location cannot.

        A constrained variable's own previous value does not count, since its support alone has that effect.
        """
        state, own = self._inputs[name], [name] if name in self._forward else []
        terms = [self._terms[k] for k in self.free_names if k not in (*self.cases.support, *own)]
        if not (terms := [term for term in terms if reads([term], [state])]):
            return False
        point = {v: np.full(v.type.shape, 0.5 * (v in self._inputs.values())) for v in self._arguments}
        height = interpreted(point, [pt.add(*terms)])
        with np.errstate(all="ignore"):
            here, there = (height(*(point | {state: point[state] * k}).values())[0] for k in (1, 1.5))
        return bool(abs(here - there) > _ROUNDING)

    def _list_outputs(self, model: pm.Model) -> list[Any]:
        """An untransformed state is a value, a state and a reported variable at once, and is listed once."""
        values = [model.rvs_to_values[model[k]] for k in self.free_names if k not in self.cases.support]
        names = {value: value.name for value in values}
        for name in (*self._carried, *self.roles.var_names):
            names.setdefault(self._natural[name], name)
        layout = Layout({name: self._shapes[name] for name in names.values()})
        self.report = Layout({name: self._shapes[name] for name in self.roles.var_names})
        self.values = layout.columns(value.name for value in values).size
        self.outputs = layout.size + 1 + self.learned.size
        self.carried = layout.columns(names[state] for state in self._carried.values())
        self.shown = layout.columns(names[self._natural[name]] for name in self._carried)
        self.reported = layout.columns(names[self._natural[name]] for name in self.roles.var_names)
        circular = [rv for rv in model.free_RVs if isinstance(model.rvs_to_transforms[rv], CircularTransform)]
        angles = [v for rv in circular for v in (model.rvs_to_values[rv], self._natural[rv.name])]
        self.angles = layout.columns(names[v] for v in angles if v in names)
        self._moved = replace(self._carried.values(), self._known) if self._carried else []
        steering = [k for k in self.roles.learn if reads(self._moved, [self._floats[k]])]
        self.steer = np.isin(self.data.columns(self.roles.learn), self.data.columns(steering))
        self.learns_noise = reads(model.free_RVs, [model[k] for k in self.roles.learn if k not in steering])
        return replace(names, self._known) if names else []

    def _compile(self, model: pm.Model, outputs: list[Any]) -> None:
        zero = pt.constant(0.0, dtype="float64")
        seen = [self._terms[v.name] for v in model.observed_RVs or model.potentials]
        sums = [pt.add(zero, zero, *terms) for terms in (self._terms.values(), seen)]
        logp, likelihood = rewrite_pregrad(clone_replace(sums))
        learned = [self._floats[name] for name in self.roles.learn]
        try:
            derivatives: Any = pytensor.grad(logp, learned + self._arguments, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise ValueError(
                f"The filter needs the gradient of the log density, and part of this model has none: {error}"
            ) from None
        vector = pt.concatenate([v.ravel().astype("float64") for v in (*outputs, likelihood, *derivatives)])
        self._layout = Layout({str(i): v.type.shape for i, v in enumerate(self._arguments)})
        x = pt.tensor("x", shape=(self._layout.size,), dtype="float64")
        parts = [x[part].reshape(self._layout.shapes[k]) for k, part in self._layout.slices.items()]
        given = dict(zip(self._arguments, parts, strict=True))
        with model:
            self._native = Native(x, *replace([logp, vector], given))
            if self.steer.any():
                moved = pt.concatenate([v.ravel().astype("float64") for v in self._moved])
                self._dynamics = Native(x, zero, *replace([moved], given))

    def bind(self, guard: Guard, data: np.ndarray) -> Function:
        """The function, which reads the vector `data` at each call. It is valid while `guard` lives."""
        with _COMPILING:
            return self._native.bind(guard, self._varying(data))

    def bind_dynamics(self, guard: Guard, data: np.ndarray) -> Function:
        """As `bind`, for the carried state alone. There is no such function unless a parameter steers it."""
        with _COMPILING:
            return self._dynamics.bind(guard, self._varying(data)) if self.steer.any() else Function()

    def _varying(self, data: np.ndarray) -> dict[Variable, np.ndarray]:
        return {self._floats[name]: view for name, view in self.data.split(data).items()}

    def verify(self, arguments: np.ndarray, data: np.ndarray) -> None:
        """Check the compiled code at `arguments` (k, offsets + inputs), on these data. See `mismatch`."""
        with _COMPILING:
            self._native.verify(arguments, self._varying(data))

    @property
    def mismatch(self) -> str | None:
        """What a check of the compiled code has found. Binds from then on use PyTensor's compiler."""
        return self._native.mismatch

    def unconstrain(self, name: str, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of a state where it is carried, to first order."""
        if name not in self._forward or not mean.size:
            return mean.ravel(), np.diag(sd.ravel() ** 2)
        given, carried = self._forward[name]
        rows: Any = [pytensor.grad(carried.ravel()[i], given) for i in range(prod(self.states.shapes[name]))]
        centre, *rows = evaluate({given: mean}, [carried.ravel(), *rows])
        root = np.where(sd.ravel() > 0, np.reshape(rows, (centre.size, -1)), 0) * sd.ravel()
        return centre, root @ root.T

    def carry(self, name: str, values: np.ndarray) -> np.ndarray:
        """A state's `values` (draw, ...) where it is carried, (draw, element)."""
        if name in self._forward:
            given, carried = self._forward[name]
            [values] = evaluate({}, [vectorize_graph(carried, {given: pt.constant(values, dtype="float64")})])
        return values.reshape(len(values), -1)

    def culprits(self, data: np.ndarray, previous: np.ndarray) -> list[str]:
        """The terms that are not finite at the prediction."""
        argument = self._layout.split(np.concatenate([np.zeros(self.offsets), previous]))
        constants = {
            self._floats[name]: pt.constant(view, dtype="float64")
            for name, view in self.data.split(data).items()
        }
        given = dict(zip(self._arguments, argument.values(), strict=True))
        logps = evaluate(given, replace(self._terms.values(), constants))
        return [name for name, logp in zip(self._terms, logps, strict=True) if not np.isfinite(logp)]
