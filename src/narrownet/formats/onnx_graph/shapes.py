"""Operators that only move elements about, and those that compute shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from narrownet.formats.onnx_graph.element_types import type_name
from narrownet.formats.onnx_graph.node import Node, Operators, Typed
from narrownet.formats.onnx_graph.trace import (
    MAX_WEIGHTS,
    Array,
    Symbolic,
    Tensor,
    Trace,
    narrowed,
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


def aligned(node: Node, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return two operands, ready for NumPy's broadcasting.

    Before opset 7, `axis` says where the second operand's axes start within the first's.
    """
    if node.get("broadcast", 0) and "axis" in node.attributes:
        trailing = len(a.shape) - len(b.shape) - node.get("axis") % len(a.shape)
        b = moved(b, lambda array: array.reshape(array.shape + (1,) * trailing))
    require_size(np.broadcast_shapes(a.shape, b.shape), MAX_WEIGHTS)
    return a, b


def expanded(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a tensor broadcast against a shape."""
    require_size(full := np.broadcast_shapes(x.shape, shape))
    return moved(x, lambda a: np.broadcast_to(a, full))


@operators("Identity")
def _identity(node: Node) -> Typed:
    return node.typed()


@operators("Dropout")
def _dropout(node: Node) -> list[Typed]:
    if node.has(2) and node.constant(2).any():
        raise InputError("dropout is in training mode; export the model after eval()")
    mask = np.broadcast_to(True, node.tensor().shape)
    return [node.typed(), Typed(mask, "bool" if node.scope.opset >= 10 else node.type())]


@operators("Constant")
def _constant(node: Node) -> Typed:
    ((name, value),) = node.attributes.items()
    if isinstance(value, Typed):
        return value
    if name in ("value_float", "value_floats"):
        return Typed(np.array(value, np.float64), "float32")
    if name in ("value_int", "value_ints"):
        return Typed(np.array(value, np.int64), "int64")
    raise InputError(f"{name} is not supported; store it as a dense tensor")


@operators("ConstantOfShape")
def _constant_of_shape(node: Node) -> Typed:
    require_size(shape := node.constant().tolist())
    fill = node.get("value", Typed(np.array(0.0), "float32"))
    return Typed(np.full(shape, fill.value.item()), fill.type)


@operators("EyeLike")
def _eye(node: Node) -> Typed:
    rows, columns = node.tensor().shape
    kind = type_name(node.get("dtype")) if "dtype" in node.attributes else node.type()
    return Typed(np.eye(rows, columns, node.get("k", 0)), kind)


@operators("Range")
def _range(node: Node) -> Tensor:
    start, limit, step = (rationals(node.constant(i, rounded=True)).item() for i in range(3))
    steps = (limit - start) / step
    whole = all(value.denominator == 1 for value in (start, limit, step))
    if not whole and 0 < abs(steps - round(steps)) <= abs(steps) / 2**20:
        raise InputError("its length depends on rounding; count in whole numbers, and scale them")
    require_size([count := max(math.ceil(steps), 0)])
    if whole:
        return np.asarray(np.arange(count) * int(step) + int(start))
    node.trace.fold(count)
    return narrowed(rationals(np.arange(count)) * step + start)


@operators("Shape")
def _shape(node: Node) -> Typed:
    lengths = node.tensor().shape[node.get("start", 0) : node.attributes.get("end")]
    return Typed(np.array(lengths, np.int64), "int64")


@operators("Size")
def _size(node: Node) -> Typed:
    return Typed(np.array(math.prod(node.tensor().shape)), "int64")


@operators("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node.tensor(), node.integers(1, "shape") or []
    if not node.get("allowzero", 0):
        shape = [length or x.shape[axis] for axis, length in enumerate(shape)]
    return moved(x, lambda a: a.reshape(shape))


@operators("Flatten")
def _flatten(node: Node) -> Tensor:
    return flattened(node.tensor(), node.get("axis", 1))


def flattened(x: Tensor, axis: int) -> Tensor:
    """Return a matrix, with a row for each index into the axes before `axis`."""
    if abs(axis) > len(x.shape):
        raise InputError(f"a tensor of rank {len(x.shape)} has no axis {axis}")
    return moved(x, lambda a: a.reshape(math.prod(a.shape[:axis]), math.prod(a.shape[axis:])))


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


@operators("Expand")
def _expand(node: Node) -> Tensor:
    return expanded(node.tensor(), node.constant(1).tolist())


@operators("Tile")
def _tile(node: Node) -> Tensor:
    require_size([*node.tensor().shape, *(repeats := node.constant(1).tolist())])
    return moved(node.tensor(), lambda a: np.tile(a, repeats))


@operators("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Tensor:
    x, k, depth_first = node.tensor(), node.get("blocksize"), node.get("mode", "DCR") == "DCR"
    n, _, height, width = x.shape
    if node.operator == "DepthToSpace":
        split = (n, k, k, -1, height, width) if depth_first else (n, -1, k, k, height, width)
        order = (0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3)
        sides = height * k, width * k
    else:
        split = (n, x.shape[1], height // k, k, width // k, k)
        order = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
        sides = height // k, width // k
    return moved(x, lambda a: a.reshape(split).transpose(order).reshape(n, -1, *sides))
