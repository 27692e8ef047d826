"""Operators that combine the elements along some axes."""

import functools
import math

import numpy as np

from narrownet.formats.onnx_graph.activations import absolute, extreme_along_last_axis
from narrownet.formats.onnx_graph.arithmetic import multiply
from narrownet.formats.onnx_graph.constants import inverse
from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.matrices import matmul
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import moved
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, require_size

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


@operators("ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare")
def _sum(node: Node) -> Tensor:
    trace, x = node.trace, node.tensor()
    if node.operator == "ReduceL1":
        x = absolute(trace, x)
    elif node.operator == "ReduceSumSquare":
        x = multiply(trace, x, x)
    groups = _grouped(node, x)
    share = inverse(trace, groups.shape[-1]) if node.operator == "ReduceMean" else np.array(1)
    if isinstance(groups, Symbolic):
        return trace.sparse(groups.ids, share)
    return matmul(trace, groups, np.broadcast_to(share, groups.shape[-1:]))


@operators("ReduceMax", "ReduceMin")
def _extreme(node: Node) -> Tensor:
    groups = node.trace.lifted(_grouped(node, node.tensor()))
    return extreme_along_last_axis(node.trace, 1 if node.operator == "ReduceMax" else -1, groups)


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
