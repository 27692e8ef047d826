"""Activations and clamps. The piecewise-linear ones become ReLU neurons, exactly."""

import functools
import math
import sys

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply, negated
from narrownet.formats.onnx_graph.constants import exactly, inverse, rounds_irrationals
from narrownet.formats.onnx_graph.idioms import named_exponential
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import expanded, moved
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace
from narrownet.formats.rounding import OPEN_BOUND
from narrownet.model.activation import RELU, Activation
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

operators = Operators()

_PLAIN = {
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Atan": "arctan",
    "Softplus": "softplus",
    "Sin": "sin",
    "Cos": "cos",
    "Tan": "tan",
    "Erf": "erf",
}
# Name and default `alpha`, which ONNX keeps in float32.
_WITH_ALPHA = {
    "LeakyRelu": ("leaky_relu", float(np.float32(0.01))),
    "Elu": ("elu", 1.0),
    "Swish": ("swish", 1.0),
}
_ZERO = np.array(0.0)


def activated(trace: Trace, operator: str, x: Tensor, alpha: float | None = None) -> Tensor:
    """Apply the activation that ONNX calls `operator`."""
    if operator == "Relu":
        return trace.applied(RELU, x) if isinstance(x, Symbolic) else extreme(trace, 1, x, _ZERO)
    if operator in _PLAIN:
        return trace.applied(_PLAIN[operator], x)
    if operator not in _WITH_ALPHA:
        raise InputError(f"the activation {operator!r} is not supported")
    name, default = _WITH_ALPHA[operator]
    return trace.applied(Activation(name, rational(default if alpha is None else alpha)), x)


@operators("Relu", *_PLAIN, *_WITH_ALPHA)
def _activation(node: Node) -> Tensor:
    return activated(node.trace, node.operator, node.tensor(), node.attributes.get("alpha"))


@operators("Gelu")
def _gelu(node: Node) -> Tensor:
    x, trace = node.tensor(), node.trace
    if node.get("approximate", "none") == "none":
        return trace.applied("gelu", x)
    rounds = rounds_irrationals(node)
    weight = np.array(0.044715 if rounds else rational("0.044715"))
    cubic = multiply(trace, multiply(trace, x, multiply(trace, x, x)), weight)
    factor: Tensor = np.array(math.sqrt(2 / math.pi))
    if not rounds:
        half_pi = trace.scaled(trace.applied("arctan", np.array(1.0)), 2.0)
        factor = trace.applied("sqrt", trace.applied("reciprocal", half_pi))
    z = multiply(trace, add(trace, x, cubic), factor)
    return multiply(trace, x, trace.scaled(trace.applied("tanh", z), 0.5, 0.5))


@operators("GeGLU", "SwiGLU")
def _gated(node: Node) -> Tensor:
    if node.operator == "GeGLU":
        return multiply(node.trace, _gelu(node), node.tensor(1))
    gate = activated(node.trace, "Swish", node.tensor(), node.get("alpha", 1.0))
    return multiply(node.trace, gate, node.tensor(1))


@operators("Softsign")
def _softsign(node: Node) -> Tensor:
    return softsign(node.trace, node.tensor())


def softsign(trace: Trace, x: Tensor) -> Tensor:
    """Return x / (1 + |x|), as a difference of two monotone terms."""
    sides = (trace.scaled(trace.applied(RELU, side), 1.0, 1.0) for side in (negated(trace, x), x))
    below, above = (trace.applied("reciprocal", side) for side in sides)
    return add(trace, below, above, -1)


@operators("Celu")
def _celu(node: Node) -> Tensor:
    trace, alpha = node.trace, np.array(node.get("alpha", 1.0))
    if not alpha > 0:
        raise InputError("alpha must be positive")
    elu = activated(trace, "Elu", multiply(trace, node.tensor(), inverse(trace, alpha)))
    return multiply(trace, elu, alpha)


@operators("Exp")
def _exp(node: Node) -> Tensor:
    x = node.trace.lifted(node.tensor())
    return named_exponential(node.trace, x) or node.trace.applied("exp", x)


@operators("Mish")
def _mish(node: Node) -> Tensor:
    x, trace = node.tensor(), node.trace
    return multiply(trace, x, activated(trace, "Tanh", activated(trace, "Softplus", x)))


@operators("Selu")
def _selu(node: Node) -> Tensor:
    elu = activated(node.trace, "Elu", node.tensor(), node.get("alpha", 1.67326319217681884765625))
    return multiply(node.trace, elu, np.array(node.get("gamma", 1.05070102214813232421875)))


def _two_sided(trace: Trace, x: Tensor, slope: Array) -> Symbolic:
    """Return relu(x) − slope · relu(−x)."""
    halves = trace.applied(RELU, trace.scaled(Symbolic(trace.stacked(x)), np.array([1.0, -1.0])))
    return trace.sparse(halves.ids, np.stack([np.ones_like(slope), -slope], -1))


def absolute(trace: Trace, x: Tensor) -> Tensor:
    """Return |x|."""
    return _two_sided(trace, x, np.array(-1.0)) if isinstance(x, Symbolic) else np.asarray(abs(x))


@operators("Abs")
def _abs(node: Node) -> Tensor:
    return absolute(node.trace, node.tensor())


@operators("PRelu")
def _prelu(node: Node) -> Tensor:
    trace, x, slope = node.trace, node.tensor(), node.tensor(1)
    if node.scope.opset < 7 and len(slope.shape) == 1:
        slope = moved(slope, lambda a: a.reshape(-1, *[1] * (len(x.shape) - 2)))
    if isinstance(slope, Symbolic):
        below = multiply(trace, slope, extreme(trace, -1, x, _ZERO))
        return add(trace, extreme(trace, 1, x, _ZERO), below)
    if (slope == slope.flat[0]).all():
        return activated(trace, "LeakyRelu", expanded(x, slope.shape), slope.flat[0])
    return _two_sided(trace, x, slope)


def extreme(trace: Trace, sign: int, a: Tensor, b: Tensor) -> Tensor:
    """Return the larger of the two if `sign` is 1, the smaller if it is -1."""
    if isinstance(a, np.ndarray):
        if isinstance(b, np.ndarray):
            return exactly(trace, np.maximum if sign > 0 else np.minimum, a, b)
        a, b = b, a
    if isinstance(b, np.ndarray) and (absent := b == -sign * np.inf).any():
        if absent.all():
            return add(trace, a, np.zeros(b.shape))
        bounded = extreme(trace, sign, a, np.where(absent, 0.0, b))
        return Symbolic(np.where(absent, trace.lifted(a).ids, trace.lifted(bounded).ids))
    gap = add(trace, a, b, -1) if sign > 0 else add(trace, b, a, -1)
    return add(trace, b, trace.applied(RELU, gap), sign)


def _bound(node: Node, sign: int, x: Tensor) -> Tensor:
    """Return a lower bound (sign 1) or an upper one, as infinite where no float can pass it."""
    if isinstance(x, Symbolic) or x.dtype.kind != "f" or not node.varies:
        return x
    largest = sys.float_info.max if node.type() == "float64" else OPEN_BOUND
    return np.where(sign * x <= -largest, -sign * np.inf, x)


@operators("Max", "Min")
def _max(node: Node) -> Tensor:
    sign = 1 if node.operator == "Max" else -1
    operands = (_bound(node, sign, x) for x in node.tensors())
    return functools.reduce(functools.partial(extreme, node.trace, sign), operands)


def extreme_along_last_axis(trace: Trace, sign: int, x: Tensor) -> Symbolic:
    """Return the largest of each row if `sign` is 1, the smallest if it is -1: by a tournament."""
    ids = trace.lifted(x).ids
    while half := ids.shape[-1] // 2:
        best = extreme(trace, sign, Symbolic(ids[..., :half]), Symbolic(ids[..., -half:]))
        ids = np.concatenate([trace.lifted(best).ids, ids[..., half:-half]], -1)
    return Symbolic(ids[..., 0])


def clipped(trace: Trace, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return min(max(x, low), high); between constants, as one layer of neurons."""
    if isinstance(x, Symbolic) and isinstance(low, np.ndarray) and isinstance(high, np.ndarray):
        low, high = np.broadcast_arrays(low, high)
        if ((low > -np.inf) & (low <= high) & (high < np.inf)).all():
            edges = trace.scaled(Symbolic(x.ids[..., None]), 1.0, -np.stack([low, high], -1))
            return trace.sparse(trace.applied(RELU, edges).ids, np.array([1.0, -1.0]), low)
    return extreme(trace, -1, extreme(trace, 1, x, low), high)


@operators("Clip")
def _clip(node: Node) -> Tensor:
    x, bounds = node.tensor(), {}
    for index, (name, sign) in enumerate((("min", 1), ("max", -1)), 1):
        if node.has(index) or name in node.attributes:
            bound = node.tensor(index) if node.has(index) else np.array(node.get(name))
            bounds[sign] = _bound(node, sign, bound)
    if len(bounds) == 2:
        return clipped(node.trace, x, bounds[1], bounds[-1])
    for sign, bound in bounds.items():
        x = extreme(node.trace, sign, x, bound)
    return x


def hard_sigmoid(trace: Trace, x: Tensor, alpha: float | Rational, beta: float) -> Tensor:
    """Return alpha · x + beta, clipped to [0, 1]."""
    line = trace.scaled(trace.lifted(x), np.array(alpha), beta)
    return clipped(trace, line, _ZERO, np.array(1.0))


@operators("HardSigmoid")
def _hard_sigmoid(node: Node) -> Tensor:
    alpha, beta = node.get("alpha", float(np.float32(0.2))), node.get("beta", 0.5)
    return hard_sigmoid(node.trace, node.tensor(), alpha, beta)


@operators("HardSwish")
def _hard_swish(node: Node) -> Tensor:
    x = node.tensor()
    return multiply(node.trace, x, hard_sigmoid(node.trace, x, Rational(1, 6), 0.5))
