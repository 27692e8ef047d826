"""Operators that only move elements about, and those that compute shapes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from narrownet.formats.onnx_graph.node import Condition, Node, Operators, Value
from narrownet.formats.onnx_graph.tensors import FLOAT_TYPES, STORAGE
from narrownet.formats.onnx_graph.trace import (
    Array,
    Symbolic,
    Tensor,
    Trace,
    rationals,
    require_size,
)
from narrownet.model.activation import GATE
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
        if isinstance(x, Condition) and "float" in name:
            step = node.trace.bend(GATE, x.margin, np.array(1.0))
            return node.trace.scaled(step, -1.0, 1.0) if x.denied else step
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


@operators("Expand")
def _expand(node: Node) -> Tensor:
    require_size(shape := np.broadcast_shapes(node.tensor().shape, node.constant(1).tolist()))
    return moved(node.tensor(), lambda a: np.broadcast_to(a, shape))


@operators("Tile")
def _tile(node: Node) -> Tensor:
    require_size([*node.tensor().shape, *(repeats := node.constant(1).tolist())])
    return moved(node.tensor(), lambda a: np.tile(a, repeats))
