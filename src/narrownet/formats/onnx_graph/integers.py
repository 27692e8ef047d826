"""Whole numbers: rounding to them, their division, and casts between types."""

import math

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, divide, multiply, negated
from narrownet.formats.onnx_graph.choices import denial, equal
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.element_types import (
    FLOATS,
    INTEGERS,
    TEXT,
    as_integers,
    rounded_to,
    type_name,
)
from narrownet.formats.onnx_graph.idioms import is_whole
from narrownet.formats.onnx_graph.node import Node, Operators, Typed, Value
from narrownet.formats.onnx_graph.shapes import aligned
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace, finite, narrowed
from narrownet.model.activation import RELU
from narrownet.model.errors import InputError

operators = Operators()

# On integers, these may leave the type's range, and those may give fractions.
_OVERFLOWING = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "PRelu", "MatMul", "Einsum"}
_OVERFLOWING |= {"CumSum", "CumProd", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare"}
_FRACTIONAL = {"Gemm", "Erf", "Shrink", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}


def conformed(node: Node, result: Typed) -> Typed:
    """Return an operator's result as its element type has it."""
    x, kind = result.value, result.type
    if isinstance(x, np.ndarray):
        if kind in FLOATS:
            return Typed(finite(x), kind) if x.dtype.kind in "ib" else result
        return Typed(
            as_integers(x, kind)
            if kind in INTEGERS
            else x.astype(bool if kind == "bool" else np.int64),
            kind,
        )
    if kind in INTEGERS and isinstance(x, Symbolic):
        if node.operator in _FRACTIONAL:
            raise InputError(f"it is not supported on {kind}; cast its input to floats")
        if node.operator in _OVERFLOWING:
            return Typed(_wrapped(node.trace, x, kind), kind)
    return result


def _wrapped(trace: Trace, x: Tensor, kind: str) -> Tensor:
    """Return whole numbers wrapped into a type's range. int32 and int64 are taken to hold them."""
    return x if kind in ("int32", "int64") else _modulo(trace, x, kind)


def _modulo(trace: Trace, x: Tensor, kind: str) -> Tensor:
    """Return the number of a type that has the same low bits as x."""
    low, high = INTEGERS[kind]
    period = float(high - low + 1)
    turns = floor(trace, trace.scaled(trace.lifted(x), 1 / period, (0.5 - low) / period))
    return add(trace, x, multiply(trace, turns, np.array(period)), -1)


def floor(trace: Trace, x: Tensor) -> Tensor:
    """Return the greatest whole number that is at most x."""
    if isinstance(x, Symbolic):
        return x if is_whole(trace, x) else trace.applied("floor", x)
    if x.dtype != object:
        return np.asarray(np.floor(x) if x.dtype.kind == "f" else x)
    return narrowed(np.frompyfunc(math.floor, 1, 1)(x))


def truncated(trace: Trace, x: Tensor) -> Tensor:
    """Return x rounded towards 0."""
    if isinstance(x, np.ndarray):
        return multiply(trace, floor(trace, np.asarray(abs(x))), np.where(x < 0, -1.0, 1.0))
    if is_whole(trace, x):
        return x
    high, low = (floor(trace, trace.applied(RELU, side)) for side in (x, negated(trace, x)))
    return add(trace, high, low, -1)


@operators("Floor")
def _floor(node: Node) -> Tensor:
    return floor(node.trace, node.rounded())


@operators("Ceil")
def _ceil(node: Node) -> Tensor:
    return negated(node.trace, floor(node.trace, negated(node.trace, node.rounded())))


@operators("Round")
def _round(node: Node) -> Tensor:
    x = node.rounded()
    return node.trace.applied("round", x) if isinstance(x, Symbolic) else np.asarray(np.rint(x))


def whole_quotient(trace: Trace, a: Tensor, b: Tensor, towards_zero: bool) -> Tensor:
    """Return a / b for integers, rounded towards 0 or else down."""
    trace.may_trap |= isinstance(b, Symbolic) or bool((b == -1).any())
    if isinstance(b, Symbolic):
        quotient = divide(trace, a, b)
        return truncated(trace, quotient) if towards_zero else floor(trace, quotient)
    if not b.all():
        raise InputError("it divides by zero")
    if isinstance(a, np.ndarray):
        return exactly(trace, lambda p, q: (p - np.fmod(p, q) * towards_zero) // q, a, b)

    def floored(x: Symbolic) -> Tensor:
        # The half keeps the argument off the jumps, where floats could not decide it.
        return floor(trace, divide(trace, trace.scaled(x, 1.0, 0.5), np.asarray(abs(b))))

    a = trace.scaled(a, np.sign(b))
    if not towards_zero:
        return floored(a)
    return add(
        trace, floored(trace.applied(RELU, a)), floored(trace.applied(RELU, negated(trace, a))), -1
    )


@operators("Div")
def _div(node: Node) -> Tensor:
    a, b = aligned(node, *node.tensors())
    if node.type() in FLOATS:
        return divide(node.trace, a, b)
    return whole_quotient(node.trace, a, b, towards_zero=True)


@operators("Mod")
def _mod(node: Node) -> Tensor:
    trace, towards_zero = node.trace, bool(node.get("fmod", 0))
    a, b = node.tensors() if node.varies else map(node.rounded, (0, 1))
    if node.type() in FLOATS:
        quotient = (truncated if towards_zero else floor)(trace, divide(trace, a, b))
    else:
        quotient = whole_quotient(trace, a, b, towards_zero)
    return add(trace, a, multiply(trace, quotient, b), -1)


@operators("Cast", "CastLike")
def _cast(node: Node) -> Typed:
    target = node.type(1) if node.operator == "CastLike" else type_name(node.get("to"))
    if TEXT in (target, node.type()) and target != node.type():
        raise InputError("a cast to or from text is not supported")
    if target == node.type() and (target not in FLOATS or node.operator == "CastLike"):
        return node.typed()
    return Typed(_to_float(node, target) if target in FLOATS else _to_whole(node, target), target)


def _to_float(node: Node, target: str) -> Tensor:
    """Over the reals, a cast of data between float types changes nothing."""
    x = node.tensor()
    coarser = FLOATS[target] > max(FLOATS["float32"], FLOATS.get(node.type(), 0))
    if isinstance(x, np.ndarray):
        return x if x.dtype == object and not coarser else rounded_to(x, target)
    if coarser:
        node.trace.caution(
            f"a cast of data to {target} is read over the reals, so it rounds nothing"
        )
    return x


def _to_whole(node: Node, target: str) -> Value:
    trace, x, whole = node.trace, node.rounded(), node.type() not in FLOATS
    if target == "bool":
        return denial(trace, equal(trace, x, np.array(0), whole))
    if isinstance(x, np.ndarray):
        return x if whole else np.asarray(np.trunc(x))
    if not whole and target.endswith("int4"):
        raise InputError(f"a cast of data to {target} is not supported; use QuantizeLinear")
    if not whole:
        return _wrapped(trace, truncated(trace, x), target)
    (low, high), (least, most) = INTEGERS[target], INTEGERS.get(node.type(), (0, 1))
    if low <= least and most <= high:
        return x
    # An unsigned number that has wrapped is too large even for int32 or int64.
    return (_wrapped if least else _modulo)(trace, x, target)
