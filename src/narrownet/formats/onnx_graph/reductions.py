"""Operators that combine the elements along some axes."""

import functools
import itertools
import math

import numpy as np

from narrownet.formats.onnx_graph.activations import absolute, extreme_along_last_axis
from narrownet.formats.onnx_graph.arithmetic import multiply, summed
from narrownet.formats.onnx_graph.constants import inverse
from narrownet.formats.onnx_graph.element_types import FLOATS
from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.integers import whole_quotient
from narrownet.formats.onnx_graph.matrices import matmul
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.powers import logarithm, root
from narrownet.formats.onnx_graph.shapes import joined, moved
from narrownet.formats.onnx_graph.softmax import log_sum_exp
from narrownet.formats.onnx_graph.trace import Tensor, require_size

operators = Operators()


def _grouped(node: Node, x: Tensor) -> Tensor:
    """Return `x` with the elements to combine along the last axis."""
    rank = len(x.shape)
    everything = [] if node.get("noop_with_empty_axes", 0) else range(rank)
    axes = sorted({range(rank)[axis] for axis in node.integers(1, "axes") or everything})
    kept = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    if not node.get("keepdims", 1):
        kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
    last, size = range(rank - len(axes), rank), math.prod(x.shape[axis] for axis in axes)
    return moved(x, lambda a: np.moveaxis(a, axes, last).reshape(*kept, size))


@operators("ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceL2", "ReduceLogSum")
def _sum(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    if node.operator == "ReduceL1":
        x = absolute(trace, x)
    elif node.operator in ("ReduceSumSquare", "ReduceL2"):
        x = multiply(trace, x, x)
    total = summed(trace, _grouped(node, x))
    if node.operator == "ReduceLogSum":
        return logarithm(trace, total)
    return root(node, total) if node.operator == "ReduceL2" else total


@operators("ReduceMean")
def _mean(node: Node) -> Tensor:
    trace, groups = node.trace, _grouped(node, node.tensor())
    if node.type() in FLOATS:
        return summed(trace, groups, inverse(trace, groups.shape[-1]))
    count = np.array(groups.shape[-1])
    return whole_quotient(trace, summed(trace, groups), count, towards_zero=True)


@operators("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Tensor:
    return log_sum_exp(node.trace, _grouped(node, node.tensor()))


@operators("ReduceMax", "ReduceMin")
def _extreme(node: Node) -> Tensor:
    groups, largest = _grouped(node, node.tensor()), node.operator == "ReduceMax"
    if isinstance(groups, np.ndarray) and node.type() not in FLOATS:
        return np.asarray(groups.max(-1) if largest else groups.min(-1))
    return extreme_along_last_axis(node.trace, 1 if largest else -1, groups)


@operators("ReduceProd")
def _product(node: Node) -> Tensor:
    groups = _grouped(node, node.tensor())
    node.scope.unroll(groups.shape[-1])
    factors = (taken(groups, i, -1) for i in range(groups.shape[-1]))
    ones: Tensor = np.ones(groups.shape[:-1], np.int64)
    return functools.reduce(functools.partial(multiply, node.trace), factors, ones)


@operators("CumSum")
def _running_sum(node: Node) -> Tensor:
    x, axis = node.tensor(), int(node.constant(1).item())
    require_size(shape := (x.shape[axis],) * 2)
    counted = np.triu(np.ones(shape, np.int64), node.get("exclusive", 0))
    rows = moved(x, lambda a: np.moveaxis(a, axis, -1))
    sums = matmul(node.trace, rows, counted.T if node.get("reverse", 0) else counted)
    return moved(sums, lambda a: np.moveaxis(a, -1, axis))


@operators("CumProd")
def _running_product(node: Node) -> Tensor:
    x, axis, step = node.tensor(), int(node.constant(1).item()), -1 if node.get("reverse", 0) else 1
    node.scope.unroll(x.shape[axis])
    factors = [taken(x, i, axis) for i in range(x.shape[axis])[::step]]
    ones: Tensor = np.ones(factors[0].shape, np.int64)
    products = [*itertools.accumulate([ones, *factors], functools.partial(multiply, node.trace))]
    kept = products[:-1] if node.get("exclusive", 0) else products[1:]
    return joined(node.trace, kept[::step], axis, stack=True)
