"""Goes between exact numbers and the arrays of floats that the domains work with.

An interval is a pair (low, high) along the last axis, and is always rounded outward.
"""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.numbers import Box, Interval, Point, Rational, float_above, float_below

Array: TypeAlias = NDArray[Any]


def outward(numbers: Array) -> Array:
    """Return the floats next below and above exact numbers, along a new last axis."""
    if numbers.dtype != object:
        return np.stack([numbers, numbers], -1)
    ends = [(float_below(x), float_above(x)) for x in map(Rational, numbers.flat)]
    return np.array(ends, float).reshape(*numbers.shape, 2)


def float_box(box: Box) -> Array:
    """Return the least box of floats around `box`, with a row (low, high) per coordinate."""
    return np.array(list(map(_float_side, box))).reshape(-1, 2)


# The thousands of cases of one query share most of their sides.
@lru_cache(maxsize=4096)
def _float_side(side: Interval) -> tuple[float, float]:
    return float_below(side[0]), float_above(side[1])


def clamped(values: Array, box: Box) -> Point:
    """Return the point of the box that is nearest to some floats."""
    exact = map(Rational, np.nan_to_num(values).tolist())
    return tuple(min(max(x, low), high) for x, (low, high) in zip(exact, box, strict=True))


def exact_box(sides: Array) -> Box:
    """Return a box of finite floats as rationals."""
    return tuple((Rational(low), Rational(high)) for low, high in sides.tolist())
