"""Decides linear constraints exactly, by the least-index criss-cross rule (Terlaky, 1985)."""

from collections.abc import Generator, Sequence

from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, ZERO, Point, Rational
from narrownet.model.query import Constraint


def solve(
    constraints: Sequence[Constraint], size: int
) -> Generator[None, None, Point | dict[int, Rational]]:
    """Return a point that meets the constraints, or weights by which they add up to a falsehood.

    Constraint i must be low − x[i] ≤ 0, for each of the `size` variables.
    """
    margin = Rational(1, 2**10)
    while True:
        forms = [c.form + margin if c.strict else c.form for c in constraints]
        answer = yield from _solve_closed(forms, size)
        if not isinstance(answer, dict):
            return answer
        total = sum((weight * constraints[i].form.constant for i, weight in answer.items()), ZERO)
        if total > 0 or (total == 0 and any(constraints[i].strict for i in answer)):
            return answer
        # The margin was too wide. There are finitely many such answers, so this ends.
        margin *= margin


def _solve_closed(
    forms: Sequence[Affine], size: int
) -> Generator[None, None, Point | dict[int, Rational]]:
    """Variable i of the tableau is the slack −forms[i]. Those without a row are 0."""
    inputs = [Affine.variable(i) + forms[i].constant for i in range(size)]
    rows = {i: -form.substitute(inputs) for i, form in enumerate(forms) if i >= size}
    while broken := [i for i, row in rows.items() if row.constant < 0]:
        leaving = min(broken)
        row = rows.pop(leaving)
        entering, weight = next((term for term in row.terms if term[1] > 0), (None, ZERO))
        if entering is None:
            return {leaving: ONE} | {i: -weight for i, weight in row.terms}
        change = (Affine.variable(leaving) - row) / weight
        for i, other in rows.items():
            if factor := dict(other.terms).get(entering):
                rows[i] = other + change * factor
                yield
        rows[entering] = Affine.variable(entering) + change
    return tuple(forms[i].constant + rows.get(i, Affine()).constant for i in range(size))
