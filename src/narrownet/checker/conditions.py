"""Checks a certificate's conditions: by nested sections, and exactly where they have no margin.

A list of squares is [[weight, constant, terms], …], the sum of weight · (constant + terms)² over
the atoms of an expansion.
"""

from collections import defaultdict
from itertools import product
from typing import Any

from narrownet.checker.expansion import Expansion, Polynomial
from narrownet.checker.terms import Section, index, number, require
from narrownet.model.affine import Affine
from narrownet.model.certificates.conditions import Condition, faces
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational
from narrownet.model.problem import Problem
from narrownet.model.proof import Records
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit, bits, constant

_HIGHEST_ORDER, _MOST_BITS = 6, 2**14


def point(written: Any, size: int) -> Point:
    """Return `size` exact numbers, short enough to take powers of, and to print."""
    require(isinstance(written, list) and len(written) == size, "a point has the wrong length")
    numbers = tuple(map(number, written))
    require(all(bits(constant(x)) <= _MOST_BITS for x in numbers), "a number is too long to check")
    return numbers


def box(written: Any, size: int) -> Box:
    """Return a box that is not empty."""
    sides = tuple((low, high) for low, high in (point(side, 2) for side in written))
    require(len(sides) == size and all(a <= b for a, b in sides), "a box has the wrong sides")
    return sides


def check_cases(problem: Problem, section: Section) -> None:
    """Read a section for each case."""
    for case in problem.cases:
        section(problem, case)


def check_condition(condition: Condition, records: Records, section: Section) -> None:
    """Read an "excuse" record for each violation that has excuses, then a section for each box."""
    left = list(condition.violations[len(condition.excuses) :])
    for violation, forms in zip(condition.violations, condition.excuses, strict=False):
        match next(records) if forms else ["excuse"]:
            case ["excuse"]:
                left.append(violation)
            case ["excuse", which, choices, squares]:
                (sides,) = condition.boxes
                _never_positive(
                    condition.circuit, forms[index(which, len(forms))], sides, choices, squares
                )
            case _:
                require(False, "an excuse should be here")
    check_cases(condition._replace(violations=left).problem(), section)


def _never_positive(circuit: Circuit, form: Affine, sides: Box, choices: Any, squares: Any) -> None:
    """Require that a form is exactly a polynomial on a box, and minus a sum of squares."""
    centre = tuple(ZERO if a < 0 < b else (a + b) / 2 for a, b in sides)
    radii = tuple(max(x - a, b - x) for x, (a, b) in zip(centre, sides, strict=True))
    model = Expansion(centre, radii, ONE, _HIGHEST_ORDER).of(circuit, form, choices)
    require(not (any(model.errors) or model.constant.terms), "a form is not a polynomial")
    _cancel(model.polynomial | {(): model.constant.constant}, squares, len(sides))


def check_negative_near(
    circuit: Circuit,
    form: Affine,
    at: Point,
    radii: Point,
    reach: Rational,
    noise: Box,
    records: Records,
    section: Section,
) -> None:
    """Read that a form is 0 at a point, and at most −m·t^k on the rays of an `Expansion`.

    Here m and k are positive, and d is on the surface of the cube. The form's lowest terms are at
    most −margin there, and all the others together are smaller than that margin.
    """
    name, order, choices, written, squares = next(records)
    require(name == "near" and index(order, _HIGHEST_ORDER + 1) > 0, "an expansion should be here")
    expansion, margin = Expansion(at, radii, reach, order, noise), number(written)
    model = expansion.of(circuit, form, choices)
    degree, leading, rest = expansion.lowest(model)
    require(model.constant == Affine() and degree > 0, "a form is not 0 at the point")
    require(bool(leading) and not any(rest[:degree]), "a form's lowest terms are not known")
    require(expansion.largest(rest[degree:]) < margin, "the lowest terms do not dominate")
    if squares is not None:
        # The squares of the coordinates add up to 1 or more on the surface.
        lifted = {(i, i): leading.get((i, i), ZERO) + margin for i in range(len(at))}
        _cancel(leading | lifted, squares, len(at))
        return
    cube = ((-ONE, ONE),)
    boxes = [face + cube * len(noise) for face in faces(cube * len(at))]
    above = Constraint(-expansion.form(leading) - margin)
    check_condition(Condition(expansion.directions, boxes, [("", (above,))]), records, section)


def _cancel(polynomial: Polynomial, squares: Any, size: int) -> None:
    """Require that, with the squares added, only even monomials are left, and none is positive."""
    left = defaultdict(lambda: ZERO, polynomial)
    require(len(squares) <= size + 1, "there are too many squares")
    for written, offset, terms in squares:
        weight = number(written)
        require(weight >= 0, "the weight of a square is negative")
        line: Polynomial = {(index(i, size),): number(a) for i, a in terms}
        for (first, a), (second, b) in product([((), number(offset)), *line.items()], repeat=2):
            left[tuple(sorted(first + second))] += weight * a * b
    negative = all(a == 0 or (a < 0 and m[::2] == m[1::2]) for m, a in left.items())
    require(negative, "a polynomial is not minus the sum of the squares")
