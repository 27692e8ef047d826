"""A ReLU network on a box, rewritten so that each value is a sum of curves of single variables.

A variable is an input, or a pre-activation up to scale and shift. Neurons with parallel rows then
read one variable and add up to one curve, whose range is exact: a clamp, a tent, or the pop of a
digit. Equal variables are merged, and a neuron that keeps one sign on the box disappears.
"""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, cast

from narrownet.model.affine import Affine
from narrownet.model.errors import SoundnessError
from narrownet.model.network import Layer
from narrownet.model.numbers import ZERO, Box, Interval, Rational

OPERATORS = frozenset(("identity", "relu", "leaky_relu"))
# Only ever an end of a range. Arithmetic with it gives ±∞ again, so nothing is rounded.
INFINITY = cast(Rational, math.inf)
# How many variables deep `span` looks into definitions.
_LOOK_BACK = 3
_OFF = Affine()


class Curve(NamedTuple):
    """u ↦ slope·u + the sum of weight·ReLU(u − kink) over the `hinges`, whose kinks ascend."""

    slope: Rational
    hinges: tuple[tuple[Rational, Rational], ...]

    def line(self, start: Rational) -> tuple[Rational, Rational]:
        """Return (a, b) such that the curve is a·u + b from `start` up to the next kink."""
        slope, offset = self.slope, ZERO
        for kink, weight in self.hinges:
            if kink > start:
                break
            slope, offset = slope + weight, offset - weight * kink
        return slope, offset

    def span(self, low: Rational, high: Rational) -> Interval:
        """Return the least and the greatest value on an interval."""
        slope, offset = self.line(low)
        values = [slope * low + offset if slope else offset]
        for kink, weight in self.hinges:
            if low < kink < high:
                values.append(slope * kink + offset)
                slope, offset = slope + weight, offset - weight * kink
        values.append(slope * high + offset if slope else offset)
        return min(values), max(values)


class Circuit:
    """Variables, inputs first. Values are affine forms over `atoms`, which grow with the layers.

    The atom (v, None) is variable v, and (v, kink) is ReLU(v − kink); input i is atom i. Variable v
    lies in `ranges[v]`, and unless it is an input, it is the sum of `parents[v]`.
    """

    def __init__(self, box: Box) -> None:
        self.ranges = list(box)
        self.atoms: list[tuple[int, Rational | None]] = [(i, None) for i in range(len(box))]
        self.parents: list[dict[int, Curve]] = [{} for _ in box]
        self.inputs = [
            Affine((), low) if low == high else Affine.variable(i)
            for i, (low, high) in enumerate(box)
        ]
        self._definitions = [Affine.variable(i) for i in range(len(box))]
        self._numbers = {atom: i for i, atom in enumerate(self.atoms)}
        self._variables = {form.terms: i for i, form in enumerate(self._definitions)}
        self._rectified: Sequence[Affine] = ()

    def image(self, layers: Sequence[Layer]) -> Generator[None, None, list[Affine]]:
        """Return the outputs of a chain of layers. Yields where it can pause."""
        values = self.inputs
        for depth, layer in enumerate(layers, 1):
            values = self.apply(layer, values)
            if depth % 64 == 0:
                yield
        return values

    def apply(self, layer: Layer, values: Sequence[Affine]) -> list[Affine]:
        """Return the outputs of one layer."""
        if layer.activation.name not in OPERATORS:
            raise SoundnessError(f"{layer.activation.name} is no sum of hinges")
        leak, results = layer.activation.parameter, []
        rectified = values is self._rectified
        for i, row in enumerate(layer.rows):
            if not row.terms:
                form = row
            elif len(row.terms) == 1 and row.terms[0][1] == 1 and not row.constant:
                form = values[row.terms[0][0]]
                if rectified:
                    results.append(form)
                    continue
            else:
                form = row.substitute(values)
            results.append(self._bent(form, leak) if i < layer.bends else form)
        # Where all outputs are ReLUs, a row that copies one needs no look at its sign.
        self._rectified = () if leak or layer.carry else results
        return results

    def _bent(self, form: Affine, leak: Rational) -> Affine:
        """Return the form where it is positive, and `leak` times the form elsewhere."""
        offset = form.constant
        if not form.terms:
            return form if offset >= 0 else form * leak
        scale, variable = self.variable(form)
        low, high = self.ranges[variable]
        kink = -offset / scale
        # The slopes in the variable, below the kink and above it.
        below, above = (scale * leak, scale) if scale > 0 else (scale, scale * leak)
        slope = above if low >= kink else below
        result = Affine(((self._atom(variable, None), slope),), -slope * kink) if slope else _OFF
        if low < kink < high:
            hinge = Affine(((self._atom(variable, kink), above - below),))
            return hinge if result is _OFF and above != below else result + hinge
        return result

    def variable(self, form: Affine) -> tuple[Rational, int]:
        """Return (a, v) such that a form with some terms is a·v plus its constant."""
        atom, scale = form.terms[0]
        if len(form.terms) == 1 and self.atoms[atom][1] is None:
            return scale, self.atoms[atom][0]
        terms = tuple([(i, weight / scale) for i, weight in form.terms])
        variable = self._variables.get(terms)
        if variable is None:
            variable = self._variables[terms] = len(self.ranges)
            definition = Affine(terms)
            curves = self._curves(definition)
            self.ranges.append(self._span(definition, curves, _LOOK_BACK))
            self.parents.append(curves)
            self._definitions.append(definition)
        return scale, variable

    def span(self, form: Affine, depth: int = _LOOK_BACK) -> Interval:
        """Return an interval that holds the form's values."""
        return self._span(form, self._curves(form), depth)

    def _span(self, form: Affine, curves: dict[int, Curve], depth: int) -> Interval:
        low = high = form.constant
        for variable, curve in curves.items():
            least, most = curve.span(*self.ranges[variable])
            low, high = low + least, high + most
        if len(curves) < 2 or not depth or not self.parents[newest := max(curves)]:
            return low, high
        # With one hinge the form is the greater or the lesser of two, in which terms may cancel.
        slope, hinges = curves[newest]
        if len(hinges) > 1:
            return low, high
        others = tuple(term for term in form.terms if self.atoms[term[0]][0] != newest)
        definition = self._definitions[newest]
        below = Affine(others, form.constant) + definition * slope
        least, most = self.span(below, depth - 1)
        for kink, weight in hinges:
            choose = max if weight > 0 else min
            above = self.span(below + (definition - kink) * weight, depth - 1)
            least, most = choose(least, above[0]), choose(most, above[1])
        return max(low, least), min(high, most)

    def _curves(self, form: Affine) -> dict[int, Curve]:
        curves: dict[int, Curve] = {}
        for atom, weight in form.terms:
            variable, kink = self.atoms[atom]
            slope, hinges = curves.get(variable) or (ZERO, ())
            if kink is None:
                curves[variable] = Curve(weight, hinges)
            else:
                curves[variable] = Curve(slope, tuple(sorted((*hinges, (kink, weight)))))
        return curves

    def _atom(self, variable: int, kink: Rational | None) -> int:
        number = self._numbers.setdefault((variable, kink), len(self.atoms))
        if number == len(self.atoms):
            self.atoms.append((variable, kink))
        return number


def sliced(layers: Sequence[Layer], outputs: Iterable[int]) -> list[Layer]:
    """Return layers with the same `outputs` and no other work."""
    needed, kept = set(outputs), []
    for layer in reversed(layers):
        if layer.activation.name not in OPERATORS:
            raise SoundnessError(f"{layer.activation.name} is no sum of hinges")
        rows = [row if i in needed else _OFF for i, row in enumerate(layer.rows)]
        kept.append(Layer(rows, layer.inputs, layer.activation, layer.carry))
        needed = {i for row in rows for i, _ in row.terms}
    return kept[::-1]
