"""Turns a promising float point into exact starts, the most portable first."""

from collections.abc import Iterator

import numpy as np

from narrownet.model.numbers import Box, Point, Rational
from narrownet.verifier.bounding.relu.circuit import float_box
from narrownet.verifier.bounding.relu.layout import Array
from narrownet.verifier.bounding.relu.worker import Worker

_NUDGE = Rational(1, 2**40)


def starts_near(worker: Worker, point: Array, box: Box) -> Iterator[Point]:
    """Yield points of `box` that may be witnesses, since `point` looks like one.

    The first is as deep in the target as descent gets, strictly inside the box, and made of float32
    values wherever the box has any, so that a runtime with float32 inputs can replay it.
    """
    sides = float_box(box)
    with np.errstate(over="ignore"):
        single = sides.astype(np.float32)
        inner = np.nextafter(single, single[:, ::-1])
        roomy = (sides[:, 0] < inner[:, 0]) & (inner[:, 0] <= inner[:, 1])
        roomy &= inner[:, 1] < sides[:, 1]
        polished = worker.polish(point, np.where(roomy[:, None], inner, sides))
        rounded = np.where(roomy, polished.astype(np.float32), polished)
    for candidate in (rounded, polished, point):
        if np.isfinite(candidate).all():
            pairs = zip(candidate.tolist(), box, strict=True)
            start = tuple(min(max(Rational(x), low), high) for x, (low, high) in pairs)
            yield start
            # Off the sides of the box, which may be open.
            middles = ((low + high) / 2 for low, high in box)
            yield tuple(x + (m - x) * _NUDGE for x, m in zip(start, middles, strict=True))
