"""Shears: one coordinate gains a piecewise-linear function of another."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from narrownet.model.numbers import ZERO, Interval, Rational

X, Y, FLAG = range(3)


@dataclass(frozen=True)
class Shear:
    """z[moves] += φ(z[reads]). φ joins the points (knots[i], values[i]), and is level outside."""

    reads: int
    moves: int
    knots: tuple[Rational, ...]
    values: tuple[Rational, ...]

    @cached_property
    def _slopes(self) -> list[Rational]:
        """The slope of φ before each knot, and after the last."""
        points = zip(self.knots, self.values, strict=True)
        return [ZERO, *((b - a) / (v - u) for (u, a), (v, b) in pairwise(points)), ZERO]

    @property
    def hinges(self) -> list[tuple[Rational, Rational]]:
        """The (θ, v) for which φ(u) = values[0] + Σ v·ReLU(u − θ)."""
        bends = zip(self.knots, pairwise(self._slopes), strict=True)
        return [(knot, after - before) for knot, (before, after) in bends if after != before]

    @property
    def range(self) -> Interval:
        """The least and the greatest value of φ."""
        return min(self.values), max(self.values)

    def amount(self, u: Rational) -> Rational:
        """Return φ(u)."""
        place = bisect_right(self.knots, u)
        slope, last = self._slopes[place], max(place - 1, 0)
        return self.values[last] + slope * (u - self.knots[last]) if slope else self.values[last]
