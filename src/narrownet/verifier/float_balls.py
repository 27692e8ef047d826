"""Encloses a large graph's outputs at one point quickly, with floats for centres and radii.

It shares no code with the compiled engines, whose witnesses it confirms. A sum of k products, in
any order, errs by less than (k + 1)·eps/2 of the sum of their magnitudes; twice that is allowed.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import Activation
from narrownet.model.graph import Apply, Dense, Graph, Sparse, rounded
from narrownet.model.numbers import Box, Point, Rational, nearest_float

_Array: TypeAlias = NDArray[Any]

# `_TINY` is far above every underflow, even after that is multiplied by `_HUGE`.
_TINY, _HUGE, _EPS = 2.0**-300, 2.0**300, 2.0**-52
_BITS = 128


def enclosed_image(graph: Graph, point: Point, kind: type = np.float64) -> Box | None:
    """Return a box around the outputs, or None if they may be undefined or are out of range.

    Centres have the type `kind`, which is float64 or longer.
    """
    # The entry after the last value is what padding reads.
    centres: _Array = np.zeros(graph.size + 1, kind)
    radii = np.zeros(graph.size + 1)
    for i, given in enumerate(point):
        centres[i] = near = nearest_float(given)
        radii[i] = 0 if near == given else abs(near) * _EPS + _TINY
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            x, r = centres[node.sources], radii[node.sources]
            if not (np.abs(x) + r).max(initial=0) < _HUGE:
                return None
            y, s = _apply(node.activation, x, r) if isinstance(node, Apply) else _affine(node, x, r)
            if not (np.abs(y) + s).max(initial=0) < _HUGE:
                return None
            centres[node.first : node.first + node.size] = y.ravel()
            radii[node.first : node.first + node.size] = s.ravel()
    if not np.isfinite(centres[graph.outputs]).all():
        return None
    balls = ((_exact(centres[i]), _exact(radii[i])) for i in graph.outputs)
    return tuple((centre - radius, centre + radius) for centre, radius in balls)


def _exact(x: Any) -> Rational:
    return Rational(*x.as_integer_ratio())


def _affine(node: Dense | Sparse, x: _Array, r: _Array) -> tuple[_Array, _Array]:
    weights, bias, terms = rounded(node.weights), rounded(node.bias), x.shape[1] + 4
    exact = object not in (node.weights.dtype, node.bias.dtype)
    share = terms * float(np.finfo(x.dtype).eps) + (0 if exact else _EPS)
    # The share of a tiny value may underflow, and yet count beside a huge weight.
    spread = r + share * np.abs(x).astype(float) + _TINY
    if isinstance(node, Dense):
        sums, reach = np.inner(x, weights.astype(x.dtype)), spread @ np.abs(weights).T
    else:
        sums, reach = (x * weights).sum(axis=1), (spread * np.abs(weights)).sum(axis=1)
    return sums + bias, (reach + share * np.abs(bias)) * (1 + terms * _EPS) + _TINY


def _apply(activation: Activation, x: _Array, r: _Array) -> tuple[_Array, _Array]:
    if activation.name == "relu":
        return np.maximum(x, 0), np.where(x < -r, 0, r)
    if activation.name == "product":
        (a, b), (u, v) = np.abs(x).astype(float).T, r.T
        reach = a * v + b * u + u * v + a * b * float(np.finfo(x.dtype).eps)
        return x[:, 0] * x[:, 1], reach * (1 + 8 * _EPS) + _TINY
    from flint import arb

    from narrownet.model.enclosure import ball, enclose
    from narrownet.model.precision import working_precision

    y, s = np.zeros(len(x), x.dtype), np.zeros(len(x))
    with working_precision(_BITS):
        for i, row in enumerate(zip(x, r.tolist(), strict=True)):
            balls = (ball(_exact(c)) + arb(0, radius) for c, radius in zip(*row, strict=True))
            value = enclose(activation, *balls)
            y[i] = centre = float(value.mid())
            s[i] = float(abs(value - centre).upper()) * (1 + 4 * _EPS) + _TINY
    return y, s
