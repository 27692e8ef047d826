"""A vector of LANES floats for kernels. LLVM maps it to the widest registers that the CPU has.

Wherever a vector is expected, a float stands for LANES copies of itself.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from narrownet.verifier.bounding.relu.layout import LANES

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("narrownet_lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_ZEROS, value, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    return builder.shuffle_vector(first, _ZEROS, everywhere)


def _operation(result: Any, operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return emit(builder, *(_vector(builder, value) for value in values))

    return result(*(kind if kind == _lanes else types.float64 for kind in operands)), generate


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    offset = builder.mul(values[1], values[1].type(LANES))
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _load(_: Any, table: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)

    return _lanes(table, types.intp), generate


def _store(_: Any, table: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        builder.store(_vector(builder, values[2]), address, align=8)
        return context.get_dummy_value()

    return types.none(table, types.intp, value if value == _lanes else types.float64), generate


def _spread(_: Any, a: Any) -> Any:
    return _operation(_lanes, (a,), lambda _, a: a)


def _times(_: Any, a: Any, b: Any) -> Any:
    return _operation(_lanes, (a, b), lambda builder, a, b: builder.fmul(a, b))


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _operation(_lanes, (a, b, c), lambda builder, *all: _call(builder, "fmuladd", *all))


def _absolute(_: Any, a: Any) -> Any:
    return _operation(_lanes, (a,), lambda builder, a: _call(builder, "fabs", a))


def _if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _operation(_lanes, (a, b, then, otherwise), emit)


def _all_zero(_: Any, a: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", a, _ZEROS), ir.IntType(LANES))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return _operation(types.boolean, (a,), emit)


load: Any = intrinsic(_load)  # (table, row)
store: Any = intrinsic(_store)  # (table, row, vector)
spread: Any = intrinsic(_spread)  # a float as a vector
times: Any = intrinsic(_times)
multiply_add: Any = intrinsic(_multiply_add)  # a·b + c, fused or not
absolute: Any = intrinsic(_absolute)
if_less: Any = intrinsic(_if_less)  # (a, b, then, otherwise)
all_zero: Any = intrinsic(_all_zero)  # NaN is not zero
