"""Functions that are not defined everywhere: quotients, roots, logarithms and their kin.

A circuit computes both branches of a conditional. So where a function is applied only under a
`guard`, it is given a harmless argument wherever the guard fails.
"""

from dataclasses import dataclass

from gmpy2 import iroot

from narrownet.model.activation import RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ZERO, Rational
from narrownet.model.query import And, Constraint, Formula
from narrownet.model.system.circuit import HALF, TRUE, Circuit, constant, direction


@dataclass(frozen=True)
class Guarded:
    """Applies such functions in a circuit. `place` is for messages."""

    circuit: Circuit
    guard: Formula = TRUE
    place: str = ""

    def _neuron(self, name: str, *arguments: Affine, parameter: Rational = ZERO) -> Affine:
        return self.circuit.neuron(Activation(name, parameter, place=self.place), *arguments)

    def _or_else(self, x: Affine, harmless: int) -> Affine:
        return self.circuit.choose(self.guard, x, constant(harmless))

    def _require(self, defined: bool, cause: str) -> None:
        if not defined and self.guard == TRUE:
            raise InputError(cause)

    def divide(self, a: Affine, b: Affine) -> Affine:
        """Return a / b. By a constant or a mode, it stays piecewise linear."""
        levels = self.circuit.few_levels(b)
        if levels is not None and ZERO not in levels:
            return self.circuit.scaled(a, b, levels, lambda level: 1 / level)
        self._require(bool(b.terms), "this divides by zero; change the divisor")
        if self.guard == TRUE:
            return self.circuit.multiply(a, self._neuron("reciprocal", b))
        # Bounds on a switch from a negative divisor to 1 would include 0. A square has one sign.
        inverse = self._neuron("reciprocal", self._or_else(self.circuit.multiply(b, b), 1))
        return self.circuit.multiply(a, self.circuit.multiply(b, inverse))

    def power(self, base: Affine, exponent: Affine) -> Affine:
        """Return base ** exponent. Unless the exponent is whole, the base may not be negative."""
        if exponent.terms:
            scaled = self.circuit.multiply(exponent, self.log(base))
            return self._neuron("exp", scaled)
        p = exponent.constant
        if p.denominator == 1:
            power = self.circuit.power(base, abs(int(p)))
            return power if p >= 0 else self.divide(constant(1), power)
        if not base.terms:
            value = base.constant
            cause = "this takes a root of a negative number, or divides by zero; change it"
            self._require(value > 0 or (value == 0 and p > 0), cause)
            if value >= 0 and p.denominator < 2**16 and (root := _root(value, int(p.denominator))):
                return self.power(constant(root), constant(int(p.numerator)))
        if p > 0 and (_keeps_from_negative(self.guard, base) or self._sums_magnitudes(base)):
            base = self.circuit.neuron(RELU, base)
        else:
            base = self._or_else(base, 1)
        return self._neuron("sqrt", base) if p == HALF else self._neuron("power", base, parameter=p)

    def _sums_magnitudes(self, x: Affine) -> bool:
        """Whether x is a sum of absolute values, whose bounds may yet dip below 0."""
        least = x
        for i, weight in x.terms:
            activation, arguments = self.circuit.neurons.get(i, (None, ()))
            if activation == RELU and weight > 0:
                least += (arguments[0] / 2 - Affine.variable(i)) * weight
        return bool(x.terms) and not least.terms and least.constant >= 0

    def log(self, x: Affine) -> Affine:
        """Return the natural logarithm."""
        self._require(bool(x.terms) or x.constant > 0, "a logarithm needs a number above 0")
        return self._neuron("log", self._or_else(x, 1))

    def tan(self, x: Affine) -> Affine:
        """Return the tangent."""
        return self._neuron("tan", self._or_else(x, 0))

    def atan2(self, y: Affine, x: Affine) -> Affine:
        """Return the angle of the point (x, y)."""
        return self._neuron("atan2", y, self._or_else(x, 1))


def _root(value: Rational, degree: int) -> Rational | None:
    """Return the root of a number that is not negative, if it is rational."""
    (top, whole), (bottom, too) = (iroot(n, degree) for n in (value.numerator, value.denominator))
    return Rational(top, bottom) if whole and too else None


def _keeps_from_negative(guard: Formula, x: Affine) -> bool:
    """Whether a comparison in the guard plainly implies x ≥ 0."""
    for part in guard.parts if isinstance(guard, And) else (guard,):
        if isinstance(part, Constraint) and x.terms:
            (s, j), (t, k) = direction(part.form), direction(x)
            if s == t and j * k < 0 and part.form.constant / abs(j) + x.constant / abs(k) >= 0:
                return True
    return False
