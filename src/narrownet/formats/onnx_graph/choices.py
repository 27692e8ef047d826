"""Comparisons, and the choices made by them."""

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.idioms import multiple
from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Value
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace, narrowed, require_size
from narrownet.model.activation import GATE, RELU

operators = Operators()

_ZERO, _ONE = np.array(0.0), np.array(1.0)


def _at_least(trace: Trace, a: Tensor, b: Tensor, denied: bool) -> Value:
    margin = add(trace, a, b, -1)
    if isinstance(margin, Symbolic):
        return Condition(margin, denied)
    return np.asarray((margin >= 0) != denied)


def _chosen(trace: Trace, condition: Value, a: Tensor, b: Tensor) -> Tensor:
    """Return `a` where the condition holds, else `b`."""
    if isinstance(condition, Condition):
        margin, (a, b) = condition.margin, (b, a) if condition.denied else (a, b)
        p, q = multiple(trace, a, margin), multiple(trace, b, margin)
        if p is None or q is None:
            return add(trace, b, trace.bend(GATE, margin, add(trace, a, b, -1)))
        # The two sides meet where the choice changes, so a ReLU does, which every engine takes.
        require_size(shape := np.broadcast_shapes(margin.shape, a.shape, b.shape))
        bent = multiply(trace, trace.bend(RELU, margin), np.broadcast_to(narrowed(p - q), shape))
        return add(trace, b, bent)
    assert isinstance(condition, np.ndarray)
    require_size(np.broadcast_shapes(condition.shape, a.shape, b.shape))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.dtype == b.dtype:
            return np.where(condition, a, b)
        return exactly(trace, lambda p, q: np.where(condition, p, q), a, b)
    return Symbolic(np.where(condition, trace.lifted(a).ids, trace.lifted(b).ids))


@operators("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _compare(node: Node) -> Value:
    a, b = node.tensors()
    # a < b denies a ≥ b, and a ≤ b affirms b ≥ a.
    if node.operator in ("Greater", "LessOrEqual"):
        a, b = b, a
    return _at_least(node.trace, a, b, "Equal" not in node.operator)


@operators("Equal", "And", "Or", "Xor")
def _logic(node: Node) -> Tensor:
    a, b = node.constant(0), node.constant(1)
    require_size(np.broadcast_shapes(a.shape, b.shape))
    functions = {"Equal": np.equal, "And": np.logical_and, "Or": np.logical_or}
    return np.asarray(functions.get(node.operator, np.logical_xor)(a, b), bool)


@operators("Not")
def _not(node: Node) -> Value:
    if isinstance(condition := node.inputs[0], Condition):
        return Condition(condition.margin, not condition.denied)
    return np.asarray(np.logical_not(node.constant()))


@operators("Where")
def _where(node: Node) -> Tensor:
    condition = node.inputs[0] if isinstance(node.inputs[0], Condition) else node.constant()
    return _chosen(node.trace, condition, node.tensor(1), node.tensor(2))


@operators("Sign")
def _sign(node: Node) -> Tensor:
    x, trace = node.tensor(), node.trace
    if isinstance(x, np.ndarray):
        return np.asarray(np.sign(x), x.dtype)
    sides = (_at_least(trace, a, b, False) for a, b in ((x, _ZERO), (_ZERO, x)))
    above, below = (_chosen(trace, side, _ONE, _ZERO) for side in sides)
    return add(trace, above, below, -1)


@operators("ThresholdedRelu")
def _thresholded(node: Node) -> Tensor:
    x, threshold = node.tensor(), np.array(node.get("alpha", 1.0))
    return _chosen(node.trace, _at_least(node.trace, threshold, x, True), x, _ZERO)
