"""Linear constraints, their Boolean combinations, and queries about a network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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

    def substitute(self, forms: Sequence[Affine] | Mapping[int, Affine]) -> Constraint:
        """Return this constraint with forms[i] in place of x[i]."""
        return Constraint(self.form.substitute(forms), self.strict)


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
Ends: TypeAlias = dict[int, Rational]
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


def stated_ends(constraints: Iterable[Constraint]) -> tuple[Ends, Ends]:
    """Return the lower and the upper ends that the one-variable constraints set, strict or not."""
    lows: Ends = {}
    highs: Ends = {}
    for form in (c.form for c in constraints if len(c.form.terms) == 1):
        ((index, weight),) = form.terms
        edge = -form.constant / weight
        ends, tighter = (highs, min) if weight > 0 else (lows, max)
        ends[index] = tighter(edge, ends.get(index, edge))
    return lows, highs


def stated_box(polytope: Polytope, size: int) -> Box | None:
    """Return the closed box of the one-variable constraints, or None if a side is missing."""
    lows, highs = stated_ends(polytope)
    if any(i not in lows or i not in highs for i in range(size)):
        return None
    return tuple((lows[i], highs[i]) for i in range(size))


def contradictory(polytope: Polytope) -> bool:
    """Whether the bounds on some one variable leave it no value."""
    lows, highs = stated_ends(polytope)
    for constraint in polytope:
        if len(constraint.form.terms) == 1:
            ((index, weight),) = constraint.form.terms
            easiest = (lows if weight > 0 else highs).get(index)
            if easiest is not None and not constraint.substitute(
                {index: Affine((), easiest)}
            ).holds(()):
                return True
    return False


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
