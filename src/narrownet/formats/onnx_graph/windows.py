"""Convolution and pooling: operators on sliding windows."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from narrownet.formats.onnx_graph.activations import extreme_along_last_axis
from narrownet.formats.onnx_graph.constants import exactly
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, require_size
from narrownet.model.errors import InputError
from narrownet.model.graph import Ids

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
    return _slid(x.ids, pads, spans, strides, dilations)


def _transposed_windows(node: Node, x: Symbolic, kernel: list[int]) -> Ids:
    """A transposed convolution is a plain one on the input spread out by its strides."""
    if "output_shape" in node.attributes or node.get("auto_pad", "NOTSET").startswith("SAME"):
        raise InputError("output_shape and auto_pad are not supported; state the pads")
    rank = len(kernel)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    spans = [(length - 1) * gap + 1 for length, gap in zip(kernel, dilations, strict=True)]
    sides = [(n - 1) * stride + 1 for n, stride in zip(x.shape[2:], strides, strict=True)]
    require_size(shape := [*x.shape[:2], *sides])
    spread = np.full(shape, -1)
    spread[tuple(slice(None, None, step) for step in (1, 1, *strides))] = x.ids
    extra = zip(spans, node.get("output_padding", [0] * rank), strict=True)
    whole = _slid(
        spread, [[n - 1, n - 1 + more] for n, more in extra], spans, [1] * rank, dilations
    )
    cuts = np.reshape(node.get("pads", [0] * 2 * rank), (2, rank)).T
    return whole[:, :, *(slice(before, -after or None) for before, after in cuts)]


def _slid(
    ids: Ids, pads: list[list[int]], spans: list[int], strides: list[int], dilations: list[int]
) -> Ids:
    sides = [n + sum(pad) for n, pad in zip(ids.shape[2:], pads, strict=True)]
    require_size([*ids.shape[:2], *sides])
    padded = np.pad(ids, [(0, 0), (0, 0), *map(tuple, pads)], constant_values=-1)
    views = sliding_window_view(padded, (1, 1, *spans))
    kept = views[tuple(slice(None, None, step) for step in (1, 1, *strides, 1, 1, *dilations))]
    require_size(kept.shape)
    return kept.reshape(*kept.shape[: ids.ndim], -1)


@operators("Conv", "ConvTranspose")
def _conv(node: Node) -> Tensor:
    trace, kernels, groups = node.trace, node.constant(1), node.get("group", 1)
    if transposed := node.operator == "ConvTranspose":
        grouped = kernels.reshape(groups, -1, *kernels.shape[1:]).swapaxes(1, 2)
        kernels = np.flip(grouped.reshape(-1, *grouped.shape[2:]), (*range(2, kernels.ndim),))
    x, (count, channels, *kernel) = trace.lifted(node.tensor()), kernels.shape
    bias = node.constant(2) if node.has(2) else np.zeros(count)
    if x.shape[1] != channels * groups or bias.shape != (count,) or count % groups:
        raise InputError(f"the kernels {[*kernels.shape]} do not fit the input {[*x.shape]}")
    windows = (_transposed_windows if transposed else _windows)(node, x, kernel)
    shape = (x.shape[0], count, *windows.shape[2:-1])
    if math.prod(shape) == count and groups == 1 and windows.min() >= 0:
        dense = trace.dense(windows.ravel(), kernels.reshape(count, -1), bias)
        return Symbolic(dense.reshape(shape))
    require_size([*shape, *kernels.shape[1:]])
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
    return node.trace.sparse(ids, exactly(node.trace, np.divide, inside.astype(float), counts))
