"""Farkas multipliers for constraints that have no common point, by an exact simplex method."""

from collections.abc import Mapping

from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.query import Constraint


def refutation(constraints: Mapping[int, Constraint]) -> tuple[tuple[int, Rational], ...] | None:
    """Return positive multiples, by key, that add up to a false constant; None if there are none.

    The variables must cancel, and leave a constant s > 0, or s = 0 with a strict constraint among
    those used (Motzkin). Scaling makes s plus the strict constraints' multipliers equal 1.
    """
    columns = list(constraints.values())
    weights = [dict(c.form.terms) for c in columns]
    variables = sorted({index for column in weights for index in column})
    rows = [[*(column.get(i, ZERO) for column in weights), ZERO, ZERO] for i in variables]
    rows.append([*(c.form.constant for c in columns), -ONE, ZERO])
    rows.append([*(Rational(c.strict) for c in columns), ONE, ONE])
    solution = _non_negative_solution(rows)
    if solution is None:
        return None
    return tuple((key, solution[j]) for j, key in enumerate(constraints) if solution.get(j))


def _non_negative_solution(rows: list[list[Rational]]) -> dict[int, Rational] | None:
    """Solve equations whose last entry is the right side, ≥ 0: phase one under Bland's rule."""
    size = len(rows[0]) - 1
    basis = [size + i for i in range(len(rows))]
    while True:
        artificial = [row for row, held in zip(rows, basis, strict=True) if held >= size]
        if not any(row[-1] for row in artificial):
            return {held: row[-1] for row, held in zip(rows, basis, strict=True) if held < size}
        column = next((j for j in range(size) if sum(row[j] for row in artificial) > 0), None)
        if column is None:
            return None
        _, _, at = min(
            (r[-1] / r[column], basis[i], i) for i, r in enumerate(rows) if r[column] > 0
        )
        pivot = [value / rows[at][column] for value in rows[at]]
        rows = [
            [a - row[column] * b for a, b in zip(row, pivot, strict=True)] if row[column] else row
            for row in rows
        ]
        rows[at], basis[at] = pivot, column
