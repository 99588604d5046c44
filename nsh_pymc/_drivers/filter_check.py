"""A filter's calls, with a check of its compiled model at the states that it reaches."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from nsh_pymc._diagnostics.checks import warn
from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.update.allocate import new_workspace, sizes_of


def _latest_arguments(engine: Engine) -> np.ndarray:
    """What the model was given for the last draw, and for the last evaluation, which may be a probe."""
    workspace, offsets = engine.workspace, engine.step.offsets
    w = workspace.chain_axes.origin + workspace.chain.current.z @ workspace.chain_axes.axes
    previous = workspace.joint.mean + np.tril(workspace.joint.factor)[:, : w.size - offsets] @ w[offsets:]
    return np.array([np.append(w[:offsets], previous), workspace.joint.argument])


class FilterCheck:
    """Runs a call as a transaction. After a mismatch it repeats the call on PyTensor's code, and warns."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._known = engine, engine.step.mismatch

    def __call__[Result](self, job: Callable[[], Result]) -> Result:
        engine, step = self._engine, self._engine.step
        with engine.transaction() as before:
            start, result = engine.steps, job()
            if step.checks.is_due(max(engine.steps - start, 1)):
                step.verify(_latest_arguments(engine), engine.workspace.memory.data)
            if step.mismatch != self._known:  # Another filter of the same model may have found it.
                engine.restore(before)
                sizes = sizes_of(step, engine.options)
                engine.workspace = new_workspace(step, engine.options, sizes, engine.state, engine.guard)
                self._known = step.mismatch
                warn([f"{self._known} This call was repeated; any earlier calls used the faulty code."])
                result = job()
        if self._known and isinstance(result, xr.DataTree):
            for group in (group for group in result.subtree if "warnings" in group.attrs):
                group.attrs["warnings"] = f"{group.attrs['warnings']}\n{self._known}".strip()
        elif self._known and isinstance(result, xr.Dataset | xr.DataArray):
            result.attrs["warnings"] = f"{result.attrs['warnings']}\n{self._known}".strip()
        return result
