"""A chain of ReLUs, leaky or not, on a box, as sums of curves of single variables. All is exact.

A *variable* is an input, or a form over earlier atoms whose first weight is 1. An *atom* is a
variable v or a hinge ReLU(v − kink). Both are numbered as they first occur, the inputs first. The
atoms of one variable in a form add up to a *curve*, whose range on an interval is found exactly.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, cast

from narrownet.checker.terms import require
from narrownet.model.affine import Affine
from narrownet.model.network import Layer
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Rational

# Only ever the end of an interval. No sum has both signs of it, and no product a zero with it.
INFINITY = cast(Rational, math.inf)
# A slope and an offset.
Line: TypeAlias = tuple[Rational, Rational]


def moved(line: Line, low: Rational, high: Rational) -> Interval:
    """Return the image of an interval under a line."""
    slope, offset = line
    if not slope:
        return offset, offset
    ends = slope * low + offset, slope * high + offset
    return ends if slope > 0 else ends[::-1]


def hull(intervals: Iterable[Interval]) -> Interval:
    """Return the least interval around one or more."""
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


class Curve(NamedTuple):
    """v ↦ slope·v + Σ weight·ReLU(v − kink), with (kink, weight) ascending in `hinges`."""

    slope: Rational
    hinges: list[tuple[Rational, Rational]]

    def pieces(self, low: Rational, high: Rational) -> Iterator[tuple[Line, Rational, Rational]]:
        """Cut an interval at the kinks strictly inside it, and yield each part with its line."""
        slope, offset = self.slope, ZERO
        for kink, weight in self.hinges:
            if kink > low:
                if kink >= high:
                    break
                yield (slope, offset), low, kink
                low = kink
            slope, offset = slope + weight, offset - weight * kink
        yield (slope, offset), low, high

    def range(self, intervals: Iterable[Interval]) -> Interval:
        """Return the least and the greatest value on one or more intervals."""
        return hull([moved(*piece) for ends in intervals for piece in self.pieces(*ends)])


class Circuit:
    """Variable v is `definitions[v]`, and lies in `ranges[v]` for all inputs in the box."""

    def __init__(self, box: Box) -> None:
        self.ranges = list(box)
        self.definitions = [Affine.variable(i) for i in range(len(box))]
        self.inputs = [
            Affine((), a) if a == b else self.definitions[i] for i, (a, b) in enumerate(box)
        ]
        self._atoms: list[tuple[int, Rational | None]] = [(i, None) for i in range(len(box))]
        self._atom_numbers = {atom: i for i, atom in enumerate(self._atoms)}
        self._variable_numbers: dict[Affine, int] = {}
        self.atom_counts = Counter(range(len(box)))

    def through(self, layers: Iterable[Layer]) -> list[Affine]:
        """Return the outputs of a chain, as forms over atoms."""
        values, rectified = self.inputs, False
        for layer in layers:
            name, leak = layer.activation.name, layer.activation.parameter
            require(name in ("identity", "relu", "leaky_relu"), f"the rule cannot take {name}")
            outputs = []
            for i, row in enumerate(layer.rows):
                copy = len(row.terms) == 1 and row.terms[0][1] == 1 and not row.constant
                z = values[row.terms[0][0]] if copy else row.substitute(values)
                # After a layer of nothing but ReLUs, no value is negative.
                outputs.append(z if i >= layer.bends or (copy and rectified) else self._on(z, leak))
            values, rectified = outputs, not leak and not layer.carry
        return values

    def _on(self, z: Affine, leak: Rational) -> Affine:
        """Return the output of a neuron. It has a hinge only if its kink is inside the range."""
        if not z.terms:
            return z if z.constant >= 0 else z * leak
        scale, v = self.variable(z)
        kink, (low, high) = -z.constant / scale, self.ranges[v]
        # The slope at the lower end of the range. At the kink it grows by (1 − leak)·|scale|.
        slope = scale if (kink <= low) == (scale > 0) else scale * leak
        terms = [(self._atom(v, None), slope)] if slope else []
        if low < kink < high:
            terms.append((self._atom(v, kink), (ONE - leak) * abs(scale)))
        return Affine.of(terms, -slope * kink)

    def _atom(self, v: int, kink: Rational | None) -> int:
        if (v, kink) not in self._atom_numbers:
            self._atom_numbers[v, kink] = len(self._atoms)
            self._atoms.append((v, kink))
            self.atom_counts[v] += 1
        return self._atom_numbers[v, kink]

    def variable(self, form: Affine) -> tuple[Rational, int]:
        """Return (a, v) for which a form with some terms is a·v plus its constant."""
        (atom, scale), *others = form.terms
        if not others and self._atoms[atom][1] is None:
            return scale, self._atoms[atom][0]
        definition = Affine(form.terms) / scale
        v = self._variable_numbers.setdefault(definition, len(self.ranges))
        if v == len(self.ranges):
            self.ranges.append(self.range(definition))
            self.definitions.append(definition)
        return scale, v

    def curves(self, form: Affine) -> dict[int, Curve]:
        """Return the curves that, with its constant, add up to a form."""
        curves: dict[int, Curve] = {}
        for atom, weight in form.terms:
            v, kink = self._atoms[atom]
            hinges = curves.setdefault(v, Curve(ZERO, [])).hinges
            if kink is None:
                curves[v] = Curve(weight, hinges)
            else:
                hinges.append((kink, weight))
        for curve in curves.values():
            curve.hinges.sort()
        return curves

    def range(self, form: Affine, depth: int = 3) -> Interval:
        """Return the sum of the ranges of a form's curves, met with a second bound.

        For that, the last of several variables gives way to its definition, so that terms may
        cancel. With one hinge, the form is then the greater or the lesser of two forms.
        """
        curves, low, high = self.curves(form), form.constant, form.constant
        for v, curve in curves.items():
            least, most = curve.range([self.ranges[v]])
            low, high = low + least, high + most
        last = max(curves, default=0)
        if not depth or len(curves) < 2 or last < len(self.inputs) or curves[last].hinges[1:]:
            return low, high
        rest = Affine(tuple([t for t in form.terms if self._atoms[t[0]][0] != last]), form.constant)
        sides = [
            self.range(rest + self.definitions[last] * slope + offset, depth - 1)
            for (slope, offset), _, _ in curves[last].pieces(-INFINITY, INFINITY)
        ]
        choose = max if any(weight > 0 for _, weight in curves[last].hinges) else min
        least, most = map(choose, zip(*sides, strict=True))
        return max(low, least), min(high, most)


def only(layers: Sequence[Layer], outputs: Iterable[int]) -> list[Layer]:
    """Return a chain with the same `outputs`, in which the rows that they do not need are 0."""
    needed, kept = set(outputs), []
    for layer in reversed(layers):
        rows = [row if i in needed else Affine() for i, row in enumerate(layer.rows)]
        kept.append(Layer(rows, layer.inputs, layer.activation, layer.carry))
        needed = {i for row in rows for i, _ in row.terms}
    return kept[::-1]
