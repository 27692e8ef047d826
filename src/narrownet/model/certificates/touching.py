"""Parts a one-step question into a small box around a point, and the rest."""

from collections.abc import Sequence
from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.certificates.conditions import Condition, around, inline, shell
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.system.circuit import Circuit, constant


class Neighbourhood:
    """The box around `point` with the radii reach · `radii`, none of which is negative.

    The circuit's inputs are the coordinates whose radius is not 0; `at` and `sides` have those.
    """

    def __init__(self, problem: Problem, case: Case, point: Point, radii: Point) -> None:
        self._problem, self._case, self._point, self._radii = problem, case, point, radii
        free = [i for i, radius in enumerate(radii) if radius]
        self.at, self.sides = (tuple(values[i] for i in free) for values in (point, radii))
        self.circuit = Circuit(len(free))
        variables = dict(zip(free, self.circuit.inputs, strict=True))
        start = [variables.get(i, constant(x)) for i, x in enumerate(point)]
        self._outputs = inline(self.circuit, problem.graph, start)

    def excess(self, row: Constraint) -> Affine:
        """Return a form that is positive just where a strict row of a target holds."""
        return -row.form.substitute(self._outputs)

    def inside(self, rows: Sequence[Constraint | None], reach: Rational) -> Condition:
        """Return that the small box misses each target for which no row is given."""
        others = [
            ("", tuple(c.substitute(self._outputs) for c in target))
            for target, row in zip(self._case.targets, rows, strict=True)
            if row is None
        ]
        return Condition(self.circuit, [around(self.at, (reach * r for r in self.sides))], others)

    def rest(self, box: Box, reach: Rational) -> Problem:
        """Return the question about the other starts, given a box that holds them all."""
        parts = shell(around(self._point, (reach * r for r in self._radii)), box)
        init, targets = self._case.init, self._case.targets
        cases = tuple(Case(init + box_constraints(part), targets) for part in parts)
        return replace(self._problem, cases=cases)
