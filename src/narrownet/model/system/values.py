"""What an expression stands for, and the functions that it may call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from narrownet.model.activation import DEFAULT_PARAMETERS, RELU, TRANSCENDENTAL, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Rational, rational
from narrownet.model.query import And, Constraint, Formula, Or
from narrownet.model.system.circuit import (
    HALF,
    Circuit,
    Terms,
    at_most_zero,
    constant,
    direction,
    join,
    total,
    tournament,
)
from narrownet.model.system.partial import Guarded


@dataclass(frozen=True)
class Choice:
    """The network of `options` at position `index`."""

    index: Affine
    options: tuple[Value, ...]


Value: TypeAlias = "Affine | Formula | Network | Choice | tuple[Value, ...]"

MAX_POWER = 1_000
MAX_RANK = 2

PI = rational(repr(math.pi))
_ALIASES = {
    "atan": "arctan", "silu": "swish", "clamp": "clip", "minimum": "min", "maximum": "max",
    "ln": "log", "arctan2": "atan2",
}  # fmt: skip
_ACTIVATIONS = ("relu", "leaky_relu", *TRANSCENDENTAL, "erf", "floor", "round")
_REDUCTIONS = ("min", "max", "argmax", "argmin", "sum", "any", "all", "norm", "softmax")
_ARITIES = {"pow": 2, "dot": 2, "atan2": 2, "grad": 2, "clip": 3} | dict.fromkeys(
    ("abs", "sign", "square", "sqrt", "log", "tan", "ceil"), 1
)
FUNCTIONS = (*_ACTIVATIONS, *_REDUCTIONS, *_ARITIES, *_ALIASES)


class Algebra:
    """Operations on numbers, conditions and vectors. A single value goes with every entry.

    With `plain` set, a comparison of an argmax becomes comparisons of its scores, as targets need.
    """

    def __init__(self, circuit: Circuit, allowance: int) -> None:
        self.circuit, self.allowance = circuit, allowance
        self.partial = Guarded(circuit)
        self.plain = False
        self.operations = 0
        self._scores: dict[Terms, tuple[Affine, Sequence[Affine]]] = {}

    def spend(self, operations: int) -> None:
        """Count work, so that a short file cannot ask for an endless lowering."""
        self.operations += operations
        if self.operations > self.allowance:
            raise InputError(
                f"the expressions take over {self.allowance:,} operations; name long sums in "
                "[define], or move large matrices into a network"
            )

    def number(self, value: Value) -> Affine:
        """Return a value as one number; a condition counts as 0 or 1."""
        value = _single(value)
        if isinstance(value, tuple):
            raise InputError(f"{len(value)} values stand where one is needed; pick one, as in [0]")
        if isinstance(value, Network | Choice):
            raise InputError("a network stands where a number is needed; call it, as in net(x)")
        form = value if isinstance(value, Affine) else self.circuit.indicator(value)
        self.spend(4 + len(form.terms))
        return form

    def condition(self, value: Value) -> Formula:
        """Return a value as a condition; a mode holds where it is not 0."""
        value = _single(value)
        if isinstance(value, Constraint | And | Or):
            return value
        if isinstance(value, tuple):
            raise InputError(f"{len(value)} values stand for one condition; use any() or all()")
        if self.circuit.levels(form := self.number(value)) is None:
            raise InputError("a number stands where a condition is needed; compare it, as in x > 0")
        return self.compare("!=", form, Affine())

    def fixed(self, value: Value, what: str) -> Rational:
        """Return a value that must be a constant."""
        form = self.number(value)
        if form.terms:
            raise InputError(f"{what} must be a rational constant")
        return form.constant

    def whole(self, value: Value, what: str) -> int:
        """Return a value that must be a constant integer."""
        number = self.fixed(value, what)
        if number.denominator != 1:
            raise InputError(f"{what} must be a whole number")
        return int(number)

    def leaves(self, value: Value) -> Iterator[Value]:
        """Yield the entries of a value, row by row."""
        self.spend(1)
        if isinstance(value, tuple):
            for entry in value:
                yield from self.leaves(entry)
        else:
            yield value

    def numbers(self, value: Value) -> list[Affine]:
        """Return the entries of a value as numbers."""
        return [self.number(leaf) for leaf in self.leaves(value)]

    def each(self, function: Callable[..., Value], *values: Value) -> Value:
        """Apply a function of numbers entry by entry."""
        lengths = {len(value) for value in values if isinstance(value, tuple)}
        if not lengths:
            return function(*map(self.number, values))
        if len(lengths - {1}) > 1:
            sizes = " and ".join(map(str, sorted(lengths - {1})))
            raise InputError(f"vectors of {sizes} values do not go together; index or slice one")
        return tuple(
            self.each(function, *(v[i % len(v)] if isinstance(v, tuple) else v for v in values))
            for i in range(max(lengths))
        )

    def compare(self, sign: str, a: Affine, b: Affine) -> Formula:
        """Return the comparison of two numbers."""
        if sign == "!=":
            return self.compare("==", a, b).negated()
        form = b - a if sign in (">", ">=") else a - b
        if self.plain and form.terms and direction(form)[0] in self._scores:
            return self._compare_argmax(sign, form)
        if sign == "==":
            return join(And, (self.circuit.compare(side, False) for side in (form, -form)))
        return self.circuit.compare(form, sign in ("<", ">"))

    def _compare_argmax(self, sign: str, form: Affine) -> Formula:
        terms, scale = direction(form)
        position, scores = self._scores[terms]
        cases = []
        for k, best in enumerate(scores):
            value = form.constant + scale * (k - position.constant) / position.terms[0][1]
            if (value == 0 and sign not in ("<", ">")) or (value < 0 and sign != "=="):
                self.spend(len(scores) * (4 + len(best.terms)))
                cases.append(
                    join(And, (at_most_zero(s - best, j < k) for j, s in enumerate(scores)))
                )
        return join(Or, cases)

    def power(self, base: Value, exponent: Value) -> Value:
        """Return a power, entry by entry."""

        def raised(x: Affine, p: Affine) -> Affine:
            if not p.terms and abs(p.constant) > MAX_POWER:
                raise InputError(f"an exponent is beyond ±{MAX_POWER:,}; use a smaller one")
            self.spend(20 * min(p.constant.numerator.bit_length(), 10))
            return self.partial.power(x, p)

        return self.each(raised, base, exponent)

    def matmul(self, a: Value, b: Value) -> Value:
        """Return the product of matrices or vectors, as numpy's @ does."""
        if not isinstance(a, tuple) or not isinstance(b, tuple):
            raise InputError("@ and dot take vectors or matrices; use * for a number")
        if isinstance(a[0], tuple):
            return tuple(self.matmul(row, b) for row in a)
        if len(a) != len(b):
            raise InputError(f"a row of {len(a)} values cannot multiply {len(b)}; check the sizes")
        terms = [self.each(self.circuit.multiply, x, y) for x, y in zip(a, b, strict=True)]
        return self.each(lambda *forms: total(forms), *terms)

    def call(self, name: str, values: Sequence[Value]) -> Value:
        """Return the value of a function of `FUNCTIONS`."""
        key = _ALIASES.get(name, name)
        if key in _REDUCTIONS:
            return self._reduce(key, values)
        arity = _ARITIES.get(key, 1)
        if key in DEFAULT_PARAMETERS and len(values) == 2:
            activation = Activation.named(key, self.fixed(values[1], f"the parameter of {name}"))
            return self.each(lambda x: self.circuit.neuron(activation, x), values[0])
        require_arity(name, arity, len(values))
        match key:
            case "abs":
                return self.each(lambda x: self.circuit.neuron(RELU, x) * 2 - x, *values)
            case "sign":
                return self.each(self._sign, *values)
            case "square":
                return self.power(values[0], constant(2))
            case "pow":
                return self.power(*values)
            case "dot":
                return self.matmul(*values)
            case "clip":
                return self.each(self.circuit.clip, *values)
            case "sqrt":
                return self.power(values[0], constant(HALF))
            case "log" | "tan" | "atan2":
                return self.each(getattr(self.partial, key), *values)
            case "ceil":
                return self.each(lambda x: -self.circuit.neuron(Activation("floor"), -x), *values)
        activation = Activation.named(key, known=_ACTIVATIONS)
        return self.each(lambda x: self.circuit.neuron(activation, x), *values)

    def _sign(self, x: Affine) -> Affine:
        above, below = (self.circuit.indicator(self.circuit.compare(y, False)) for y in (-x, x))
        return above - below

    def _share(self, score: Affine, scores: Sequence[Affine]) -> Affine:
        """Return one entry of a softmax, over a divisor that is plainly at least 1."""
        gaps = [other - score for other in scores]
        exp = Activation("exp")
        terms = (self.circuit.neuron(exp, g) if g != Affine() else constant(1) for g in gaps)
        return Guarded(self.circuit, place=self.partial.place).divide(constant(1), total(terms))

    def _reduce(self, name: str, values: Sequence[Value]) -> Value:
        if not values or (len(values) == 1 and not isinstance(values[0], tuple)):
            raise InputError(f"{name} takes a vector, or 2 or more arguments")
        if name in ("any", "all"):
            conditions = map(self.condition, self.leaves(tuple(values)))
            return join(Or if name == "any" else And, conditions)
        if name in ("min", "max"):
            better = self.circuit.minimum if name == "min" else self.circuit.maximum
            entries = self.numbers(values[0]) if len(values) == 1 else values
            self.spend(10 * len(entries))
            return self.each(lambda *forms: tournament(better, forms), *entries)
        forms = self.numbers(tuple(values))
        if name == "sum":
            return total(forms)
        if name == "norm":
            self.spend(20 * len(forms))
            if len(forms) == 1:
                return self.call("abs", forms)
            squares = total(self.circuit.multiply(form, form) for form in forms)
            return Guarded(self.circuit, place=self.partial.place).power(squares, constant(HALF))
        if name == "softmax":
            self.spend(20 * len(forms) ** 2)
            return tuple(self._share(form, forms) for form in forms)
        self.spend(100 * len(forms))
        scores = forms if name == "argmax" else [-form for form in forms]
        position = self.circuit.argmax(scores)
        if position.terms:
            self._scores[direction(position)[0]] = position, scores
        return position


def require_arity(name: str, wanted: int, given: int) -> None:
    """Raise `InputError` unless a call has the right number of arguments."""
    if given != wanted:
        raise InputError(f"{name} takes {wanted} argument{'s' * (wanted != 1)}, not {given}")


def _single(value: Value) -> Value:
    while isinstance(value, tuple) and len(value) == 1:
        value = value[0]
    return value
