"""Activations and network files evaluated with mpmath, sharing no code with narrownet."""

import functools
import json
from pathlib import Path

import mpmath
from mpmath import mpf

FUNCTIONS = {
    "identity": lambda x, _: x,
    "relu": lambda x, _: max(x, mpf(0)),
    "leaky_relu": lambda x, slope: x if x >= 0 else slope * x,
    "elu": lambda x, alpha: x if x >= 0 else alpha * (_decay(x) - 1),
    "square": lambda x, _: x * x,
    "tanh": lambda x, _: mpmath.tanh(x),
    "sigmoid": lambda x, _: _sigmoid(x),
    "arctan": lambda x, _: mpmath.atan(x),
    "gaussian": lambda x, _: mpmath.exp(-x * x),
    "softplus": lambda x, _: max(x, 0) + mpmath.log1p(_decay(x)),
    "gelu": lambda x, _: x * (mpmath.ncdf(x) if x * x < 4 * mpmath.mp.prec else x > 0),
    "swish": lambda x, beta: x * _sigmoid(beta * x),
    "sin": lambda x, _: mpmath.sin(x),
    "cos": lambda x, _: mpmath.cos(x),
    "exp": lambda x, _: mpmath.exp(x),
}


def _decay(x):
    """exp(-|x|), or 0 where that is far below the working precision."""
    return mpmath.exp(-abs(x)) if abs(x) < 2 * mpmath.mp.prec else mpf(0)


def _sigmoid(x):
    return (1 if x >= 0 else _decay(x)) / (1 + _decay(x))


def real(value):
    """A rational of any type as an mpmath number."""
    return mpf(int(value.numerator)) / int(value.denominator)


def read_layers(path):
    """The layers of a network file as (weights, bias, activation, parameter), in mpmath numbers."""

    @functools.cache
    def number(text):
        numerator, _, denominator = text.partition("/")
        return mpf(int(numerator, 0)) / int(denominator or "1", 0)

    return [
        (
            [[(j, number(w)) for j, w in enumerate(row) if w != "0"] for row in layer["weights"]],
            [number(b) for b in layer["bias"]],
            FUNCTIONS[layer["activation"]],
            number(layer.get("parameter", "0")),
        )
        for layer in json.loads(Path(path).read_text())["layers"]
    ]


def evaluate(layers, x):
    for weights, bias, function, parameter in layers:
        x = [
            function(sum((w * x[j] for j, w in row), b), parameter)
            for row, b in zip(weights, bias, strict=True)
        ]
    return x
