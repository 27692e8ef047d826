"""Steps through a deep block in compiled code: fastest where nearly every step is a new piece.

symbolic.c finds the block's affine map at the point, which is then applied to all its digits.
"""

import ctypes
from array import array
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, ZERO, Rational, float_above, float_below, nearest_float
from narrownet.model.query import Polytope
from narrownet.native import library
from narrownet.orbit.walk import Walk

# As in symbolic.c.
_WIDTH = 8
# Within these sizes no error that a sign test ignores, such as an underflow's, can matter.
_SMALLEST, _LARGEST = 2.0**-100, 2.0**100


class _Block(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("sizes", "bends", "terms", "sources")),
        *((name, ctypes.c_void_p) for name in ("weights", "biases")),
        *((name, ctypes.c_int64) for name in ("layers", "inputs")),
    )


class Symbolic:
    """Moves one point, until it meets a target or floats leave a step in doubt."""

    def __init__(self, network: Network, targets: Sequence[Polytope]) -> None:
        self._network, self._targets = network, targets
        self._arrays: list[array[int] | array[float]] = []

    @staticmethod
    def suits(network: Network) -> bool:
        """Whether a block is narrow, and made of ReLUs."""
        relu = {activation.name for activation in network.activations} <= {"relu", "identity"}
        return relu and all(layer.size <= _WIDTH for layer in network.layers)

    @cached_property
    def _block(self) -> _Block | None:
        """None unless every weight is a float."""
        layers = self._network.layers
        rows = [row for layer in layers for row in layer.rows]
        terms = [term for row in rows for term in row.terms]
        exact = [weight for _, weight in terms], [row.constant for row in rows]
        floats = {number: nearest_float(number) for number in {*exact[0], *exact[1]}}
        if any(x != y or (y and not _SMALLEST < abs(y) < _LARGEST) for x, y in floats.items()):
            return None
        self._arrays = [
            array("i", [layer.size for layer in layers]),
            array("i", [layer.bends for layer in layers]),
            array("i", [len(row.terms) for row in rows]),
            array("i", [index for index, _ in terms]),
            *(array("d", map(floats.__getitem__, numbers)) for numbers in exact),
        ]
        addresses = (each.buffer_info()[0] for each in self._arrays)
        return _Block(*addresses, len(layers), self._network.inputs)

    def __call__(self, walk: Walk, turn: Budget, budget: Budget) -> None:
        """Take steps until the turn is over."""
        if self._block is None:
            return
        affine_map = library(Path(__file__).with_suffix(".c")).affine_map
        point, steps, size = walk.points[0], 0, self._network.inputs
        ends, found = (ctypes.c_double * (2 * size))(), (ctypes.c_double * (size * (size + 1)))()
        while steps < walk.left and not any(all(c.holds(point) for c in t) for t in self._targets):
            if any(x and not _SMALLEST < abs(x) < _LARGEST for x in point):
                break
            ends[:] = [end(x) for x in point for end in (float_below, float_above)]
            if not affine_map(ctypes.byref(self._block), ends, found):
                break
            rows = (found[i * (size + 1) : (i + 1) * (size + 1)] for i in range(size))
            point = tuple(
                sum((Rational(a) * x for a, x in zip(row, (*point, ONE), strict=True) if a), ZERO)
                for row in rows
            )
            steps += 1
            if turn.spent:
                break
        if steps:
            walk.move((point,), steps)
