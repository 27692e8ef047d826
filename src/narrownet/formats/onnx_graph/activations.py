"""Activations and clamps. The piecewise-linear ones become ReLU neurons, exactly."""

import functools
import math

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, multiply
from narrownet.formats.onnx_graph.constants import allow_rounding, exactly, inverse
from narrownet.formats.onnx_graph.idioms import ERF, named_exponential
from narrownet.formats.onnx_graph.node import Node, Operators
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
        return trace.bend(RELU, x) if isinstance(x, Symbolic) else _extreme(trace, 1, x, _ZERO)
    if operator in _PLAIN:
        return trace.bend(Activation(_PLAIN[operator]), x)
    if operator not in _WITH_ALPHA:
        raise InputError(f"the activation {operator!r} is not supported")
    name, default = _WITH_ALPHA[operator]
    return trace.bend(Activation(name, rational(default if alpha is None else alpha)), x)


@operators("Relu", *_PLAIN, *_WITH_ALPHA)
def _activation(node: Node) -> Tensor:
    return activated(node.trace, node.operator, node.tensor(), node.attributes.get("alpha"))


@operators("Gelu")
def _gelu(node: Node) -> Tensor:
    x, trace = node.tensor(), node.trace
    if node.get("approximate", "none") == "none":
        return trace.bend(Activation("gelu"), x)
    allow_rounding(node, "the factor √(2/π) in GELU's tanh approximation")
    cubic = multiply(trace, multiply(trace, x, multiply(trace, x, x)), np.array(0.044715))
    z = multiply(trace, add(trace, x, cubic), np.array(math.sqrt(2 / math.pi)))
    return multiply(trace, x, trace.scaled(trace.bend(Activation("tanh"), z), 0.5, 0.5))


@operators("Celu")
def _celu(node: Node) -> Tensor:
    trace, alpha = node.trace, np.array(node.get("alpha", 1.0))
    if not alpha > 0:
        raise InputError("alpha must be positive")
    elu = activated(trace, "Elu", multiply(trace, node.tensor(), inverse(trace, alpha)))
    return multiply(trace, elu, alpha)


@operators("Erf")
def _erf(node: Node) -> Tensor:
    return node.trace.bend(ERF, node.tensor())


@operators("Exp")
def _exp(node: Node) -> Tensor:
    x = node.trace.lifted(node.tensor())
    return named_exponential(node.trace, x) or node.trace.bend(Activation("exp"), x)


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
    halves = trace.bend(RELU, trace.scaled(Symbolic(trace.stacked(x)), np.array([1.0, -1.0])))
    return trace.sparse(halves.ids, np.stack([np.ones_like(slope), -slope], -1))


def absolute(trace: Trace, x: Tensor) -> Tensor:
    """Return |x|."""
    return _two_sided(trace, x, np.array(-1.0)) if isinstance(x, Symbolic) else np.asarray(abs(x))


@operators("Abs")
def _abs(node: Node) -> Tensor:
    return absolute(node.trace, node.tensor())


@operators("PRelu")
def _prelu(node: Node) -> Tensor:
    x, slope = node.tensor(), node.constant(1)
    if (slope == slope.flat[0]).all():
        return activated(node.trace, "LeakyRelu", x, slope.flat[0])
    if node.scope.opset < 7 and slope.ndim == 1:
        slope = slope.reshape(-1, *[1] * (len(x.shape) - 2))
    return _two_sided(node.trace, x, slope)


def _extreme(trace: Trace, sign: int, a: Tensor, b: Tensor) -> Tensor:
    """Return the larger of the two if `sign` is 1, the smaller if it is -1."""
    if isinstance(a, np.ndarray):
        if isinstance(b, np.ndarray):
            return exactly(trace, np.maximum if sign > 0 else np.minimum, a, b)
        a, b = b, a
    if isinstance(b, np.ndarray) and (sign * b <= -OPEN_BOUND).all():
        return add(trace, a, np.zeros(b.shape))
    gap = add(trace, a, b, -1) if sign > 0 else add(trace, b, a, -1)
    return add(trace, b, trace.bend(RELU, gap), sign)


@operators("Max", "Min")
def _max(node: Node) -> Tensor:
    sign = 1 if node.operator == "Max" else -1
    return functools.reduce(functools.partial(_extreme, node.trace, sign), node.tensors())


def extreme_along_last_axis(trace: Trace, sign: int, x: Symbolic) -> Symbolic:
    """Return the largest of each row if `sign` is 1, the smallest if it is -1: by a tournament."""
    ids = x.ids
    while half := ids.shape[-1] // 2:
        best = _extreme(trace, sign, Symbolic(ids[..., :half]), Symbolic(ids[..., -half:]))
        ids = np.concatenate([trace.lifted(best).ids, ids[..., half:-half]], -1)
    return Symbolic(ids[..., 0])


def clipped(trace: Trace, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return min(max(x, low), high); between constants, as one layer of neurons."""
    if isinstance(x, Symbolic) and isinstance(low, np.ndarray) and isinstance(high, np.ndarray):
        low, high = np.broadcast_arrays(low, high)
        if ((low > -OPEN_BOUND) & (low <= high) & (high < OPEN_BOUND)).all():
            edges = trace.scaled(Symbolic(x.ids[..., None]), 1.0, -np.stack([low, high], -1))
            return trace.sparse(trace.bend(RELU, edges).ids, np.array([1.0, -1.0]), low)
    return _extreme(trace, -1, _extreme(trace, 1, x, low), high)


@operators("Clip")
def _clip(node: Node) -> Tensor:
    low = node.tensor(1) if node.has(1) else np.array(node.get("min", -OPEN_BOUND))
    high = node.tensor(2) if node.has(2) else np.array(node.get("max", OPEN_BOUND))
    return clipped(node.trace, node.tensor(), low, high)


@operators("HardSigmoid", "HardSwish")
def _hard_sigmoid(node: Node) -> Tensor:
    x, trace, swish = node.tensor(), node.trace, node.operator == "HardSwish"
    slope = np.array(Rational(1, 6) if swish else node.get("alpha", float(np.float32(0.2))))
    line = trace.scaled(trace.lifted(x), slope, np.array(node.get("beta", 0.5)))
    ramp = clipped(trace, line, _ZERO, np.array(1.0))
    return multiply(trace, x, ramp) if swish else ramp
