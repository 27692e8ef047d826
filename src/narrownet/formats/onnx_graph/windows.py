"""Convolution and pooling: operators on sliding windows."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from narrownet.formats.onnx_graph.activations import extreme_along_last_axis
from narrownet.formats.onnx_graph.arithmetic import exactly
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.trace import Ids, Symbolic, Tensor, require_size
from narrownet.model.errors import InputError

operators = Operators()


def _windows(node: Node, x: Symbolic, kernel: list[int]) -> Ids:
    """Return the scalars as [batch, channel, *position, window], with -1 for padding."""
    rank, sides = len(kernel), x.shape[2:]
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    spans = [(length - 1) * gap + 1 for length, gap in zip(kernel, dilations, strict=True)]
    pads = np.reshape(node.get("pads", [0] * 2 * rank), (2, rank)).T.tolist()
    if (mode := node.get("auto_pad", "NOTSET")).startswith("SAME"):
        layout = zip(sides, strides, spans, strict=True)
        totals = [max(0, (-(-n // stride) - 1) * stride + span - n) for n, stride, span in layout]
        pads = [sorted([n // 2, n - n // 2], reverse=mode == "SAME_LOWER") for n in totals]
    require_size([*x.shape[:2], *(n + sum(pad) for n, pad in zip(sides, pads, strict=True))])
    padded = np.pad(x.ids, [(0, 0), (0, 0), *pads], constant_values=-1)
    views = sliding_window_view(padded, [1, 1, *spans])
    kept = views[tuple(slice(None, None, step) for step in (1, 1, *strides, 1, 1, *dilations))]
    require_size(kept.shape)
    return kept.reshape(*kept.shape[: 2 + rank], -1)


@operators("Conv")
def _conv(node: Node) -> Tensor:
    trace, kernels, groups = node.trace, node.constant(1), node.get("group", 1)
    x, (count, channels, *kernel) = trace.lifted(node.tensor()), kernels.shape
    bias = node.constant(2) if node.has(2) else np.zeros(count)
    if x.shape[1] != channels * groups or bias.shape != (count,) or count % groups:
        raise InputError(f"the kernels {[*kernels.shape]} do not fit the input {[*x.shape]}")
    windows = _windows(node, x, kernel)
    shape = (x.shape[0], count, *windows.shape[2:-1])
    require_size([*shape, *kernels.shape[1:]])
    if math.prod(shape) == count and groups == 1 and windows.min() >= 0:
        dense = trace.dense(windows.ravel(), kernels.reshape(count, -1), bias)
        return Symbolic(dense.reshape(shape))
    # Scalars [batch, group, 1, position, term] meet weights [group, kernel, 1, term].
    ids = windows.reshape(shape[0], groups, 1, channels, math.prod(shape[2:]), -1).swapaxes(3, 4)
    ids = ids.reshape(*ids.shape[:4], -1)
    weights = np.where(ids < 0, 0, kernels.reshape(groups, count // groups, 1, -1))
    result = trace.sparse(
        np.where(ids < 0, x.ids.flat[0], ids), weights, bias.reshape(groups, -1, 1)
    )
    return Symbolic(result.ids.reshape(shape))


@operators("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def _pool(node: Node) -> Tensor:
    if node.get("ceil_mode", 0):
        raise InputError("ceil_mode is not supported")
    x = node.trace.lifted(node.tensor())
    ids = _windows(node, x, node.get("kernel_shape", [*x.shape[2:]]))
    inside = ids >= 0
    if not inside.any(-1).all():
        raise InputError("a window holds nothing but padding")
    # Padding repeats a scalar of its window, which changes no maximum and has no weight in a mean.
    ids = np.where(inside, ids, ids.max(-1, keepdims=True))
    if "Max" in node.operator:
        return extreme_along_last_axis(node.trace, 1, Symbolic(ids))
    counts = (inside | bool(node.get("count_include_pad", 0))).sum(-1, keepdims=True)
    return node.trace.sparse(ids, exactly(np.divide, inside.astype(float), counts))
