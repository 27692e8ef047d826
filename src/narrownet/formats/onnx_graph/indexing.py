"""Operators that pick, replace and pad elements."""

import math

import numpy as np

from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.shapes import joined, moved
from narrownet.formats.onnx_graph.trace import Array, Tensor, Trace, require_size
from narrownet.model.errors import InputError

operators = Operators()


@operators("Slice")
def _slice(node: Node) -> Tensor:
    x = node.tensor()
    starts, ends, axes, steps = map(node.integers, (1, 2, 3, 4), ("starts", "ends", "axes", ""))
    if starts is None or ends is None:
        raise InputError("the starts or the ends are missing")
    index = [slice(None)] * len(x.shape)
    axes, steps = axes or [*range(len(starts))], steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, ONNX moves a start before the first element onto it; Python does not.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return moved(x, lambda a: a[tuple(index)])


@operators("Split")
def _split(node: Node) -> list[Tensor]:
    x, axis = node.tensor(), node.get("axis", 0)
    require_size(x.shape)
    sizes = node.integers(1, "split") or [-(-x.shape[axis] // node.outputs)] * node.outputs
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(sizes[: node.outputs])[: len(sizes) - 1])
    return [taken(x, piece, axis) for piece in pieces]


def taken(x: Tensor, indices: Array | int, axis: int) -> Tensor:
    """Return the slices of `x` at these indices along an axis."""
    require_size([math.prod(x.shape) // max(x.shape[axis], 1), np.size(indices)])
    return moved(x, lambda a: a.take(indices, axis))


@operators("Gather")
def _gather(node: Node) -> Tensor:
    return taken(node.tensor(), node.constant(1), node.get("axis", 0))


def _addressed(node: Node) -> Array:
    """Return the row-major positions in input 0 that the indices in input 1 pick."""
    x, indices = node.tensor(), node.constant(1)
    require_size(x.shape)
    positions = np.arange(math.prod(x.shape)).reshape(x.shape)
    if node.operator.endswith("ND"):
        if node.get("batch_dims", 0):
            raise InputError("batch_dims is not supported")
        require_size([*indices.shape[:-1], *x.shape[indices.shape[-1] :]])
        return np.asarray(positions[tuple(np.moveaxis(indices, -1, 0))])
    index: list[Array] = [*np.indices(indices.shape, sparse=True)]
    index[node.get("axis", 0)] = indices
    return np.asarray(positions[tuple(index)])


@operators("GatherElements", "GatherND")
def _gather_elements(node: Node) -> Tensor:
    return taken(moved(node.tensor(), np.ravel), _addressed(node), 0)


@operators("ScatterElements", "ScatterND")
def _scatter(node: Node) -> Tensor:
    """PyTorch writes an assignment to a slice this way."""
    if node.get("reduction", "none") != "none":
        raise InputError("a reduction is not supported")
    x, updates, addressed = node.tensor(), node.tensor(2), _addressed(node)
    chosen = np.arange(size := math.prod(x.shape))
    chosen[addressed] = size + np.arange(addressed.size).reshape(updates.shape)
    return _picked(node.trace, x, updates, chosen.reshape(x.shape))


def _picked(trace: Trace, x: Tensor, extra: Tensor, positions: Array) -> Tensor:
    """Return the elements at these positions, which count through `x` and then `extra`."""
    return taken(joined(trace, [moved(part, np.ravel) for part in (x, extra)], 0), positions, 0)


@operators("Trilu")
def _triangle(node: Node) -> Tensor:
    x, diagonal = node.tensor(), int(node.constant(1).item()) if node.has(1) else 0
    require_size(x.shape)
    kept = (np.triu if node.get("upper", 1) else np.tril)(np.ones(x.shape, bool), diagonal)
    positions = np.where(kept, np.arange(kept.size).reshape(x.shape), kept.size)
    return _picked(node.trace, x, np.zeros((), getattr(x, "dtype", float)), positions)


@operators("ArrayFeatureExtractor")
def _features(node: Node) -> Tensor:
    return moved(taken(node.tensor(), node.constant(1).ravel(), -1), np.atleast_2d)


@operators("Pad")
def _pad(node: Node) -> Tensor:
    x, mode = node.tensor(), node.get("mode", "constant")
    pads = np.reshape(node.integers(1, "pads") or [], (2, -1))
    widths = np.zeros((len(x.shape), 2), np.int64)
    widths[node.integers(3, "") or slice(None)] = pads.T
    require_size(
        [length + sum(extra) for length, extra in zip(x.shape, widths.tolist(), strict=True)]
    )
    if mode in ("edge", "reflect", "wrap"):
        return moved(x, lambda a: np.pad(a, widths, mode))
    if mode != "constant":
        raise InputError("the mode is unknown")
    fill = node.tensor(2) if node.has(2) else np.array(node.get("value", 0))
    size = math.prod(x.shape)
    positions = np.pad(np.arange(size).reshape(x.shape), widths, constant_values=size)
    return _picked(node.trace, x, fill, positions)
