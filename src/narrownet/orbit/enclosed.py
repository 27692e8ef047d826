"""Runs of smooth networks in ball arithmetic, at a precision raised until the result is sharp.

Plain balls fail where neurons cancel, as in a second difference: their errors are then counted as
independent, and each such layer multiplies the radii by its huge weights. So where rows of a narrow
layer depend on each other, errors are kept for a basis of rows only, and carried on by the mean
value theorem. The cancellation then happens in the Jacobian, before any magnitude is taken.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from flint import arb

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.enclosure import activated, ball, derivative, endpoints
from narrownet.model.errors import InputError
from narrownet.model.formulas import UNIT
from narrownet.model.matrices import dependencies
from narrownet.model.network import FloatLayer, Layer, Network
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational, point_box
from narrownet.model.precision import working_precision

SHARP = Rational(1, 2**100)
MAX_PRECISION = 2**23
_MAX_TIED_ROWS = 8
_MAX_OVERFLOWS = 3


def iterate_enclosed(
    network: Network, start: Point, steps: int, budget: Budget, width: Rational = SHARP
) -> tuple[Box, int]:
    """Return a box that holds the state after some steps, and how many: all, if the budget lasts.

    No side of the box is longer than `width`, times its magnitude where that is above 1.
    """
    best = point_box(start), 0
    for done, box in enumerate(islice(enclosed_orbit(network, start, budget, width), steps), 1):
        best = box, done
        budget.monitor.update(f"step {done:,}", done / steps)
    return best


def enclosed_orbit(
    network: Network, start: Point, budget: Budget, width: Rational
) -> Iterator[Box]:
    """Yield sharp boxes around the states after 1, 2, ... steps, until the budget is spent."""
    ties = {layer: _ties(layer) for layer in set(network.layers)}
    fine = max(0, width.denominator.bit_length() - width.numerator.bit_length())
    precision = 128 + fine + _weight_bits(list(ties))
    done = overflows = 0
    while precision <= MAX_PRECISION and overflows < _MAX_OVERFLOWS:
        try:
            for step, box in enumerate(_orbit(network, ties, start, precision, budget), 1):
                if step > done:
                    if any(b - a > width * max(ONE, min(abs(a), abs(b))) for a, b in box):
                        break
                    done, overflows = step, 0
                    yield box
        except OutOfTime:
            return
        except OverflowError:
            overflows += 1
        precision *= 2
    lost = "overflows" if network.total else "overflows, or has no value (a divisor may be 0)"
    cause = lost if overflows else f"is not sharp with {MAX_PRECISION:,} bits"
    raise InputError(f"the state at step {done + 1:,} {cause}; run fewer steps")


def _orbit(
    network: Network,
    ties: dict[Layer, dict[int, Affine]],
    start: Point,
    precision: int,
    budget: Budget,
) -> Iterator[Box]:
    """Yield boxes at one precision, which is never left in force across a yield."""
    with working_precision(precision):
        plans = {layer: _Plan(layer, ties[layer]) for layer in ties}
        chain = [plans[layer] for layer in network.layers]
        state = [ball(x) for x in start]
    while True:
        with working_precision(precision):
            state = _step(chain, state, budget)
            box = tuple(map(endpoints, state))
        yield box


def _weight_bits(layers: Sequence[Layer]) -> int:
    """Return the size in bits of the largest weight: about what one layer's cancellation costs."""
    exact = [layer for layer in layers if not isinstance(layer, FloatLayer)]
    weights = (abs(a) for layer in exact for row in layer.rows for _, a in row.terms)
    return int(max(weights, default=ZERO)).bit_length()


def _ties(layer: Layer) -> dict[int, Affine]:
    """Return each row that depends on earlier ones as an exact form of the independent rows."""
    if layer.size > _MAX_TIED_ROWS or layer.activation.arity > 1 or not layer.bends:
        return {}
    return {i: form for i, form in dependencies(layer.rows).items() if form.terms}


_Row = tuple[list[tuple[int, arb]], arb]
# A ball around 0 that several values share, with the slope by which each of them takes it.
_Shared = tuple[arb, dict[int, arb]]


def _balls(form: Affine) -> _Row:
    return [(i, ball(a)) for i, a in form.terms], ball(form.constant)


def _value(row: _Row, values: Sequence[arb], shared: Sequence[_Shared] = ()) -> arb:
    terms, total = row
    for i, weight in terms:
        total += weight * values[i]
    for error, slopes in shared:
        parts = [weight * slopes[i] for i, weight in terms if i in slopes]
        if parts:
            total += sum(parts[1:], parts[0]) * error
    return total


class _Plan:
    """A layer in balls of one precision."""

    def __init__(self, layer: Layer, ties: dict[int, Affine]) -> None:
        self.layer = layer
        self.rows = [None if i in ties else _balls(row) for i, row in enumerate(layer.rows)]
        self.ties = {i: _balls(form) for i, form in ties.items()}
        self.bases: dict[int, dict[int, arb]] = {}
        for i, (terms, _) in self.ties.items():
            for base, factor in terms:
                self.bases.setdefault(base, {base: arb(1)})[i] = factor

    def __call__(
        self, values: Sequence[arb], shared: Sequence[_Shared]
    ) -> tuple[list[arb], list[_Shared]]:
        """Each output is its ball plus, for each shared error, its slope times that error."""
        z = [UNIT if row is None else _value(row, values, shared) for row in self.rows]
        if not self.ties:
            return activated(self.layer, z), []
        whole = {base: z[base] for base in self.bases}
        whole |= {i: _value(tie, z) for i, tie in self.ties.items()}
        for base in self.bases:
            z[base] = z[base].mid()
        for i, tie in self.ties.items():
            z[i] = _value(tie, z)
        layer = self.layer
        slopes = {
            i: derivative(layer.activation, x, 1) if i < layer.bends else arb(1)
            for i, x in whole.items()
        }
        errors = [
            (UNIT * whole[base].rad(), {i: slopes[i] * factor for i, factor in factors.items()})
            for base, factors in self.bases.items()
        ]
        return activated(layer, z), errors


def _step(chain: Sequence[_Plan], state: list[arb], budget: Budget) -> list[arb]:
    shared: list[_Shared] = []
    for plan in chain:
        budget.check()
        state, shared = plan(state, shared)
    return [_value(([(i, arb(1))], arb(0)), state, shared) for i in range(len(state))]
