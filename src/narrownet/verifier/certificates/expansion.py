"""Taylor models of a circuit along rays from a point, with kinks kept exactly.

The inputs are point + t·radii·d, for d in the cube [−1, 1]^n and t from 0 to `reach`. Each value is
then a constant plus a polynomial in *atoms*, each of which is a power of t times a function of d.
The first atoms are the coordinates of d. A ReLU whose kink is at the point adds one, since
relu(t·z) = t·relu(z). Constants are kept as symbols, so that net(x) − net(0) is exactly 0 at 0.
See Makino and Berz, Taylor models and other validated functional inclusion methods, 2003.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias

from flint import arb

from narrownet.model.activation import GATE, PRODUCT, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.enclosure import ball, derivative, enclose, endpoints
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational, as_text, nearest_float
from narrownet.model.proof import Record
from narrownet.model.system.circuit import Circuit, at_most_zero, constant, total

# The numbers of the atoms that are multiplied, in order.
Monomial: TypeAlias = tuple[int, ...]
Polynomial: TypeAlias = dict[Monomial, Rational]

_MOST_FACTORS, _MOST_PRODUCTS = 6, 300_000
# The checker works in floats, so a number that is not a float gets this much room.
_ROOM = 2.0**-36


class NoExpansionError(Exception):
    """An operator is too irregular near the point, or the polynomials grow too long."""


class Atom(NamedTuple):
    """t^degree · form(d), where |form| ≤ bound."""

    degree: int
    form: Affine
    bound: arb


@dataclass(frozen=True)
class Model:
    """A value is within Σ errors[k]·t^k of constant + polynomial."""

    constant: Affine
    polynomial: Polynomial
    errors: Sequence[arb]

    @property
    def exact(self) -> bool:
        """Whether it has no error."""
        return all(error.is_zero() for error in self.errors)


class Expansion:
    """Keeps terms up to `order`. The atoms' forms are in `directions`, a circuit of d.

    Inputs after the point's range over `disturbances`, whatever t is. It needs a working precision.
    `choices` says how each operator was expanded, as checker/expansion.py reads it.
    """

    def __init__(
        self, point: Point, radii: Point, reach: Rational, order: int, disturbances: Box = ()
    ) -> None:
        self.reach, self.order = ball(reach), order
        self.directions = Circuit(len(point) + len(disturbances))
        inputs = enumerate(self.directions.inputs)
        self.atoms = [Atom(int(i < len(point)), form, arb(1)) for i, form in inputs]
        self._none = (arb(0),) * (order + 2)
        self._numbers: dict[Hashable, int] = {}
        self._constants: list[arb] = []
        self._products = 0
        self.choices: list[Record] = []
        sides = [*zip(point, radii, strict=True)]
        sides += [((low + high) / 2, (high - low) / 2) for low, high in disturbances]
        self._inputs = [
            Model(constant(x), {(i,): r} if r else {}, self._none) for i, (x, r) in enumerate(sides)
        ]

    def of(self, circuit: Circuit, form: Affine) -> Model:
        """Return the model of a form. It holds wherever the circuit is defined."""
        needed = {i for i, _ in form.terms}
        for i in sorted(circuit.neurons, reverse=True):
            if i in needed:
                needed.update(j for argument in circuit.neurons[i][1] for j, _ in argument.terms)
        models = dict(enumerate(self._inputs))

        def model(form: Affine) -> Model:
            return self._sum([(a, models[i]) for i, a in form.terms], constant(form.constant))

        for i in sorted(needed & circuit.neurons.keys()):
            activation, arguments = circuit.neurons[i]
            models[i] = self._apply(activation, *map(model, arguments))
        return model(form)

    def degree(self, monomial: Monomial) -> int:
        """Return its power of t."""
        return sum(self.atoms[i].degree for i in monomial)

    def lowest(self, model: Model) -> tuple[int, Polynomial, list[arb]]:
        """Return a polynomial's lowest degree, its terms there, and the sizes of all the rest."""
        degree = min(map(self.degree, model.polynomial), default=self.order + 1)
        leading = {m: a for m, a in model.polynomial.items() if self.degree(m) == degree}
        rest = {m: a for m, a in model.polynomial.items() if m not in leading}
        return degree, leading, self._sizes(rest, model.errors)

    def form(self, polynomial: Polynomial) -> Affine:
        """Return a polynomial at t = 1, in `directions`."""
        multiply = self.directions.multiply
        return total(
            reduce(multiply, (self.atoms[i].form for i in monomial)) * coefficient
            for monomial, coefficient in sorted(polynomial.items())
        )

    def _sizes(self, polynomial: Polynomial, errors: Sequence[arb] = ()) -> list[arb]:
        """Return s for which the polynomial and the errors are at most Σ s[k]·t^k in size."""
        sizes = list(errors or self._none)
        for monomial, coefficient in polynomial.items():
            bounds = (self.atoms[i].bound for i in monomial)
            self._charge(
                sizes, self.degree(monomial), math.prod(bounds, start=ball(abs(coefficient)))
            )
        return sizes

    def _charge(self, errors: list[arb], degree: int, size: arb) -> None:
        kept = min(degree, self.order + 1)
        errors[kept] += size * self.reach ** (degree - kept)

    def _largest(self, sizes: Iterable[arb]) -> arb:
        return sum((size * self.reach**k for k, size in enumerate(sizes)), arb(0)).abs_upper()

    def _ball(self, value: Affine) -> arb:
        return sum((ball(a) * self._constants[i] for i, a in value.terms), ball(value.constant))

    def _argument(self, value: Affine) -> arb:
        found = self._ball(value)
        return found if _is_float(found) else found * arb(1, 2.0**-50)

    def _constant(self, activation: Activation, *arguments: Affine) -> Affine:
        """Return activation(*arguments): as a rational if it is one, else as a symbol."""
        value = _roomy(enclose(activation, *map(self._argument, arguments)))
        if not value.is_finite():
            raise NoExpansionError
        if activation.exact and not any(argument.terms for argument in arguments):
            return constant(activation(*(argument.constant for argument in arguments)))
        if value.is_exact():
            return constant(endpoints(value)[0])
        if (key := (activation, arguments)) not in self._numbers:
            self._numbers[key] = len(self._constants)
            self._constants.append(value)
        return Affine.variable(self._numbers[key])

    def _atom(
        self, key: Hashable, degree: int, make: Callable[[], Affine], bound: arb
    ) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self.atoms)
            self.atoms.append(Atom(degree, make(), bound.abs_upper()))
        return {(self._numbers[key],): ONE}

    def _sum(self, parts: Sequence[tuple[Rational, Model]], offset: Affine) -> Model:
        polynomial: Polynomial = defaultdict(lambda: ZERO)
        errors = list(self._none)
        for weight, model in parts:
            for monomial, coefficient in model.polynomial.items():
                polynomial[monomial] += weight * coefficient
            if not model.exact:
                size = ball(abs(weight))
                errors = [a + size * b for a, b in zip(errors, model.errors, strict=True)]
        value = total([offset, *(model.constant * weight for weight, model in parts)])
        return Model(value, {m: a for m, a in polynomial.items() if a}, errors)

    def _scaled(self, model: Model, factor: Affine | arb) -> tuple[Rational, Model]:
        """Return factor · (model − its constant) as a part of a sum."""
        varying = Model(Affine(), model.polynomial, model.errors)
        if isinstance(factor, Affine) and not factor.terms:
            self.choices[-1].append(as_text(factor.constant))
            return factor.constant, varying
        factor = self._ball(factor) if isinstance(factor, Affine) else factor
        if not factor.is_finite():
            raise NoExpansionError
        middle = endpoints(factor.mid())[0]
        self.choices[-1].append(as_text(middle))
        pairs = zip(model.errors, self._sizes(model.polynomial), strict=True)
        errors = [error * factor.abs_upper() + size * factor.rad() for error, size in pairs]
        return ONE, Model(Affine(), {m: a * middle for m, a in model.polynomial.items()}, errors)

    def _variations(self, a: Model, b: Model) -> Model:
        """Return the product of two models without their constants."""
        self._products += len(a.polynomial) * len(b.polynomial)
        if self._products > _MOST_PRODUCTS:
            raise NoExpansionError
        polynomial: Polynomial = defaultdict(lambda: ZERO)
        long: Polynomial = defaultdict(lambda: ZERO)
        by_degree = [(self.degree(m), m, y) for m, y in b.polynomial.items()]
        for first, x in a.polynomial.items():
            room = self.order - self.degree(first)
            for degree, second, y in by_degree:
                if degree <= room:
                    monomial = tuple(sorted(first + second))
                    (long if len(monomial) > _MOST_FACTORS else polynomial)[monomial] += x * y
        errors, right = self._sizes(long), self._sizes(b.polynomial)
        for i, (p, e) in enumerate(zip(self._sizes(a.polynomial), a.errors, strict=True)):
            for j, (q, f) in enumerate(zip(right, b.errors, strict=True)):
                self._charge(errors, i + j, p * f + e * (q + f) + p * q * int(i + j > self.order))
        return Model(Affine(), polynomial, errors)

    def _product(self, a: Model, b: Model) -> Model:
        x, y = a.constant, b.constant
        if x.terms and y.terms:
            value = self._constant(PRODUCT, x, y)
        else:
            value = x * y.constant if x.terms else y * x.constant
        parts = [self._scaled(a, y), self._scaled(b, x), (ONE, self._variations(a, b))]
        return self._sum(parts, value)

    def _apply(self, activation: Activation, *arguments: Model) -> Model:
        name, z = activation.name, arguments[0]
        if name == "identity":
            return z
        if name in ("product", "square"):
            self.choices.append(["product"])
            return self._product(z, arguments[-1])
        spread = self._largest(self._sizes(z.polynomial, z.errors))
        whole = self._argument(z.constant) + arb(0, spread * (1 + _ROOM))
        if name == "gate":
            return self._gate(z, whole, arguments[1])
        if activation.arity > 1:
            raise NoExpansionError
        if name in ("relu", "leaky_relu"):
            slope = activation.parameter
            if whole >= 0 or whole <= 0:
                self.choices.append(["on" if whole >= 0 else "off"])
                return self._sum([(ONE if whole >= 0 else slope, z)], Affine())
            if z.constant == Affine():
                self.choices.append(["atom"])
                return self._sum([(slope, z), (1 - slope, self._kink(z))], Affine())
        if name == "sqrt" and z.constant == Affine() and z.polynomial:
            self.choices.append(["atom"])
            return self._root(z)
        self.choices.append(["taylor"])
        return self._smooth(activation, z, whole)

    def _kink(self, z: Model) -> Model:
        """Leaving terms out of a ReLU's argument changes its value by no more than their size."""
        degree, leading, rest = self.lowest(z)
        if not leading:
            return z
        key, bound = (RELU.name, frozenset(leading.items())), self._sizes(leading)[degree]
        atom = self._atom(
            key, degree, lambda: self.directions.neuron(RELU, self.form(leading)), bound
        )
        return Model(Affine(), atom, rest)

    def _root(self, z: Model) -> Model:
        """|√a − √b| ≤ √|a − b|."""
        degree, leading, rest = self.lowest(z)
        if not leading or degree % 2 or not all(size.is_zero() for size in rest[:degree]):
            raise NoExpansionError
        errors, neuron = list(self._none), self.directions.neuron
        errors[degree // 2] = self._largest(rest[degree:]).sqrt()
        atom = self._atom(
            ("sqrt", frozenset(leading.items())),
            degree // 2,
            lambda: neuron(Activation("sqrt"), neuron(RELU, self.form(leading))),
            self._sizes(leading)[degree].sqrt(),
        )
        return Model(Affine(), atom, errors)

    def _gate(self, test: Model, whole: arb, value: Model) -> Model:
        if whole >= 0 or whole < 0:
            self.choices.append(["on" if whole >= 0 else "off"])
            return value if whole >= 0 else Model(Affine(), {}, self._none)
        degree, leading, rest = self.lowest(test)
        offset = test.constant
        if offset.terms or (degree and offset.constant) or not all(size.is_zero() for size in rest):
            self.choices.append(["error"])
            errors = self._sizes(value.polynomial, value.errors)
            errors[0] += self._ball(value.constant).abs_upper()
            return Model(Affine(), {}, errors)
        self.choices.append(["atom"])
        atom = self._atom(
            (GATE.name, offset, frozenset(leading.items())),
            0,
            lambda: self.directions.indicator(at_most_zero(-self.form(leading) - offset)),
            arb(1),
        )
        return self._product(Model(Affine(), atom, self._none), value)

    def _smooth(self, activation: Activation, z: Model, whole: arb) -> Model:
        """Taylor's theorem, with as many terms as the operator's derivatives over `whole` allow."""
        value, centre = self._constant(activation, z.constant), self._argument(z.constant)
        if not z.polynomial and z.exact:
            return Model(value, {}, self._none)
        ranges = [derivative(activation, whole, k) for k in range(4)]
        last = next((k for k, found in enumerate(ranges) if not found.is_finite()), 4) - 1
        if last < 1:
            raise NoExpansionError
        parts, power = [], z
        for k in range(1, last + 1):
            factor = ranges[k] if k == last else derivative(activation, centre, k)
            parts.append(self._scaled(power, _roomy(factor) / math.factorial(k)))
            power = self._variations(power, z) if k < last else power
        return self._sum(parts, value)


def _is_float(x: arb) -> bool:
    return x.is_finite() and x.is_exact() and nearest_float(value := endpoints(x)[0]) == value


def _roomy(x: arb) -> arb:
    return x if _is_float(x) else x + arb(0, (1 + x.abs_upper()) * _ROOM)
