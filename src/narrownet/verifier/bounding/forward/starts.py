"""An initial set as the image of a box of free parameters, cut by the constraints that remain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, Box, Interval, Point, Rational
from narrownet.model.query import Constraint, Polytope, stated_box
from narrownet.verifier.bounding.forward.rounding import HUGE, Floats
from narrownet.verifier.bounding.forward.stages import Stage
from narrownet.verifier.enumeration.farkas import refutation

_BISECTIONS = 24


class UnboundedError(Exception):
    """The initial set has no bounding box that floats can hold."""


@dataclass(frozen=True)
class Starts:
    """The points forms(p), for p in `box` that meets `cuts`."""

    box: Box
    forms: tuple[Affine, ...]
    cuts: Polytope = ()

    @staticmethod
    def of(init: Polytope, size: int, budget: Budget) -> Starts | None:
        """Return the initial set, or None if it is empty. Equations are solved exactly."""
        forms, cuts = _eliminated(init, size)
        free = sorted({i for form in forms for i, _ in form.terms})
        names = {i: Affine.variable(slot) for slot, i in enumerate(free)}
        forms, cuts = [form.substitute(names) for form in forms], substituted(cuts, names)
        box = stated_box(cuts, len(free))
        if box is not None:
            if any(low > high for low, high in box):
                return None
            if all(len(cut.form.terms) == 1 and not cut.strict for cut in cuts):
                return Starts(box, tuple(forms))
        if _empty(cuts):
            return None
        box = box or tuple(_range(cuts, i, budget) for i in range(len(free)))
        return Starts(box, tuple(forms), tuple(c for c in cuts if not misses(box, c.negated())))

    @cached_property
    def embedding(self) -> Stage:
        """The map from parameters to starts."""
        return linear(self.forms, len(self.box))

    @cached_property
    def limits(self) -> Stage:
        """The cuts' forms."""
        return linear([cut.form for cut in self.cuts], len(self.box))

    def near(self, parameters: Floats) -> Point | None:
        """Return the parameters of a true start at these floats or a little further in, if any."""
        point = clamped(parameters, self.box)
        for pull in (0, ONE / 2**50, ONE / 2**20):
            moved = tuple(
                x + ((low + high) / 2 - x) * pull
                for x, (low, high) in zip(point, self.box, strict=True)
            )
            if all(cut.holds(moved) for cut in self.cuts):
                return moved
        return None


def linear(forms: Sequence[Affine], inputs: int) -> Stage:
    """Return the stage that computes these forms."""
    return Stage(Layer(forms, inputs, IDENTITY))


def clamped(values: Floats, box: Box) -> Point:
    """Return the point of the box that is nearest to some floats."""
    exact = map(Rational, np.nan_to_num(values).tolist())
    return tuple(min(max(x, low), high) for x, (low, high) in zip(exact, box, strict=True))


def substituted(polytope: Polytope, forms: Sequence[Affine] | dict[int, Affine]) -> Polytope:
    """Return the constraints with forms[i] in place of variable i."""
    return tuple(Constraint(c.form.substitute(forms), c.strict) for c in polytope)


def misses(box: Box, constraint: Constraint) -> bool:
    """Whether no point of the box meets the constraint, exactly."""
    form = constraint.form
    least = sum((weight * box[i][weight < 0] for i, weight in form.terms), form.constant)
    return least >= 0 if constraint.strict else least > 0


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
        cuts = tuple(c for c in substituted(cuts, values) if c.form.terms or not c.holds(()))


def _empty(cuts: Polytope) -> bool:
    return bool(cuts) and refutation(dict(enumerate(cuts))) is not None


def _range(cuts: Polytope, index: int, budget: Budget) -> Interval:
    variable = Affine.variable(index)
    return -_most(cuts, -variable, budget), _most(cuts, variable, budget)


def _most(cuts: Polytope, form: Affine, budget: Budget) -> Rational:
    """Return a bound on `form` from above, close to the least one."""

    def bounds(value: Rational) -> bool:
        budget.check()
        return _empty((*cuts, Constraint(value - form, strict=True)))

    high = Rational(2)
    while not bounds(high) or bounds(-high):
        high *= min(high, Rational(256))
        if high > HUGE:
            raise UnboundedError
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if bounds(middle) else (middle, high)
    return high
