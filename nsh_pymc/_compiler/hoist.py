"""Work on data alone, taken out of a graph that PyTensor will compile."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType

from nsh_pymc._compiler.evaluate import Program


def _frontier(outputs: Sequence[Any], data: Collection[Variable]) -> list[Any]:
    """The last arrays that are computed from `data` and constants. Whole numbers, such as shapes, stay."""
    known, wanted = set(data), list(outputs)
    for node in toposort(outputs):
        is_known = {v in known for v in node.inputs if not isinstance(v, Constant)} == {True}
        if is_known and not isinstance(node.op, CheckAndRaise | HasInnerGraph):
            known.update(node.outputs)
        else:
            wanted += node.inputs
    found: dict[Any, None] = {}
    for variable in wanted:  # The list grows as it is read.
        if variable in known and variable.owner:
            if isinstance(variable.owner.op, DimShuffle) or not isinstance(variable.type, TensorType):
                wanted += variable.owner.inputs
            elif "int" not in variable.dtype:
                found[variable] = None
    return list(found)


class Hoisted:
    """`outputs`, with shared variables in place of what depends only on `data`."""

    def __init__(self, outputs: Sequence[Any], data: Mapping[Variable, np.ndarray]) -> None:
        frontier = _frontier(outputs, data)
        self._program, self._data = Program(frontier), dict(data)
        values = self._program(data)
        stand_ins = [
            TensorSharedVariable(v.type, x, strict=False) for v, x in zip(frontier, values, strict=True)
        ]
        self._values: dict[Any, Any] = dict(zip(stand_ins, values, strict=True))
        self.outputs: Any = graph_replace(
            list(outputs), dict(zip(frontier, stand_ins, strict=True)), strict=False
        )

    def values(self, data: Mapping[Variable, np.ndarray]) -> dict[Variable, np.ndarray]:
        """Those of the new shared variables, given snapshots of the data."""
        if any(data[variable] is not value for variable, value in self._data.items()):
            self._values, self._data = dict(zip(self._values, self._program(data), strict=True)), dict(data)
        return self._values
