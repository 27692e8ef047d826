"""Activations, clamps and choices. The piecewise-linear ones become ReLU neurons, exactly."""

import functools

import numpy as np

from narrownet.formats.onnx_graph.arithmetic import add, along_last_axis, exactly, multiply
from narrownet.formats.onnx_graph.idioms import ERF, named_exponential
from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Value
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace, require_size
from narrownet.formats.rounding import OPEN_BOUND
from narrownet.model.activation import GATE, RELU, Activation
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

operators = Operators()

_PLAIN = {
    **{"Tanh": "tanh", "Sigmoid": "sigmoid", "Atan": "arctan", "Softplus": "softplus"},
    **{"Sin": "sin", "Cos": "cos"},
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
        return (
            trace.bend(RELU, x) if isinstance(x, Symbolic) else exactly(np.maximum, x, np.array(0))
        )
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
    if node.get("approximate", "none") != "none":
        raise InputError("GELU's tanh approximation has an irrational constant; use exact GELU")
    return node.trace.bend(Activation("gelu"), node.tensor())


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


@operators("Abs")
def _abs(node: Node) -> Tensor:
    x = node.tensor()
    return (
        _two_sided(node.trace, x, np.array(-1.0)) if isinstance(x, Symbolic) else np.asarray(abs(x))
    )


@operators("PRelu")
def _prelu(node: Node) -> Tensor:
    x, slope = node.tensor(), node.constant(1)
    if len(set(slope.flat)) == 1:
        return activated(node.trace, "LeakyRelu", x, slope.flat[0])
    if node.scope.opset < 7 and slope.ndim == 1:
        slope = slope.reshape(-1, *[1] * (len(x.shape) - 2))
    return _two_sided(node.trace, x, slope)


def _extreme(trace: Trace, sign: int, a: Tensor, b: Tensor) -> Tensor:
    """Return the larger of the two if `sign` is 1, the smaller if it is -1."""
    if isinstance(a, np.ndarray):
        if isinstance(b, np.ndarray):
            return exactly(np.maximum if sign > 0 else np.minimum, a, b)
        a, b = b, a
    if isinstance(b, np.ndarray) and (sign * b <= -OPEN_BOUND).all():
        return add(trace, a, np.zeros(b.shape))
    gap = add(trace, a, b, -1) if sign > 0 else add(trace, b, a, -1)
    return add(trace, b, trace.bend(RELU, gap), sign)


@operators("Max", "Min")
def _max(node: Node) -> Tensor:
    sign = 1 if node.operator == "Max" else -1
    return functools.reduce(functools.partial(_extreme, node.trace, sign), node.tensors())


@operators("ReduceMax", "ReduceMin")
def _reduce_max(node: Node) -> Tensor:
    groups = along_last_axis(node, node.trace.lifted(node.tensor()))
    return extreme_along_last_axis(node.trace, 1 if node.operator == "ReduceMax" else -1, groups)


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


@operators("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _compare(node: Node) -> Value:
    a, b = node.tensors()
    # a < b denies a − b ≥ 0, and a ≤ b affirms b − a ≥ 0.
    if node.operator in ("Greater", "LessOrEqual"):
        a, b = b, a
    margin, denied = add(node.trace, a, b, -1), "Equal" not in node.operator
    if isinstance(margin, Symbolic):
        return Condition(margin, denied)
    return np.asarray((margin >= 0) != denied)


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
    trace, condition, a, b = node.trace, node.inputs[0], node.tensor(1), node.tensor(2)
    if isinstance(condition, Condition):
        a, b = (b, a) if condition.denied else (a, b)
        return add(trace, b, trace.bend(GATE, condition.margin, add(trace, a, b, -1)))
    chosen = node.constant(0)
    require_size(np.broadcast_shapes(chosen.shape, a.shape, b.shape))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return exactly(lambda p, q: np.where(chosen, p, q), a, b)
    return Symbolic(np.where(chosen, trace.lifted(a).ids, trace.lifted(b).ids))
