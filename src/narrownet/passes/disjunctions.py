"""Keeps a query's `or`s from multiplying out, by handing them to the network.

With "true" meaning a value of at most 0, an `or` is the minimum of its parts and an `and` their
maximum. Both are made of ReLUs, so bounds dismiss or split an `or` only where the search needs it.
"""

from dataclasses import replace

from narrownet.model.activation import GATE, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE
from narrownet.model.query import (
    And,
    Constraint,
    Formula,
    Or,
    Query,
    Term,
    conjuncts,
    constraints_of,
    expanded_size,
    stated_box,
)

# Engines do better on explicit branches while those are few.
FEW_BRANCHES = 1024
# Two lists, as of boxes and of targets, are best crossed for far longer.
FEW_PAIRS = 100_000


def fold_disjunctions(query: Query, keep_starts: bool = False) -> Query:
    """Return an equivalent query with few branches; the very same one if it has few already.

    With `keep_starts`, a constraint on X alone never becomes one on an output.
    """
    folder = _Folder(query, keep_starts)
    formula = folder.smaller(query.formula, boxed=False)
    if len(folder.terms) == len(query.terms):
        return query
    return replace(query, formula=formula, terms=tuple(folder.terms))


class _Folder:
    def __init__(self, query: Query, keep_starts: bool) -> None:
        self.query, self.keep_starts = query, keep_starts
        self.terms = list(query.terms)

    def smaller(self, formula: Formula, boxed: bool) -> Formula:
        """`boxed` says that the starts have a box without this formula."""
        if isinstance(formula, Constraint) or set(map(type, formula.parts)) <= {Constraint}:
            return formula
        if isinstance(formula, Or):
            return Or(tuple([self.smaller(part, boxed) for part in formula.parts]))
        parts = conjuncts(formula)
        plain = tuple(part for part in parts if isinstance(part, Constraint))
        boxed = boxed or stated_box(plain, self.query.inputs) is not None
        choices = [self.smaller(part, boxed) for part in parts if isinstance(part, Or)]
        count = expanded_size(And(tuple(choices)))[0] if len(choices) > 1 else 1
        if count <= (FEW_BRANCHES if len(choices) > 2 else FEW_PAIRS):
            return And((*plain, *choices))
        # Those on the starts come first, since a start outside its set is no use to a search.
        ranked = sorted(
            ((self.on_starts(part), expanded_size(part)[0], part) for part in choices),
            key=lambda entry: entry[:2],
            reverse=True,
        )
        kept: list[Formula] = []
        count = 1
        for on_starts, size, part in ranked:
            needed = on_starts and (self.keep_starts or not boxed)
            if needed or not kept or (on_starts and count * size <= FEW_BRANCHES):
                kept.append(part)
                count *= size
            else:
                strict = all(constraint.strict for constraint in constraints_of(part))
                kept.append(Constraint(self.value(part, strict), strict))
        return And((*plain, *kept))

    def on_starts(self, formula: Formula) -> bool:
        forms = (constraint.form for constraint in constraints_of(formula))
        return any(form.terms and form.terms[-1][0] < self.query.inputs for form in forms)

    def value(self, formula: Formula, strict: bool) -> Affine:
        """Return a form that is at most 0, or below 0 if `strict`, just where the formula holds."""
        if isinstance(formula, Constraint):
            if formula.strict == strict:
                return formula.form
            # Adding a step at 0 turns "below 0" into "at most 0".
            return formula.form + self.term(GATE, formula.form, Affine((), ONE))
        sign = 1 if isinstance(formula, And) else -1
        values = [self.value(part, strict) for part in formula.parts] or [Affine((), -sign * ONE)]
        while len(values) > 1:
            pairs = zip(values[::2], values[1::2], strict=False)
            odd = values[-1:] if len(values) % 2 else []
            values = [a + self.term(RELU, (b - a) * sign) * sign for a, b in pairs] + odd
        return values[0]

    def term(self, activation: Activation, *arguments: Affine) -> Affine:
        self.terms.append(Term(activation, arguments))
        return Affine.variable(self.query.inputs + self.query.outputs + len(self.terms) - 1)
