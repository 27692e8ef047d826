"""Resizing: each output is the nearest input, or an interpolation, one axis at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from narrownet.formats.onnx_graph.indexing import taken
from narrownet.formats.onnx_graph.node import Node, Operators
from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, narrowed, require_size
from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import Rational, nearest_float, rational

# Where output i lies in the input, given the scale s and the lengths n before and m after.
_COORDINATES: dict[str, Callable[[Any, Any, int, int], Any]] = {
    "half_pixel": lambda i, s, n, m: (2 * i + 1) / s / 2 - s / s / 2,
    "pytorch_half_pixel": lambda i, s, n, m: ((2 * i + 1) / s / 2 - s / s / 2) * (m > 1),
    "half_pixel_symmetric": lambda i, s, n, m: ((2 * i + 1 - m) / s + n - 1) / 2,
    "tf_half_pixel_for_nn": lambda i, s, n, m: (2 * i + 1) / s / 2,
    "align_corners": lambda i, s, n, m: i * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda i, s, n, m: i / s,
}
_NEAREST: dict[str, Callable[[Any], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(2 * x) // 2,
    "round_prefer_ceil": lambda x: (math.floor(2 * x) + 1) // 2,
}
_ROUNDING = "depends on how its scale is rounded; export it with the sizes, or a simpler scale"

operators = Operators()


def _targets(node: Node, shape: tuple[int, ...]) -> list[tuple[int, Rational, int]]:
    """Return each axis with its scale and its new length."""
    axes = [range(len(shape))[axis] for axis in node.get("axes", range(len(shape)))]
    if node.has(3) and (sizes := node.integers(3, "")):
        if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise InputError("keep_aspect_ratio_policy is not supported; state every size")
        return [(a, Rational(m, shape[a]), m) for a, m in zip(axes, sizes, strict=True)]
    index = 2 if node.scope.opset >= 11 and node.operator == "Resize" else 1
    scales = node.constant(index, rounded=True).tolist() if node.has(index) else node.get("scales")
    targets = []
    for axis, scale in zip(axes, map(rational, scales), strict=True):
        length = math.floor(shape[axis] * scale)
        if length != math.floor(np.float32(shape[axis] * nearest_float(scale))):
            raise InputError(f"its size {_ROUNDING}")
        targets.append((axis, scale, length))
    return targets


def _cubic(distance: Rational, a: Rational) -> Rational:
    """Keys's kernel (Cubic convolution interpolation for digital image processing, 1981)."""
    if distance <= 1:
        return ((a + 2) * distance - a - 3) * distance**2 + 1
    return a * (distance - 1) * (distance - 2) ** 2


def _interpolation(node: Node, places: Array, length: int) -> tuple[Array, Array]:
    """Return the inputs that each place reads, and their weights."""
    cubic, a = node.get("mode") == "cubic", Rational(node.get("cubic_coeff_a", -0.75))
    indices = np.array([*map(math.floor, places)], np.int64)[:, None] + (
        [-1, 0, 1, 2] if cubic else [0, 1]
    )
    distances = abs(places[:, None] - indices.astype(object))
    weights = np.frompyfunc(lambda d: _cubic(d, a), 1, 1)(distances) if cubic else 1 - distances
    if node.get("exclude_outside", 0):
        weights[(indices < 0) | (indices >= length)] = 0
        weights /= weights.sum(1, keepdims=True)
    return indices.clip(0, length - 1), narrowed(weights)


@operators("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    trace, x, mode = node.trace, node.tensor(), node.get("mode", "nearest")
    old = node.scope.opset < 11 or node.operator == "Upsample"
    transform = node.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    if transform not in _COORDINATES:
        raise InputError(f"the coordinate transformation {quoted(transform)} is not supported")
    if mode != "nearest" and (mode not in ("linear", "cubic") or "float" not in node.type()):
        raise InputError(f"the mode {quoted(mode)} is not supported on {node.type()}")
    for axis, scale, m in _targets(node, x.shape):
        n = x.shape[axis]
        if scale == 1:
            continue
        if m < 1 or (scale < 1 and (node.get("antialias", 0) or (old and mode == "nearest"))):
            raise InputError("it shrinks to nothing, with antialiasing, or in an opset before 11")
        require_size([math.prod(x.shape) // n, m])
        trace.fold(32 * m)
        places = _COORDINATES[transform](np.array([*map(Rational, range(m))]), scale, n, m)
        if mode == "nearest":
            nearest = _NEAREST[node.get("nearest_mode", "floor" if old else "round_prefer_floor")]
            floats = np.arange(m, dtype=np.float32), np.float32(nearest_float(scale))
            exact, rounded = (
                np.clip([*map(nearest, row)], 0, n - 1)
                for row in (places, _COORDINATES[transform](*floats, n, m))
            )
            if (exact != rounded).any():
                raise InputError(f"the nearest element {_ROUNDING}")
            x = taken(x, exact, axis)
        else:
            indices, weights = _interpolation(node, places, n)
            require_size([math.prod(x.shape) // n, *indices.shape])
            rows = np.moveaxis(trace.lifted(x).ids, axis, -1)[..., indices]
            x = Symbolic(np.moveaxis(trace.sparse(rows, weights).ids, -1, axis))
    return x
