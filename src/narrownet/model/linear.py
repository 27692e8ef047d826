"""Exact linear programs on affine forms, for small systems."""

from collections.abc import Generator, Iterable, Mapping
from typing import TypeVar, cast

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, ZERO, Point, Rational
from narrownet.model.query import Constraint

# A row of a tableau has a weight for some variables, and these two terms that never change.
_CONSTANT, _EPSILON = -1, -2
_Row = dict[int, Rational]
_T = TypeVar("_T")
_WIDEST_EPSILON = Rational(1, 2**10)


class LinearProgram:
    """The points of `size` coordinates that meet some constraints.

    This is the simplex method with Bland's rule, on sparse rows. Variable size + i is the slack of
    constraint i, and a strict one must hold by an infinitesimal ε (Dutertre and de Moura, "A fast
    linear-arithmetic solver for DPLL(T)", 2006).
    """

    def __init__(self, constraints: Iterable[Constraint], size: int) -> None:
        self._size = size
        self._point: dict[int, _Row] = {}
        self._slacks: dict[int, _Row] = {}
        for j, c in enumerate(constraints, size):
            terms = *c.form.terms, (_CONSTANT, c.form.constant), (_EPSILON, ONE * c.strict)
            self._slacks[j] = {i: -weight for i, weight in terms if weight}

    def solving(self) -> Generator[None, None, dict[int, Rational] | None]:
        """Find a `point`, with pauses. If there is none, return why: see `refutation`."""
        slacks, size = self._slacks, self._size
        for i in range(size):
            if rows := [(len(row), j) for j, row in slacks.items() if i in row]:
                yield from self._pivot(i, min(rows)[1])
        while broken := [j for j, row in slacks.items() if _is_negative(row)]:
            row = slacks[leaving := min(broken)]
            rising = [j for j, weight in row.items() if j >= 0 and weight > 0]
            if not rising:
                return {leaving - size: ONE} | {j - size: -w for j, w in row.items() if j >= 0}
            yield from self._pivot(min(rising), leaving)
        return None

    def feasible(self, budget: Budget | None = None) -> bool:
        """Find a `point`, and return whether there is one."""
        return _finished(self.solving(), budget) is None

    @property
    def point(self) -> Point:
        """The point that was found."""
        tight = (row for row in self._slacks.values() if row.get(_EPSILON, ZERO) < 0)
        epsilon = min([_WIDEST_EPSILON, *(row[_CONSTANT] / -row[_EPSILON] for row in tight)])
        rows = (self._point.get(i, {}) for i in range(self._size))
        return tuple(row.get(_CONSTANT, ZERO) + row.get(_EPSILON, ZERO) * epsilon for row in rows)

    def maximiser(self, objective: Affine, budget: Budget | None = None) -> Point | None:
        """Return a point at which a form is greatest, or None if it has no bound.

        The constraints must be `feasible`, and none strict.
        """
        while True:
            gains: _Row = {}
            for i, weight in objective.terms:
                _add(gains, self._point.get(i, {i: ONE}), weight)
            rising = [i for i, gain in gains.items() if i >= 0 and (gain > 0 or i < self._size)]
            if not rising:
                return self.point
            entering = min(rising)
            limits = [
                (row.get(_CONSTANT, ZERO) / -row[entering], j)
                for j, row in self._slacks.items()
                if row.get(entering, ZERO) < 0
            ]
            if not limits:
                return None
            _finished(self._pivot(entering, min(limits)[1]), budget)

    def _pivot(self, entering: int, leaving: int) -> Generator[None, None, None]:
        zero = self._slacks.pop(leaving) | {leaving: -ONE}
        scale = -1 / zero.pop(entering)
        value = {i: weight * scale for i, weight in zero.items()}
        for row in (*self._slacks.values(), *self._point.values()):
            if entering in row:
                _add(row, value, row.pop(entering))
                yield
        (self._point if entering < self._size else self._slacks)[entering] = value


def refutation(constraints: Mapping[int, Constraint]) -> tuple[tuple[int, Rational], ...] | None:
    """Return positive multiples, by key, that add up to a falsehood; None if there is a point.

    The variables cancel, and leave a constant that is positive, or is 0 with a strict constraint
    among those used (Farkas, Motzkin).
    """
    size = max((c.form.terms[-1][0] + 1 for c in constraints.values() if c.form.terms), default=0)
    weights = _finished(LinearProgram(constraints.values(), size).solving(), None)
    if weights is None:
        return None
    return tuple((key, weights[j]) for j, key in enumerate(constraints) if j in weights)


def _is_negative(row: _Row) -> bool:
    return bool(row.get(_CONSTANT, row.get(_EPSILON, ZERO)) < 0)


def _add(row: _Row, other: _Row, factor: Rational) -> None:
    for i, weight in other.items():
        if total := row.pop(i, ZERO) + factor * weight:
            row[i] = total


def _finished(steps: Generator[None, None, _T], budget: Budget | None) -> _T:
    try:
        while True:
            next(steps)
            if budget:
                budget.check()
    except StopIteration as end:
        return cast(_T, end.value)
