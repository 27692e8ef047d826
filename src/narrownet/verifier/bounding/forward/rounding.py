"""Bounds on float64 rounding error that hold for any order of summation, fused or not.

A sum of k products errs by less than (k + 1)·2⁻⁵³ times the sum of their magnitudes, plus
underflow. `share` allows twice that, which also covers rounded weights and the rounding of the
bound itself.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.numbers import Interval, float_above, float_below

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

# Above all underflow, and its square is still a normal number, which keeps arithmetic fast.
TINY = 2.0**-300
# Anything larger counts as unbounded, so a finite bound rests on no sum that overflowed.
HUGE = 2.0**300


def share(terms: Any) -> Any:
    """Return a bound on the relative error of a sum of `terms` products and a few more steps."""
    return (terms + 8) * 2.0**-52


def padding(magnitude: Floats, terms: Any = 0) -> Floats:
    """Return a bound on the error of a sum whose terms' magnitudes add up to `magnitude`."""
    return np.where(magnitude < HUGE, magnitude * share(terms) + TINY, np.inf)


def outward(box: Sequence[Interval]) -> tuple[Floats, Floats]:
    """Return the ends of a float box that holds `box`."""
    lows, highs = [float_below(low) for low, _ in box], [float_above(high) for _, high in box]
    return np.array(lows, dtype=float), np.array(highs, dtype=float)


def ball(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return a centre and a radius that cover [low, high]; the radius of a point is 0."""
    centre = low / 2 + high / 2
    return centre, np.maximum(high - centre, centre - low) * (1 + share(0))
