"""The meaning of VNN-LIB's operators, on affine forms and on formulas."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from narrownet.formats.numerals import LONG_BITS, Numerals, bits
from narrownet.model.activation import PRODUCT, SQUARE
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, ZERO
from narrownet.model.query import And, Constraint, Formula, Or, Term

# Levels of `and`, `or` and `not`; an `and` directly within an `and` adds none, and so for `or`.
MAX_ALTERNATIONS = 100
MAX_PRODUCT_BITS = 2**20
MAX_PRODUCTS = 10_000

_CONNECTIVES = ("and", "or", "not", "=>")
_COMPARISONS = ("<=", "<", ">=", ">", "=", "==", "!=", "distinct")
OPERATORS = (*_CONNECTIVES, *_COMPARISONS, "+", "-", "*", "/")


@dataclass(frozen=True, slots=True)
class Boolean:
    """A formula, and how many levels of connectives it has."""

    formula: Formula
    depth: int = 0

    @staticmethod
    def required(value: "Value") -> "Boolean":
        """Return a value that must be a formula."""
        if not isinstance(value, Boolean):
            raise InputError("a number stands where a comparison must, such as (<= X_0 1.0)")
        return value


Value: TypeAlias = Affine | Boolean


class Arithmetic:
    """Works out one file's terms. Each product of variables becomes a further variable.

    `declared` gives the count of the file's own variables.
    """

    def __init__(self, declared: Callable[[], int]) -> None:
        self.declared = declared
        self.numerals = Numerals()
        self.products: dict[Term, int] = {}

    def combine(self, operator: str, arguments: Sequence[Value]) -> Value:
        """Return the value of `(operator arguments...)`."""
        if operator in _CONNECTIVES:
            return _connect(operator, list(map(Boolean.required, arguments)))
        forms = [value for value in arguments if isinstance(value, Affine)]
        if len(forms) != len(arguments):
            raise InputError(f"`{operator}` takes numbers, not formulas; check the parentheses")
        if len(forms) < (1 if operator in "+-*" else 2):
            raise InputError(f"`{operator}` lacks an argument")
        if operator in _COMPARISONS:
            return _compare(operator, forms)
        if operator in "*/":
            return self._product(operator, forms)
        if operator == "-":
            forms = [-forms[0]] if len(forms) == 1 else [forms[0], *(-form for form in forms[1:])]
        terms = (term for form in forms for term in form.terms)
        return Affine.of(terms, sum((form.constant for form in forms), ZERO))

    def _product(self, operator: str, forms: Sequence[Affine]) -> Affine:
        variable = [form for form in forms if form.terms]
        if operator == "/" and any(form.terms for form in forms[1:]):
            raise InputError("the term is not linear in its divisor; multiply through instead")
        size = sum(max(map(bits, (form.constant, *(a for _, a in form.terms)))) for form in forms)
        if size > MAX_PRODUCT_BITS:
            raise InputError(f"a product has more than {MAX_PRODUCT_BITS:,} bits")
        if size > LONG_BITS:
            self.numerals.expand(size * len(variable[0].terms) if variable else size)
        factor = ONE
        for i, form in enumerate(forms):
            if form.terms:
                continue
            if operator == "/" and i and not form.constant:
                raise InputError("the term divides by zero")
            factor = factor / form.constant if operator == "/" and i else factor * form.constant
        if not variable:
            return Affine((), factor)
        powers = (self._power(form, count) for form, count in Counter(variable).items())
        return functools.reduce(self._multiply, powers) * factor

    def _power(self, form: Affine, exponent: int) -> Affine:
        """Squares have tighter bounds than products."""
        if exponent == 1:
            return form
        half = self._power(form, exponent // 2)
        square = self._multiply(half, half)
        return self._multiply(square, form) if exponent % 2 else square

    def _multiply(self, a: Affine, b: Affine) -> Affine:
        term = Term(SQUARE, (a,)) if a == b else Term(PRODUCT, (a, b))
        index = self.products.setdefault(term, len(self.products))
        if index == MAX_PRODUCTS:
            raise InputError(f"there are more than {MAX_PRODUCTS:,} products of variables")
        return Affine.variable(self.declared() + index)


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


def inequality(operator: str, left: Affine, right: Affine) -> Constraint:
    """Return `(operator left right)`, for one of <=, <, >= and >."""
    lesser, greater = (left, right) if "<" in operator else (right, left)
    if lesser.terms and greater.terms:
        form = lesser - greater
    else:
        # A bound, as nearly all are: there are no terms to merge.
        terms = lesser.terms or tuple([(i, -a) for i, a in greater.terms])
        form = Affine(terms, lesser.constant - greater.constant)
    return Constraint(form, "=" not in operator)


def _compare(operator: str, forms: Sequence[Affine]) -> Boolean:
    if operator in ("!=", "distinct"):
        if len(forms) != 2:
            raise InputError(f"`{operator}` takes two terms")
        return _connect("not", [_compare("=", forms)])
    signs = ("<=", ">=") if operator in ("=", "==") else (operator,)
    pairs = itertools.pairwise(forms)
    return _connect("and", [Boolean(inequality(sign, *two)) for two in pairs for sign in signs])
