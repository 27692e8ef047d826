"""Lets kernels pass a named tuple by reference.

By value, each array of a `Space` is seven or more arguments of every call: slow to compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, whole: Any) -> None:
        self.whole = whole
        super().__init__(f"reference to {whole}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.whole.instance_class.__name__, ()


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.whole[kind.whole.fields.index(name)]


def _model(manager: Any, kind: _Reference) -> Any:
    return models.PrimitiveModel(manager, kind, manager[kind.whole].get_value_type().as_pointer())


def _field(_: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    value = builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.whole.fields.index(name)))
    # Otherwise each write to an array would make a loop load that array's address again.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _refer(_: Any, whole: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        pointer = cgutils.alloca_once_value(builder, values[0])
        # An empty barrier, which keeps the invariant loads behind this store.
        kind = ir.FunctionType(pointer.type, [pointer.type])
        return builder.asm(kind, "", "=r,0,~{memory}", [pointer], side_effect=True)

    return _Reference(whole)(whole), generate


register_model(_Reference)(_model)
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_field)
refer: Any = intrinsic(_refer)  # valid until the calling kernel returns
