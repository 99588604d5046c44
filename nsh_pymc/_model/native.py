"""PyTensor graphs as C functions that the kernels can call."""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from nsh_pymc._model.data import snapshot
from nsh_pymc._model.general import General
from nsh_pymc._model.indices import Indices
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function


class Native:
    """A graph from one float64 vector of fixed length to a scalar and a vector, compiled when first bound.

    The graph's shared variables (`pm.Data`) are listed in `shared`. An exception in the graph goes to the
    guard, and the function then returns NaN. A failed factorisation only returns NaN, unless there is a
    `note` to add to every exception. `rewrites=False` leaves the graph to PyTensor's own compiler.
    """

    def __init__(
        self, x: Variable, scalar: Any, vector: Any = (), *, rewrites: bool = True, note: str | None = None
    ) -> None:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise RuntimeError(
                "NUMBA_DISABLE_JIT is set, and nsh_pymc runs models only as compiled code. Unset it, or "
                "debug the model with model.debug() or PyMC's own samplers."
            )
        self._x, self._rewrites, self._note = x, rewrites, note
        self._outputs = [pt.as_tensor(scalar).astype("float64"), pt.as_tensor(vector).astype("float64")]
        self.shared = [v for v in ancestors(self._outputs) if isinstance(v, SharedVariable)]
        for variable in self.shared:
            if not isinstance(variable.type, pt.TensorType):
                raise ValueError(
                    f"The model reads {variable}, which is random or is not a dense array. Minibatches, "
                    "simulators, random deterministics and sparse shared data need PyMC's own samplers."
                )
        model = pm.Model.get_context(error_if_none=False)
        self._check_bounds = model is None or model.check_bounds
        self._compiled: dict[frozenset[Variable], tuple[Indices, General]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling."""
        return vars(self) | {"_compiled": {}}

    def bind(self, guard: Guard, values: Mapping[Variable, np.ndarray] | None = None) -> Function:
        """The function on a copy of the data as they are now. It is valid while `guard` lives.

        The shared variables in `values` vary instead: each call reads their arrays, which may be overwritten
        between calls. Nothing is computed from them in advance, and indices from them are always checked.
        """
        values = values or {}
        varying = frozenset(values)
        if varying not in self._compiled:
            indices = Indices(self._outputs, varying)
            indices.check()
            self._compiled[varying] = (
                indices,
                General(self._x, indices.guarded(), self._check_bounds, self._note),
            )
        indices, compiled = self._compiled[varying]
        indices.check()
        return compiled.bind(guard, {v: values[v] if v in values else snapshot(v) for v in self.shared})
