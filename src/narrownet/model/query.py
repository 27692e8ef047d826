"""Linear constraints, their Boolean combinations, and queries about a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import Box, Number, Rational, rational

MAX_BRANCHES = 100_000
MAX_EXPANDED_CONSTRAINTS = 5_000_000


@dataclass(frozen=True, slots=True)
class Constraint:
    """form ≤ 0, or form < 0 if strict."""

    form: Affine
    strict: bool = False

    def holds(self, point: Sequence[Rational]) -> bool:
        """Whether `point` satisfies it."""
        value = self.form(point)
        return value < 0 if self.strict else value <= 0

    def negated(self) -> Constraint:
        """Return the complement."""
        return Constraint(-self.form, not self.strict)


@dataclass(frozen=True, slots=True)
class And:
    """Every part holds; true when there are none."""

    parts: tuple[Formula, ...]

    def holds(self, point: Sequence[Rational]) -> bool:
        """Whether `point` satisfies it."""
        return all(part.holds(point) for part in self.parts)

    def negated(self) -> Or:
        """Return the complement."""
        return Or(tuple(part.negated() for part in self.parts))


@dataclass(frozen=True, slots=True)
class Or:
    """Some part holds; false when there are none."""

    parts: tuple[Formula, ...]

    def holds(self, point: Sequence[Rational]) -> bool:
        """Whether `point` satisfies it."""
        return any(part.holds(point) for part in self.parts)

    def negated(self) -> And:
        """Return the complement."""
        return And(tuple(part.negated() for part in self.parts))


Formula: TypeAlias = Constraint | And | Or
Polytope: TypeAlias = tuple[Constraint, ...]
Range: TypeAlias = tuple[Number | None, Number | None]


def box_constraints(box: Sequence[Range], offset: int = 0) -> Polytope:
    """Return low ≤ x[offset + i] ≤ high for each (low, high); None leaves that side open."""
    constraints = []
    for index, (low, high) in enumerate(box, offset):
        if low is not None:
            constraints.append(Constraint(rational(low) - Affine.variable(index)))
        if high is not None:
            constraints.append(Constraint(Affine.variable(index) - rational(high)))
    return tuple(constraints)


def stated_box(polytope: Polytope, size: int) -> Box | None:
    """Return the closed box of the one-variable constraints, or None if a side is missing."""
    lows: dict[int, Rational] = {}
    highs: dict[int, Rational] = {}
    for constraint in polytope:
        if len(constraint.form.terms) == 1:
            ((index, coefficient),) = constraint.form.terms
            edge = -constraint.form.constant / coefficient
            if coefficient > 0:
                highs[index] = min(edge, highs.get(index, edge))
            else:
                lows[index] = max(edge, lows.get(index, edge))
    if any(i not in lows or i not in highs for i in range(size)):
        return None
    return tuple((lows[i], highs[i]) for i in range(size))


def branches(formula: Formula) -> list[Polytope]:
    """Return the formula as an `or` of `and`s."""
    count, constraints = _expanded_size(formula)
    if count > MAX_BRANCHES or constraints > MAX_EXPANDED_CONSTRAINTS:
        raise InputError(
            f"the formula expands past {MAX_BRANCHES:,} branches or "
            f"{MAX_EXPANDED_CONSTRAINTS:,} constraints; split it into several queries"
        )
    return _expand(formula)


def _expanded_size(formula: Formula) -> tuple[int, int]:
    """Return upper bounds on the branches and constraints at any stage of the expansion."""
    if isinstance(formula, Constraint):
        return 1, 1
    sizes = [_expanded_size(part) for part in formula.parts]
    if isinstance(formula, Or):
        return max(1, sum(n for n, _ in sizes)), sum(c for _, c in sizes)
    count, constraints = 1, 0
    for n, c in sizes:
        count, constraints = count * n, constraints * n + c * count
        if count > MAX_BRANCHES:
            break
    return count, constraints


def _expand(formula: Formula) -> list[Polytope]:
    if isinstance(formula, Constraint):
        return [(formula,)]
    options = [_expand(part) for part in formula.parts]
    if isinstance(formula, Or):
        return [branch for option in options for branch in option]
    result = [tuple(c for option in options if len(option) == 1 for c in option[0])]
    for option in options:
        if len(option) != 1:
            result = [before + branch for before in result for branch in option]
    return result


@dataclass(frozen=True)
class Query:
    """Unwanted behaviour: a formula over the start X and the state reached Y.

    Variable i is X_i for i < inputs; variable inputs + j is Y_j.
    """

    inputs: int
    outputs: int
    formula: Formula

    @staticmethod
    def boxes(init: Sequence[Range], target: Sequence[Range]) -> Query:
        """Return the query "X is in `init` and Y is in `target`"; None leaves a side open."""
        constraints = box_constraints(init) + box_constraints(target, len(init))
        return Query(len(init), len(target), And(constraints))

    def holds(self, start: Sequence[Rational], reached: Sequence[Rational]) -> bool:
        """Whether this pair is a counterexample."""
        return self.formula.holds((*start, *reached))
