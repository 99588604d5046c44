"""PyTensor graphs as C functions that the kernels can call."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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

from nsh_pymc._compiler.check import Check, Schedule, points_near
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
_MISMATCH = (
    "nsh_pymc's compiler failed its check on this model: it gave {fault}. PyTensor's compiler is used in its "
    "place, which is slower. Please report this, with the model; rewrites=False skips our compiler."
)

type _Arrays = Mapping[Variable, np.ndarray]


@dataclass
class _Versions:
    """What has been compiled for one choice of the data that vary."""

    indices: Indices
    vectorised: tuple[Vectorised, Check] | None = None
    general: tuple[Hoisted, General] | None = None
    new_data: Schedule = field(default_factory=Schedule)


class Native:
    """A graph from one float64 vector of fixed length to a scalar and a vector, compiled when first bound.

    An exception in the graph goes to the guard, and the function then returns NaN.

    Parameters
    ----------
    vector
        If it is the gradient, a function may stand in for it, which makes its graph or else raises
        NotImplementedError. Our compiler differentiates by itself, so that slow step is then seldom taken.
    rewrites
        False leaves the graph to PyTensor's own compiler.
    gradient_size
        Says that the scalar is a log density, and the vector that many leading elements of its gradient,
        which then need not be right where the density is zero.
    note
        Is added to every exception. Without one, a failed factorisation only returns NaN.
    points
        (k, width), at which our compiler's code is checked before it is used. Default: two near 0.
    original
        The scalar and the vector before the caller rewrote them. The check then covers that rewrite too.

    Attributes
    ----------
    shared
        The graph's shared variables (`pm.Data`).
    refusal, mismatch
        Why PyTensor compiles the graph instead: what our compiler does not take, or a sentence for the user
        on what it got wrong.
    """

    def __init__(
        self,
        x: Variable,
        scalar: Any,
        vector: Any = (),
        *,
        rewrites: bool = True,
        gradient_size: int | None = None,
        note: str | None = None,
        points: np.ndarray | None = None,
        original: Sequence[Variable] | None = None,
    ) -> None:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            raise RuntimeError(
                "NUMBA_DISABLE_JIT is set, and nsh_pymc runs models only as compiled code. Unset it, or "
                "debug the model with model.debug() or PyMC's own samplers."
            )
        self._x, self._rewrites, self._gradient_size, self._note = x, rewrites, gradient_size, note
        self._differentiate = vector if callable(vector) else None
        self._outputs = _in_doubles([scalar] if callable(vector) else [scalar, vector])
        self._original = self._outputs if original is None else _in_doubles(original)
        self._points = points_near(np.zeros(x.type.shape)) if points is None else points
        self.shared = _data_in(self._outputs + self._original)
        model = pm.Model.get_context(error_if_none=False)
        self._check_bounds = model is None or model.check_bounds
        self._compiled: dict[frozenset[Variable], _Versions] = {}
        self.refusal: str | None = None
        self.mismatch: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code does not survive pickling."""
        return vars(self) | {"_compiled": {}}

    def bind(self, guard: Guard, values: _Arrays | None = None) -> Function:
        """The function on a copy of the data as they are now. It is valid while `guard` lives.

        The shared variables in `values` vary instead: each call reads their arrays, which may be overwritten
        between calls. Nothing is computed from them in advance, and indices from them are always checked.
        """
        data, varying = self._arrays(values)
        versions = self._compiled.get(frozenset(varying)) or self._prepare(frozenset(varying))
        versions.indices.check()
        if function := self._bind_vectorised(versions, guard, data, varying):
            return function
        if self.mismatch and versions.vectorised:
            return self.bind(guard, values)
        if self._differentiate:
            self._outputs = self._original = [*self._outputs, *_in_doubles([self._differentiate()])]
            self._differentiate = None
            self.shared, versions.indices = (
                _data_in(self._outputs),
                Indices(self._outputs, frozenset(varying)),
            )
            return self.bind(guard, values)
        if versions.general is None:
            is_hoisted = self._rewrites and self._gradient_size is not None
            hoisted = Hoisted(versions.indices.guarded(), data if is_hoisted else {})
            versions.general = hoisted, General(self._x, hoisted.outputs, self._check_bounds, self._note)
        hoisted, general = versions.general
        return general.bind(guard, data | varying | hoisted.values(data))

    def is_taken(self) -> bool:
        """Whether our compiler takes the graph, on the data as they are now. It is compiled if so."""
        versions = self._compiled.get(frozenset()) or self._prepare(frozenset())
        versions.indices.check()
        return self._bind_vectorised(versions, Guard(), *self._arrays(None)) is not None

    def verify(self, points: np.ndarray, values: _Arrays | None = None) -> str | None:
        """Check our compiler's code, if it is in use, at `points` (k, >= width) on the data as they are now.

        After a mismatch, which is returned, later binds use PyTensor's compiler. `values` are as in `bind`.
        Code that calls a user's own op is checked only in `bind`: in a run, each such call is a counted one.
        """
        data, varying = self._arrays(values)
        versions = self._compiled.get(frozenset(varying))
        if not (versions and versions.vectorised) or versions.vectorised[0].calls_black_box:
            return None
        versions.indices.check()
        if self._bind_vectorised(versions, Guard(), data, varying):
            self._check(*versions.vectorised, points, data, varying)
        return self.mismatch

    @property
    def work(self) -> int | None:
        """How many numbers from the data a call reads, if it is vectorised and none of them vary."""
        versions = self._compiled.get(frozenset())
        return versions.vectorised[0].work if versions and versions.vectorised else None

    @property
    def is_vectorised(self) -> bool:
        """Whether our compiler made all of it, for data that do not vary, with no call to PyTensor's code."""
        versions = self._compiled.get(frozenset())
        return bool(versions and versions.vectorised and not versions.vectorised[0].calls_pytensor)

    def _arrays(
        self, values: _Arrays | None
    ) -> tuple[dict[Variable, np.ndarray], dict[Variable, np.ndarray]]:
        """Snapshots of the data that are fixed, and the arrays of those that vary."""
        varying = {
            v: np.asarray(values[v], v.dtype, order="C") for v in self.shared if values and v in values
        }
        return {v: snapshot(v) for v in self.shared if v not in varying}, varying

    def _prepare(self, varying: frozenset[Variable]) -> _Versions:
        versions = _Versions(Indices(self._outputs, varying))
        versions.indices.check()
        if self._rewrites and not self.mismatch:
            outputs, original, size = self._outputs, self._original, self._gradient_size
            # A log density has been stabilised already. Any other graph may hold a gradient by PyTensor,
            # which relies on its later rewrites too.
            if size is None:
                outputs = _stabilised(outputs)
                original = outputs if original is self._outputs else _stabilised(original)
            versions.vectorised = (
                Vectorised(
                    self._x, outputs if size is None else outputs[:1], size, self._check_bounds, self._note
                ),
                Check(self._x, original, size, self._check_bounds, self._differentiate),
            )
        self._compiled[varying] = versions
        return versions

    def _bind_vectorised(
        self, versions: _Versions, guard: Guard, data: _Arrays, varying: _Arrays
    ) -> Function | None:
        """Our compiler's function, unless it refuses the graph or fails its check.

        New code is always checked. Old code on new data is checked ever more rarely.
        """
        if versions.vectorised is None:
            return None
        vectorised, check = versions.vectorised
        try:
            change = vectorised.update(data, varying)
        except Unsupported as reason:
            _LOG.info("PyTensor compiles this graph, because of %s.", reason)
            versions.vectorised, self.refusal = None, str(reason)
            return None
        if change == "code" or (change == "data" and versions.new_data.is_due()):
            # The caller may not have filled the varying arrays yet, so the variables' own values stand in.
            own = {v: np.asarray(snapshot(v), order="C") for v in varying}
            trial = {v: own[v] if own[v].shape == array.shape else array for v, array in varying.items()}
            self._check(vectorised, check, self._points, data, trial)
            if self.mismatch:
                _LOG.warning(self.mismatch)
        return None if self.mismatch else vectorised.function(guard, varying)

    def _check(
        self, code: Vectorised, check: Check, points: np.ndarray, data: _Arrays, varying: _Arrays
    ) -> None:
        for point in np.asarray(points, float)[:, : self._x.type.shape[0]]:
            fault = check.fault(code.function(guard := Guard(), varying), point[None], {**data, **varying})
            with suppress(Exception):  # The model's own code may raise here, and all is then NaN.
                guard.check()
            if fault and not guard.failed[0]:
                self.mismatch, self._outputs, self._compiled = (
                    _MISMATCH.format(fault=fault),
                    self._original,
                    {},
                )
                return


def _data_in(graphs: Sequence[Variable]) -> list[Any]:
    shared = [v for v in ancestors(graphs) if isinstance(v, SharedVariable)]
    for variable in shared:
        if not is_data(variable):
            raise ValueError(
                f"The model reads {variable}, which is random or is not a dense array. Minibatches, "
                "simulators, random deterministics and sparse shared data need PyMC's own samplers."
            )
    return shared


def _in_doubles(graphs: Sequence[Variable]) -> list[Variable]:
    return lowered([pt.as_tensor(graph).astype("float64") for graph in graphs])


@without_c()
def _stabilised(outputs: list[Any]) -> Any:
    graph = FunctionGraph(outputs=outputs, copy_inputs=False)
    rewrite_graph(graph, include=("canonicalize", "stabilize", "specialize"), exclude=("cxx_only", "BlasOpt"))
    return graph.outputs
