"""Arithmetic and logic on affine forms, built from few neurons whose bounds are tight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias, TypeVar

from narrownet.model.activation import GATE, IDENTITY, PRODUCT, RELU, SQUARE, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.query import And, Constraint, Formula, Or
from narrownet.model.scalar_graph import ScalarGraph

T = TypeVar("T")
Levels: TypeAlias = frozenset[Rational]
Terms: TypeAlias = tuple[tuple[int, Rational], ...]

MAX_LEVELS = 32
MAX_COEFFICIENT_BITS = 100_000
SHORT_BITS = 160

TRUE, FALSE = And(()), Or(())
HALF = Rational(1, 2)


def constant(value: Rational | int) -> Affine:
    """Return a form without variables."""
    return Affine((), Rational(value))


def direction(form: Affine) -> tuple[Terms, Rational]:
    """Return (t, k) with form = k·t + a constant, where the first coefficient of t is 1."""
    scale = form.terms[0][1]
    if scale == 1:
        return form.terms, scale
    return tuple((i, a / scale) for i, a in form.terms), scale


def bits(form: Affine) -> int:
    """Return the length of the longest numerator or denominator."""
    values = (form.constant, *(a for _, a in form.terms))
    return max(max(a.numerator.bit_length(), a.denominator.bit_length()) for a in values)


def join(kind: type[And] | type[Or], parts: Iterable[Formula]) -> Formula:
    """Return the `and` or `or` of `parts`, flat and without constants."""
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, Constraint):
            flat.append(part)
        elif isinstance(part, kind):
            flat += part.parts
        elif not part.parts:
            return part
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def at_most_zero(form: Affine, strict: bool = False) -> Formula:
    """Return form ≤ 0, or form < 0, decided at once if it has no variables."""
    constraint = Constraint(form, strict)
    return constraint if form.terms else TRUE if constraint.holds(()) else FALSE


class Circuit(ScalarGraph):
    """A graph that also knows which values are modes: those with finitely many levels.

    A mode is compared halfway between its levels, where rounding cannot matter, and a product with
    one is made of gates, so that it stays piecewise linear.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.neurons: dict[int, tuple[Activation, tuple[Affine, ...]]] = {}
        self._levels: dict[Terms, Levels] = {}
        self._lengths: set[int] = set()  # Hashing a long form is slow, so it is looked up seldom.
        self.counters: set[int] = set()  # Variables that take only whole values.

    def neuron(self, activation: Activation, *arguments: Affine) -> Affine:
        """Return activation(*arguments), and remember how it was made."""
        value = super().neuron(activation, *arguments)
        if value.terms:
            self.neurons[value.terms[0][0]] = activation, arguments
        return value

    def fresh(self, form: Affine) -> Affine:
        """Return a form as a variable that stands for nothing else, and remember the form."""
        value = super().fresh(form)
        self.neurons[value.terms[0][0]] = IDENTITY, (form,)
        return value

    def apply_where(
        self, condition: Formula, network: Network, arguments: Sequence[Affine]
    ) -> list[Affine]:
        """Return a piecewise-linear network's outputs where the condition holds, else zeros.

        Its biases are switched off with its arguments, so every neuron in it is then exactly 0.
        """
        on = self.indicator(condition)
        values = [self.keep(condition, form) for form in arguments]
        for layer in network.layers:
            switched = [
                Affine((*row.terms, (layer.inputs, row.constant)) if row.constant else row.terms)
                for row in layer.rows
            ]
            biasless = Layer(switched, layer.inputs + 1, layer.activation, layer.carry)
            values = self.apply(Network((biasless,)), [*values, on])
        return values

    def named(self, form: Affine) -> Affine:
        """Return a long form as one variable, so that later layers carry one value."""
        short = len(form.terms) < 2 and bits(form) <= SHORT_BITS
        if short or self.levels(form) is not None:
            return form
        return self.neuron(IDENTITY, form)

    def levels(self, form: Affine) -> Levels | None:
        """Return a finite set that holds every value of `form`, if one is known."""
        if len(form.terms) in self._lengths:
            terms, scale = direction(form)
            if terms in self._levels:
                return frozenset(scale * v + form.constant for v in self._levels[terms])
        sums = frozenset([form.constant])
        for i, a in form.terms:
            known = self._levels.get(((i, ONE),))
            if known is None or len(sums) > MAX_LEVELS:
                return None
            sums = frozenset(s + a * v for s in sums for v in known)
        return sums

    def few_levels(self, form: Affine) -> Levels | None:
        """Return the levels of a mode, if there are few enough to have a gate for each."""
        levels = self.levels(form)
        return levels if levels is not None and len(levels) <= MAX_LEVELS else None

    def note(self, form: Affine, levels: Iterable[Rational]) -> Affine:
        """Record that `form` takes no values but `levels`, and return it."""
        if form.terms:
            terms, scale = direction(form)
            self._lengths.add(len(terms))
            known = frozenset((v - form.constant) / scale for v in levels)
            self._levels[terms] = known & self._levels.get(terms, known)
        return form

    def _one_of(self, form: Affine, options: Sequence[Affine]) -> Affine:
        """Record that `form` always equals one of `options`, and return it."""
        union: set[Rational] = set()
        for option in options:
            if (levels := self.levels(option)) is None:
                return form
            union |= levels
        return self.note(form, union)

    def compare(self, form: Affine, strict: bool) -> Formula:
        """Return form ≤ 0, or form < 0."""
        if len(form.terms) == 1 and form.terms[0][0] in self.counters:
            unit = form / abs(form.terms[0][1])
            edge = math.floor(unit.constant) + 1 if strict else math.ceil(unit.constant)
            return Constraint(Affine(unit.terms, edge - HALF))
        levels = self.levels(form)
        if levels is None:
            return Constraint(form, strict)
        below = {v for v in levels if v < 0 or (v == 0 and not strict)}
        if not below or below == levels:
            return TRUE if below else FALSE
        return Constraint(form - (max(below) + min(levels - below)) / 2)

    def indicator(self, condition: Formula) -> Affine:
        """Return 1 where the condition holds, else 0."""
        return self.keep(condition, constant(1))

    def keep(self, condition: Formula, value: Affine) -> Affine:
        """Return `value` where the condition holds, else 0."""
        if condition == FALSE or value == Affine():
            return Affine()
        if condition == TRUE:
            return value
        if band := _band(condition):
            kept = self.keep(band[0], value) - self.keep(band[1].negated(), value)
        elif not isinstance(condition, Constraint):
            needed = len(condition.parts) if isinstance(condition, And) else 1
            held = total(self.indicator(part) for part in condition.parts)
            kept = self._gate(held - needed + HALF, value)
        elif condition.strict:
            kept = value - self._gate(condition.form, value)
        else:
            kept = self._gate(-condition.form, value)
        return self._one_of(kept, (value, Affine()))

    def _gate(self, test: Affine, value: Affine) -> Affine:
        if not value.terms:
            return self.note(self.neuron(GATE, test, constant(1)), (ZERO, ONE)) * value.constant
        if test.terms and value == test * (ratio := value.terms[0][1] / test.terms[0][1]):
            return self.neuron(RELU, test) * ratio
        return self.neuron(GATE, test, value)

    def choose(self, condition: Formula, then: Affine, otherwise: Affine) -> Affine:
        """Return `then` where the condition holds, else `otherwise`."""
        if isinstance(condition, Constraint) and condition.strict:
            condition, then, otherwise = condition.negated(), otherwise, then
        chosen = otherwise + self.keep(condition, then - otherwise)
        return self._one_of(chosen, (then, otherwise))

    def select(self, index: Affine, options: Sequence[Affine]) -> Affine:
        """Return the option whose position is nearest to `index`; the later one at a tie."""
        rises = (
            self.keep(self.compare(k + HALF - index, False), after - before)
            for k, (before, after) in enumerate(pairwise(options))
        )
        return self._one_of(total((options[0], *rises)), options)

    def maximum(self, a: Affine, b: Affine) -> Affine:
        """Return the greater value, with one ReLU."""
        if len(a.terms) < len(b.terms):
            a, b = b, a
        return self._one_of(b + self.neuron(RELU, a - b), (a, b))

    def minimum(self, a: Affine, b: Affine) -> Affine:
        """Return the lesser value, with one ReLU."""
        return -self.maximum(-a, -b)

    def clip(self, value: Affine, low: Affine, high: Affine) -> Affine:
        """Return min(max(value, low), high), in one layer if the ends keep their distance."""
        if (high - low).terms:
            return self.minimum(self.maximum(value, low), high)
        if (high - low).constant < 0:
            raise InputError("the low end of a clip is above its high end; swap them")
        clipped = low + self.neuron(RELU, value - low) - self.neuron(RELU, value - high)
        return self._one_of(clipped, (value, low, high))

    def argmax(self, scores: Sequence[Affine]) -> Affine:
        """Return the position of the first greatest score, by a tournament."""

        def match(a: tuple[Affine, Affine], b: tuple[Affine, Affine]) -> tuple[Affine, Affine]:
            first_wins = at_most_zero(b[0] - a[0])
            return self.maximum(a[0], b[0]), self.choose(first_wins, a[1], b[1])

        return tournament(match, [(score, constant(k)) for k, score in enumerate(scores)])[1]

    def multiply(self, a: Affine, b: Affine) -> Affine:
        """Return a·b."""
        if not a.terms or not b.terms:
            return _short(b * a.constant if b.terms else a * b.constant)
        for mode, other in ((a, b), (b, a)):
            if (levels := self.few_levels(mode)) is not None:
                return self.scaled(other, mode, levels, lambda level: level)
        (s, j), (t, k) = direction(a), direction(b)
        if s != t:
            return _short(self.neuron(PRODUCT, a / j, b / k) * (j * k))
        p, q = a.constant / j, b.constant / k
        square = self.neuron(SQUARE, Affine(s, (p + q) / 2))
        return _short((square - ((p - q) / 2) ** 2) * (j * k))

    def scaled(
        self, value: Affine, mode: Affine, levels: Levels, factor: Callable[[Rational], Rational]
    ) -> Affine:
        """Return value · factor(mode), with one gate between each two levels."""
        steps = sorted(levels)
        rises = (
            self._gate(mode - (low + high) / 2, value) * (factor(high) - factor(low))
            for low, high in pairwise(steps)
        )
        scaled = _short(total((value * factor(steps[0]), *rises)))
        return self._one_of(scaled, [value * factor(level) for level in steps])

    def power(self, base: Affine, exponent: int) -> Affine:
        """Return base ** exponent, which is not negative, by repeated squaring."""
        if exponent < 2:
            return base if exponent else constant(1)
        half = self.power(base, exponent // 2)
        square = self.multiply(half, half)
        return self.multiply(square, base) if exponent % 2 else square


def total(forms: Iterable[Affine]) -> Affine:
    """Return the sum, in time linear in the number of terms."""
    listed = list(forms)
    terms = (term for form in listed for term in form.terms)
    return Affine.of(terms, sum((form.constant for form in listed), ZERO))


def tournament(match: Callable[[T, T], T], players: Sequence[T]) -> T:
    """Reduce in a balanced tree, so that n values take log n layers."""
    if len(players) == 1:
        return players[0]
    middle = (len(players) + 1) // 2
    return match(tournament(match, players[:middle]), tournament(match, players[middle:]))


def _band(condition: Formula) -> tuple[Constraint, Constraint] | None:
    """Return the two sides of low ≤ x ≤ high, where the failure of one implies the other."""
    match condition:
        case And((Constraint() as first, Constraint() as second)):
            (s, j), (t, k) = direction(first.form), direction(second.form)
            if s == t and j * k < 0:
                gap = first.form.constant / abs(j) + second.form.constant / abs(k)
                if gap < 0 or (gap == 0 and not (first.strict and second.strict)):
                    return first, second
    return None


def _short(form: Affine) -> Affine:
    if bits(form) > MAX_COEFFICIENT_BITS:
        raise InputError(
            f"a coefficient grows past {MAX_COEFFICIENT_BITS:,} bits; use shorter ones"
        )
    return form
