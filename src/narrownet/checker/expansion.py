"""Taylor models of a circuit along rays from a point, with kinks kept exactly.

The inputs are point + t·radii·d, for d in the cube [−1, 1]^n and 0 < t ≤ reach. A model is a
constant, a polynomial in *atoms*, and errors. An atom is a power of t times a function of d: a
coordinate of d, a disturbance scaled to [−1, 1], or a ReLU, root or step of a homogeneous
polynomial. Irrational constants are symbols, so that they can cancel. Monomials of a degree above
the order, or with more than six factors, become errors.

The proof has a choice [kind, number, …] for each operator but `identity` that the form needs, in
order. Each number stands in for a factor, and how far the factor may be from it becomes an error.

| Operator                 | Kinds                                                              |
|--------------------------|--------------------------------------------------------------------|
| product, square          | "product": a number for the second constant, and one for the first |
| relu, leaky_relu, gate   | "on" or "off", if the sign is known                                |
| relu, leaky_relu, sqrt   | "atom", of the argument's lowest terms, if its constant is 0       |
| gate                     | "atom", as a product of a step and the value; "error": all of it   |
| any of one argument      | "taylor": a number for each coefficient from the first to the last |

See Makino and Berz, Taylor models and other validated functional inclusion methods, 2003.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from narrownet.checker import interval
from narrownet.checker.terms import number, require
from narrownet.model.activation import PRODUCT, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Point, Rational, float_above
from narrownet.model.system.circuit import Circuit, at_most_zero, constant, total

# A monomial lists the atoms that it multiplies, in order.
Polynomial: TypeAlias = dict[tuple[int, ...], Rational]
# Stands for the sum of sizes[k]·t^k.
Sizes: TypeAlias = Sequence[Rational]

_MOST_FACTORS, _MOST_BITS = 6, 200_000
# All that an expansion makes may take so many bits, and a term takes some beside its number.
_ALL_BITS, _TERM_BITS = 2**33, 1024
_SQRT = Activation("sqrt")


class Atom(NamedTuple):
    """t^degree · form(d), where |form| ≤ bound."""

    degree: int
    form: Affine
    bound: Rational


class Model(NamedTuple):
    """A value is within `errors` of constant + polynomial."""

    constant: Affine
    polynomial: Polynomial
    errors: Sizes

    @property
    def numbers(self) -> list[Rational]:
        """Its coefficients."""
        terms = (a for _, a in self.constant.terms)
        return [self.constant.constant, *terms, *self.polynomial.values()]

    @property
    def length(self) -> int:
        """About how many bits it takes."""
        return sum(_bits(a) + _TERM_BITS for a in self.numbers)


class Expansion:
    """Keeps terms up to `order`. The atoms' forms are in `directions`, a circuit of d."""

    def __init__(
        self, point: Point, radii: Point, reach: Rational, order: int, noise: Box = ()
    ) -> None:
        self._reach, self._order, self._none = reach, order, (ZERO,) * (order + 2)
        self.directions = Circuit(len(point) + len(noise))
        inputs = enumerate(self.directions.inputs)
        self._atoms = [Atom(int(i < len(point)), form, ONE) for i, form in inputs]
        self._symbols: list[Interval] = []
        self._numbers: dict[Hashable, int] = {}
        self._spent = 0
        sides = [*zip(point, radii, strict=True), *(((a + b) / 2, (b - a) / 2) for a, b in noise)]
        self._inputs = [
            Model(constant(x), {(i,): r} if r else {}, self._none) for i, (x, r) in enumerate(sides)
        ]

    def of(self, circuit: Circuit, form: Affine, choices: Any) -> Model:
        """Return the model of a form. It holds wherever the circuit is defined."""
        needed, left = {i for i, _ in form.terms}, iter(choices)
        for i in reversed(circuit.neurons):
            if i in needed:
                needed.update(j for argument in circuit.neurons[i][1] for j, _ in argument.terms)
        models = dict(enumerate(self._inputs))

        def model(form: Affine) -> Model:
            return self._sum([(a, models[i]) for i, a in form.terms], constant(form.constant))

        for i in sorted(needed & circuit.neurons.keys()):
            activation, arguments = circuit.neurons[i]
            found, *others = map(model, arguments)
            self._spend(sum(argument.length for argument in (found, *others)))
            if activation.name != "identity":
                kind, *numbers = next(left)
                found = self._apply(activation, kind, list(map(number, numbers)), found, *others)
            require(max(map(_bits, found.numbers)) <= _MOST_BITS, "a number is too long to check")
            models[i] = found._replace(errors=[Rational(float_above(e)) for e in found.errors])
        return model(form)

    def lowest(self, model: Model) -> tuple[int, Polynomial, Sizes]:
        """Return a polynomial's lowest degree, its terms there, and the sizes of all the rest."""
        degree = min(map(self._degree, model.polynomial), default=self._order + 1)
        leading = {m: a for m, a in model.polynomial.items() if self._degree(m) == degree}
        rest = {m: a for m, a in model.polynomial.items() if m not in leading}
        return degree, leading, self._sizes(rest, model.errors)

    def form(self, polynomial: Polynomial) -> Affine:
        """Return a polynomial at t = 1, in `directions`."""
        return total(
            reduce(self.directions.multiply, (self._atoms[i].form for i in monomial)) * coefficient
            for monomial, coefficient in sorted(polynomial.items())
        )

    def largest(self, sizes: Sizes) -> Rational:
        """Return the greatest value of some sizes."""
        return sum((size * self._reach**k for k, size in enumerate(sizes)), ZERO)

    def _spend(self, bits: int) -> None:
        self._spent += bits
        require(self._spent <= _ALL_BITS, "an expansion is too long to check")

    def _apply(
        self, activation: Activation, kind: str, numbers: Sequence[Rational], *arguments: Model
    ) -> Model:
        z, value, nothing = arguments[0], arguments[-1], self._sum([], Affine())
        if activation.name in ("product", "square"):
            require(kind == "product", "an operator has no such expansion")
            return self._product(z, value, *numbers)
        spread = self.largest(self._sizes(z.polynomial, z.errors))
        low, high = self._range(z.constant)
        low, high, slope = low - spread, high + spread, activation.parameter
        degree, leading, rest = self.lowest(z)
        key, vanishes = (activation.name, frozenset(leading.items())), z.constant == Affine()

        def rectified() -> Affine:
            return self.directions.neuron(RELU, self.form(leading))

        match activation.name, kind:
            case "relu" | "leaky_relu" | "gate", "on" if low >= 0:
                return value
            case "relu" | "leaky_relu", "off" if high <= 0:
                return self._sum([(slope, z)], Affine())
            case "gate", "off" if high < 0:
                return nothing
            case "relu" | "leaky_relu", "atom" if vanishes:
                # Leaving terms out of a ReLU's argument changes its value by at most their size.
                bound = self._sizes(leading)[degree]
                atom = self._atom(("relu", key[1]), degree, rectified, bound) if leading else {}
                return self._sum([(slope, z), (1 - slope, Model(Affine(), atom, rest))], Affine())
            case "sqrt", "atom" if vanishes and leading and not (degree % 2 or any(rest[:degree])):
                # |√a − √b| ≤ √|a − b|.
                errors, bound = list(self._none), _root(self._sizes(leading)[degree])
                errors[degree // 2] = _root(self.largest(rest[degree:]))
                atom = self._atom(
                    key, degree // 2, lambda: self.directions.neuron(_SQRT, rectified()), bound
                )
                return Model(Affine(), atom, errors)
            case "gate", "atom" if not (any(rest) or z.constant.terms) and (vanishes or not degree):
                # The sign of the test does not depend on t.
                def step() -> Affine:
                    return self.directions.indicator(at_most_zero(-self.form(leading) - z.constant))

                atom = self._atom((key, z.constant), 0, step, ONE)
                return self._product(Model(Affine(), atom, self._none), value, *numbers)
            case "gate", "error":
                first, *others = self._sizes(value.polynomial, value.errors)
                first += max(map(abs, self._range(value.constant)))
                return Model(Affine(), {}, [first, *others])
        require(
            kind == "taylor" and activation.arity == 1, "an operator has no such expansion here"
        )
        return self._taylor(activation, z, (low, high), numbers)

    def _taylor(self, activation: Activation, z: Model, whole: Interval, numbers: Sizes) -> Model:
        """Taylor's theorem: the last coefficient is taken anywhere in the argument's range."""
        require(
            bool(numbers) or not (z.polynomial or any(z.errors)), "an expansion has no remainder"
        )
        parts, power = [], z
        for k, stand_in in enumerate(numbers, 1):
            where = whole if k == len(numbers) else self._range(z.constant)
            low, high = _exact(interval.derivative(activation, _floats(where), k))
            factor = low / math.factorial(k), high / math.factorial(k)
            parts += self._scaled(power, factor, stand_in)
            power = self._variations(power, z) if k < len(numbers) else power
        return self._sum(parts, self._constant(activation, z.constant))

    def _product(self, a: Model, b: Model, for_b: Rational, for_a: Rational) -> Model:
        x, y = a.constant, b.constant
        if x.terms and y.terms:
            value = self._constant(PRODUCT, x, y)
        else:
            value = x * y.constant if x.terms else y * x.constant
        parts = self._scaled(a, self._range(y), for_b) + self._scaled(b, self._range(x), for_a)
        return self._sum([*parts, (ONE, self._variations(a, b))], value)

    def _scaled(
        self, model: Model, factor: Interval, stand_in: Rational
    ) -> list[tuple[Rational, Model]]:
        """Return factor · (model − its constant) as parts of a sum."""
        doubt = max(factor[1] - stand_in, stand_in - factor[0])
        sizes = self._sizes(model.polynomial, model.errors) if doubt else self._none
        return [(stand_in, model._replace(constant=Affine())), (doubt, Model(Affine(), {}, sizes))]

    def _variations(self, a: Model, b: Model) -> Model:
        """Return the product of two models without their constants."""
        self._spend(a.length * len(b.polynomial) + b.length * len(a.polynomial))
        kept: Polynomial = defaultdict(lambda: ZERO)
        long: Polynomial = defaultdict(lambda: ZERO)
        seconds = [(self._degree(m), m, y) for m, y in b.polynomial.items()]
        for first, x in a.polynomial.items():
            room = self._order - self._degree(first)
            for degree, second, y in seconds:
                if degree <= room:
                    monomial = tuple(sorted(first + second))
                    (long if len(monomial) > _MOST_FACTORS else kept)[monomial] += x * y
        errors, right = self._sizes(long), self._sizes(b.polynomial)
        for i, (p, e) in enumerate(zip(self._sizes(a.polynomial), a.errors, strict=True)):
            for j, (q, f) in enumerate(zip(right, b.errors, strict=True)):
                # Beyond the order, t^(i + j) is at most a power of the reach times the last power.
                k, size = min(i + j, self._order + 1), p * f + e * (q + f)
                errors[k] += (size + p * q * (i + j > self._order)) * self._reach ** (i + j - k)
        return Model(Affine(), kept, errors)

    def _sum(self, parts: Sequence[tuple[Rational, Model]], offset: Affine) -> Model:
        polynomial: Polynomial = defaultdict(lambda: ZERO)
        errors: Sizes = self._none
        for weight, model in parts:
            self._spend(_bits(weight) * (len(model.polynomial) + len(model.constant.terms)))
            for monomial, coefficient in model.polynomial.items():
                polynomial[monomial] += weight * coefficient
            errors = [a + abs(weight) * b for a, b in zip(errors, model.errors, strict=True)]
        value = total([offset, *(model.constant * weight for weight, model in parts)])
        return Model(value, {m: a for m, a in polynomial.items() if a}, errors)

    def _degree(self, monomial: Iterable[int]) -> int:
        return sum(self._atoms[i].degree for i in monomial)

    def _sizes(self, polynomial: Polynomial, errors: Sizes = ()) -> list[Rational]:
        """Return a bound on the magnitude of a polynomial and its errors."""
        sizes = list(errors or self._none)
        for monomial, coefficient in polynomial.items():
            bounds = (self._atoms[i].bound for i in monomial)
            sizes[self._degree(monomial)] += math.prod(bounds, start=abs(coefficient))
        return sizes

    def _range(self, value: Affine) -> Interval:
        low = sum((a * self._symbols[i][a < 0] for i, a in value.terms), value.constant)
        return low, sum((a * self._symbols[i][a > 0] for i, a in value.terms), value.constant)

    def _constant(self, activation: Activation, *arguments: Affine) -> Affine:
        """Return activation(*arguments): as a rational if it is one, else as a symbol."""
        if activation.exact and not any(argument.terms for argument in arguments):
            return constant(activation(*(argument.constant for argument in arguments)))
        low, high = _exact(
            interval.image(activation, *(_floats(self._range(a)) for a in arguments))
        )
        if low == high:
            return constant(low)
        if (key := (activation, arguments)) not in self._numbers:
            self._numbers[key] = len(self._symbols)
            self._symbols.append((low, high))
        return Affine.variable(self._numbers[key])

    def _atom(
        self, key: Hashable, degree: int, make: Callable[[], Affine], bound: Rational
    ) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self._atoms)
            self._atoms.append(Atom(degree, make(), Rational(float_above(bound))))
        return {(self._numbers[key],): ONE}


def _bits(value: Rational) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _floats(ends: Interval) -> interval.Intervals:
    return interval.enclose(ends).diagonal()


def _exact(ends: interval.Intervals) -> Interval:
    low, high = ends.tolist()
    require(math.isfinite(low) and math.isfinite(high), "an operator is not smooth near the point")
    return Rational(low), Rational(high)


def _root(value: Rational) -> Rational:
    return _exact(interval.image(_SQRT, interval.enclose(value)))[1]
