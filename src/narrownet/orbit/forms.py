"""Affine maps applied to points, to boxes and to each other."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from gmpy2 import lcm

from narrownet.model.affine import Affine
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.query import Constraint

Map: TypeAlias = tuple[Affine, ...]
# Gives a number with the sign of a form's greatest value over some convex set.
Peak: TypeAlias = Callable[[Affine], Rational]

# Points up to this long are cheap to compute with, and to keep by the thousand.
SHORT_BITS = 4096
_GRID = 2**128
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
    """The convex hull of some points, for sign tests, which seldom need all their digits."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._points = [(point, _leading_digits(point)) for point in points]

    def values(self, form: Affine) -> list[Rational]:
        """Return for each point a number with the sign of the form's value there."""
        values = []
        for point, box in self._points:
            if box:
                ((low, high),) = image_box((form,), box)
                values.append(low if low > 0 or high < 0 or low == high else form(point))
            else:
                values.append(form(point))
        return values

    def peak(self, form: Affine) -> Rational:
        """The hull's `Peak`."""
        return max(self.values(form))


def _leading_digits(point: Point) -> Box | None:
    """Return a box with short sides around a long point, or None for a short point."""
    long = [x.denominator.bit_length() > SHORT_BITS for x in point]
    if not any(long):
        return None
    sides = []
    for x, rounded in zip(point, long, strict=True):
        cell = x.numerator * _GRID // x.denominator
        sides.append((Rational(cell, _GRID), Rational(cell + 1, _GRID)) if rounded else (x, x))
    return tuple(sides)


def image(forms: Map, points: Sequence[Point]) -> tuple[Point, ...]:
    """Return the image of each point."""
    return tuple([_image(forms, point) for point in points])


def _image(forms: Map, point: Point) -> Point:
    if all(len(form.terms) < 2 for form in forms) or max(map(_odd_bits, point)) < _GCD_BITS:
        return tuple([form(point) for form in forms])
    # Over a shared denominator there is one long gcd per coordinate, not one per term.
    scale = lcm(*(x.denominator for x in point))
    whole = [Rational(x.numerator * (scale // x.denominator)) for x in point]
    return tuple([Affine(form.terms, form.constant * scale)(whole) / scale for form in forms])
