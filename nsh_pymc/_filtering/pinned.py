"""NamedTuples that compiled code takes by address.

Numba passes a tuple by value, seven words for each array in it. With the filter's hundred arrays, that would
take most of the time of compiling, and of a call from Python.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import BaseNamedTuple
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from nsh_pymc._native.jit import jit


class _PinnedType(numba.types.Type):
    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"Pinned{fields.instance_class.__name__}")

    @property
    def key(self) -> BaseNamedTuple:
        return self.fields


register_model(_PinnedType)(models.OpaqueModel)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = _PinnedType

    def generic_resolve(self, kind: _PinnedType, name: str) -> Any:  # type: ignore[override]
        return dict(zip(kind.fields.fields, kind.fields, strict=True)).get(name)


def _load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Word by word, each marked as constant, so that loops need not read it again."""
    kind = address.type.pointee
    if not hasattr(kind, "elements"):
        word = builder.load(address)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word
    value = kind(None)
    for i in range(len(kind.elements)):
        value = builder.insert_value(value, _load(builder, cgutils.gep_inbounds(builder, address, 0, i)), i)
    return value


@lower_getattr_generic(_PinnedType)
def _attribute(
    context: BaseContext, builder: ir.IRBuilder, kind: _PinnedType, value: ir.Value, name: str
) -> ir.Value:
    index = kind.fields.fields.index(name)
    whole = builder.bitcast(value, context.get_data_type(kind.fields).as_pointer())
    field = _load(builder, cgutils.gep_inbounds(builder, whole, 0, index))
    return context.data_model_manager[kind.fields[index]].from_data(builder, field)


@unbox(_PinnedType)
def _unbox(kind: _PinnedType, pinned: ir.Value, c: Any) -> NativeValue:
    number = c.pyapi.object_getattr_string(pinned, "_address")
    address = c.pyapi.long_as_voidptr(number)
    c.pyapi.decref(number)
    return NativeValue(address)


@intrinsic
def _size(context: Context, fields: BaseNamedTuple) -> Any:
    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return context.get_constant(numba.intp, context.get_abi_sizeof(context.get_data_type(fields)))

    return numba.intp(fields), codegen


@intrinsic
def _store(context: Context, fields: BaseNamedTuple, address: numba.types.Integer) -> Any:
    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> None:
        place = builder.inttoptr(args[1], context.get_data_type(fields).as_pointer())
        context.pack_value(builder, fields, args[0], place)

    return numba.void(fields, address), codegen


@jit
def _copy(fields: Any) -> np.ndarray:
    memory = np.empty(_size(fields), np.uint8)  # type: ignore
    _store(fields, memory.ctypes.data)  # type: ignore
    return memory


class _Pinned:
    def __init__(self, fields: Any) -> None:
        vars(self).update(fields._asdict())
        self._memory, self._numba_type_ = _copy(fields), _PinnedType(numba.typeof(fields))
        self._address = self._memory.ctypes.data


def pin[Fields](fields: Fields) -> Fields:
    """An object with the same attributes. Only a `kernel`, which counts no references, may read them."""
    return _Pinned(fields)  # type: ignore[return-value]
