"""Telling whether a model that is given to `Filter.load` is the one that the filter was saved with.

Graphs cannot be compared across versions of PyTensor, so this compares the variables, and the numbers that
the compiled model gives at one point.
"""

from typing import Any

import numpy as np

from nsh_pymc._filtering.belief.mixture import predict
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.update.workspace import Workspace
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._native.jit import jit, kernel
from nsh_pymc._native.target import call

_OFF_CENTRE = 0.1  # At a prediction itself, a wrong shape of noise might not show.
_TOLERANCE = 1e-4  # It allows for single precision.


def variables(step: OneStep) -> list[str]:
    """The free variables, in the order of the saved arrays, and how the states are carried."""
    return [
        *step.free_names,
        *(
            f"{k}{list(shape)}{' transformed' * (k in step.transformed)}"
            for k, shape in step.states.shapes.items()
        ),
        *(f"{k} in {values[0]}..{values[-1]}" for k, values in step.cases.support.items()),
    ]


@kernel
def _at_the_belief(workspace: Workspace) -> float:
    joint = workspace.joint
    offsets = joint.argument.size - joint.mean.size
    predict(workspace.dynamics, workspace.belief.mean[0], joint.argument[offsets:])
    for i in range(offsets):
        joint.argument[i] = _OFF_CENTRE
    return call(joint.model, joint.argument, joint.row)


@jit
def _log_density(workspace: Workspace) -> float:
    return _at_the_belief(workspace)


def numbers(engine: Engine) -> np.ndarray:
    """The log density and the carried state near the belief, and any dynamics that are in closed form."""
    workspace = engine.workspace
    with engine.transaction():
        workspace.joint.row[:] = np.nan  # A model that raises leaves it as it was.
        logp, carried = _log_density(workspace), workspace.joint.row[engine.step.carried]
    return np.concatenate(
        [[logp], carried, workspace.dynamics.matrix.ravel(), workspace.dynamics.noise.ravel()]
    )


def agree(engine: Engine, saved: dict[str, Any]) -> bool:
    """Files before format 3 have no numbers, and so agree with any model."""
    now = numbers(engine)
    before = saved.get("numbers", now)
    return before.shape == now.shape and np.allclose(before, now, _TOLERANCE, 0, equal_nan=True)
