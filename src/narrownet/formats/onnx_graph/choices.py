"""Comparisons, logic, and the choices made by them."""

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.element_types import FLOATS
from narrownet.formats.onnx_graph.idioms import multiple
from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Typed, Value, as_tensor
from narrownet.formats.onnx_graph.shapes import aligned
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace, narrowed, require_size
from narrownet.model.activation import GATE, RELU

operators = Operators()

_ZERO, _ONE = np.array(0.0), np.array(1.0)


def at_least(trace: Trace, a: Tensor, b: Tensor, whole: bool = False) -> Value:
    """Return a ≥ b. Between `whole` numbers the margin is never 0, so floats can decide it."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.asarray(a >= b)
    return Condition(trace.scaled(trace.lifted(add(trace, a, b, -1)), 1.0, 0.5 * whole))


def denial(trace: Trace, x: Value) -> Value:
    """Return the opposite of booleans."""
    if isinstance(x, Condition):
        return Condition(x.margin, not x.denied)
    return trace.scaled(x, -1.0, 1.0) if isinstance(x, Symbolic) else np.asarray(np.logical_not(x))


def equal(trace: Trace, a: Tensor, b: Tensor, whole: bool) -> Tensor:
    """Return a = b: at least one of a ≥ b and b ≥ a holds, and both do only then."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.asarray(a == b)
    sides = [as_tensor(trace, at_least(trace, p, q, whole)) for p, q in ((a, b), (b, a))]
    return trace.sparse(trace.stacked(*sides), 1.0, -1.0)


def chosen(trace: Trace, condition: Value, a: Tensor, b: Tensor) -> Tensor:
    """Return `a` where the condition holds, else `b`."""
    if isinstance(condition, Symbolic):
        condition = Condition(trace.scaled(condition, 1.0, -0.5))
    if isinstance(condition, Condition):
        margin, (a, b) = condition.margin, (b, a) if condition.denied else (a, b)
        p, q = multiple(trace, a, margin), multiple(trace, b, margin)
        if p is None or q is None:
            return add(trace, b, trace.applied(GATE, margin, add(trace, a, b, -1)))
        # The two sides meet where the choice changes, so a ReLU does, which every engine takes.
        require_size(shape := np.broadcast_shapes(margin.shape, a.shape, b.shape))
        bent = multiply(trace, trace.applied(RELU, margin), np.broadcast_to(narrowed(p - q), shape))
        return add(trace, b, bent)
    require_size(np.broadcast_shapes(condition.shape, a.shape, b.shape))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if a.dtype == b.dtype:
            return np.where(condition, a, b)
        return exactly(trace, lambda p, q: np.where(condition, p, q), a, b)
    return Symbolic(np.where(condition, trace.lifted(a).ids, trace.lifted(b).ids))


def _compared(node: Node) -> tuple[Tensor, Tensor]:
    operand = node.tensor if node.varies else node.rounded
    return aligned(node, operand(0), operand(1))


@operators("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _compare(node: Node) -> Typed:
    a, b = _compared(node)
    # a < b denies a ≥ b, and a ≤ b affirms b ≥ a.
    if node.operator in ("Greater", "LessOrEqual"):
        a, b = b, a
    strict = "Equal" not in node.operator
    if strict and isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        # Every comparison with NaN is false.
        return Typed(np.asarray(a < b), "bool")
    result = at_least(node.trace, a, b, node.type() not in FLOATS)
    return Typed(denial(node.trace, result) if strict else result, "bool")


@operators("Equal")
def _equal(node: Node) -> Typed:
    return Typed(equal(node.trace, *_compared(node), node.type() not in FLOATS), "bool")


@operators("And", "Or", "Xor")
def _logic(node: Node) -> Value:
    trace, (a, b) = node.trace, _compared(node)
    if node.operator == "Xor":
        return denial(trace, equal(trace, a, b, whole=True))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.asarray(a & b if node.operator == "And" else a | b)
    return at_least(trace, add(trace, a, b), np.array(1.0 + (node.operator == "And")), whole=True)


@operators("Not")
def _not(node: Node) -> Value:
    return denial(node.trace, node.typed().value)


@operators("IsNaN", "IsInf")
def _not_real(node: Node) -> Typed:
    trace, x = node.trace, node.rounded()
    if isinstance(x, Symbolic):
        # Never, but x stays in use, so that a point at which it is undefined is not overlooked.
        return Typed(Condition(trace.scaled(trace.applied(RELU, x), -1.0, -1.0)), "bool")
    if node.operator == "IsNaN":
        return Typed(np.asarray(x != x), "bool")
    high = (x == np.inf) & bool(node.get("detect_positive", 1))
    low = (x == -np.inf) & bool(node.get("detect_negative", 1))
    return Typed(np.asarray(high | low), "bool")


@operators("Where")
def _where(node: Node) -> Typed:
    result = chosen(node.trace, node.typed().value, node.tensor(1), node.tensor(2))
    return Typed(result, node.type(1))


@operators("Sign")
def _sign(node: Node) -> Tensor:
    x, trace, whole = node.rounded(), node.trace, node.type() not in FLOATS
    if isinstance(x, np.ndarray):
        return np.asarray(np.sign(x), x.dtype)
    sides = (at_least(trace, a, b, whole) for a, b in ((x, _ZERO), (_ZERO, x)))
    high, low = (chosen(trace, side, _ONE, _ZERO) for side in sides)
    return add(trace, high, low, -1)


def above(trace: Trace, a: Tensor, b: Tensor) -> Value:
    """Return a > b."""
    return denial(trace, at_least(trace, b, a))


@operators("ThresholdedRelu")
def _thresholded(node: Node) -> Tensor:
    passes = above(node.trace, node.rounded(), np.array(node.get("alpha", 1.0)))
    return chosen(node.trace, passes, node.tensor(), _ZERO)


@operators("Shrink")
def _shrink(node: Node) -> Tensor:
    trace, x = node.trace, node.rounded()
    edge, bias = np.array(node.get("lambd", 0.5)), np.array(node.get("bias", 0.0))
    high = chosen(trace, above(trace, x, edge), add(trace, x, bias, -1), _ZERO)
    return chosen(trace, above(trace, np.asarray(-edge), x), add(trace, x, bias), high)
