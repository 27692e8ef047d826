"""Checks a "touching" section: strict targets that touch the image of one point, after one step.

Its first record is ["touching", point, radii, reach, rows], and `rows` has for each target null or
the number of a strict row. Each such row fails in the small box around the point, by a "near"
record. The condition on the other targets there follows, and then sections for the rest of the box.
"""

from narrownet.checker.conditions import check_cases, check_condition, check_negative_near, point
from narrownet.checker.terms import Section, index, require
from narrownet.model.certificates.touching import Neighbourhood
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import Record, Records
from narrownet.model.query import stated_box


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of the section, or raise `ProofError`."""
    one_step = problem.horizon == Horizon(1, 1) and not problem.disturbances
    box = stated_box(case.init, problem.states)
    require(one_step and box is not None, "this rule is for one step from a box")
    _, centre, sides, written, numbers = first
    radii, (reach,) = point(sides, problem.states), point([written], 1)
    require(reach > 0 and all(r >= 0 for r in radii), "a radius is negative")
    rows = [
        None if k is None else target[index(k, len(target))]
        for target, k in zip(case.targets, numbers, strict=True)
    ]
    near = Neighbourhood(problem, case, point(centre, problem.states), radii)
    for row in filter(None, rows):
        require(row.strict, "a row that touches is not strict")
        check_negative_near(
            near.circuit, near.excess(row), near.at, near.sides, reach, (), records, section
        )
    check_condition(near.inside(rows, reach), records, section)
    check_cases(near.rest(box or (), reach), section)
