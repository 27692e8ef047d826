"""The exact starts of a case: its box, a part of that, and points near those found in floats."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from narrownet.domains.floats import Array, clamped, exact_box, float_box
from narrownet.model.numbers import Box, Point, Rational, centre_of
from narrownet.model.problem import Case, Problem
from narrownet.model.query import box_constraints, stated_box
from narrownet.verifier.input_splitting.domain import Explorer

_NUDGE = Rational(1, 2**40)
_LARGE = Rational(2**400)


def box_of(case: Case, size: int) -> Box | None:
    """Return the box that a case states, if it has points and is small enough for floats."""
    box = stated_box(case.init, size)
    return box if box and all(-_LARGE < low <= high < _LARGE for low, high in box) else None


def narrowed(problem: Problem, case: Case, sides: Array | None = None) -> Problem:
    """Return the problem of one case alone, and of only those of its starts that are in a box."""
    inside = () if sides is None else box_constraints(exact_box(sides))
    return replace(problem, cases=(Case(case.init + inside, case.targets),))


def starts_near(explorer: Explorer, point: Array, box: Box) -> Iterator[Point]:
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
        polished, _ = explorer.descend(point, np.where(roomy[:, None], inner, sides), 0)
        rounded = np.where(roomy, polished.astype(np.float32), polished)
    for candidate in (rounded, polished, point):
        if np.isfinite(candidate).all():
            start = clamped(candidate, box)
            yield start
            # Off the sides of the box, which may be open.
            yield tuple(x + (m - x) * _NUDGE for x, m in zip(start, centre_of(box), strict=True))


def simple_starts(sides: Array, box: Box) -> Iterator[Point]:
    """Return points of `box` near a part of it, with small denominators, as touching ones have."""
    middle = [Fraction(low / 2 + high / 2) for low, high in sides.tolist()]
    points = ([Rational(x.limit_denominator(most)) for x in middle] for most in (1, 10**2, 10**6))
    inside = (
        tuple(min(max(x, low), high) for x, (low, high) in zip(point, box, strict=True))
        for point in points
    )
    return iter(dict.fromkeys(inside))
