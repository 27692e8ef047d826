"""Affine maps applied to points, to boxes and to each other."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from gmpy2 import lcm

from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, Box, Point, Rational
from narrownet.model.query import Constraint

Map: TypeAlias = tuple[Affine, ...]
# Gives a number with the sign of a form's greatest value over some convex set.
Peak: TypeAlias = Callable[[Affine], Rational]

# A gcd of numbers this long costs more than the arithmetic around it.
_GCD_BITS = 1024
# A power of two is a cheap denominator. Any other digit costs about this many times more.
_ODD_COST = 16


def compose(outer: Affine, inner: Sequence[Affine]) -> Affine:
    """Return `outer.substitute(inner)`, quickly where `outer` reads one variable at most."""
    if len(outer.terms) != 1:
        return outer.substitute(inner) if outer.terms else outer
    ((index, factor),) = outer.terms
    form = inner[index]
    terms = tuple([(j, factor * b) for j, b in form.terms])
    return Affine(terms, factor * form.constant + outer.constant)


def identity_on(box: Box) -> Map:
    """Return the identity, with a constant for each coordinate in which the box is flat."""
    return tuple(
        Affine((), lo) if lo == hi else Affine.variable(i) for i, (lo, hi) in enumerate(box)
    )


def image_box(forms: Map, box: Box) -> Box:
    """Return the least box around the image of `box`."""
    ranges = []
    for form in forms:
        low = high = form.constant
        for index, factor in form.terms:
            lo, hi = box[index] if factor > 0 else box[index][::-1]
            low, high = low + factor * lo, high + factor * hi
        ranges.append((low, high))
    return tuple(ranges)


def bounding_box(points: Sequence[Point]) -> Box:
    """Return the least box around the points."""
    if len(points) == 1:
        return tuple([(x, x) for x in points[0]])
    return tuple([(min(xs), max(xs)) for xs in zip(*points, strict=True)])


def peak_over_box(box: Box) -> Peak:
    """Return the `Peak` of a box."""

    def peak(form: Affine) -> Rational:
        total = form.constant
        for index, factor in form.terms:
            total += factor * box[index][factor > 0]
        return total

    return peak


def holds(constraint: Constraint, peak: Peak) -> bool:
    """Whether the constraint holds throughout a set."""
    return peak(constraint.form) < 0 if constraint.strict else peak(constraint.form) <= 0


def _odd_bits(x: Rational) -> int:
    denominator = x.denominator
    return denominator.bit_length() - (denominator.bit_scan1() or 0) - 1


def length(numbers: Iterable[Rational]) -> int:
    """Return the bits in the longest number, weighted by what they cost to compute with."""
    return max(
        max(x.numerator.bit_length(), x.denominator.bit_length()) + (_ODD_COST - 1) * _odd_bits(x)
        for x in numbers
    )


class Hull:
    """The convex hull of some points. Long denominators are cleared, to spare a gcd per term."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._scaled = [_cleared(point) for point in points]

    def values(self, form: Affine) -> list[Rational]:
        """Return the form's value at each point, times a positive number."""
        return [
            form(point) if scale is ONE else Affine(form.terms, form.constant * scale)(point)
            for point, scale in self._scaled
        ]

    def peak(self, form: Affine) -> Rational:
        """The hull's `Peak`."""
        return max(self.values(form))

    def image(self, forms: Map) -> tuple[Point, ...]:
        """Return the image of each point."""
        return tuple(
            tuple([form(point) for form in forms])
            if scale is ONE
            else tuple([Affine(f.terms, f.constant * scale)(point) / scale for f in forms])
            for point, scale in self._scaled
        )


def _cleared(point: Point) -> tuple[Point, Rational]:
    for x in point:
        if x.denominator.bit_length() > _GCD_BITS and _odd_bits(x) > _GCD_BITS:
            scale = lcm(*(x.denominator for x in point))
            cleared = tuple(Rational(x.numerator * (scale // x.denominator)) for x in point)
            return cleared, Rational(scale)
    return point, ONE
