"""Reads the terms of a proof, and the one kind of argument that it makes about them."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.numbers import Rational, rational
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError
from narrownet.model.query import Constraint

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Reads the next section, which must be about this case of this problem.
Section: TypeAlias = Callable[[Problem, Case], None]
# A number may be this much longer than its text, so a short record cannot fill the memory.
_FLOAT_BITS = 1_100
# A record that repeats a long number, or a long form, would fill the memory with products. It may
# ask for so many bits of them, where a term takes the second number beside its digits.
MAX_PRODUCT_BITS, _TERM_BITS = 2**32, 2**9
_TOO_LONG = "a record asks for too many long products"


def require(condition: bool, otherwise: str) -> None:
    """Reject the proof unless `condition` holds."""
    if not condition:
        raise ProofError(otherwise)


def index(written: Any, size: int) -> int:
    """Return a whole number from 0 up to, not including, `size`."""
    require(type(written) is int and 0 <= written < size, "a number is out of range")
    return int(written)


def number(written: Any) -> Rational:
    """Return an exact number."""
    require(isinstance(written, str), "an exact number is not written as a string")
    value = rational(written)
    require(bits(value) <= 8 * len(written) + _FLOAT_BITS, "a number's exponent is too large")
    return value


def bits(value: Rational) -> int:
    """Return the length of a number."""
    return value.numerator.bit_length() + value.denominator.bit_length()


def unpacked(written: Any, kind: str = "f8", *shape: int) -> "NDArray[Any]":
    """Return a read-only array, of the shape if one is given. It has no NaN, but may have ±∞."""
    import numpy as np

    array = np.frombuffer(base64.b64decode(written, validate=True), f"<{kind}")
    require(kind[0] != "f" or not np.isnan(array).any(), "an array holds a NaN")
    return array.reshape(shape) if shape else array


def constraint(written: Any, size: int) -> Constraint:
    """Return a constraint on `size` variables."""
    relation, constant, terms = written
    require(relation in ("<", "<="), "a constraint has an unknown relation")
    form = Affine.of(((index(i, size), number(weight)) for i, weight in terms), number(constant))
    return Constraint(form, relation == "<")


def require_room(forms: Iterable[Affine], values: Sequence[Affine]) -> None:
    """Require that there is room for the forms with values[i] in place of x[i]."""
    sizes = [bits(v.constant) + sum(bits(w) + _TERM_BITS for _, w in v.terms) for v in values]
    terms = (term for form in forms for term in form.terms)
    products = sum(sizes[i] + bits(weight) * len(values[i].terms) for i, weight in terms)
    require(products <= MAX_PRODUCT_BITS, _TOO_LONG)


def refute(facts: Facts, multipliers: Any) -> None:
    """Require that positive multiples of some facts add up to one that is evidently false."""
    total, strict, products = Affine(), False, 0
    for written, weight in multipliers:
        fact, multiplier = facts.constraints[index(written, len(facts.constraints))], number(weight)
        require(multiplier > 0, "a multiplier is not positive")
        products += bits(multiplier) * len(fact.form.terms)
        require(products <= MAX_PRODUCT_BITS, _TOO_LONG)
        total, strict = total + fact.form * multiplier, strict or fact.strict
    require(facts.evident(Constraint(total, strict).negated()), "the multipliers refute nothing")
