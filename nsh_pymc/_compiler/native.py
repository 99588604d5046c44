"""PyTensor graphs as C functions that the kernels can call."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from nsh_pymc._compiler.data import is_data, snapshot
from nsh_pymc._compiler.evaluate import lowered, without_c
from nsh_pymc._compiler.general import General
from nsh_pymc._compiler.hoist import Hoisted
from nsh_pymc._compiler.indices import Indices
from nsh_pymc._compiler.simd.known import Unsupported
from nsh_pymc._compiler.simd.program import Vectorised
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function

_LOG = logging.getLogger("nsh_pymc")


@dataclass
class _Versions:
    """What has been compiled for one choice of the data that vary."""

    indices: Indices
    vectorised: Vectorised | None = None
    general: tuple[Hoisted, General] | None = None


class Native:
    """A graph from one float64 vector of fixed length to a scalar and a vector, compiled when first bound.

    The graph's shared variables (`pm.Data`) are listed in `shared`. An exception in the graph goes to the
    guard, and the function then returns NaN. A failed factorisation only returns NaN, unless there is a
    `note` to add to every exception. `rewrites=False` leaves the graph to PyTensor's own compiler.

    `slopes` says that the scalar is a log density, and the vector that many leading elements of its gradient,
    which then need not be right where the density is zero.
    """

    def __init__(
        self,
        x: Variable,
        scalar: Any,
        vector: Any = (),
        *,
        rewrites: bool = True,
        slopes: int | None = None,
        note: str | None = None,
    ) -> None:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise RuntimeError(
                "NUMBA_DISABLE_JIT is set, and nsh_pymc runs models only as compiled code. Unset it, or "
                "debug the model with model.debug() or PyMC's own samplers."
            )
        self._x, self._rewrites, self._slopes, self._note = x, rewrites, slopes, note
        self._outputs = lowered([pt.as_tensor(graph).astype("float64") for graph in (scalar, vector)])
        self.shared: list[Any] = [v for v in ancestors(self._outputs) if isinstance(v, SharedVariable)]
        for variable in self.shared:
            if not is_data(variable):
                raise ValueError(
                    f"The model reads {variable}, which is random or is not a dense array. Minibatches, "
                    "simulators, random deterministics and sparse shared data need PyMC's own samplers."
                )
        model = pm.Model.get_context(error_if_none=False)
        self._check_bounds = model is None or model.check_bounds
        self._compiled: dict[frozenset[Variable], _Versions] = {}
        self.refusal: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling."""
        return vars(self) | {"_compiled": {}}

    def bind(self, guard: Guard, values: Mapping[Variable, np.ndarray] | None = None) -> Function:
        """The function on a copy of the data as they are now. It is valid while `guard` lives.

        The shared variables in `values` vary instead: each call reads their arrays, which may be overwritten
        between calls. Nothing is computed from them in advance, and indices from them are always checked.
        """
        varying = {
            v: np.asarray(values[v], v.dtype, order="C") for v in self.shared if values and v in values
        }
        data = {v: snapshot(v) for v in self.shared if v not in varying}
        versions = self._compiled.get(frozenset(varying)) or self._prepare(frozenset(varying))
        versions.indices.check()
        if versions.vectorised:
            try:
                return versions.vectorised.bind(guard, data, varying)
            except Unsupported as reason:
                _LOG.info("PyTensor compiles this graph, because of %s.", reason)
                versions.vectorised, self.refusal = None, str(reason)
        if versions.general is None:
            hoisted = Hoisted(
                versions.indices.guarded(), data if self._rewrites and self._slopes is not None else {}
            )
            versions.general = hoisted, General(self._x, hoisted.outputs, self._check_bounds, self._note)
        hoisted, general = versions.general
        return general.bind(guard, data | varying | hoisted.values(data))

    @property
    def work(self) -> int | None:
        """How many numbers from the data a call reads, if it is vectorised and none of them vary."""
        versions = self._compiled.get(frozenset())
        return versions.vectorised.work if versions and versions.vectorised else None

    def _prepare(self, varying: frozenset[Variable]) -> _Versions:
        versions = _Versions(Indices(self._outputs, varying))
        versions.indices.check()
        if self._rewrites:
            # A log density has been stabilised already. Any other graph may hold a gradient by PyTensor,
            # which relies on its later rewrites too.
            outputs = _stabilised(self._outputs) if self._slopes is None else self._outputs[:1]
            versions.vectorised = Vectorised(self._x, outputs, self._slopes, self._check_bounds)
        self._compiled[varying] = versions
        return versions


@without_c()
def _stabilised(outputs: list[Any]) -> Any:
    graph = FunctionGraph(outputs=outputs, copy_inputs=False)
    rewrite_graph(graph, include=("canonicalize", "stabilize", "specialize"), exclude=("cxx_only", "BlasOpt"))
    return graph.outputs
