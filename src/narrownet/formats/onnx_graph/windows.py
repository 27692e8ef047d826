"""Convolution and pooling: operators on sliding windows.

A table of windows has the axes [*position, tap]. It holds the numbers of pixels, row-major.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from narrownet.formats.onnx_graph.activations import absolute, extreme_along_last_axis
from narrownet.formats.onnx_graph.constants import inverse
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.powers import power
from narrownet.formats.onnx_graph.trace import (
    MAX_COMPUTED,
    MAX_ELEMENTS,
    Array,
    Symbolic,
    Tensor,
    finite,
    require_size,
)
from narrownet.formats.onnx_graph.written_out import Convolution
from narrownet.model.errors import InputError
from narrownet.model.graph import PADDING, Ids
from narrownet.model.numbers import Rational

# With `ceil_mode` a window may reach past the padding.
_BEYOND = PADDING - 1

operators = Operators()


class _Geometry:
    """A node's attributes, each with an entry for every axis of the image."""

    def __init__(self, node: Node, sides: Sequence[int], kernel: Sequence[int]) -> None:
        self.node, self.sides, rank = node, sides, len(sides)
        self.strides: list[int] = node.get("strides", [1] * rank)
        self.dilations: list[int] = node.get("dilations", [1] * rank)
        self.spans = [(n - 1) * gap + 1 for n, gap in zip(kernel, self.dilations, strict=True)]
        self.mode: str = node.get("auto_pad", "NOTSET")
        self.pads: list[list[int]] = np.reshape(
            node.get("pads", [0, 0] * rank), (2, rank)
        ).T.tolist()
        if self.mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""):
            raise InputError("auto_pad has an unknown value")
        if self.mode == "VALID" and np.any(self.pads):
            raise InputError("it has pads although auto_pad is VALID; keep one of the two")
        if min(self.strides + self.dilations + self.spans) < 1 or np.min(self.pads) < 0:
            raise InputError("a stride, dilation or size is below 1, or a pad is below 0")

    def _halves(self, total: int) -> list[int]:
        return sorted([total // 2, total - total // 2], reverse=self.mode != "SAME_UPPER")

    def _pixels(self) -> Ids:
        return np.arange(math.prod(self.sides)).reshape(self.sides)

    def _slid(self, pixels: Ids, strides: Sequence[int]) -> Ids:
        views = sliding_window_view(pixels, self.spans)
        kept = views[tuple(slice(None, None, step) for step in (*strides, *self.dilations))]
        require_size(kept.shape)
        return kept.reshape(*kept.shape[: pixels.ndim], -1)

    def windows(self) -> Ids:
        """Return the table of a convolution or of pooling."""
        pads, beyond = [], []
        for n, stride, span, pad in zip(
            self.sides, self.strides, self.spans, self.pads, strict=True
        ):
            if self.mode.startswith("SAME"):
                total = (-(-n // stride) - 1) * stride + span - n
                if total < -1 and "Pool" in self.node.operator:
                    raise InputError(
                        "auto_pad is negative here, and runtimes differ; state the pads"
                    )
                pad = self._halves(max(total, 0))
            pads.append(pad)
            # One more window, unless it would start after the last pixel.
            extra = -(room := n + sum(pad) - span) % stride
            wanted = self.node.get("ceil_mode", 0) and room + extra < n + pad[0]
            beyond.append((0, extra if wanted else 0))
        require_size([n + sum(a) + b[1] for n, a, b in zip(self.sides, pads, beyond, strict=True)])
        padded = _padded(_padded(self._pixels(), pads, PADDING), beyond, _BEYOND)
        return self._slid(padded, self.strides)

    def transposed_windows(self) -> Ids:
        """A transposed convolution is a plain one on the input spread out by its strides."""
        rank = len(self.sides)
        sides = [(n - 1) * stride + 1 for n, stride in zip(self.sides, self.strides, strict=True)]
        extras = self.node.get("output_padding", [0] * rank)
        wanted = self.node.get("output_shape", [])[-rank:]
        if not wanted and self.mode.startswith("SAME"):
            wanted = [n * stride for n, stride in zip(self.sides, self.strides, strict=True)]
        pads, cuts = [], []
        for axis, (n, span, extra) in enumerate(zip(sides, self.spans, extras, strict=True)):
            whole = n + span - 1 + extra
            before, after = (
                self._halves(max(whole - wanted[axis], 0)) if wanted else self.pads[axis]
            )
            length = wanted[axis] if wanted else whole - before - after
            if length < 1:
                raise InputError("the pads leave no output")
            pads.append((span - 1, span - 1 + extra + max(length - whole, 0)))
            cuts.append(slice(before, before + length))
        require_size([n + sum(pad) for n, pad in zip(sides, pads, strict=True)])
        spread = np.full(sides, PADDING)
        spread[tuple(slice(None, None, step) for step in self.strides)] = self._pixels()
        return self._slid(_padded(spread, pads, PADDING), [1] * rank)[tuple(cuts)]


def _padded(pixels: Ids, pads: Sequence[Sequence[int]], filler: int) -> Ids:
    return np.pad(pixels, np.array(pads), constant_values=filler)


def convolved(node: Node, image: Tensor, kernels: Array, bias: Array | None = None) -> Symbolic:
    """Return the convolution that a node's attributes describe."""
    trace, groups = node.trace, node.get("group", 1)
    if transposed := node.operator == "ConvTranspose":
        grouped = kernels.reshape(groups, -1, *kernels.shape[1:]).swapaxes(1, 2)
        kernels = np.flip(grouped.reshape(-1, *grouped.shape[2:]), (*range(2, kernels.ndim),))
    x, (count, channels, *kernel) = trace.lifted(image), kernels.shape
    bias = np.zeros(count) if bias is None else finite(bias)
    if x.shape[1] != channels * groups or bias.shape != (count,) or count % groups:
        raise InputError(f"the kernels {[*kernels.shape]} do not fit the input {[*x.shape]}")
    geometry = _Geometry(node, x.shape[2:], kernel)
    windows = geometry.transposed_windows() if transposed else geometry.windows()
    require_size(shape := (x.shape[0], count, *windows.shape[:-1]))
    pixels = x.ids.reshape(shape[0], groups, channels, -1)
    convolution = Convolution(
        np.concatenate([pixels, np.full((*pixels.shape[:3], 1), PADDING)], -1),
        windows.reshape(-1, windows.shape[-1]),
        finite(kernels).reshape(groups, count // groups, channels, -1),
        bias.reshape(groups, -1),
        np.empty((shape[0], groups, count // groups, math.prod(shape[2:])), np.int64),
    )
    if math.prod(shape) == count and groups == 1 and windows.min() >= 0:
        dense = trace.dense(pixels[..., windows].ravel(), kernels.reshape(count, -1), bias)
        return Symbolic(dense.reshape(shape))
    # Of a transposed kernel, positions that differ by whole strides use the same few taps.
    steps = geometry.strides if transposed else [1] * len(kernel)
    starts = [range(min(step, n)) for step, n in zip(steps, shape[2:], strict=True)]
    node.scope.unroll(groups * math.prod(map(len, starts)) - 1)
    positions = np.arange(len(convolution.windows)).reshape(shape[2:])
    for start in itertools.product(*starts):
        _record(node, convolution, positions[tuple(map(slice, start, shape[2:], steps))].ravel())
    written = math.prod([*shape, channels, *kernel])
    if written <= min(MAX_ELEMENTS, MAX_COMPUTED - trace.written):
        trace.convolutions.append(convolution)
        trace.written += written
    return Symbolic(convolution.outputs.reshape(shape))


def _record(node: Node, convolution: Convolution, positions: Ids) -> None:
    """Fill in the outputs at these positions, by one node for each group."""
    windows = convolution.windows[positions]
    taps = (windows != PADDING).any(0)
    # A node needs a source, even where only the bias is left.
    taps[taps.argmax()] = True
    batch, groups, channels, _ = convolution.inputs.shape
    require_size([batch, channels, *windows[:, taps].shape], MAX_COMPUTED // 2)
    for group in range(groups):
        sources = convolution.inputs[:, group][..., windows[:, taps]].swapaxes(1, 2)
        kernels = convolution.kernels[group][..., taps]
        results = node.trace.dense(
            sources.reshape(batch * len(positions), -1),
            kernels.reshape(len(kernels), -1),
            convolution.bias[group],
        )
        by_position = results.reshape(batch, len(positions), -1)
        convolution.outputs[:, group][..., positions] = by_position.swapaxes(1, 2)


@operators("Conv", "ConvTranspose")
def _conv(node: Node) -> Tensor:
    return convolved(
        node, node.tensor(), node.constant(1), node.constant(2) if node.has(2) else None
    )


@operators("MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def _pool(node: Node) -> Tensor:
    trace, x, p = node.trace, node.tensor(), Rational(node.get("p", 2))
    if "Lp" in node.operator:
        x = power(node, absolute(trace, x) if p % 2 else x, p)
    windows = _Geometry(node, x.shape[2:], node.get("kernel_shape", [*x.shape[2:]])).windows()
    inside = windows >= 0
    if not inside.any(-1).all():
        raise InputError("a window holds nothing but padding")
    require_size([*x.shape[:2], *windows.shape])
    ids = trace.lifted(x).ids.reshape(*x.shape[:2], -1)[..., np.maximum(windows, 0)]
    # Padding repeats a scalar of its window, which changes no maximum and has no weight in a sum.
    ids = np.where(inside, ids, np.where(inside, ids, 0).max(-1, keepdims=True))
    if "Max" in node.operator:
        return extreme_along_last_axis(trace, 1, Symbolic(ids))
    if "Lp" in node.operator:
        return power(node, trace.sparse(ids, inside), 1 / p)
    counts = (windows != _BEYOND if node.get("count_include_pad", 0) else inside).sum(-1)
    distinct, places = np.unique(counts, return_inverse=True)
    shares = inverse(trace, distinct)[places.reshape(counts.shape)]
    return trace.sparse(ids, np.where(inside, shares[..., None], 0))
