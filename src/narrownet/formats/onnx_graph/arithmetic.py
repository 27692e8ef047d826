"""Affine operators and products. Arithmetic on constants is exact, like all the rest."""

import functools
import math
from collections.abc import Callable

import numpy as np
from gmpy2 import isqrt

from narrownet.formats.onnx_graph.idioms import named_product
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import (
    Array,
    Symbolic,
    Tensor,
    Trace,
    narrowed,
    rationals,
    require_size,
)
from narrownet.model.activation import PRODUCT
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, nearest_float

MAX_POWER = 16
MAX_CONSTANT_OPERATIONS = 2**20
MAX_CONSTANT_BITS = 2**16

operators = Operators()


def exactly(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Return a function of two constants without rounding; integers stay integers."""
    if function is np.matmul:
        work = a.size * b.size // max(a.shape[-1], 1)
    else:
        work = math.prod(np.broadcast_shapes(a.shape, b.shape))
    if work > MAX_CONSTANT_OPERATIONS:
        raise InputError(f"folding constants takes over {MAX_CONSTANT_OPERATIONS:,} operations")
    if a.dtype.kind in "ib" and b.dtype.kind in "ib":
        return np.asarray(function(a, b))
    result = narrowed(function(rationals(a), rationals(b)))
    if result.dtype == object and any(
        (abs(value.numerator) + value.denominator).bit_length() > MAX_CONSTANT_BITS
        for value in result.flat
    ):
        raise InputError(f"a folded constant has more than {MAX_CONSTANT_BITS:,} bits")
    return result


def add(trace: Trace, a: Tensor, b: Tensor, sign: int = 1) -> Tensor:
    """Return a + sign · b."""
    if isinstance(a, Symbolic):
        if isinstance(b, Symbolic):
            return trace.sparse(trace.stacked(a, b), np.array([1.0, sign]))
        return trace.scaled(a, 1.0, b * sign)
    if isinstance(b, Symbolic):
        return trace.scaled(b, float(sign), a)
    return exactly(np.add if sign > 0 else np.subtract, a, b)


def multiply(trace: Trace, a: Tensor, b: Tensor) -> Tensor:
    """Return a · b, element by element."""
    if isinstance(a, Symbolic):
        if isinstance(b, Symbolic):
            return named_product(trace, a, b) or trace.bend(PRODUCT, a, b)
        return trace.scaled(a, b)
    return trace.scaled(b, a) if isinstance(b, Symbolic) else exactly(np.multiply, a, b)


def _inverse(divisor: Array) -> Array:
    if not divisor.all():
        raise InputError("it divides by zero")
    return exactly(np.divide, np.array(1.0), divisor)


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
    return multiply(node.trace, total, _inverse(np.array(count)))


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
    inverse = _inverse(b)
    if isinstance(a, np.ndarray) and a.dtype.kind == "i":
        return exactly(lambda p, q: np.sign(p) * np.sign(q) * (abs(p) // abs(q)), a, b)
    return multiply(node.trace, a, inverse)


@operators("Reciprocal")
def _reciprocal(node: Node) -> Tensor:
    return _inverse(node.constant())


@operators("Mod")
def _mod(node: Node) -> Tensor:
    a, b = node.constant(0), node.constant(1)
    if a.dtype.kind != "i" or not b.all():
        raise InputError("only whole numbers and a divisor other than zero are supported")
    return exactly(np.fmod if node.get("fmod", 0) else np.mod, a, b)


@operators("Pow")
def _pow(node: Node) -> Tensor:
    x, exponent = node.tensor(), node.constant(1)
    if exponent.size != 1 or exponent.item() not in range(1, MAX_POWER + 1):
        raise InputError(f"only a whole exponent from 1 to {MAX_POWER} is supported")
    return functools.reduce(functools.partial(multiply, node.trace), [x] * int(exponent.item()))


def _root(node: Node, squares: Array) -> Array:
    roots = []
    for square in rationals(squares).flat:
        if square < 0:
            raise InputError("it takes the square root of a negative number")
        root = Rational(isqrt(square.numerator), isqrt(square.denominator))
        if root * root != square:
            if not node.scope.approximate:
                raise InputError(
                    "its square root is irrational, so no exact weights exist; "
                    "`narrownet convert --approximate` writes a network with it rounded"
                )
            node.trace.caution("square roots were rounded to float64")
            root = Rational(math.sqrt(nearest_float(square)))
        roots.append(root)
    return narrowed(np.array(roots, object).reshape(squares.shape))


@operators("Sqrt")
def _sqrt(node: Node) -> Tensor:
    return _root(node, node.constant())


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
    factor = exactly(np.multiply, scale, _inverse(_root(node, exactly(np.add, variance, epsilon))))
    offset = exactly(np.subtract, shift, exactly(np.multiply, mean, factor))
    return node.trace.scaled(node.trace.lifted(x), factor, offset)


@operators("Scaler")
def _scaler(node: Node) -> Tensor:
    centred = add(node.trace, node.tensor(), np.array(node.get("offset", 0.0)), -1)
    return multiply(node.trace, centred, np.array(node.get("scale", 1.0)))


def matmul(trace: Trace, a: Tensor, b: Tensor, bias: Array | None = None) -> Tensor:
    """Return NumPy's matrix product. `bias`, one per column, needs a symbolic `a` and a matrix."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return exactly(np.matmul, a, b)
    if a.shape[-1] != b.shape[-2:][0]:
        raise InputError(f"the shapes {[*a.shape]} and {[*b.shape]} cannot be multiplied")
    if isinstance(a, Symbolic) and isinstance(b, np.ndarray) and b.ndim == 2:
        require_size([a.ids.size, b.shape[1]])
        rows = [trace.dense(row, b.T, bias) for row in a.ids.reshape(-1, len(b))]
        return Symbolic(np.concatenate(rows).reshape(*a.shape[:-1], -1))
    if (
        isinstance(a, np.ndarray)
        and isinstance(b, Symbolic)
        and a.ndim == 2
        and b.ids.size == a.shape[1]
    ):
        shape = (*b.shape[:-2], -1, *b.shape[-2:][1:])
        return Symbolic(trace.dense(b.ids.ravel(), a).reshape(shape))
    left = moved(a, lambda x: np.atleast_2d(x)[..., :, None, :])
    right = moved(b, lambda x: (x[:, None] if x.ndim == 1 else x).swapaxes(-1, -2)[..., None, :, :])
    if isinstance(left, np.ndarray):
        left, right = right, left
    if isinstance(right, Symbolic):
        left, right = multiply(trace, left, right), np.array(1.0)
    product = trace.sparse(trace.lifted(left).ids, right)
    return Symbolic(product.ids.squeeze((-2,) * (len(a.shape) == 1) + (-1,) * (len(b.shape) == 1)))


@operators("MatMul")
def _matmul(node: Node) -> Tensor:
    return matmul(node.trace, node.tensor(0), node.tensor(1))


@operators("Gemm")
def _gemm(node: Node) -> Tensor:
    a, b, trace = node.tensor(0), node.tensor(1), node.trace
    if len(a.shape) != 2:
        # MATLAB feeds Gemm a tensor of four axes, and means it flattened.
        a = moved(a, lambda x: x.reshape(len(x) if x.ndim > 2 else 1, -1))
    if len(b.shape) != 2:
        raise InputError("the second operand must be a matrix")
    a = moved(a, np.transpose) if node.get("transA", 0) else a
    b = moved(b, np.transpose) if node.get("transB", 0) else b
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    c = node.tensor(2) if node.has(2) else np.zeros(b.shape[1])
    usual = isinstance(a, Symbolic) and isinstance(b, np.ndarray) and alpha == beta == 1
    if usual and isinstance(c, np.ndarray) and c.shape == b.shape[1:]:
        return matmul(trace, a, b, c)
    product = multiply(trace, matmul(trace, a, b), np.array(alpha))
    return add(trace, product, multiply(trace, c, np.array(beta)))


@operators("LinearRegressor")
def _linear_regressor(node: Node) -> Tensor:
    if node.get("post_transform", "NONE") != "NONE":
        raise InputError("its post_transform is not supported")
    weights = np.reshape(node.get("coefficients"), (node.get("targets", 1), -1))
    product = matmul(node.trace, moved(node.tensor(), np.atleast_2d), weights.T)
    return add(node.trace, product, np.array(node.get("intercepts", 0.0)))


def along_last_axis(node: Node, x: Symbolic) -> Symbolic:
    """Return the input of a Reduce operator, with the elements to combine along the last axis."""
    rank = len(x.shape)
    everything = [] if node.get("noop_with_empty_axes", 0) else range(rank)
    axes = sorted({range(rank)[axis] for axis in node.integers(1, "axes") or everything})
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    if not node.get("keepdims", 1):
        kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
    return Symbolic(np.moveaxis(x.ids, axes, range(rank - len(axes), rank)).reshape(*kept, -1))


@operators("ReduceSum", "ReduceMean")
def _reduce_sum(node: Node) -> Tensor:
    groups = along_last_axis(node, node.trace.lifted(node.tensor()))
    count = groups.shape[-1] if node.operator == "ReduceMean" else 1
    return node.trace.sparse(groups.ids, _inverse(np.array(count)))


@operators("ReduceProd")
def _reduce_prod(node: Node) -> Tensor:
    if (x := node.constant()).dtype.kind != "i" or x.ndim != 1:
        raise InputError("only the product of a shape is supported")
    return np.asarray(x.prod(keepdims=bool(node.get("keepdims", 1))))
