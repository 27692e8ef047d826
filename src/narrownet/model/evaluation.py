"""Runs a graph on one point: exactly, or in any other arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import Activation
from narrownet.model.graph import Apply, Dense, Graph, Sparse, Weights
from narrownet.model.numbers import ZERO, Point, Rational

Objects: TypeAlias = NDArray[Any]

# A matrix with fewer than one weight in this many entries is multiplied weight by weight.
_SPARSE = 2


def exact_image(graph: Graph, point: Sequence[Rational]) -> Point:
    """Return the outputs at a point. Every operator must take rationals to rationals."""
    return tuple(evaluate(graph, [ZERO, *point], exact_affine, Activation.__call__))


def evaluate(
    graph: Graph,
    zero_and_inputs: list[Any],
    affine: Callable[[Dense | Sparse, Objects], Any],
    apply: Callable[..., Any],
) -> list[Any]:
    """Return the outputs in any arithmetic, given its 0 and the inputs.

    `affine(node, values)` gives a whole node, and `apply(activation, *arguments)` one neuron.
    """
    # The entry after the last value is what padding reads.
    values = np.empty(graph.size + 1, object)
    values[-1], values[: graph.inputs] = zero_and_inputs[0], zero_and_inputs[1:]
    for node in graph.nodes:
        if isinstance(node, Apply):
            results = [apply(node.activation, *row) for row in values[node.sources].tolist()]
        else:
            results = affine(node, values)
        values[node.first : node.first + node.size] = results
    return list(values[graph.outputs])


def _integers(array: Weights) -> tuple[Objects, int]:
    """Return whole numbers, and the denominator over which they equal `array`."""
    if array.dtype == object:
        entries = list(map(Rational, array.flat))
        unit = math.lcm(*{entry.denominator for entry in entries})
        whole = (int(entry.numerator * (unit // entry.denominator)) for entry in entries)
        return np.fromiter(whole, object, array.size).reshape(array.shape), int(unit)
    digits, powers = np.frexp(array)
    least = int(powers.min(initial=0))
    return np.ldexp(digits, 53).astype(np.int64).astype(object) << powers - least, 1 << 53 - least


def exact_affine(node: Dense | Sparse, values: Objects) -> list[Rational]:
    """Return a node's results, given the rationals that it reads.

    Sums of integers need no common divisors found, which makes them several times faster.
    """
    read, places = np.unique(node.sources, return_inverse=True)
    numerators, unit = _integers(values[read])
    x = numerators[places.reshape(node.sources.shape)]
    if isinstance(node, Dense):
        live = x.any(axis=0).astype(bool)
        used = (node.weights != 0) & live
        if _SPARSE * np.count_nonzero(used) < len(used) * np.count_nonzero(live):
            rows, columns = np.divmod(np.flatnonzero(used), len(live))
            weights, scale = _integers(node.weights[rows, columns])
            sums = np.zeros((len(x), len(used)), object)
            np.add.at(sums.T, rows, (x[:, columns] * weights).T)
        else:
            weights, scale = _integers(node.weights[:, live])
            sums = x[:, live] @ weights.T
    else:
        weights, scale = _integers(node.weights)
        sums = (x * weights).sum(axis=1)
    bias, divisor = _integers(node.bias)
    totals = sums * divisor + bias * (unit * scale)
    return [Rational(total, unit * scale * divisor) for total in totals.flat]
