"""Operators that only move elements about, and those that compute shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from narrownet.formats.onnx_graph.node import Node, Operators, Value
from narrownet.formats.onnx_graph.tensors import FLOAT_TYPES, STORAGE
from narrownet.formats.onnx_graph.trace import (
    Array,
    Symbolic,
    Tensor,
    Trace,
    rationals,
    require_size,
)
from narrownet.model.errors import InputError

operators = Operators()


def moved(tensor: Tensor, move: Callable[[Array], Array]) -> Tensor:
    """Apply a NumPy function that only rearranges elements."""
    if isinstance(tensor, Symbolic):
        return Symbolic(np.asarray(move(tensor.ids)))
    return np.asarray(move(tensor), tensor.dtype)


def joined(trace: Trace, tensors: Sequence[Tensor], axis: int, stack: bool = False) -> Tensor:
    """Join tensors along an axis, which is a new one if `stack`."""
    require_size([sum(math.prod(tensor.shape) for tensor in tensors)])
    join = np.stack if stack else np.concatenate
    constants = [tensor for tensor in tensors if isinstance(tensor, np.ndarray)]
    if len(constants) < len(tensors):
        return Symbolic(join([trace.lifted(tensor).ids for tensor in tensors], axis))
    if any(constant.dtype == object for constant in constants):
        constants = [rationals(constant) for constant in constants]
    return join(constants, axis)


@operators("Identity")
def _identity(node: Node) -> Value:
    return node.tensor() if node.inputs[0] is None else node.inputs[0]


@operators("Dropout")
def _dropout(node: Node) -> Tensor:
    if node.has(2) and node.constant(2).any():
        raise InputError("dropout is in training mode; export the model after eval()")
    return node.tensor()


@operators("Constant")
def _constant(node: Node) -> Tensor:
    (value,) = node.attributes.values()
    if np.asarray(value).dtype.kind not in "fib":
        raise InputError("only numbers are supported")
    return np.asarray(value)


@operators("ConstantOfShape")
def _constant_of_shape(node: Node) -> Tensor:
    require_size(shape := node.constant().tolist())
    return np.full(shape, np.ravel(node.get("value", 0.0))[0])


@operators("Range")
def _range(node: Node) -> Tensor:
    start, limit, step = (node.constant(i).item() for i in range(3))
    if not all(float(value).is_integer() for value in (start, limit, step)):
        raise InputError("only whole numbers are supported")
    require_size([(limit - start) // step])
    return np.arange(start, limit, step)


@operators("Cast", "CastLike")
def _cast(node: Node) -> Value:
    """Over the reals, a cast of data between float types changes nothing."""
    x = _identity(node)
    if node.operator == "CastLike":
        like = node.tensor(1)
        name = "float64" if isinstance(like, Symbolic) or like.dtype == object else like.dtype.name
    elif (kind := node.get("to")) in STORAGE:
        name = FLOAT_TYPES.get(kind) or np.dtype(STORAGE[kind][0]).name
    else:
        raise InputError(f"the element type {kind} is not supported")
    if not isinstance(x, np.ndarray):
        if "float" not in name if isinstance(x, Symbolic) else name != "bool":
            raise InputError(f"a cast of data to {name} is not supported")
        return x
    if "float" not in name:
        return x.astype(name).astype(bool if name == "bool" else np.int64)
    if name == "bfloat16":
        raise InputError("a cast of weights to bfloat16 is not supported")
    return x if x.dtype == object else x.astype(name).astype(np.float64)


@operators("Shape")
def _shape(node: Node) -> Tensor:
    return np.array(
        node.tensor().shape[node.get("start", 0) : node.attributes.get("end")], np.int64
    )


@operators("Size")
def _size(node: Node) -> Tensor:
    return np.array(math.prod(node.tensor().shape))


@operators("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node.tensor(), node.integers(1, "shape") or []
    if not node.get("allowzero", 0):
        shape = [length or x.shape[axis] for axis, length in enumerate(shape)]
    return moved(x, lambda a: a.reshape(shape))


@operators("Flatten")
def _flatten(node: Node) -> Tensor:
    axis = node.get("axis", 1)
    return moved(node.tensor(), lambda a: a.reshape(math.prod(a.shape[:axis]), -1))


@operators("Squeeze")
def _squeeze(node: Node) -> Tensor:
    axes = node.integers(1, "axes")
    return moved(node.tensor(), lambda a: a.squeeze(tuple(axes) if axes else None))


@operators("Unsqueeze")
def _unsqueeze(node: Node) -> Tensor:
    return moved(node.tensor(), lambda a: np.expand_dims(a, node.integers(1, "axes") or []))


@operators("Transpose")
def _transpose(node: Node) -> Tensor:
    return moved(node.tensor(), lambda a: a.transpose(node.attributes.get("perm")))


@operators("Concat")
def _concat(node: Node) -> Tensor:
    return joined(node.trace, node.tensors(), node.get("axis", 1))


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


@operators("ScatterND")
def _scatter(node: Node) -> Tensor:
    """PyTorch writes an assignment to a slice this way."""
    x, indices, updates = node.tensor(), node.constant(1), node.tensor(2)
    if node.get("reduction", "none") != "none":
        raise InputError("a reduction is not supported")
    size = math.prod(x.shape)
    chosen = np.arange(size).reshape(x.shape)
    fresh = size + np.arange(math.prod(updates.shape)).reshape(updates.shape)
    chosen[tuple(np.moveaxis(indices, -1, 0))] = fresh
    return taken(joined(node.trace, [moved(part, np.ravel) for part in (x, updates)], 0), chosen, 0)


@operators("ArrayFeatureExtractor")
def _features(node: Node) -> Tensor:
    return moved(taken(node.tensor(), node.constant(1).ravel(), -1), np.atleast_2d)


@operators("Expand")
def _expand(node: Node) -> Tensor:
    require_size(shape := np.broadcast_shapes(node.tensor().shape, node.constant(1).tolist()))
    return moved(node.tensor(), lambda a: np.broadcast_to(a, shape))


@operators("Tile")
def _tile(node: Node) -> Tensor:
    require_size([*node.tensor().shape, *(repeats := node.constant(1).tolist())])
    return moved(node.tensor(), lambda a: np.tile(a, repeats))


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
    flat = joined(node.trace, [moved(part, np.ravel) for part in (x, fill)], 0)
    size = math.prod(x.shape)
    return taken(flat, np.pad(np.arange(size).reshape(x.shape), widths, constant_values=size), 0)
