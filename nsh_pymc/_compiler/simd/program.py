"""A graph as vectorised code that follows its data."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from nsh_pymc._compiler.simd.emit import emit
from nsh_pymc._compiler.simd.foreign import Fallback
from nsh_pymc._compiler.simd.gradient import gradient_of
from nsh_pymc._compiler.simd.known import Tape, Unsupported
from nsh_pymc._compiler.simd.machine import Compiled, compile_text, processor
from nsh_pymc._compiler.simd.memory import Table
from nsh_pymc._compiler.simd.tensors import Array, Tensor, shape_of
from nsh_pymc._compiler.simd.trace import Tracer
from nsh_pymc._compiler.simd.work import arithmetic
from nsh_pymc._native.guard import Guard
from nsh_pymc._native.target import Function


class _Bound(NamedTuple):
    """Code, and its table for one set of `data`."""

    compiled: Compiled
    tape: Tape
    table: Table
    shapes: list[tuple[int, ...]]
    data: list[np.ndarray]
    filled: tuple[np.ndarray, list[np.ndarray]]


class Vectorised:
    """The function from `x` to `outputs`: a scalar, and a vector or else the start of its gradient."""

    def __init__(
        self,
        x: Variable,
        outputs: Sequence[Variable],
        gradient_size: int | None,
        check_bounds: bool,
        note: str | None = None,
    ) -> None:
        self._x, self._outputs, self._gradient_size = x, outputs, gradient_size
        self._check_bounds, self._fallback = check_bounds, Fallback(outputs, check_bounds, note)
        self._last: _Bound | None = None

    def update(
        self, data: Mapping[Variable, np.ndarray], varying: Mapping[Variable, np.ndarray]
    ) -> Literal["code", "data", "nothing"]:
        """Follow the snapshots in `data` and the shapes in `varying`, and return what had to be made anew.

        Raises `Unsupported` if the graph, on these data, is one for PyTensor.
        """
        bound, arrays = self._last, list(data.values())
        if bound and bound.shapes != [array.shape for array in varying.values()]:
            bound = None
        if bound and any(new is not old for new, old in zip(arrays, bound.data, strict=True)):
            with np.errstate(all="ignore"):
                values = bound.tape.replay(arrays)
            bound = None if values is None else bound._replace(data=arrays, filled=bound.table.fill(values))
        if bound is None:
            with np.errstate(all="ignore"):
                self._last = self._trace(data, varying)
            return "code"
        before, self._last = self._last, bound
        return "nothing" if bound is before else "data"

    def function(self, guard: Guard, varying: Mapping[Variable, np.ndarray]) -> Function:
        """As of the last `update`. It reads the arrays in `varying`, and is valid while `guard` lives."""
        bound = self._last
        assert bound is not None
        table = bound.filled[0]
        if varying or bound.table.foreign:
            table = bound.table.point(table, varying, guard)
        guard.hold(bound, table, varying)
        return Function(bound.compiled.address, table.ctypes.data)

    @property
    def work(self) -> int:
        """The time of a call as last bound, in numbers read: those of the data, or its arithmetic's worth."""
        return max(self._last.table.numbers, self._last.table.arithmetic) if self._last else 0

    @property
    def calls_pytensor(self) -> bool:
        return bool(self._last and self._last.table.foreign)

    @property
    def calls_black_box(self) -> bool:
        return self.calls_pytensor and self._fallback.has_black_box

    def _trace(self, data: Mapping[Variable, np.ndarray], varying: Mapping[Any, np.ndarray]) -> _Bound:
        tracer = Tracer(self._check_bounds, for_gradient=bool(self._gradient_size))
        graph, width = tracer.graph, self._x.type.shape[0]
        x = graph.make("x", (), width)
        inputs: dict[Variable, Array] = {self._x: Tensor((width,), x) if width else np.zeros(0)}
        inputs |= {variable: tracer.tape.input(value) for variable, value in data.items()}
        for variable, value in varying.items():
            if value.dtype != np.float64:
                raise Unsupported("varying data that are not doubles")
            node = graph.make("varying", (), value.size, variable)
            inputs[variable] = Tensor(value.shape, node) if value.size else value
        # Data vary in a filter, whose step is so small that PyTensor compiles all of it as quickly as a part.
        results = self._fallback.run(tracer, x, inputs, may_call=not varying)
        scalar = tracer.flat(results[0])
        size = prod(shape_of(results[1])) if self._gradient_size is None else self._gradient_size
        parts = []
        if size:
            vector = (
                graph.slice(gradient_of(scalar, x), 0, size)
                if self._gradient_size
                else tracer.flat(results[1])
            )
            parts = list(vector.args) if vector.op == "concat" else [graph.spread(vector, size)]
        text, table = emit(scalar, parts, processor(), flexible=bool(data))
        table.arithmetic = int(arithmetic([scalar, *parts]))
        shapes = [array.shape for array in varying.values()]
        filled = table.fill(tracer.tape.close())
        return _Bound(
            compile_text(text, processor()), tracer.tape, table, shapes, list(data.values()), filled
        )
