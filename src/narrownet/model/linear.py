"""Exact linear algebra and linear programs on affine forms, for small systems."""

from collections.abc import Iterable, Sequence

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import ZERO, Point, Rational


def coefficient(form: Affine, index: int) -> Rational:
    """Return the weight of x[index]."""
    return next((weight for i, weight in form.terms if i == index), ZERO)


def replaced(form: Affine, index: int, value: Affine) -> Affine:
    """Return the form with `value` in place of x[index]."""
    weight = coefficient(form, index)
    return form + (value - Affine.variable(index)) * weight if weight else form


def echelon(forms: Iterable[Affine]) -> dict[int, Affine]:
    """Return a basis of the forms' linear parts, in reduced echelon form, by ascending pivot.

    A pivot is the last variable of its form. It has the weight 1 there, and 0 in the others.
    """
    basis: dict[int, Affine] = {}
    for form in forms:
        rest = Affine(form.terms)
        for pivot, other in basis.items():
            rest -= other * coefficient(rest, pivot)
        if rest.terms:
            pivot, weight = rest.terms[-1]
            rest /= weight
            basis = {i: other - rest * coefficient(other, pivot) for i, other in basis.items()}
            basis[pivot] = rest
    return dict(sorted(basis.items()))


def in_terms_of(form: Affine, others: Sequence[Affine]) -> Affine | None:
    """Return f for which f(*others) is `form`, or None if there is none."""
    size = len(others)

    def shifted(old: Affine) -> Affine:
        return Affine(tuple((i + size, weight) for i, weight in old.terms), old.constant)

    # Variable i stands for the linear part of others[i], so each of these differences is 0.
    zeros = echelon(shifted(other) - Affine.variable(i) for i, other in enumerate(others))
    rest = shifted(form)
    for pivot, zero in zeros.items():
        rest -= zero * coefficient(rest, pivot)
    if rest.terms and rest.terms[-1][0] >= size:
        return None
    return rest - sum((weight * others[i].constant for i, weight in rest.terms), ZERO)


class LinearProgram:
    """The points of `size` coordinates at which no form is positive.

    This is the simplex method with Bland's rule. Variable size + i is the slack of form i.
    """

    def __init__(self, forms: Sequence[Affine], size: int, budget: Budget | None = None) -> None:
        self._size, self._budget = size, budget or Budget()
        self._slacks = {size + i: -form for i, form in enumerate(forms)}
        self._point = [Affine.variable(i) for i in range(size)]
        for i in range(size):
            if rows := [j for j, row in self._slacks.items() if coefficient(row, i)]:
                self._pivot(i, min(rows, key=lambda j: len(self._slacks[j].terms)))
        self.feasible = self._find_point()

    def maximiser(self, objective: Affine) -> Point | None:
        """Return a point at which a form is greatest, or None if it has no bound there."""
        while True:
            gains = objective.substitute(self._point).terms
            entering = next((i for i, gain in gains if gain > 0 or i < self._size), None)
            if entering is None:
                return tuple(x.constant for x in self._point)
            limits = [
                (row.constant / -weight, j)
                for j, row in self._slacks.items()
                if (weight := coefficient(row, entering)) < 0
            ]
            if not limits:
                return None
            self._pivot(entering, min(limits)[1])

    def _find_point(self) -> bool:
        while broken := [j for j, row in self._slacks.items() if row.constant < 0]:
            entering = next((i for i, w in self._slacks[min(broken)].terms if w > 0), None)
            if entering is None:
                return False
            self._pivot(entering, min(broken))
        return True

    def _pivot(self, entering: int, leaving: int) -> None:
        self._budget.check()
        zero = self._slacks.pop(leaving) - Affine.variable(leaving)
        value = Affine.variable(entering) - zero / coefficient(zero, entering)
        self._slacks = {j: replaced(row, entering, value) for j, row in self._slacks.items()}
        self._point = [replaced(x, entering, value) for x in self._point]
        if entering >= self._size:
            self._slacks[entering] = value
