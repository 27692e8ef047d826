"""Operators that pick, replace and pad elements."""

import math

import numpy as np

from narrownet.formats.onnx_graph.node import Node, Operators, Typed
from narrownet.formats.onnx_graph.shapes import joined, moved
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace, require_size
from narrownet.model.activation import GATE
from narrownet.model.errors import InputError
from narrownet.model.graph import Ids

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
    if node.integers(1, "split") and (min(sizes) < 0 or sum(sizes) != x.shape[axis]):
        raise InputError(f"the sizes do not add up to the axis's length, {x.shape[axis]}")
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(sizes[: node.outputs])[: len(sizes) - 1])
    return [taken(x, piece, axis) for piece in pieces]


def taken(x: Tensor, indices: Array | int, axis: int) -> Tensor:
    """Return the slices of `x` at these indices along an axis."""
    require_size([math.prod(x.shape) // max(x.shape[axis], 1), np.size(indices)])
    return moved(x, lambda a: a.take(indices, axis))


def gathered(trace: Trace, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return `taken`, for indices that may be from ArgMax."""
    if isinstance(indices, np.ndarray):
        return taken(x, indices, axis)
    axis = range(len(x.shape))[axis]
    one_hot = trace.one_hot(indices)
    count, after = one_hot.shape[-1], (1,) * (len(x.shape) - axis - 1)
    options = moved(taken(x, np.arange(count), axis), lambda a: np.moveaxis(a, axis, -1))
    between = range(axis, axis + len(indices.shape))
    table = moved(options, lambda a: np.expand_dims(a, (*between,)))
    return _selected(trace, one_hot.reshape(*indices.shape, *after, count), table)


def _selected(trace: Trace, one_hot: Ids, table: Tensor) -> Tensor:
    """Return the element of each row of `table` at which `one_hot` is 1."""
    if isinstance(table, np.ndarray):
        return trace.sparse(one_hot, table)
    margins = trace.scaled(Symbolic(one_hot), 1.0, -0.5)
    return trace.sparse(trace.applied(GATE, margins, table).ids, 1.0)


@operators("Gather")
def _gather(node: Node) -> Tensor:
    return gathered(node.trace, node.tensor(), node.tensor(1), node.get("axis", 0))


def _addressed(node: Node, indices: Array) -> Array:
    """Return the row-major positions in input 0 that the indices pick."""
    x = node.tensor()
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
    flat, indices = moved(node.tensor(), np.ravel), node.tensor(1)
    if isinstance(indices, np.ndarray) or node.operator == "GatherND":
        return taken(flat, _addressed(node, node.constant(1)), 0)
    one_hot = node.trace.one_hot(indices)
    options = [_addressed(node, np.full(indices.shape, k)) for k in range(one_hot.shape[-1])]
    return _selected(node.trace, one_hot, taken(flat, np.stack(options, -1), 0))


@operators("OneHot")
def _one_hot(node: Node) -> Typed:
    trace, indices, values = node.trace, node.rounded(), node.tensor(2)
    require_size([*indices.shape, depth := int(node.constant(1, rounded=True).item())])
    if isinstance(indices, np.ndarray):
        whole = indices.astype(np.int64)
        whole = np.where((whole < 0) & (node.scope.opset >= 11), whole + depth, whole)
        table = taken(values, (whole[..., None] == np.arange(depth)).astype(np.int64), 0)
    else:
        one_hot = trace.one_hot(indices)
        rows = taken(values, np.eye(depth, one_hot.shape[-1], dtype=np.int64), 0)
        table = _selected(trace, one_hot[..., None, :], rows)
    return Typed(moved(table, lambda a: np.moveaxis(a, -1, node.get("axis", -1))), node.type(2))


@operators("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Tensor:
    """PyTorch writes an assignment to a slice this way."""
    if node.get("reduction", "none") != "none":
        raise InputError("a reduction is not supported")
    x, updates, addressed = node.tensor(), node.tensor(2), _addressed(node, node.constant(1))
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


@operators("Pad")
def _pad(node: Node) -> Tensor:
    x, mode = node.tensor(), node.get("mode", "constant")
    pads = np.reshape(node.integers(1, "pads") or [], (2, -1))
    widths = np.zeros((len(x.shape), 2), np.int64)
    widths[node.integers(3, "") or slice(None)] = pads.T
    if pads.shape[1] != len(node.integers(3, "") or x.shape):
        raise InputError("there must be two pads for each axis")
    # A negative pad crops.
    cuts = [slice(max(-a, 0), min(b, 0) or None) for a, b in widths.tolist()]
    kept = moved(x, lambda a: a[tuple(cuts)])
    if any(map(int.__lt__, x.shape, np.maximum(-widths, 0).sum(1).tolist())):
        raise InputError("it crops more elements than there are")
    x, widths = kept, np.maximum(widths, 0)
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
