"""Sums and products, element by element."""

import functools

import numpy as np

from narrownet.formats.onnx_graph.constants import exactly, inverse, square_roots
from narrownet.formats.onnx_graph.idioms import named_product, undone
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace
from narrownet.model.activation import PRODUCT
from narrownet.model.errors import InputError

MAX_POWER = 16

operators = Operators()


def add(trace: Trace, a: Tensor, b: Tensor, sign: int = 1) -> Tensor:
    """Return a + sign · b."""
    if isinstance(a, Symbolic):
        if isinstance(b, Symbolic):
            return trace.sparse(trace.stacked(a, b), np.array([1.0, sign]))
        return trace.scaled(a, 1.0, b * sign)
    if isinstance(b, Symbolic):
        return trace.scaled(b, float(sign), a)
    return exactly(trace, np.add if sign > 0 else np.subtract, a, b)


def multiply(trace: Trace, a: Tensor, b: Tensor) -> Tensor:
    """Return a · b, element by element."""
    if isinstance(a, Symbolic):
        if isinstance(b, Symbolic):
            return named_product(trace, a, b) or trace.bend(PRODUCT, a, b)
        return undone(trace, trace.scaled(a, b))
    return multiply(trace, b, a) if isinstance(b, Symbolic) else exactly(trace, np.multiply, a, b)


def _operands(node: Node) -> tuple[Tensor, Tensor]:
    """Before opset 7, `axis` says where the second operand's axes start within the first's."""
    a, b = node.tensors()
    if node.get("broadcast", 0) and "axis" in node.attributes:
        trailing = len(a.shape) - len(b.shape) - node.get("axis") % len(a.shape)
        b = moved(b, lambda array: array.reshape(array.shape + (1,) * trailing))
    return a, b


@operators("Add", "Sub")
def _add(node: Node) -> Tensor:
    return add(node.trace, *_operands(node), 1 if node.operator == "Add" else -1)


@operators("Sum", "Mean")
def _sum(node: Node) -> Tensor:
    total = functools.reduce(functools.partial(add, node.trace), node.tensors())
    count = len(node.inputs) if node.operator == "Mean" else 1
    return multiply(node.trace, total, inverse(node.trace, count))


@operators("Neg")
def _neg(node: Node) -> Tensor:
    return add(node.trace, np.array(0), node.tensor(), -1)


@operators("Mul")
def _mul(node: Node) -> Tensor:
    return multiply(node.trace, *_operands(node))


@operators("Div")
def _div(node: Node) -> Tensor:
    node.constant(1)
    a, b = _operands(node)
    assert isinstance(b, np.ndarray)
    factor = inverse(node.trace, b)
    if isinstance(a, np.ndarray) and a.dtype.kind == "i":
        return exactly(node.trace, lambda p, q: np.sign(p) * np.sign(q) * (abs(p) // abs(q)), a, b)
    return multiply(node.trace, a, factor)


@operators("Reciprocal")
def _reciprocal(node: Node) -> Tensor:
    return inverse(node.trace, node.constant())


@operators("Mod")
def _mod(node: Node) -> Tensor:
    a, b = node.constant(0), node.constant(1)
    if a.dtype.kind != "i" or not b.all():
        raise InputError("only whole numbers and a divisor other than zero are supported")
    return exactly(node.trace, np.fmod if node.get("fmod", 0) else np.mod, a, b)


@operators("Pow")
def _pow(node: Node) -> Tensor:
    x, exponent = node.tensor(), node.constant(1)
    if exponent.size != 1 or exponent.item() not in range(1, MAX_POWER + 1):
        raise InputError(f"only a whole exponent from 1 to {MAX_POWER} is supported")
    return functools.reduce(functools.partial(multiply, node.trace), [x] * int(exponent.item()))


@operators("Sqrt")
def _sqrt(node: Node) -> Tensor:
    return square_roots(node, node.constant())


@operators("BatchNormalization")
def _batch_normalization(node: Node) -> Tensor:
    if node.get("training_mode", 0) or node.outputs > 1:
        raise InputError("it is in training mode; export the model after eval()")
    x = node.tensor()
    scale, shift, mean, variance = (
        value.reshape(value.shape + (1,) * (len(x.shape) - 1 - value.ndim))
        for value in map(node.constant, range(1, 5))
    )
    epsilon = np.array(node.get("epsilon", float(np.float32(1e-5))))
    trace = node.trace
    deviation = square_roots(node, exactly(trace, np.add, variance, epsilon))
    factor = exactly(trace, np.multiply, scale, inverse(trace, deviation))
    offset = exactly(trace, np.subtract, shift, exactly(trace, np.multiply, mean, factor))
    return trace.scaled(trace.lifted(x), factor, offset)


@operators("Scaler")
def _scaler(node: Node) -> Tensor:
    centred = add(node.trace, node.tensor(), np.array(node.get("offset", 0.0)), -1)
    return multiply(node.trace, centred, np.array(node.get("scale", 1.0)))
