"""The meaning of VNN-LIB's operators, on affine forms and on formulas."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from narrownet.formats.numerals import LONG_BITS, Numerals, bits
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, ZERO
from narrownet.model.query import And, Constraint, Formula, Or

# Levels of `and`, `or` and `not`; an `and` directly within an `and` adds none, and so for `or`.
MAX_ALTERNATIONS = 100
MAX_PRODUCT_BITS = 2**20

_CONNECTIVES = ("and", "or", "not", "=>")
_COMPARISONS = ("<=", "<", ">=", ">", "=", "==", "!=", "distinct")
OPERATORS = (*_CONNECTIVES, *_COMPARISONS, "+", "-", "*", "/")


@dataclass(frozen=True, slots=True)
class Boolean:
    """A formula, and how many levels of connectives it has."""

    formula: Formula
    depth: int = 0


Term: TypeAlias = Affine | Boolean


def combine(operator: str, arguments: Sequence[Term], numerals: Numerals) -> Term:
    """Return the value of `(operator arguments...)`."""
    if operator in _CONNECTIVES:
        formulas = [term for term in arguments if isinstance(term, Boolean)]
        if len(formulas) != len(arguments):
            raise InputError("a number stands where a comparison must, such as (<= X_0 1.0)")
        return _connect(operator, formulas)
    forms = [term for term in arguments if isinstance(term, Affine)]
    if len(forms) != len(arguments):
        raise InputError(f"`{operator}` takes numbers, not formulas; check the parentheses")
    if len(forms) < (1 if operator in "+-*" else 2):
        raise InputError(f"`{operator}` lacks an argument")
    if operator in _COMPARISONS:
        return _compare(operator, forms)
    if operator in "*/":
        return _product(operator, forms, numerals)
    if operator == "-":
        forms = [-forms[0]] if len(forms) == 1 else [forms[0], *(-form for form in forms[1:])]
    terms = (term for form in forms for term in form.terms)
    return Affine.of(terms, sum((form.constant for form in forms), ZERO))


def _connect(operator: str, parts: Sequence[Boolean]) -> Boolean:
    if operator in ("not", "=>"):
        if len(parts) != (1 if operator == "not" else 2):
            raise InputError("`not` takes one formula, and `=>` two")
        denied = Boolean(parts[0].formula.negated(), _allowed(parts[0].depth + 1))
        return _connect("or", [denied, *parts[1:]])
    if len(parts) == 1:
        return parts[0]
    if not parts:
        raise InputError(f"`{operator}` is empty; give it a formula")
    kind = And if operator == "and" else Or
    flat: list[Formula] = []
    depth = 0
    for part in parts:
        same = isinstance(part.formula, kind)
        flat += part.formula.parts if isinstance(part.formula, kind) else [part.formula]
        depth = max(depth, part.depth + (not same))
    return Boolean(kind(tuple(flat)), _allowed(depth))


def _allowed(depth: int) -> int:
    if depth > MAX_ALTERNATIONS:
        raise InputError(f"`and`, `or` and `not` alternate more than {MAX_ALTERNATIONS} times")
    return depth


def inequality(operator: str, left: Affine, right: Affine) -> Boolean:
    """Return `(operator left right)`, for one of <=, <, >= and >."""
    lesser, greater = (left, right) if "<" in operator else (right, left)
    if lesser.terms and greater.terms:
        form = lesser - greater
    else:
        # A bound, as nearly all are: there are no terms to merge.
        terms = lesser.terms or tuple([(i, -a) for i, a in greater.terms])
        form = Affine(terms, lesser.constant - greater.constant)
    return Boolean(Constraint(form, "=" not in operator))


def _compare(operator: str, forms: Sequence[Affine]) -> Boolean:
    if operator in ("!=", "distinct"):
        if len(forms) != 2:
            raise InputError(f"`{operator}` takes two terms")
        return _connect("not", [_compare("=", forms)])
    signs = ("<=", ">=") if operator in ("=", "==") else (operator,)
    pairs = itertools.pairwise(forms)
    return _connect("and", [inequality(sign, *pair) for pair in pairs for sign in signs])


def _product(operator: str, forms: Sequence[Affine], numerals: Numerals) -> Affine:
    variable = [form for form in forms if form.terms]
    if len(variable) > 1 or (operator == "/" and variable and not forms[0].terms):
        raise InputError("the term is not linear; multiply and divide by constants only")
    size = sum(max(map(bits, (form.constant, *(a for _, a in form.terms)))) for form in forms)
    if size > MAX_PRODUCT_BITS:
        raise InputError(f"a product has more than {MAX_PRODUCT_BITS:,} bits")
    if size > LONG_BITS:
        numerals.expand(size * len(variable[0].terms) if variable else size)
    factor = ONE
    for i, form in enumerate(forms):
        if form.terms:
            continue
        if operator == "/" and i and not form.constant:
            raise InputError("the term divides by zero")
        factor = factor / form.constant if operator == "/" and i else factor * form.constant
    return variable[0] * factor if variable else Affine((), factor)
