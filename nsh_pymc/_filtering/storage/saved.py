"""Saved filters: a dict of plain values and named arrays, beside the pickled model.

They have a format version of their own. To change what a name means, raise it and add a migration.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.initial import FirstBelief
from nsh_pymc._filtering.storage.results import Labels
from nsh_pymc._filtering.update.allocate import Options
from nsh_pymc._model.one_step import Roles, compiled, current_data
from nsh_pymc._results import STAMP

FORMAT_VERSION = 2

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


def pack(engine: Engine, origin: Origin) -> dict[str, Any]:
    if isinstance(origin.pickled, Exception):
        raise pickle.PicklingError(f"The model cannot be pickled: {origin.pickled}") from origin.pickled
    with engine.lock:
        count = engine.workspace.belief.used[0]
        return STAMP | {
            "nsh_format_version": FORMAT_VERSION,
            "model": origin.pickled,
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


def unpack(saved: dict[str, Any]) -> tuple[Engine, Origin]:
    version = saved["nsh_format_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This filter was saved by nsh_pymc {saved['nsh_pymc_version']}: upgrade to load it."
        )
    if version == 1:
        saved = _from_version_1(saved)
    model, roles = pickle.loads(saved["model"]), Roles(**saved["roles"])
    for name, value in current_data(model).items():
        if value.shape != saved["shapes"][name]:  # Version 1 saved the model with any data given to it since.
            model[name].set_value(np.zeros(saved["shapes"][name], value.dtype))
    engine = Engine(compiled(model, roles), Options(**saved["options"]), np.random.default_rng(0))
    engine.rng.bit_generator.state = saved["generator"]
    for name, array in saved["arrays"].items():
        if name != "memory.forecasting":  # Earlier releases saved this flag, which was always 0.
            engine.state[name][: len(array)] = array
    if version == 1:
        engine.doubt_parameters()
        engine.survey()
    origin = Origin(model, roles)
    origin.first = saved["first_belief"] and FirstBelief(**saved["first_belief"])
    return engine, origin
