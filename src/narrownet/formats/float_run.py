"""Runs a graph in floats, to compare it with what a file or a module computes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.model.graph import Apply, Dense, Graph, Ids, rounded

_Array = NDArray[np.floating[Any]]


def _sigmoid(u: _Array) -> _Array:
    return np.asarray(1 / (1 + np.exp(-u)))


FLOAT_FUNCTIONS: dict[str, Callable[..., _Array]] = {
    "identity": lambda u, _: u,
    "tanh": lambda u, _: np.tanh(u),
    "sigmoid": lambda u, _: _sigmoid(u),
    "arctan": lambda u, _: np.arctan(u),
    "gaussian": lambda u, _: np.exp(-u * u),
    "sin": lambda u, _: np.sin(u),
    "softplus": lambda u, _: np.logaddexp(u, 0),
    "gelu": lambda u, _: u * np.vectorize(math.erfc, [u.dtype])(-u * math.sqrt(0.5)) / 2,
    "swish": lambda u, beta: u * _sigmoid(beta * u),
    "elu": lambda u, alpha: np.where(u >= 0, u, alpha * np.expm1(u)),
    "leaky_relu": lambda u, slope: np.where(u >= 0, u, slope * u),
    "relu": lambda u, _: np.maximum(u, 0),
    "cos": lambda u, _: np.cos(u),
    "exp": lambda u, _: np.exp(u),
    "square": lambda u, _: u * u,
    "product": lambda a, b, _: a * b,
    "gate": lambda t, v, _: np.where(t >= 0, v, np.where(t < 0, 0, t)),
    "erf": lambda u, _: np.vectorize(math.erf, [u.dtype])(u),
    "reciprocal": lambda u, _: 1 / u,
    "sqrt": lambda u, _: np.sqrt(u),
    "log": lambda u, _: np.log(u),
    "power": lambda u, p: u**p,
    "tan": lambda u, _: np.tan(u),
    "floor": lambda u, _: np.floor(u),
    "round": lambda u, _: np.rint(u),
    "atan2": lambda b, a, _: np.arctan2(b, a),
    "normalize": lambda a, s, _: a / np.sqrt(a * a + np.maximum(s, 0)),
}


def run_in_floats(
    graph: Graph, points: _Array, disturbed: Callable[[_Array, _Array], _Array] | None = None
) -> _Array:
    """Return the image of each row of `points`, computed in their own precision.

    If given, `disturbed(results, sizes)` takes the place of each node's results. The sizes are what
    their rounding errors are proportional to.
    """
    # The column after the last value is what padding reads.
    values = np.zeros((len(points), graph.size + 1), points.dtype)
    values[:, : graph.inputs] = disturbed(points, abs(points)) if disturbed else points
    magnitudes = abs(values) if disturbed else values
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if isinstance(node, Apply):
                function = FLOAT_FUNCTIONS[node.activation.name]
                arguments = (values[:, column] for column in node.sources.T)
                results = function(*arguments, float(node.activation.parameter))
                # Libraries promise a bounded function's digits only next to 1.
                bounded = node.activation.name in ("tanh", "sigmoid", "erf", "sin", "cos")
                sizes = abs(results) + bounded if disturbed else results
            else:
                weights, bias = (rounded(a).astype(points.dtype) for a in (node.weights, node.bias))
                affine = _dense if isinstance(node, Dense) else _sparse
                results = affine(values, node.sources, weights, bias)
                if disturbed:
                    sizes = affine(magnitudes, node.sources, abs(weights), abs(bias))
            columns = slice(node.first, node.first + node.size)
            if disturbed:
                results, magnitudes[:, columns] = disturbed(results, sizes), abs(results)
            values[:, columns] = results
    return values[:, graph.outputs]


def _dense(values: _Array, sources: Ids, weights: _Array, bias: _Array) -> _Array:
    if len(sources) == 1:
        return values[:, sources[0]] @ weights.T + bias
    return np.stack([(row[sources] @ weights.T + bias).ravel() for row in values])


def _sparse(values: _Array, sources: Ids, weights: _Array, bias: _Array) -> _Array:
    return np.asarray(np.einsum("pik,ik->pi", values[:, sources], weights) + bias)
