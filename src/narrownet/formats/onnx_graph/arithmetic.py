"""Sums and products, element by element."""

import functools

import numpy as np

from narrownet.formats.onnx_graph.constants import exactly, inverse
from narrownet.formats.onnx_graph.idioms import named_product, named_quotient, undone
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import aligned
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace
from narrownet.model.activation import PRODUCT

operators = Operators()

_ONE = np.array(1)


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
            named = named_product(trace, a, b) or named_quotient(trace, a, b)
            return named or named_quotient(trace, b, a) or trace.applied(PRODUCT, a, b)
        return undone(trace, trace.scaled(a, b))
    return multiply(trace, b, a) if isinstance(b, Symbolic) else exactly(trace, np.multiply, a, b)


def negated(trace: Trace, x: Tensor) -> Tensor:
    """Return −x."""
    return trace.scaled(x, -1.0) if isinstance(x, Symbolic) else np.asarray(-x)


def summed(trace: Trace, x: Tensor, weight: Array = _ONE) -> Tensor:
    """Return weight times the sum along the last axis."""
    if isinstance(x, Symbolic):
        return trace.sparse(x.ids, weight)
    return exactly(trace, np.matmul, x, np.broadcast_to(weight, x.shape[-1:]))


def reciprocal(trace: Trace, x: Tensor) -> Tensor:
    """Return 1 / x."""
    return trace.applied("reciprocal", x) if isinstance(x, Symbolic) else inverse(trace, x)


def divide(trace: Trace, a: Tensor, b: Tensor) -> Tensor:
    """Return a / b, element by element."""
    return multiply(trace, a, reciprocal(trace, b))


@operators("Add", "Sub")
def _add(node: Node) -> Tensor:
    return add(node.trace, *aligned(node, *node.tensors()), 1 if node.operator == "Add" else -1)


@operators("Sum", "Mean")
def _sum(node: Node) -> Tensor:
    total = functools.reduce(functools.partial(add, node.trace), node.tensors())
    count = len(node.inputs) if node.operator == "Mean" else 1
    return multiply(node.trace, total, inverse(node.trace, count))


@operators("Neg")
def _neg(node: Node) -> Tensor:
    return negated(node.trace, node.tensor())


@operators("Mul")
def _mul(node: Node) -> Tensor:
    return multiply(node.trace, *aligned(node, *node.tensors()))


@operators("Reciprocal")
def _reciprocal(node: Node) -> Tensor:
    return reciprocal(node.trace, node.tensor())
