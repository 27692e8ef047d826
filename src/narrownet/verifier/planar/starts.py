"""A polytope of starts, of any dimension, as the polygon that the first layer sees."""

from collections.abc import Iterable, Sequence

from gmpy2 import lcm

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.linear import LinearProgram
from narrownet.model.numbers import ZERO, Point, Rational
from narrownet.model.query import Constraint, Polytope, box_constraints, stated_box
from narrownet.verifier.planar.polygons import Polygon
from narrownet.verifier.planar.stages import Chain


class UnboundedError(Exception):
    """A form has no greatest value on the starts."""


class Closure:
    """The closure of a polytope, if that is not empty."""

    def __init__(self, polytope: Polytope, size: int, budget: Budget) -> None:
        plain = all(len(c.form.terms) == 1 for c in polytope)
        self._box = stated_box(polytope, size) if plain else None
        self._size, self._budget = size, budget
        if self._box is None:
            self._program = LinearProgram((Constraint(c.form) for c in polytope), size)
            self.empty = not self._program.feasible(budget)
        else:
            self.empty = any(low > high for low, high in self._box)

    def maximiser(self, form: Affine) -> Point:
        """Return a point at which a form is greatest."""
        self._budget.check()
        if self._box is not None:
            pairs = zip(self._box, form.dense(self._size), strict=True)
            return tuple([ends[weight > 0] for ends, weight in pairs])
        if (point := self._program.maximiser(form, self._budget)) is None:
            raise UnboundedError
        return point

    def projection(self, u: Affine, v: Affine) -> Polygon:
        """Return the polygon of (u, v). Each vertex goes on with a start that gives it."""

        def vertex(form: Affine) -> Point:
            start = self.maximiser(form)
            return u(start), v(start), *start

        first, last = vertex(-u), vertex(u)
        if first[0] == last[0]:
            first, last = vertex(-v), vertex(v)
        # Push each chord outwards until no vertex lies beyond it.
        done, ahead = [first], [first, last]
        while ahead:
            (a, b, *_), (c, d, *_) = done[-1], ahead[-1]
            beyond = vertex(u * (d - b) + v * (a - c))
            if (beyond[0] - a) * (d - b) + (beyond[1] - b) * (a - c) > 0:
                ahead.append(beyond)
            else:
                done.append(ahead.pop())
        return tuple(done[:-1])


def point_of(polytope: Polytope, size: int, budget: Budget) -> Point | None:
    """Return a point that meets every constraint, the strict ones too, or None if none does."""
    slack = Affine.variable(size)
    forms = [c.form + slack if c.strict else c.form for c in polytope]
    program = LinearProgram(map(Constraint, [*forms, slack - 1]), size + 1)
    best = program.maximiser(slack, budget) if program.feasible(budget) else None
    return best[:size] if best and best[size] > 0 else None


def compact(polytope: Polytope, size: int, bits: int) -> Polytope:
    """Return a closed and bounded part: within 2^bits of 0, and 2^-bits inside each strict face."""
    reach = Rational(2) ** bits
    inner = (Constraint(c.form + 1 / reach) if c.strict else c for c in polytope)
    return (*inner, *box_constraints([(-reach, reach)] * size))


def enough_bits(
    chain: Chain, steps: int, init: Polytope, targets: Sequence[Polytope], size: int
) -> int:
    """Return bits for which `compact` keeps a witness, if there is one within `steps` steps.

    For one pattern of the neurons, the best slack of the strict constraints is a linear program.
    By Cramer's rule it has an optimum made of determinants, which the rows' lengths bound. All rows
    but those of `init` read only the chain's entry and the slack, so at most 3 are independent.
    """
    step = sum(_bits(rows) for rows in (chain.entry, *(s.rows for s in chain.stages), chain.output))
    deep = steps * step + max((_bits([c.form]) for t in targets for c in t), default=0)
    return 3 * (deep + 1) + (size + 1) * max((_bits([c.form]) for c in init), default=1)


def _bits(forms: Iterable[Affine]) -> int:
    """Bound the length of the forms, and of a row for 1 beside them, once they are made whole."""
    numbers = [n for form in forms for n in (form.constant, *(w for _, w in form.terms))]
    scale = lcm(1, *(n.denominator for n in numbers))
    return ((sum(map(abs, numbers), ZERO) + 1) * scale).numerator.bit_length()
