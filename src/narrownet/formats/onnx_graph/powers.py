"""Powers, roots and logarithms, and the functions that are made of them."""

import functools

import numpy as np

from narrownet.formats.onnx_graph.activations import absolute
from narrownet.formats.onnx_graph.arithmetic import add, multiply, negated, reciprocal
from narrownet.formats.onnx_graph.constants import folded_roots, inverse
from narrownet.formats.onnx_graph.element_types import FLOATS
from narrownet.formats.onnx_graph.idioms import argument_of
from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import aligned, expanded, joined, moved
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace
from narrownet.model.activation import Activation
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

MAX_EXPONENT = 1024
# Up to here a whole power is a row of products, and above it is made by squaring.
_FEW_FACTORS = 16
_ONE, _HALF = np.array(1.0), np.array(0.5)

operators = Operators()


def root(node: Node, x: Tensor) -> Tensor:
    """Return √x. An irrational constant becomes a node."""
    if isinstance(x, np.ndarray):
        if (roots := folded_roots(node, x)) is not None:
            return roots
    elif base := argument_of(node.trace, x, "square"):
        return absolute(node.trace, base)
    return node.trace.applied("sqrt", x)


def inverse_root(node: Node, x: Tensor) -> Tensor:
    """Return 1 / √x. An irrational constant becomes one node."""
    if isinstance(x, Symbolic):
        return reciprocal(node.trace, root(node, x))
    if (roots := folded_roots(node, x)) is not None:
        return inverse(node.trace, roots)
    return node.trace.applied("sqrt", inverse(node.trace, x))


def logarithm(trace: Trace, x: Tensor) -> Tensor:
    """Return the natural logarithm; that of exp or of a sigmoid, without one that may seem 0."""
    if isinstance(x, np.ndarray):
        if not (x > 0).all():
            raise InputError("it takes the logarithm of a number that is not positive")
    elif exponent := argument_of(trace, x, "exp"):
        return exponent
    elif logit := argument_of(trace, x, "sigmoid"):
        return negated(trace, trace.applied("softplus", negated(trace, logit)))
    return trace.applied("log", x)


def power(node: Node, x: Tensor, exponent: Rational) -> Tensor:
    """Return x to one constant power."""
    trace = node.trace
    if abs(exponent) > MAX_EXPONENT:
        raise InputError(f"an exponent is beyond ±{MAX_EXPONENT:,}")
    if exponent.denominator != 1:
        if abs(exponent) == Rational(1, 2):
            return root(node, x) if exponent > 0 else inverse_root(node, x)
        return trace.applied(Activation("power", exponent), x)
    if exponent <= 0:
        return reciprocal(trace, power(node, x, -exponent)) if exponent else np.ones(x.shape)
    if exponent <= _FEW_FACTORS:
        return functools.reduce(functools.partial(multiply, trace), [x] * int(exponent))
    half = power(node, x, Rational(int(exponent) // 2))
    square = multiply(trace, half, half)
    return multiply(trace, square, x) if int(exponent) % 2 else square


@operators("Pow")
def _pow(node: Node) -> Tensor:
    trace, (x, exponents) = node.trace, aligned(node, node.tensor(), node.rounded(1))
    whole = isinstance(exponents, np.ndarray) and ((exponents >= 0) & (exponents % 1 == 0)).all()
    if node.type() not in FLOATS and not whole:
        raise InputError("an integer needs a constant exponent that is whole and not negative")
    if isinstance(exponents, Symbolic):
        return trace.applied("exp", multiply(trace, exponents, logarithm(trace, x)))
    x, distinct = expanded(x, exponents.shape), sorted(set(exponents.ravel().tolist()))
    if len(distinct) == 1:
        return power(node, x, rational(distinct[0]))
    node.scope.unroll(_FEW_FACTORS * len(distinct))
    trace.compute(len(distinct) * (spread := np.broadcast_to(exponents, x.shape).ravel()).size)
    flat = moved(x, np.ravel)
    parts = [
        power(node, taken(flat, np.flatnonzero(spread == p), 0), rational(p)) for p in distinct
    ]
    places = np.argsort(np.argsort(spread, stable=True))
    return taken(joined(trace, parts, 0), places.reshape(x.shape), 0)


@operators("Sqrt")
def _sqrt(node: Node) -> Tensor:
    return root(node, node.tensor())


@operators("Log", "Log1p")
def _log(node: Node) -> Tensor:
    x = node.tensor()
    return logarithm(node.trace, x if node.operator == "Log" else add(node.trace, x, _ONE))


@operators("Expm1")
def _expm1(node: Node) -> Tensor:
    return add(node.trace, node.trace.applied("exp", node.tensor()), _ONE, -1)


@operators("Sinh", "Cosh")
def _hyperbolic(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    rising, falling = (trace.applied("exp", side) for side in (x, negated(trace, x)))
    return multiply(trace, add(trace, rising, falling, 1 if node.operator == "Cosh" else -1), _HALF)


@operators("Asinh")
def _asinh(node: Node) -> Tensor:
    """It is odd, and taken on each side apart: x + √(x² + 1) would cancel below 0."""
    trace, x = node.trace, node.tensor()

    def positive_part(x: Tensor) -> Tensor:
        x = trace.applied("relu", x)
        return logarithm(trace, add(trace, x, root(node, add(trace, multiply(trace, x, x), _ONE))))

    return add(trace, positive_part(x), positive_part(negated(trace, x)), -1)


@operators("Acosh")
def _acosh(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    return logarithm(trace, add(trace, x, root(node, add(trace, multiply(trace, x, x), _ONE, -1))))


@operators("Atanh")
def _atanh(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    rising, falling = (logarithm(trace, add(trace, _ONE, x, sign)) for sign in (1, -1))
    return multiply(trace, add(trace, rising, falling, -1), _HALF)


@operators("Asin", "Acos")
def _arcsine(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    other = root(node, add(trace, _ONE, multiply(trace, x, x), -1))
    return trace.applied("atan2", *((x, other) if node.operator == "Asin" else (other, x)))
