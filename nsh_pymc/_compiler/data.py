"""Frozen copies of a model's data, which show any change, whether by `pm.set_data` or in place."""

from collections.abc import Iterable
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorVariable
from pytensor.xtensor.type import XTensorType

_SNAPSHOTS: WeakKeyDictionary[Variable, tuple[bytes, np.ndarray]] = WeakKeyDictionary()


def is_data(variable: Variable) -> bool:
    """Whether it is a shared dense array, such as `pm.Data` makes."""
    return isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType | XTensorType)


def data_of(graphs: Iterable[Any]) -> list[Any]:
    return [v for v in ancestors(graphs) if is_data(v)]


def snapshot(variable: Any) -> np.ndarray:
    """A read-only copy of a shared variable's value: the same object for as long as the value is the same."""
    value = np.asarray(variable.get_value(borrow=True))
    order: Literal["C", "F"] = "F" if np.isfortran(value) else "C"
    flat = value.ravel(order)
    if variable in _SNAPSHOTS:
        raw, copy = _SNAPSHOTS[variable]
        if (copy.shape, np.isfortran(copy)) == (value.shape, order == "F") and raw.startswith(flat.data):
            return copy
    raw = flat.tobytes()
    _SNAPSHOTS[variable] = raw, np.frombuffer(raw, value.dtype).reshape(value.shape, order=order)
    return _SNAPSHOTS[variable][1]


class Watch:
    """Counts the changes to some shared variables."""

    def __init__(self, variables: Iterable[TensorVariable]) -> None:
        self._seen = {v: snapshot(v) for v in variables}
        self._count = 0

    def version(self) -> int:
        for variable, before in self._seen.items():
            now = self._seen[variable] = snapshot(variable)
            # Pickling makes another object of the same value.
            self._count += now is not before and not np.array_equal(now, before, equal_nan=True)
        return self._count
