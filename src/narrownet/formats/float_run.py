"""Runs a network in floats, to compare it with what a file or a module computes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.model.network import Network

_Array = NDArray[np.floating[Any]]


def _sigmoid(u: _Array) -> _Array:
    return np.asarray(1 / (1 + np.exp(-u)))


FLOAT_FUNCTIONS: dict[str, Callable[[_Array, float], _Array]] = {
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
    "product": lambda u, _: u[:, ::2] * u[:, 1::2],
    "gate": lambda u, _: np.where(u[:, ::2] >= 0, u[:, 1::2], 0),
}


def run_in_floats(network: Network, points: _Array) -> _Array:
    """Return the image of each row of `points`, computed in their own precision."""
    with np.errstate(all="ignore"):
        for layer in network.layers:
            weights, bias = (part.astype(points.dtype) for part in layer.floats)
            z, end = points @ weights.T + bias, layer.size - layer.carry
            function = FLOAT_FUNCTIONS[layer.activation.name]
            points = np.hstack(
                [function(z[:, :end], float(layer.activation.parameter)), z[:, end:]]
            )
    return points
