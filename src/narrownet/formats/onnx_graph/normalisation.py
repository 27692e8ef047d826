"""Batch, layer, instance and group normalisation, and division by a norm."""

import math

import numpy as np

from narrownet.formats.onnx_graph.activations import absolute
from narrownet.formats.onnx_graph.arithmetic import add, divide, multiply, summed
from narrownet.formats.onnx_graph.choices import at_least
from narrownet.formats.onnx_graph.constants import inverse
from narrownet.formats.onnx_graph.node import Node, Operators, as_tensor
from narrownet.formats.onnx_graph.powers import inverse_root, power, root
from narrownet.formats.onnx_graph.shapes import flattened, moved
from narrownet.formats.onnx_graph.trace import (
    Array,
    Symbolic,
    Tensor,
    Trace,
    narrowed,
    others,
    pairs_fit,
    require_size,
)
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

# Rows up to this long are standardised through all their pairs.
_SHORT = 8

operators = Operators()


def _epsilon(node: Node) -> Array:
    return np.array(node.get("epsilon", float(np.float32(1e-5))))


def _per_channel(x: Tensor, parameter: Tensor) -> Tensor:
    return moved(parameter, lambda a: a.reshape(a.shape + (1,) * (len(x.shape) - 1 - a.ndim)))


def _mean(trace: Trace, rows: Tensor) -> Tensor:
    return moved(summed(trace, rows, inverse(trace, rows.shape[-1])), lambda a: a[..., None])


def _inverse_rms(node: Node, rows: Tensor) -> Tensor:
    """Return 1 / √(the mean square + epsilon) for each row."""
    mean_square = _mean(node.trace, multiply(node.trace, rows, rows))
    return inverse_root(node, add(node.trace, mean_square, _epsilon(node)))


def _standardised(node: Node, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return (x − mean) / √(variance + epsilon) by rows, the mean, and 1 / that root."""
    trace, n = node.trace, rows.shape[-1]
    centred = add(trace, rows, mean := _mean(trace, rows), -1)
    factor = _inverse_rms(node, centred)
    if isinstance(rows, np.ndarray) or not 1 < n <= _SHORT:
        return multiply(trace, centred, factor), mean, factor
    # With d = xᵢ − mean, (n − 1) · variance = d² + Σ (xⱼ − xₖ)² / n over the pairs without i.
    # That sum can be 0 whatever d is, so nothing is lost by bounding the two apart.
    left, right = np.triu_indices(n, 1)
    gaps = add(trace, Symbolic(rows.ids[..., left]), Symbolic(rows.ids[..., right]), -1)
    without = others(np.arange(n))
    position = np.zeros((n, n), np.int64)
    position[left, right] = np.arange(len(left))
    inner = np.triu_indices(n - 1, 1)
    pairs = position[without[:, inner[0]], without[:, inner[1]]]
    squares = trace.applied("square", gaps).ids[..., pairs]
    floor = narrowed(rational(_epsilon(node).item()) * (n - 1))
    rest = trace.sparse(squares, inverse(trace, n), floor)
    unit = trace.applied("normalize", centred, rest)
    return multiply(trace, unit, root(node, np.array(n - 1.0))), mean, factor


def _shaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return moved(x, lambda a: a.reshape(shape))


@operators("BatchNormalization")
def _batch(node: Node) -> Tensor:
    if node.get("training_mode", 0) or node.outputs > 1:
        raise InputError("it is in training mode; export the model after eval()")
    trace, x = node.trace, node.tensor()
    scale, shift, mean, variance = (_per_channel(x, node.tensor(i)) for i in range(1, 5))
    factor = multiply(trace, scale, inverse_root(node, add(trace, variance, _epsilon(node))))
    offset = add(trace, shift, multiply(trace, mean, factor), -1)
    if isinstance(factor, np.ndarray) and isinstance(offset, np.ndarray):
        return trace.scaled(trace.lifted(x), factor, offset)
    return add(trace, multiply(trace, x, factor), offset)


@operators("LayerNormalization")
def _layer(node: Node) -> list[Tensor]:
    trace, x, axis = node.trace, node.tensor(), node.get("axis", -1)
    rows, *statistics = _standardised(node, flattened(x, axis))
    scaled = multiply(trace, _shaped(rows, x.shape), node.tensor(1))
    kept = x.shape[:axis] + (1,) * len(x.shape[axis:])
    result = add(trace, scaled, node.tensor(2)) if node.has(2) else scaled
    return [result, *(_shaped(value, kept) for value in statistics)]


@operators("RMSNormalization")
def _rms(node: Node) -> Tensor:
    x = node.tensor()
    rows = flattened(x, node.get("axis", -1))
    unit = multiply(node.trace, rows, _inverse_rms(node, rows))
    return multiply(node.trace, _shaped(unit, x.shape), node.tensor(1))


@operators("InstanceNormalization", "GroupNormalization")
def _group(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    groups = node.get("num_groups") if node.operator == "GroupNormalization" else x.shape[1]
    rows, _, _ = _standardised(node, _shaped(x, (x.shape[0], groups, -1)))
    # Before opset 21, the scale and the shift were given for each group.
    parts = _shaped(rows, (x.shape[0], math.prod(node.tensor(1).shape), -1))
    scale, shift = (_shaped(node.tensor(i), (-1, 1)) for i in (1, 2))
    return _shaped(add(trace, multiply(trace, parts, scale), shift), x.shape)


def unit_rows(node: Node, rows: Tensor, p: int) -> Tensor:
    """Return each row over its norm. A row of zeros stays as it is."""
    trace = node.trace
    if p not in (1, 2):
        raise InputError("only the norms L1 and L2 are supported")
    terms = absolute(trace, rows) if p == 1 else multiply(trace, rows, rows)
    total = moved(summed(trace, terms), lambda a: a[..., None])
    zeros = as_tensor(trace, at_least(trace, np.array(0.0), total))
    if p == 1:
        return divide(trace, rows, add(trace, total, zeros))
    if isinstance(terms, Symbolic) and pairs_fit(terms):
        rest = add(trace, trace.sparse(others(terms.ids), 1.0), zeros)
        return trace.applied("normalize", rows, rest)
    return multiply(trace, rows, inverse_root(node, add(trace, total, zeros)))


@operators("LpNormalization")
def _unit(node: Node) -> Tensor:
    axis = node.get("axis", -1)
    rows = moved(node.tensor(), lambda a: np.moveaxis(a, axis, -1))
    return moved(unit_rows(node, rows, node.get("p", 2)), lambda a: np.moveaxis(a, -1, axis))


@operators("LRN")
def _local_response(node: Node) -> Tensor:
    trace, x, size = node.trace, node.trace.lifted(node.tensor()), node.get("size")
    require_size([*x.shape, size])
    channels = np.arange(x.shape[1])[:, None] + np.arange(size) - (size - 1) // 2
    inside = (channels >= 0) & (channels < x.shape[1])
    squares = np.moveaxis(trace.applied("square", x).ids, 1, -1)[..., channels * inside]
    weight = narrowed(Rational(node.get("alpha", float(np.float32(1e-4)))) / size)
    total = trace.sparse(squares, inside * weight, node.get("bias", 1.0))
    factor = power(node, total, -rational(node.get("beta", 0.75)))
    return multiply(trace, x, moved(factor, lambda a: np.moveaxis(a, -1, 1)))
