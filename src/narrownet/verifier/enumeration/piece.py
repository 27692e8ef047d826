"""Convex sets by their generators, in integers, cut by the double description method.

See Fukuda and Prodon, "Double description method revisited", 1996.
A generator (d, v1, v2, ...) is the vertex v/d, or the ray v where d = 0. A form (c0, c1, c2, ...)
is the function c0 + c·x; its dot product with a generator has the sign of its value there. A form
may be shorter than a generator, so generators can carry further coordinates along.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from math import gcd
from operator import and_, mul
from typing import NamedTuple, TypeAlias

import gmpy2

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.query import Constraint, box_constraints

Vector: TypeAlias = tuple[int, ...]
Span: TypeAlias = tuple[Rational | None, Rational | None]

MAX_GENERATORS = 20_000
# Python's own gcd and division take quadratic time; from here on GMP's repay the conversion.
_LONG_BITS = 600


class TooManyVertices(Exception):  # noqa: N818
    """A piece has, or would have, more than `MAX_GENERATORS` generators."""


def primitive(vector: Vector) -> Vector:
    """Return the least integer vector in the same direction."""
    if vector[0].bit_length() > _LONG_BITS:
        long = gmpy2.gcd(*vector)
        return vector if long == 1 else tuple([int(v // long) for v in vector])
    common = gcd(*vector)
    return vector if common <= 1 else tuple([v // common for v in vector])


def integers(values: Sequence[Rational]) -> Vector:
    """Return a positive multiple of `values` in integers."""
    scale = gmpy2.lcm(*(v.denominator for v in values))
    return tuple([int(v.numerator * (scale // v.denominator)) for v in values])


class Halfspace(NamedTuple):
    """form ≤ 0, or form < 0 if strict."""

    form: Vector
    strict: bool = False

    @staticmethod
    def of(constraint: Constraint, size: int) -> Halfspace:
        """Return a constraint on `size` variables in integers."""
        form = constraint.form
        return Halfspace(primitive(integers([form.constant, *form.dense(size)])), constraint.strict)

    def negated(self) -> Halfspace:
        """Return the complement."""
        return Halfspace(tuple([-c for c in self.form]), not self.strict)

    def constraint(self) -> Constraint:
        """Return the same set as a constraint of the model."""
        constant, *row = map(Rational, self.form)
        return Constraint(Affine.of(enumerate(row), constant), self.strict)


class Piece(NamedTuple):
    """The linear image of a non-empty polyhedron, some of whose faces may be open.

    Bit k of `tight[i]` says that generator i lies on the k-th of the `cuts` made so far, and bit k
    of `strict` that this cut left its own boundary out. The first 2·`lines` generators are opposite
    pairs. The ends of an edge share at least `rank` bits. These facts are about the polyhedron, not
    its image, so they survive any linear map of the generators, even a singular one.
    """

    generators: list[Vector]
    tight: list[int]
    strict: int
    cuts: int
    lines: int
    rank: int

    @staticmethod
    def cone(size: int) -> Piece:
        """Return all vectors of length `size`."""
        axes = [tuple(s * (i == j) for j in range(size)) for i in range(size) for s in (1, -1)]
        return Piece(axes, [0] * len(axes), 0, 0, size, -2)

    @staticmethod
    def space(size: int) -> Piece:
        """Return all points with `size` coordinates."""
        cone = Piece.cone(size + 1)
        return cone._cut_line(0, [-g[0] for g in cone.generators], strict=True)

    def moved(self, generators: list[Vector]) -> Piece:
        """Return the image under the linear map that takes the generators to these, in order."""
        return Piece(generators, self.tight, self.strict, self.cuts, self.lines, self.rank)

    def values(self, form: Vector) -> list[int]:
        """Return the form's dot product with each generator."""
        return [sum(map(mul, form, g)) for g in self.generators]

    def within(self, halfspaces: Iterable[Halfspace], budget: Budget) -> Piece | None:
        """Return the part inside all the halfspaces, or None if there is none."""
        piece: Piece | None = self
        for form, strict in halfspaces:
            if piece is None:
                break
            piece = piece.cut(piece.values(form), strict, budget)
        return piece

    def cut(self, values: Sequence[int], strict: bool, budget: Budget) -> Piece | None:
        """Return the part where a form with these values is ≤ 0 (< 0), or None if there is none."""
        highest = max(values)
        if highest < 0 or (highest == 0 and not strict):
            return self
        lowest = min(values)
        if lowest > 0:
            return None
        if len(values) == 2 and lowest < 0 < highest and not self.lines:
            return self._cut_segment(values, strict)
        for line in range(self.lines):
            if values[2 * line]:
                return self._cut_line(line, values, strict)
        bit = 1 << self.cuts
        generators, tight = [], []
        for g, mask, value in zip(self.generators, self.tight, values, strict=True):
            if value <= 0:
                generators.append(g)
                tight.append(mask if value else mask | bit)
        for i, j in self._crossing_edges(values, budget):
            generators.append(_mix(values[j], self.generators[i], -values[i], self.generators[j]))
            tight.append(self.tight[i] & self.tight[j] | bit)
        if len(generators) > MAX_GENERATORS:
            raise TooManyVertices
        left_out = self.strict | bit if strict else self.strict
        if reduce(and_, tight, left_out):
            return None
        return Piece(generators, tight, left_out, self.cuts + 1, self.lines, self.rank)

    def _cut_segment(self, values: Sequence[int], strict: bool) -> Piece:
        """The commonest cut by far, without the search for edges."""
        kept, bit = values[0] > 0, 1 << self.cuts
        (p, q), (a, b) = self.generators, values
        return Piece(
            [self.generators[kept], _mix(abs(b), p, abs(a), q)],
            [self.tight[kept], self.tight[0] & self.tight[1] | bit],
            self.strict | bit if strict else self.strict,
            self.cuts + 1,
            0,
            self.rank,
        )

    def _cut_line(self, line: int, values: Sequence[int], strict: bool) -> Piece:
        """Slide every generator along a line onto the cut; half of that line remains."""
        inward = 2 * line + (values[2 * line] > 0)
        ray, bit = self.generators[inward], 1 << self.cuts
        others = [i for i in range(len(values)) if i // 2 != line]
        return Piece(
            [*(_mix(-values[inward], self.generators[i], values[i], ray) for i in others), ray],
            [*(self.tight[i] | bit for i in others), self.tight[inward]],
            self.strict | bit if strict else self.strict,
            self.cuts + 1,
            self.lines - 1,
            self.rank + 1,
        )

    def _crossing_edges(self, values: Sequence[int], budget: Budget) -> list[tuple[int, int]]:
        """Return the edges from a negative value to a positive one.

        Two generators span an edge if no third lies on every cut that they share.
        """
        inside = [i for i, value in enumerate(values) if value < 0]
        outside = [j for j, value in enumerate(values) if value > 0]
        proper = range(2 * self.lines, len(values))
        if len(proper) <= 3:
            return [(i, j) for i in inside for j in outside]
        on_cut: defaultdict[int, int] = defaultdict(int)
        for i in proper:
            for bit in _bits(self.tight[i]):
                on_cut[bit] |= 1 << i
        everyone = (1 << proper.stop) - (1 << proper.start)
        edges = []
        for i in inside:
            budget.check()
            mine = self.tight[i]
            for j in [j for j in outside if (mine & self.tight[j]).bit_count() >= self.rank]:
                shared = map(on_cut.__getitem__, _bits(mine & self.tight[j]))
                if reduce(and_, shared, everyone).bit_count() == 2:
                    edges.append((i, j))
        return edges

    def inside(self, halfspaces: Iterable[Halfspace], budget: Budget) -> bool:
        """Whether the whole piece lies in all the halfspaces."""
        for halfspace in halfspaces:
            highest = max(self.values(halfspace.form))
            if highest > 0 or (highest == 0 and self.within([halfspace.negated()], budget)):
                return False
        return True

    def span(self, index: int) -> Span:
        """Return the least and greatest value of a coordinate on the closure; None if unbounded."""
        return self._end(index + 1, -1), self._end(index + 1, 1)

    def _end(self, entry: int, sign: int) -> Rational | None:
        # Cross-multiplying finds the extreme vertex with one gcd in all, not one for each.
        top, bottom = -1, 0
        for g in self.generators:
            value = sign * g[entry]
            if not g[0] and value > 0:
                return None
            if g[0] and (not bottom or value * bottom > top * g[0]):
                top, bottom = value, g[0]
        return Rational(sign * top, bottom)

    def box(self, size: int) -> Box | None:
        """Return the spans of the first `size` coordinates, or None if one is unbounded."""
        spans = map(self.span, range(size))
        box = tuple((low, high) for low, high in spans if low is not None and high is not None)
        return box if len(box) == size else None

    def centre(self, size: int) -> Point:
        """Return the first `size` coordinates of a point in the relative interior."""
        scale, *sums = map(sum, zip(*self.generators, strict=True))
        return tuple(Rational(total, scale) for total in sums[:size])

    def facets(self, size: int, budget: Budget) -> list[Halfspace]:
        """Return halfspaces that meet in the projection on the first `size` coordinates.

        An open facet stays open; a smaller face that was left out is filled in.
        """
        dual = Piece.cone(size + 1)
        for g in dict.fromkeys(primitive(g[: size + 1]) for g in self.generators):
            narrower = dual.cut(dual.values(g), False, budget)
            if narrower is None or not narrower.generators:
                raise SoundnessError("no form holds on a piece, not even -1 ≤ 0")
            dual = narrower
        return [
            Halfspace(form, self.cut([-v for v in self.values(form)], False, budget) is None)
            for form in dual.generators
            if any(form[1:])
        ]


def _mix(a: int, p: Vector, b: int, q: Vector) -> Vector:
    return primitive(tuple([a * u + b * v for u, v in zip(p, q, strict=True)]))


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest
        mask ^= lowest


def box_halfspaces(box: Sequence[Span]) -> tuple[Halfspace, ...]:
    """Return the closed box, whose sides may be open-ended, as halfspaces."""
    return tuple(Halfspace.of(constraint, len(box)) for constraint in box_constraints(box))
