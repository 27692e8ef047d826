"""Checks a region of attraction. `model/certificates/lyapunov.py` states its conditions.

The first record is ["lyapunov", matrix, at, level, beyond, box, radii, reach, hole]. The matrix is
that of a quadratic function around `at`, or null for the system's own function. The inner box has
the radii reach · radii. If `hole` is 0, two "near" records come before the conditions.
"""

from typing import NamedTuple

from narrownet.checker.conditions import box, check_condition, check_negative_near, point
from narrownet.checker.terms import Section, require
from narrownet.model.certificates.conditions import around, chain_rule_fails
from narrownet.model.certificates.lyapunov import Descent
from narrownet.model.certificates.quadratic import Quadratic, squares
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.proof import Record, Records


class Attraction(NamedTuple):
    """Runs from the points of `box` with V ≤ `level` stay among them, and tend to `at`.

    If `hole` is not 0, they come within that distance of it. V is `quadratic`, if there is one.
    """

    quadratic: Quadratic | None
    at: Point
    level: Rational
    box: Box
    hole: Rational


def check_attraction(
    dynamics: Dynamics,
    function: Graph | None,
    rate: Rational,
    first: Record,
    records: Records,
    section: Section,
) -> Attraction:
    """Return what the records prove of a function, or of one of their own if none is given."""
    size, (_, matrix, centre, *levels, sides, lengths, written, distance) = dynamics.states, first
    at, radii, outer = point(centre, size), point(lengths, size), box(sides, size)
    level, beyond, reach, hole = point([*levels, written, distance], 4)
    require((matrix is None) != (function is None), "the proof is for another function")
    quadratic = None
    if function is None:
        quadratic = Quadratic(at, rows := tuple(point(row, size) for row in matrix))
        symmetric = rows == tuple(zip(*rows, strict=True))
        require(symmetric and squares(rows) is not None, "the matrix is not symmetric and positive")
        function = quadratic.graph()
    require(not (cause := chain_rule_fails(dynamics, function)), cause)
    inner = around(at, (reach * r for r in radii))
    inside = all(a < c < d < b for (a, b), (c, d) in zip(outer, inner, strict=True))
    require(reach > 0 and inside, "the inner box is not inside the box")
    require(level < beyond, "the conditions do not reach beyond the level")
    descent = Descent(dynamics, function, at, rate)
    if hole:
        require(hole > 0 and sum((reach * r) ** 2 for r in radii) <= hole**2, "the hole is wider")
    else:
        for form in descent.near:
            circuit, noise = descent.change.circuit, dynamics.disturbances
            check_negative_near(circuit, form, at, radii, reach, noise, records, section)
    for condition in descent.conditions(level, beyond, outer, inner, bool(hole)):
        check_condition(condition, records, section)
    return Attraction(quadratic, at, level, outer, hole)
