"""Indicators that switch an effect off, other than by multiplying it.

Such an effect is as wide as its prior when off and narrow when on, so the indicator is read as its scale.
"""

from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.tensor.math import Dot

from nsh_pymc._model.structure.slots import Reader


def _is_elementwise(node: Apply, kind: type) -> bool:
    return node is not None and isinstance(getattr(node.op, "scalar_op", None), kind)


def gate_of(reader: Reader, node: Any, effect: Any) -> Any:
    """The g of ``switch(g, effect, 0)`` or ``(x * g) @ effect``, in the effect's axes; or None."""
    gates = []
    if _is_elementwise(node, ps.Switch) and node.inputs[1] is effect and not reader.parents(node.inputs[2]):
        gates = [node.inputs[0]]
    elif isinstance(getattr(node.op, "core_op", node.op), Dot) and node.inputs[1] is effect:
        factors = node.inputs[0].owner.inputs if _is_elementwise(node.inputs[0].owner, ps.Mul) else []
        gates = [v.mT for v in factors if v.ndim == effect.ndim and v.type.shape[-2] == 1]
    for gate in gates:
        if (parents := reader.parents(gate)) and all("float" not in rv.dtype for rv in parents):
            return pt.cast(gate, "float64")
    return None
