"""What stands behind an `unsat` of clause learning, as plain values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from narrownet.model.numbers import Interval, Rational
from narrownet.model.query import Constraint
from narrownet.verifier.curves import Curve

# Literals are numbered from 1, and negated by their sign.
Conjunction: TypeAlias = tuple[int, ...]


class Threshold(NamedTuple):
    """The literal that says variable ≤ value."""

    variable: int
    value: Rational


class Guard(NamedTuple):
    """The literal that says that one of these conjunctions of earlier literals holds."""

    premises: tuple[Conjunction, ...]


Meaning: TypeAlias = Threshold | Guard


class Clause(NamedTuple):
    """Literals of which one holds in every solution, by a `rule` about a `variable`.

    `order`: its thresholds ascend. `guard`: a guard holds if a premise does. `exclusion`: two of
    its guards never hold together. `image`: were all the literals false, its parent's values would
    put it in no cell that they allow. `sum`: the same, for several parents. `farkas`: were all
    false, the constraints of `combination`, over the inputs, would hold; weighted, they add up to
    a falsehood.
    """

    literals: tuple[int, ...]
    rule: str
    variable: int | None
    combination: tuple[tuple[Rational, Constraint], ...] = ()


class Refutation(NamedTuple):
    """Why the starts of one case miss one target: a variable has no cell, or the clauses clash.

    Variable v is the sum of the curves `parents[v]`, and `constraints` are the case and the target
    over the variables. Literal i means `meanings[i − 1]`.
    """

    parents: Sequence[Mapping[int, Curve]]
    constraints: Sequence[Constraint]
    cells: Mapping[int, Sequence[Interval]]
    meanings: Sequence[Meaning] = ()
    clauses: Sequence[Clause] = ()
