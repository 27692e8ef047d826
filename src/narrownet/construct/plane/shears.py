"""A map that takes boxes to boxes of the same area, as seven shears of the plane."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from narrownet.construct.gadgets import QUARTER
from narrownet.construct.plane.encoding import Plane
from narrownet.construct.smooth.dyadic import power_above
from narrownet.machines.reversible import Reversible
from narrownet.model.errors import InputError, SoundnessError
from narrownet.model.numbers import ONE, ZERO, Box, Interval, Rational
from narrownet.model.shear import FLAG, Shear, X, Y

# In a block, a case costs up to 24 layers.
MAX_CASES = 20_000

_HALF = Rational(1, 2)
_SLOT, _ROOM = 4, Rational(3, 2)


class Case(NamedTuple):
    """(x, y) ↦ (λx, y/λ) plus a constant, for the λ that takes `source` onto `target`.

    Sides are at most 3/2 long, and x lies in [−¼, 5/4].
    """

    source: Box
    target: Box

    @property
    def stretch(self) -> Rational:
        """λ."""
        (a, b), (c, d) = self.source[X], self.target[X]
        return (d - c) / (b - a)


class _Piece(NamedTuple):
    """On `interval`, φ has this slope, and this value at the middle."""

    interval: Interval
    value: Rational
    slope: Rational = ZERO

    def __call__(self, u: Rational) -> Rational:
        return self.value + self.slope * (u - _middle(self.interval))


def require_cases(count: int) -> None:
    """Raise `InputError` if a block of so many cases is over the limit."""
    if count > MAX_CASES:
        cause = f"the machine's step has {count:,} cases, and the limit is {MAX_CASES:,}"
        raise InputError(f"{cause}; use a smaller machine")


def shears_of(cases: Sequence[Case]) -> list[Shear]:
    """Return shears that equal each case on its source.

    Two sources must have disjoint ranges of y, or the same one and disjoint ranges of x; and so
    must two targets. The first shear then parts the boxes in x, and the last undoes that for the
    targets. Between them, case i waits at y = 4i while four shears multiply out to (λX, Y/λ).
    """
    sources, targets = _parting(c.source for c in cases), _parting(c.target for c in cases)
    groups = {stretch: i for i, stretch in enumerate(sorted({c.stretch for c in cases}))}
    stages: list[list[_Piece]] = [[] for _ in range(7)]
    for i, case in enumerate(cases):
        (x, y), (new_x, new_y), stretch = case.source, case.target, case.stretch
        x, new_x = _moved(x, sources[y]), _moved(new_x, targets[new_y])
        slot, group = (_moved((-_ROOM, _ROOM), Rational(_SLOT * n)) for n in (i, groups[stretch]))
        # Scaling the first of the four keeps a box within its slot whichever way it is thin.
        lean = ZERO if stretch == 1 else max(ONE, stretch)
        tilt = (stretch - 1) / (lean or ONE)
        pieces = (
            _Piece(y, sources[y]),
            _Piece(x, _middle(slot) - _middle(y), lean),
            _Piece(slot, _middle(group) - _middle(x), tilt),
            _Piece(group, ZERO, -lean / stretch),
            _Piece(slot, _middle(new_x) - _middle(group), -tilt * stretch),
            _Piece(new_x, _middle(new_y) - _middle(slot)),
            _Piece(new_y, -targets[new_y]),
        )
        for stage, piece in zip(stages, pieces, strict=True):
            stage.append(piece)
    return [_joined(*((X, Y) if n % 2 else (Y, X)), stage) for n, stage in enumerate(stages)]


def _parting(boxes: Iterable[Box]) -> dict[Interval, Rational]:
    return {side: Rational(2 * j) for j, side in enumerate(sorted({box[Y] for box in boxes}))}


def _middle(interval: Interval) -> Rational:
    return (interval[0] + interval[1]) / 2


def _moved(interval: Interval, by: Rational) -> Interval:
    return interval[0] + by, interval[1] + by


def _joined(reads: int, moves: int, pieces: Iterable[_Piece]) -> Shear:
    """Join pieces by ramps that all bend by the same power of two.

    The weights are then dyadic, and so few that an exact run meets few distinct walls.
    """
    ordered = sorted(set(pieces)) or [_Piece((ZERO, ONE), ZERO)]
    joints = [
        (a, b, b.interval[0], b(b.interval[0]) - a(b.interval[0])) for a, b in pairwise(ordered)
    ]
    if any(start <= piece.interval[1] for piece, _, start, _ in joints):
        raise SoundnessError("two boxes of a shear overlap")
    steepness = [abs(jump) / (start - piece.interval[1]) for piece, _, start, jump in joints]
    bend = power_above(max([ONE, *steepness]))
    points = {ordered[0].interval[0]: ordered[0](ordered[0].interval[0])}
    for piece, following, start, jump in joints:
        end = start - abs(jump) / bend
        points |= {end: piece(end), start: following(start)}
    points[ordered[-1].interval[1]] = ordered[-1](ordered[-1].interval[1])
    return Shear(reads, moves, tuple(points), tuple(points.values()))


def _check(reads: int, intervals: Iterable[Interval], rise: Rational) -> Shear:
    """flag += φ, which is 0 on the intervals and ½ from the distance `rise` on."""
    points: dict[Rational, Rational] = {}
    for low, high in sorted(set(intervals)):
        points |= {low - rise: _HALF, low: ZERO, high: ZERO, high + rise: _HALF}
    points = points or {ZERO: _HALF}
    return Shear(reads, FLAG, tuple(points), tuple(points.values()))


class Step(NamedTuple):
    """The shears of a reversible machine's step. No valid value comes above `size`/4."""

    plane: Plane
    shears: list[Shear]
    size: Rational


def reversible_step(subject: Reversible, flag: bool) -> Step:
    """Return the step, with one case for each rule: it pops one half and pushes one.

    With `flag`, that stays as it is exactly if the point lies in the closed box of a rule.
    """
    table = subject.machine.table
    leftward = frozenset(rule.state for rule in table.values() if rule.move == "L")
    plane = replace(Plane.of_machine(subject.machine, subject.outcomes), leftward=leftward)

    def box(state: str, cell: str, on_left: bool, margin: Rational) -> Box:
        return plane.box(state, *(([cell], []) if on_left else ([], [cell])), margin)

    cases = [
        Case(box(q, read, q in leftward, QUARTER), box(following, write, move == "R", QUARTER))
        for (q, read), (write, move, following) in table.items()
    ]
    shears = shears_of(cases)
    if flag:
        cells, rise = (
            [box(q, read, q in leftward, ZERO) for q, read in table],
            _HALF / plane.code.base,
        )
        # Which digits of x have a rule depends on the state, so they are checked once parted.
        parted = [_moved(x, shears[0].amount(y[0])) for x, y in cells]
        before = [_check(X, [(ZERO, ONE)], rise), _check(Y, (y for _, y in cells), rise)]
        shears = [*before, shears[0], _check(X, parted, rise), *shears[1:]]
    numbers = [abs(n) for shear in shears for n in (*shear.knots, *shear.values)]
    return Step(plane, shears, power_above(4 * max(Rational(2 * len(plane.foot)), *numbers)))
