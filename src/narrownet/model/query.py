"""Linear constraints, their Boolean combinations, and queries about a network."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias, cast

from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, ZERO, Box, Number, Rational, rational

MAX_BRANCHES = 100_000
MAX_EXPANDED_CONSTRAINTS = 5_000_000

_MINUS_ONE = -ONE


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

    def substitute(self, forms: Sequence[Affine]) -> And:
        """Return this formula with forms[i] in place of x[i]."""
        return And(tuple(part.substitute(forms) for part in self.parts))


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

    def substitute(self, forms: Sequence[Affine]) -> Or:
        """Return this formula with forms[i] in place of x[i]."""
        return Or(tuple(part.substitute(forms) for part in self.parts))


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
    for constraint in constraints:
        form = constraint.form
        if len(form.terms) == 1:
            ((index, weight),) = form.terms
            if weight > ZERO:
                edge = -form.constant if weight == ONE else -form.constant / weight
                if index not in highs or edge < highs[index]:
                    highs[index] = edge
            else:
                edge = form.constant if weight == _MINUS_ONE else -form.constant / weight
                if index not in lows or edge > lows[index]:
                    lows[index] = edge
    return lows, highs


def stated_box(polytope: Polytope, size: int) -> Box | None:
    """Return the closed box of the one-variable constraints, or None if a side is missing."""
    lows, highs = stated_ends(polytope)
    try:
        return tuple([(lows[i], highs[i]) for i in range(size)])
    except KeyError:
        return None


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


def conjuncts(formula: Formula) -> list[Formula]:
    """Return the parts that must all hold, none of them an `and`."""
    if isinstance(formula, And):
        return [conjunct for part in formula.parts for conjunct in conjuncts(part)]
    return [formula]


def constraints_of(formula: Formula) -> Iterator[Constraint]:
    """Yield every constraint in a formula."""
    if isinstance(formula, Constraint):
        yield formula
    else:
        for part in formula.parts:
            yield from constraints_of(part)


def branches(formula: Formula) -> list[Polytope]:
    """Return the formula as an `or` of `and`s."""
    if not expands(formula):
        raise InputError(
            f"the formula expands past {MAX_BRANCHES:,} branches or "
            f"{MAX_EXPANDED_CONSTRAINTS:,} constraints; split it into several queries"
        )
    return _expand(formula)


def expands(formula: Formula) -> bool:
    """Whether `branches` is within its limits. Branches that are written out do not count."""
    count, constraints = expanded_size(formula)
    listed = [len(part.parts) for part in conjuncts(formula) if isinstance(part, Or)]
    return count <= max([MAX_BRANCHES, *listed]) and constraints <= MAX_EXPANDED_CONSTRAINTS


def expanded_size(formula: Formula) -> tuple[int, int]:
    """Return upper bounds on the branches and constraints at any stage of the expansion."""
    if isinstance(formula, Constraint):
        return 1, 1
    sizes = [expanded_size(part) for part in formula.parts if type(part) is not Constraint]
    plain = len(formula.parts) - len(sizes)
    if isinstance(formula, Or):
        return max(1, plain + sum(n for n, _ in sizes)), plain + sum(c for _, c in sizes)
    count, constraints = 1, plain
    for n, c in sizes:
        count, constraints = count * n, constraints * n + c * count
        if constraints > MAX_EXPANDED_CONSTRAINTS or count > MAX_EXPANDED_CONSTRAINTS:
            break
    return count, constraints


def _expand(formula: Formula) -> list[Polytope]:
    if isinstance(formula, Constraint):
        return [(formula,)]
    if isinstance(formula, Or):
        return [branch for part in formula.parts for branch in _expand(part)]
    if set(map(type, formula.parts)) == {Constraint}:
        return [cast(Polytope, formula.parts)]
    options = [_expand(part) for part in formula.parts]
    result = [tuple(c for option in options if len(option) == 1 for c in option[0])]
    for option in options:
        if len(option) != 1:
            result = [before + branch for before in result for branch in option]
    return result


class Term(NamedTuple):
    """An operator on affine forms of a query's variables, earlier terms included."""

    activation: Activation
    arguments: tuple[Affine, ...]


@dataclass(frozen=True)
class Query:
    """Unwanted behaviour: a formula over the start X and the state reached Y.

    Variable i is X_i for i < inputs; variable inputs + j is Y_j. The non-linear `terms` follow.
    """

    inputs: int
    outputs: int
    formula: Formula
    terms: tuple[Term, ...] = field(default=(), kw_only=True)
    # The formula with each float read as the short decimal that it prints as, if that differs.
    _as_printed: Formula | None = field(default=None, kw_only=True, compare=False, repr=False)

    @staticmethod
    def boxes(init: Sequence[Range], target: Sequence[Range]) -> Query:
        """Return the query "X is in `init` and Y is in `target`"; None leaves a side open."""
        ranges = [(low, high) for low, high in (*init, *target)]
        formula = And(box_constraints(ranges))
        printed = [(_printed(low), _printed(high)) for low, high in ranges]
        differs = any(a is not b for a, b in zip(chain(*ranges), chain(*printed), strict=True))
        other = And(box_constraints(printed)) if differs else None
        return Query(len(init), len(target), formula, _as_printed=other)

    def holds(self, start: Sequence[Rational], reached: Sequence[Rational]) -> bool:
        """Whether this pair is a counterexample."""
        point = [*start, *reached]
        for term in self.terms:
            point.append(term.activation(*(form(point) for form in term.arguments)))
        return self.formula.holds(point)

    def substitute(self, inputs: int, outputs: int, forms: Sequence[Affine]) -> Query:
        """Return the query about other variables, with forms[i] in place of variable i."""
        forms = [*forms, *(Affine.variable(inputs + outputs + k) for k in range(len(self.terms)))]
        terms = tuple(
            Term(term.activation, tuple(form.substitute(forms) for form in term.arguments))
            for term in self.terms
        )
        return Query(inputs, outputs, self.formula.substitute(forms), terms=terms)


def _printed(end: Number | None) -> Number | None:
    """Return a float as the decimal that was probably typed for it."""
    if not isinstance(end, float) or float(text := f"{end:.12g}") != end:
        return end
    return end if rational(text) == rational(end) else text
