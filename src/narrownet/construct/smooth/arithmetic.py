"""Carrying and multiplying numbers with neurons σ(c + h·x), by Taylor's theorem at a point c."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from flint import arb

from narrownet.construct.smooth.dyadic import power_above, power_below, rounded
from narrownet.model.activation import Activation, CustomActivation
from narrownet.model.affine import Affine
from narrownet.model.enclosure import ball, derivative, enclose
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.precision import working_precision

# These are odd about 0 with a dyadic slope there, so a carry at 0 has the weight 1 or 4.
_CARRIED_AT_ZERO = ("tanh", "sigmoid", "arctan", "sin")
_SAMPLES = 16
_CHECK_BITS = 2048


@dataclass(frozen=True)
class Arithmetic:
    """Gadgets that err by at most `tolerance` on arguments of magnitude at most `reach` ≥ 1."""

    activation: Activation
    reach: Rational
    tolerance: Rational

    @cached_property
    def _bounds(self) -> tuple[Rational, Rational, Rational, Rational]:
        """c, a radius, and bounds on |σ″| and |σ‴| within it. The built-in bounds hold all over."""
        if isinstance(own := self.activation, CustomActivation):
            _check(own)
            return own.center, own.radius, own.second, own.third
        return ONE, ONE, Rational(2), Rational(4)

    @cached_property
    def _centers(self) -> dict[int, Rational]:
        """Where the first derivative carries, and where the second multiplies."""
        center = self._bounds[0]
        return {1: ZERO if self.activation.name in _CARRIED_AT_ZERO else center, 2: center}

    def _taylor(self, gadget: int, order: int) -> arb:
        return derivative(self.activation, ball(self._centers[gadget]), order)

    @cached_property
    def scale(self) -> Rational:
        """h: so small that Taylor's remainders take at most half the tolerance."""
        _, radius, second, third = self._bounds
        q1, q2 = (abs(rounded(lambda n=n: 1 / self._taylor(n, n), ONE)) + 2 for n in (1, 2))  # type: ignore[misc]
        remainder = max(q1 * second * self.reach**2 / 2, 2 * q2 * third * self.reach**3)
        return power_below(min(self.tolerance / (2 * remainder), radius / (4 * self.reach)))

    def _decoder(self, order: int) -> tuple[Rational, Rational]:
        """Return q/hⁿ and q·σ(c)/hⁿ, for q near 1/σ⁽ⁿ⁾(c). Rounding takes the other half."""
        slack = self.tolerance / (4 * self.reach**2)
        size = power_above(abs(rounded(lambda: self._taylor(order, order), ONE)) + 1)
        q = rounded(lambda: 1 / self._taylor(order, order), min(slack / size, ONE))
        shrink = self.scale**order
        offset = rounded(lambda: ball(q) * self._taylor(order, 0), slack * shrink)
        return q / shrink, offset / shrink

    @cached_property
    def _decoders(self) -> dict[int, tuple[Rational, Rational]]:
        return {order: self._decoder(order) for order in (1, 2)}

    def carry(self, x: Affine) -> Affine:
        """Return the pre-activation of a neuron that carries x."""
        return x * self.scale + self._centers[1]

    def carried(self, neuron: Affine) -> Affine:
        """Return x, given the neuron that carries it."""
        weight, offset = self._decoders[1]
        return neuron * weight - offset

    def factor(self, x: Affine) -> Affine:
        """Return the pre-activation of the neuron ⟨x⟩ of a product."""
        return x * self.scale + self._centers[2]

    def product(self, x: Affine, y: Affine, total: Affine) -> Affine:
        """Return x·y, given the neurons ⟨x⟩, ⟨y⟩ and ⟨x + y⟩: their second difference."""
        weight, offset = self._decoders[2]
        return (total - x - y) * weight + offset

    def repeated_gaussian(self, times: int) -> Arithmetic:
        """Return the gadgets of the Gaussian composed with itself, which spans `times` layers."""

        def composed(x: arb) -> arb:
            for _ in range(times):
                x = enclose(self.activation, x)
            return x

        # The chain rule, with |σ′| ≤ 7/8, |σ″| ≤ 2 and |σ‴| ≤ 4.
        slope, first, second, third = Rational(7, 8), ONE, ZERO, ZERO
        for _ in range(times):
            third = 4 * first**3 + 6 * first * second + slope * third
            second = 2 * first**2 + slope * second
            first *= slope
        # The point 5/8 is near the fixed point, where the slope is steepest.
        whole = CustomActivation(composed, center="5/8", second=second, third=third)
        return replace(self, activation=whole)


def _check(activation: CustomActivation) -> None:
    """Refuse bounds that sampled differences contradict, and a center that cannot serve."""
    with working_precision(_CHECK_BITS):
        center = ball(activation.center)
        try:
            step = ball(activation.radius / _SAMPLES)
            values = [activation.function(center + i * step) for i in range(1 - _SAMPLES, _SAMPLES)]
        except (TypeError, AttributeError) as error:
            raise InputError(f"the activation does not take an arb: {error}") from error
        if not all(isinstance(value, arb) and value.is_finite() for value in values):
            raise InputError("the activation must return a finite arb within radius of center")
        for name in (None, "second", "third"):
            values = [(b - a) / step for a, b in pairwise(values)]
            if name and any(abs(value) > ball(getattr(activation, name)) for value in values):
                raise InputError(f"the {name} derivative exceeds the bound given; raise it", name)
        for order, name in ((1, "first"), (2, "second")):
            if not abs(derivative(activation, center, order)) > 0:
                raise InputError(f"the {name} derivative vanishes there; move it", "center")
