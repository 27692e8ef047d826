"""The piece of a block that holds a set: where the block is one affine map and no target is met."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.forms import Hull, Map, Peak, compose, holds
from narrownet.orbit.segments import Edge, Segment
from narrownet.orbit.walk import Leap


@dataclass(eq=False)
class Piece:
    """A region, the block's map on it, and the pieces that orbits have entered from it."""

    region: Polytope
    forms: Map
    successors: list["Piece"] = field(default_factory=list)
    _leaps: dict[Box, Leap] = field(default_factory=dict)

    @property
    def boxed(self) -> bool:
        """Whether every wall of the region bounds one coordinate."""
        return all(len(wall.form.terms) == 1 for wall in self.region)

    @property
    def shifts(self) -> bool:
        """Whether it is a box on which each coordinate is reset, or becomes 2^s·x + b."""
        terms = [(i, *term) for i, form in enumerate(self.forms) for term in form.terms]
        return self.boxed and all(
            i == j and a > 0 and (a.numerator * a.denominator).bit_count() == 1 for i, j, a in terms
        )

    def contains(self, peak: Peak) -> bool:
        """Whether a whole set lies in the region."""
        for wall in self.region:
            value = peak(wall.form)
            if value > 0 or (wall.strict and not value):
                return False
        return True

    def leap(self, box: Box) -> Leap:
        """Return one step from a box in the region, widened so that other boxes can share it."""
        sides = [list(side) for side in box]
        for wall in self.region if self.boxed else ():
            if not wall.strict:
                ((index, sign),) = wall.form.terms
                sides[index][sign > 0] = -wall.form.constant * sign
        wide = tuple((low, high) for low, high in sides)
        return self._leaps.setdefault(wide, Leap(wide, 1))


class _Walls:
    """Constraints of which only the tightest in each direction is kept."""

    def __init__(self) -> None:
        # (coordinate, is an upper bound) -> (c, strict), for ±x + c ≤ 0
        self._sides: dict[tuple[int, bool], tuple[Rational, bool]] = {}
        self._oblique: list[Constraint] = []

    def add(self, form: Affine, strict: bool) -> None:
        """Require form ≤ 0."""
        if len(form.terms) == 1:
            ((index, factor),) = form.terms
            key, side = (index, factor > 0), (form.constant / abs(factor), strict)
            if key not in self._sides or side > self._sides[key]:
                self._sides[key] = side
        elif form.terms:
            self._oblique.append(Constraint(form, strict))

    def pin(self, values: dict[int, Rational], forms: Map) -> None:
        """Hold coordinates at their values; `forms` is the identity with those put in."""
        oblique, self._oblique = self._oblique, []
        for wall in oblique:
            moved = any(index in values for index, _ in wall.form.terms)
            self.add(wall.form.substitute(forms) if moved else wall.form, wall.strict)
        for index, value in values.items():
            for upper in (False, True):
                # Last in the order of testing, since they seldom tell two pieces apart.
                self._sides.pop((index, upper), None)
                self._sides[index, upper] = -value if upper else value, False

    def implies(self, wall: Constraint) -> bool:
        """Whether the bounds on single coordinates make `wall` hold."""
        peak = wall.form.constant
        for index, factor in wall.form.terms:
            if (index, factor > 0) not in self._sides:
                return False
            peak -= abs(factor) * self._sides[index, factor > 0][0]
        return peak < 0 if wall.strict else peak <= 0

    def region(self) -> Polytope:
        """Return the walls, each with a first coefficient of ±1."""
        tightest: dict[tuple[tuple[int, Rational], ...], tuple[Rational, bool]] = {
            ((index, Rational(1 if upper else -1)),): side
            for (index, upper), side in self._sides.items()
        }
        for wall in self._oblique:
            if not self.implies(wall):
                form = wall.form / abs(wall.form.terms[0][1])
                side = form.constant, wall.strict
                tightest[form.terms] = max(side, tightest.get(form.terms, side))
        return tuple(Constraint(Affine(t, c), strict) for t, (c, strict) in tightest.items())


def separators(target: Polytope, peak: Peak) -> list[Constraint]:
    """Return the complements of those constraints of a target that a whole set breaks."""
    return [wall for wall in map(Constraint.negated, target) if holds(wall, peak)]


def derive(
    block: Segment, targets: Iterable[Polytope], points: Sequence[Point], budget: Budget
) -> Piece | None:
    """Return a piece around the points' hull, or None if a neuron or a target may cut it."""
    way = block.way(points, budget)
    if way is None:
        return None
    hull, walls, forms = Hull(points), _Walls(), way.forms
    for form, edge in way.walls:
        walls.add(form, edge == Edge.OPEN)
    variables = [Affine.variable(i) for i in range(len(points[0]))]
    # A coordinate that the step resets to the value it had, such as a scratch register, is held
    # there: walls that lean only because of it then stand upright.
    pins = {
        i: form.constant
        for i, form in enumerate(forms)
        if not form.terms and all(point[i] == form.constant for point in points)
    }
    pinned = tuple(Affine((), pins[i]) if i in pins else x for i, x in enumerate(variables))
    walls.pin(pins, pinned)
    for target in targets:
        apart = [
            Constraint(wall.form.substitute(pinned), wall.strict)
            for wall in separators(target, hull.peak)
        ]
        if not apart:
            return None
        if not any(map(walls.implies, apart)):
            wall = min(apart, key=lambda wall: len(wall.form.terms))
            walls.add(wall.form, wall.strict)
    return Piece(walls.region(), tuple(compose(form, pinned) for form in forms))
