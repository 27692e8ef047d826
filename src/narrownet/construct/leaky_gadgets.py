"""Register programs in leaky ReLU, σ(u) = u for u ≥ 0 and αu below, with no neuron to spare.

ReLU(u) = g·σ(u) − gα·u, for g = 1/(1 − α). The term in u is paid before the layer, so u need not be
kept beside σ(u).
"""

from collections.abc import Sequence

from narrownet.construct.smooth.dyadic import power_above
from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.intervals import bent_range, cube, form_range
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, ZERO, Interval, Rational

# Dyadic, and so is 1/(1 − slope): floats then hold the weights of a compiled block.
DEFAULT_SLOPE = Rational(1, 2)


def leaky(slope: Rational) -> Activation:
    """Return leaky ReLU with a slope that the gadgets can use."""
    if slope <= 0 or slope == 1:
        raise InputError("give a slope above 0 other than 1, such as 1/2", "slope")
    return Activation("leaky_relu", slope)


class LeakyProgram:
    """Builds layers with a neuron for each register. Arguments are forms of the registers.

    `box` holds the registers for every input in the cube. Each layer bends one of them, and the
    others pass σ lifted above 0.
    """

    def __init__(self, inputs: int, activation: Activation) -> None:
        self._activation, self._slope = activation, activation.parameter
        self._neurons = inputs
        self._registers = [Affine.variable(i) for i in range(inputs)]
        self._layers: list[Layer] = []
        self.box = list(cube(inputs))

    def assign(self, forms: Sequence[Affine], box: Sequence[Interval] = ()) -> None:
        """Replace the registers by forms of them, known to lie in `box` if given. No layer."""
        self.box = [*(box or map(self._range, forms))]
        self._registers = [form.substitute(self._registers) for form in forms]

    def load(self, s: int, u: Affine) -> None:
        """s ← ReLU(u), where u does not read s. One layer."""
        low, high = self._range(u)
        self._bend(s, u, self._variables())
        relu = (Affine.variable(s) - u * self._slope) / (1 - self._slope)
        self._set(s, relu, (max(low, ZERO), max(high, ZERO)))

    def spend(
        self, s: int, u: Affine, forms: Sequence[Affine], weights: Sequence[Rational]
    ) -> None:
        """Register i ← forms[i] + weights[i]·ReLU(u), but s ← σ(u). One layer."""
        g, old = 1 / (1 - self._slope), tuple(self.box)
        pairs = list(zip(forms, weights, strict=True))
        self._bend(s, u, [form - u * (g * self._slope * weight) for form, weight in pairs])
        for i, (form, weight) in enumerate(pairs):
            if i != s:
                paid = Affine.variable(i) + Affine.variable(s) * (g * weight)
                self._set(i, paid, bent_range(form, weight, u, old))

    def hinge(self, s: int, knot: Rational, target: int, weight: Rational) -> None:
        """target += weight·ReLU(s − knot), and s is kept. Two layers, as σ(−σ(w)) = −αw."""
        variables, kept = self._variables(), self.box[s]
        weights = [weight * (i == target) for i in range(len(variables))]
        self.spend(s, variables[s] - knot, variables, weights)
        self._bend(s, -variables[s], variables)
        self._set(s, knot - variables[s] / self._slope, kept)

    def squash(self, s: int, knot: Rational, limit: Rational) -> None:
        """Keep s on one side of `knot`, and shrink the other side until it ends within `limit`."""
        side = ONE if limit > knot else -ONE
        # Either σ(u) or σ(u)/α has the slope 1 on the side that is kept, and less on the other.
        sign, gain = (-side, ONE) if self._slope < 1 else (side, self._slope)
        while (self.box[s][side > 0] - limit) * side > 0:
            self._bend(s, (Affine.variable(s) - knot) * sign, self._variables())
            restored = Affine.variable(s) * (sign / gain) + knot
            self._set(s, restored, self._range(restored))

    def finish(self, outputs: Sequence[Affine]) -> list[Layer]:
        """Return the layers, which end in `outputs`."""
        rows = [form.substitute(self._registers) for form in outputs]
        return [*self._layers, Layer(rows, self._neurons, IDENTITY)]

    def _variables(self) -> list[Affine]:
        return [Affine.variable(i) for i in range(len(self.box))]

    def _range(self, form: Affine) -> Interval:
        return form_range(form, tuple(self.box))

    def _set(self, i: int, form: Affine, interval: Interval) -> None:
        self._registers[i], self.box[i] = form.substitute(self._registers), interval

    def _bend(self, s: int, u: Affine, carried: Sequence[Affine]) -> None:
        """Add a layer: s ← σ(u), and each other register i ← carried[i]."""
        forms = [u if i == s else form for i, form in enumerate(carried)]
        self.box = list(map(self._range, forms))
        # Powers of two keep the biases short.
        lifts = [
            power_above(-low) if low < 0 and i != s else ZERO for i, (low, _) in enumerate(self.box)
        ]
        rows = [f.substitute(self._registers) + lift for f, lift in zip(forms, lifts, strict=True)]
        self._layers.append(Layer(rows, self._neurons, self._activation))
        self._neurons = len(rows)
        self._registers = [Affine.variable(i) - lift for i, lift in enumerate(lifts)]
        self.box[s] = self._activation(self.box[s][0]), self._activation(self.box[s][1])
