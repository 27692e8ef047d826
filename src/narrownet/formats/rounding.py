"""Rounds a network to what a file of floats can hold, and measures the change."""

from dataclasses import dataclass

import numpy as np

from narrownet.model.activation import Activation
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import FloatLayer, Layer, Network
from narrownet.model.numbers import ZERO, Rational, nearest_float

PRECISIONS = ("float32", "float64")
# Files of floats write this, or more, for a bound that is absent.
OPEN_BOUND = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Rounding:
    """`network` is what a file holds: `changed` numbers differ, each by `largest` at most.

    For a network from `smooth`, `float_error` is how far sampled runs in floats strayed.
    """

    network: Network
    changed: int = 0
    largest: Rational = ZERO
    float_error: float | None = None

    def __str__(self) -> str:
        if not self.changed:
            return "every weight is exact"
        size = f"{nearest_float(self.largest):.3g}" if self.largest > 1e-300 else "1e-300"
        return f"rounded {self.changed:,} number{'s' * (self.changed > 1)}, by {size} at most"


def rounded(network: Network, precision: str = "float32") -> Rounding:
    """Return `network` with each number rounded to the nearest float of that precision."""
    if precision not in PRECISIONS:
        raise InputError(f"{quoted(precision)} is neither float32 nor float64", "precision")
    done: dict[int, tuple[Layer, int, Rational]] = {}
    for i, layer in enumerate(network.layers):
        if id(layer) not in done:
            done[id(layer)] = _rounded_layer(layer, precision, f"layers[{i}]")
    if not any(count for _, count, _ in done.values()):
        return Rounding(network)
    layers, counts, errors = zip(*(done[id(layer)] for layer in network.layers), strict=True)
    return Rounding(Network(layers, network.notes), sum(counts), max(errors))


def _rounded_layer(layer: Layer, precision: str, place: str) -> tuple[Layer, int, Rational]:
    activation = layer.activation
    # ONNX keeps these two parameters in attributes, which are always float32.
    kept = "float32" if activation.name in ("leaky_relu", "elu") else precision
    with np.errstate(over="ignore", under="ignore"):
        weights, bias = (part.astype(precision) for part in layer.floats)
        parameter = float(np.array(nearest_float(activation.parameter)).astype(kept))
    if not (np.isfinite(weights).all() and np.isfinite(bias).all() and np.isfinite(parameter)):
        raise InputError(f"a number is beyond the range of {precision}; save as .json", place)
    errors = [abs(Rational(parameter) - activation.parameter)]
    if errors[0]:
        activation = Activation(activation.name, Rational(parameter))
    result = FloatLayer(weights, bias, activation, layer.carry)
    if layer.floats_are_exact:
        # A float and its rounding are close, so their difference is exact.
        gaps = [np.abs(new - old) for new, old in zip(result.floats, layer.floats, strict=True)]
        count = sum(int(np.count_nonzero(gap)) for gap in gaps) + bool(errors[0])
        return result, count, max(errors[0], Rational(max(float(gap.max()) for gap in gaps)))
    for new, old in zip(result.rows, layer.rows, strict=True):
        change = new - old
        errors += [abs(change.constant), *(abs(weight) for _, weight in change.terms)]
    return result, sum(map(bool, errors)), max(errors)
