"""Linear quantisation. Data is divided by its scale over the reals, and then rounded."""

import numpy as np

from narrownet.formats.onnx_graph.activations import clipped, extreme, extreme_along_last_axis
from narrownet.formats.onnx_graph.arithmetic import add, divide, multiply, negated
from narrownet.formats.onnx_graph.choices import at_least
from narrownet.formats.onnx_graph.element_types import INTEGERS, rounded_to, type_name
from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.matrices import matmul
from narrownet.formats.onnx_graph.node import Node, Operators, Typed, as_tensor
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import Tensor, Trace, finite
from narrownet.formats.onnx_graph.windows import convolved
from narrownet.model.errors import InputError
from narrownet.model.graph import rounded

_ZERO = np.array(0)

operators = Operators()


def _along(node: Node, index: int, x: Tensor, axis: int) -> Tensor:
    """Return a scale or a zero point, laid out to broadcast against `x`."""
    given = node.rounded(index) if node.has(index) else _ZERO
    if given.shape in ((), (1,)):
        return moved(given, lambda a: a.reshape(()))
    if block := node.get("block_size", 0):
        return taken(given, np.arange(x.shape[axis]) // block, axis)
    after = len(x.shape) - 1 - range(len(x.shape))[axis]
    return given if len(given.shape) > 1 else moved(given, lambda a: a.reshape(-1, *[1] * after))


def _saturated(trace: Trace, quotient: Tensor, zero: Tensor, kind: str) -> Typed:
    if kind not in INTEGERS:
        raise InputError(f"quantising to {kind} is not supported")
    low, high = (np.array(float(end)) for end in INTEGERS[kind])
    if isinstance(quotient, np.ndarray) and isinstance(zero, np.ndarray):
        return Typed(np.asarray(np.clip(np.rint(rounded(quotient)) + zero, low, high)), kind)
    whole = add(trace, trace.applied("round", quotient), zero)
    return Typed(clipped(trace, whole, low, high), kind)


def _centred(node: Node, index: int, zero: int, axis: int) -> Tensor:
    """Return one input less another, its zero point."""
    x = node.tensor(index)
    origin = _along(node, zero, x, axis)
    if isinstance(x, np.ndarray) and isinstance(origin, np.ndarray):
        return np.asarray(finite(x - origin))
    return add(node.trace, x, origin, -1)


@operators("QuantizeLinear")
def _quantise(node: Node) -> Typed:
    x, code = node.rounded(), node.get("output_dtype", 0)
    scale, zero = (_along(node, i, x, node.get("axis", 1)) for i in (1, 2))
    if isinstance(x, np.ndarray) and isinstance(scale, np.ndarray) and scale.all():
        precision = type_name(node.get("precision")) if node.get("precision", 0) else node.type(1)
        quotient: Tensor = rounded_to(np.asarray(x / scale), precision)
    else:
        quotient = divide(node.trace, x, scale)
    kind = node.type(2) if node.has(2) else type_name(code) if code else "uint8"
    return _saturated(node.trace, quotient, zero, kind)


@operators("DequantizeLinear")
def _dequantise(node: Node) -> Typed:
    axis, code = node.get("axis", 1), node.get("output_dtype", 0)
    x = _centred(node, 0, 2, axis)
    result = multiply(node.trace, x, _along(node, 1, x, axis))
    return Typed(result, type_name(code) if code else node.type(1))


@operators("DynamicQuantizeLinear")
def _quantise_dynamically(node: Node) -> list[Typed]:
    trace, x = node.trace, node.tensor()
    high, low = (
        extreme(trace, sign, extreme_along_last_axis(trace, sign, moved(x, np.ravel)), _ZERO)
        for sign in (1, -1)
    )
    span = add(trace, high, low, -1)
    # The scale is 1 if every element is 0.
    empty = as_tensor(trace, at_least(trace, _ZERO, span))
    scale = add(trace, divide(trace, span, np.array(255.0)), empty)
    zero = trace.applied("round", divide(trace, negated(trace, low), scale))
    result = _saturated(trace, divide(trace, x, scale), zero, "uint8")
    return [result, Typed(scale, node.type()), Typed(zero, "uint8")]


def _integer_product(node: Node, a: int, a_zero: int, b: int, b_zero: int) -> Tensor:
    if "MatMul" in node.operator:
        return matmul(node.trace, _centred(node, a, a_zero, -2), _centred(node, b, b_zero, -1))
    kernels = _centred(node, b, b_zero, 0)
    if not isinstance(kernels, np.ndarray):
        raise InputError("the kernels must be constant")
    bias = node.constant(8) if node.has(8) else None
    return convolved(node, _centred(node, a, a_zero, 1), kernels, bias)


@operators("MatMulInteger", "ConvInteger")
def _integers(node: Node) -> Typed:
    return Typed(_integer_product(node, 0, 2, 1, 3), "int32")


@operators("QLinearMatMul", "QLinearConv")
def _requantised(node: Node) -> Typed:
    trace, sums = node.trace, _integer_product(node, 0, 2, 3, 5)
    rows, columns = (-2, -1) if "MatMul" in node.operator else (0, 1)
    scale = multiply(trace, _along(node, 1, sums, rows), _along(node, 4, sums, columns))
    quotient = multiply(
        trace, trace.lifted(sums), divide(trace, scale, _along(node, 6, sums, rows))
    )
    return _saturated(trace, quotient, _along(node, 7, sums, rows), node.type(7))
