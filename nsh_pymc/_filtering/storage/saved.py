"""Saved filters: a dict of plain values and named arrays, from which a filter is rebuilt given its model.

The pickled model is kept beside them, for a caller who has no model to give. Only it depends on PyMC's
version.

They have a format version of their own. To change what a name means, raise it and add a migration.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.initial import FirstBelief
from nsh_pymc._filtering.inputs import check_roles
from nsh_pymc._filtering.storage import signature
from nsh_pymc._filtering.storage.results import Labels
from nsh_pymc._filtering.update.allocate import Options
from nsh_pymc._model.layout import Layout
from nsh_pymc._model.one_step import OneStep, Roles, compiled, current_data
from nsh_pymc._results import STAMP

FORMAT_VERSION = 3

_ARRAYS_OF_VERSION_1 = (
    "memory.data memory.time memory.step_size memory.correlation memory.last belief.mean belief.factor "
    "belief.tangent belief.axes chain.z learner.scale learner.power learner.curvature learner.correlation "
    "search.success_rate search.usual_height"
)


class Origin:
    """What a filter keeps of its model, which the user may go on to change.

    `starts` are the states' previous values. `first` is None after loading from version 1, which lacked it.
    """

    def __init__(self, model: pm.Model, roles: Roles) -> None:
        data = current_data(model)
        self.labels = Labels(model)
        self.starts = {name: data[source] for name, source in roles.previous.items()}
        self.first: FirstBelief | None = None
        self.pickled: bytes | Exception
        try:
            self.pickled = cloudpickle.dumps(model)
        except Exception as error:  # Any can come from a user's Op, and only saving is the worse for it.
            self.pickled = error

    def first_belief(self) -> FirstBelief:
        if self.first is None:
            raise ValueError(
                "This filter was saved in format version 1, which did not keep the first belief. Give it "
                "once with reset(initial={...}), or reset(initial={}) for the values of the pm.Data."
            )
        return self.first


def pack(engine: Engine, origin: Origin, include_model: bool = True) -> dict[str, Any]:
    if include_model and isinstance(origin.pickled, Exception):
        raise pickle.PicklingError(
            f"The model cannot be pickled: {origin.pickled}. Use save(path, include_model=False)."
        ) from origin.pickled
    with engine.lock:
        count = engine.workspace.belief.used[0]
        return STAMP | {
            "nsh_format_version": FORMAT_VERSION,
            "model": origin.pickled if include_model else None,
            "variables": signature.variables(engine.step),
            "numbers": signature.numbers(engine),
            "starts": origin.starts,
            "roles": engine.step.roles._asdict(),
            "options": engine.options._asdict(),
            "shapes": engine.step.data.shapes,
            "first_belief": origin.first and origin.first._asdict(),
            "arrays": {
                name: array[: count if name.startswith("belief.") else None].copy()
                for name, array in engine.state.items()
            },
            "generator": engine.rng.bit_generator.state,
        }


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """It had one Gaussian, took no dynamics in closed form, and listed its arrays by position."""
    values, generator = old["snapshot"]
    named = zip(_ARRAYS_OF_VERSION_1.split(), values, strict=True)
    arrays = {name: array[None] if name.startswith("belief.") else array for name, array in named}
    return {
        "model": old["model"],
        "roles": dict(zip(("previous", "learn", "var_names"), old["roles"], strict=True), closed_form=False),
        "options": old["options"] | {"components": 1, "auto": False},
        "shapes": old["shapes"],
        "first_belief": None,
        "arrays": arrays | {"belief.used": np.ones(1, int), "learner.steps": arrays["memory.time"]},
        "generator": generator,
    }


def _own_model(saved: dict[str, Any], roles: Roles) -> tuple[pm.Model, OneStep]:
    """The one that was saved with the filter."""
    remedy = "Build the one-step model again, and call Filter.load(path, model)."
    if saved["model"] is None:
        raise ValueError(f"This filter was saved without its model. {remedy}")
    try:
        model = pickle.loads(bytes(saved["model"]))
        for variable in ancestors(model.named_vars.values()):  # Fail before PyTensor logs pages of errors.
            if variable.owner and isinstance(variable.owner.op, Elemwise):
                variable.owner.op.make_node(*variable.owner.inputs)
        for name, value in current_data(model).items():  # Version 1 saved any data given to the model since.
            if value.shape != (shape := tuple(saved["shapes"][name])):
                model[name].set_value(np.zeros(shape, value.dtype))
        return model, compiled(model, roles)
    except Exception as error:  # A graph of another version can fail in any way, and at either stage.
        raise ValueError(
            f"The model that was saved with this filter does not open under PyMC {pm.__version__} "
            f"({type(error).__name__}: {error}). The filter's state is whole. {remedy}"
        ) from error


def _given_model(saved: dict[str, Any], roles: Roles, model: pm.Model) -> tuple[pm.Model, OneStep]:
    if not isinstance(model, pm.Model):
        raise TypeError(f"model must be a pm.Model, but is a {type(model).__name__}.")
    try:
        check_roles(model, roles.previous, roles.learn, roles.var_names)
        step = compiled(model, roles)
        for name in {**saved["shapes"], **step.data.shapes}:
            before, now = (
                f"has shape {tuple(shapes[name])}" if name in shapes else "is absent"
                for shapes in (saved["shapes"], step.data.shapes)
            )
            if before != now:
                raise ValueError(f"{name} {now} in the model, and {before} in the file.")
        if (variables := signature.variables(step)) != saved.get("variables", variables):
            raise ValueError(f"its variables are {variables}, and the file's are {saved['variables']}.")
    except ValueError as error:
        raise ValueError(f"This is not the model that the filter was saved with: {error}") from None
    return model, step


def _restore(engine: Engine, saved: dict[str, Any]) -> None:
    arrays = dict(saved["arrays"])
    arrays.pop("memory.forecasting", None)  # Earlier releases saved this flag, which was always 0.
    layout = Layout({name: tuple(shape) for name, shape in saved["shapes"].items()})
    for name, value in layout.split(arrays.pop("memory.data")).items():  # A model may list them in any order.
        engine.data[name][...] = value
    for name, array in arrays.items():
        part = engine.state[name][: len(array)]
        if part.shape != array.shape:
            raise ValueError(
                "This is not the model that the filter was saved with: its dynamics or its free variables "
                f"differ, so that {name} has shape {part.shape} and not {array.shape}."
            )
        part[...] = array
    engine.rng.bit_generator.state = saved["generator"]


def unpack(saved: dict[str, Any], given: pm.Model | None = None) -> tuple[Engine, Origin]:
    """With a `given` model, the saved one is not opened."""
    version = saved["nsh_format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This filter was saved by nsh_pymc {saved['nsh_pymc_version']}: upgrade to load it."
        )
    if version == 1:
        saved = _from_version_1(saved)
    roles = Roles(**saved["roles"])
    model, step = _own_model(saved, roles) if given is None else _given_model(saved, roles, given)
    engine = Engine(step, Options(**saved["options"]), np.random.default_rng(0))
    _restore(engine, saved)
    if version == 1:
        engine.doubt_parameters()
        engine.survey()
    if given is not None and not signature.agree(engine, saved):
        warn(
            [
                "This model's density differs from that of the model that the filter was saved with. The "
                "filter goes on with the new model, from the saved belief and pm.Data."
            ]
        )
    origin = Origin(model, roles)
    origin.starts = saved.get("starts", origin.starts)
    origin.first = saved["first_belief"] and FirstBelief(**saved["first_belief"])
    return engine, origin
