"""An initial set as the image of a box of free parameters, cut by the constraints that remain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import BLOCK, Program
from narrownet.domains.affine.reach import MAX_KEPT, Reach, Zonotopes, follow
from narrownet.domains.floats import Array, clamped, float_box
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.graph import Builder
from narrownet.model.intervals import fails
from narrownet.model.linear import LinearProgram
from narrownet.model.numbers import (
    ONE,
    Box,
    Interval,
    Point,
    Rational,
    nearest_float,
)
from narrownet.model.problem import Region
from narrownet.model.query import Constraint, Polytope, stated_box

# Beyond this magnitude a set counts as unbounded.
HUGE = 2.0**300
# While a proof is written, the error of each line is taken to be larger by this share.
MARGIN = 1 / 64


class UnboundedError(Exception):
    """The initial set has no bounding box that floats can hold."""


@dataclass(frozen=True)
class Starts:
    """The points forms(p), for p in `box`, that meet `cuts` and lie in `region`.

    For an initial set, the parameters p are the coordinates `free`.
    """

    box: Box
    forms: tuple[Affine, ...]
    cuts: Polytope = ()
    region: Region | None = None
    free: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[type[Starts], tuple[object, ...]]:
        return Starts, (self.box, self.forms, self.cuts, self.region, self.free)

    @staticmethod
    def of(
        init: Polytope, size: int, budget: Budget, region: Region | None = None
    ) -> Starts | None:
        """Return the initial set, or None if it is empty. Equations are solved exactly."""
        forms, cuts = _eliminated(init, size)
        free = sorted({i for form in forms for i, _ in form.terms})
        names = {i: Affine.variable(slot) for slot, i in enumerate(free)}
        forms = [form.substitute(names) for form in forms]
        cuts = tuple(cut.substitute(names) for cut in cuts)
        box = stated_box(cuts, len(free))
        if box is not None:
            if any(low > high for low, high in box):
                return None
            if all(len(cut.form.terms) == 1 and not cut.strict for cut in cuts):
                return Starts(box, tuple(forms), (), region, tuple(free))
        if not LinearProgram(cuts, len(free)).feasible(budget):
            return None
        box = box or _bounding_box(cuts, len(free), budget)
        coordinates = [*map(Affine.variable, free)]
        needed = tuple(c.substitute(coordinates) for c in cuts if not fails(box, c.negated()))
        return Starts(box, tuple(forms), needed, region, tuple(free))

    @property
    def kept(self) -> int:
        """How many symbols of its zonotopes are the parameters: all, unless they are too many."""
        return len(self.box) if len(self.box) <= MAX_KEPT else 0

    def zonotopes(self, boxes: Array) -> Zonotopes:
        """Return the starts for boxes of parameters, without regard to cuts."""
        parameters = Zonotopes.of(boxes)
        if self._copies is None:
            found = follow(self._embedding, parameters, kept=self.kept, symbols=BLOCK, ends=True)
            return cast(Zonotopes, found.ends)
        places, constants = self._copies
        fixed = Zonotopes.of(np.broadcast_to(constants, (len(boxes), *constants.shape)), False)
        terms = np.zeros((*fixed.centers.shape, parameters.terms.shape[2]))
        parts = zip(parameters, fixed._replace(terms=terms), strict=True)
        return Zonotopes(*(np.concatenate(part, axis=1)[:, places] for part in parts))

    def at(self, parameters: Array) -> Array:
        """Return about where the starts for rows of parameters lie."""
        if self._copies is None:
            weights, bias = self._matrix
            return np.asarray(parameters @ weights.T + bias)
        places, constants = self._copies
        fixed = np.broadcast_to(constants.mean(axis=1), (len(parameters), len(constants)))
        return np.asarray(np.hstack([parameters, fixed])[:, places])

    def pulled_back(self, gradients: Array) -> Array:
        """Return gradients over the starts as gradients over the parameters."""
        if self._copies is None:
            return np.asarray(gradients @ self._matrix[0])
        result = np.zeros((len(self.box) + len(self._copies[1]), len(gradients)))
        np.add.at(result, self._copies[0], gradients.T)
        return result[: len(self.box)].T

    def outside(self, boxes: Array) -> Array:
        """Return which boxes of parameters have no start in the region."""
        if self.region is None or not len(boxes):
            return np.zeros(len(boxes), bool)
        return ~self.against_region(boxes).touching

    def against_region(self, boxes: Array) -> Reach:
        """Return what becomes of boxes of parameters with the region as their target, at step 1."""
        program, conditions = self.region_test
        return follow(program, self.zonotopes(boxes), conditions=conditions, first=1)

    def near(self, parameters: Array) -> Point | None:
        """Return a start at these floats or a little further in, if one meets the cuts."""
        point = clamped(parameters, self.box)
        for pull in (0, ONE / 2**50, ONE / 2**20):
            moved = [
                x + ((a + b) / 2 - x) * pull for x, (a, b) in zip(point, self.box, strict=True)
            ]
            start = tuple(form(moved) for form in self.forms)
            if all(cut.holds(start) for cut in self.cuts):
                return start
        return None

    @cached_property
    def region_test(self) -> tuple[Program, Conditions]:
        """The map from a start to the values that the region reads, and its conditions on them."""
        region, builder = cast(Region, self.region), Builder(len(self.forms))
        point = np.arange(region.graph.inputs)
        outputs = np.concatenate([point, builder.inline(region.graph, point)])
        graph = builder.whole_graph(outputs)
        return Program(graph, MARGIN), Conditions(region.polytopes)

    @cached_property
    def _copies(self) -> tuple[Array, Array] | None:
        """If each coordinate is a parameter or a constant: its place, and the constants."""
        places, constants = [], list[Interval]()
        for form in self.forms:
            if form.terms and form != Affine.variable(form.terms[0][0]):
                return None
            places.append(form.terms[0][0] if form.terms else len(self.box) + len(constants))
            constants += [(form.constant, form.constant)] * (not form.terms)
        return np.array(places, np.int64), float_box(tuple(constants))

    @cached_property
    def _embedding(self) -> Program:
        return linear(self.forms, len(self.box), MARGIN)

    @cached_property
    def _matrix(self) -> tuple[Array, Array]:
        return matrix(self.forms, len(self.box))


def linear(forms: Sequence[Affine], inputs: int, margin: float = 0.0) -> Program:
    """Return the program that computes these forms."""
    builder = Builder(inputs)
    return Program(builder.graph(builder.forms(forms, np.arange(inputs))), margin)


def matrix(forms: Sequence[Affine], inputs: int) -> tuple[Array, Array]:
    """Return the weights and the constants of forms, in the nearest floats."""
    weights = np.zeros((len(forms), inputs))
    for row, form in zip(weights, forms, strict=True):
        row[[i for i, _ in form.terms]] = [nearest_float(weight) for _, weight in form.terms]
    return weights, np.array([nearest_float(form.constant) for form in forms])


def _eliminated(cuts: Polytope, size: int) -> tuple[list[Affine], Polytope]:
    """Solve each pair of opposite constraints for one variable."""
    forms = list(map(Affine.variable, range(size)))
    while True:
        closed = [c.form / abs(c.form.terms[-1][1]) for c in cuts if c.form.terms and not c.strict]
        known = set(closed)
        equations = [form for form in closed if form.terms[-1][1] > 0 and -form in known]
        if not equations:
            return forms, cuts
        values = list(map(Affine.variable, range(size)))
        for form in [e for e in equations if len(e.terms) == 1] or equations[:1]:
            index = form.terms[-1][0]
            values[index] = Affine.variable(index) - form
        forms = [form.substitute(values) for form in forms]
        solved = (cut.substitute(values) for cut in cuts)
        cuts = tuple(c for c in solved if c.form.terms or not c.holds(()))


def _bounding_box(cuts: Polytope, size: int, budget: Budget) -> Box:
    """Return the least box around a polytope that has points."""
    closure = LinearProgram((Constraint(cut.form) for cut in cuts), size)
    closure.feasible(budget)

    def end(index: int, sign: int) -> Rational:
        point = closure.maximiser(Affine.variable(index) * sign, budget)
        if point is None or abs(point[index]) > HUGE:
            raise UnboundedError
        return point[index]

    return tuple((end(i, -1), end(i, 1)) for i in range(size))
