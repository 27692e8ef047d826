"""Reads a block as a machine with a stack of digits in each coordinate.

A coordinate is (head + r) / unit, for a whole number `head`. Where it is scaled by the base, the
leading digit of r moves into the head; where it is divided, a digit moves out. Below its digits r
has a bottom: an interval, such as the value of a blank tape, or all that a free tape may be.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from narrownet.model.intervals import misses
from narrownet.model.numbers import ZERO, Interval, Rational
from narrownet.model.query import Polytope
from narrownet.verifier.regular.pieces import Pieces, UnsuitedError

_MOST_DIGITS = 6
_MOST_PIECES, _MOST_BOTTOMS, _MOST_UNIT_BITS = 20_000, 20_000, 64

# A head, the leading digits, and what follows: a bottom by its number, which is negative, or 0.
Top: TypeAlias = tuple[int, tuple[int, ...], int]


class RevisedError(Exception):
    """The base, a unit or a span had to change, so all that was worked out with them is void."""


class Read(NamedTuple):
    """One more digit of this stack is needed."""

    place: int


class Cut(NamedTuple):
    """The bottom of a stack lies across a wall at `point`, and leaves these two tops."""

    place: int
    point: Rational
    tops: tuple[Top, Top]


class Change(NamedTuple):
    """A stack gets a new head. It loses `popped` digits, or all for a `bottom`, and gains some."""

    head: int
    popped: int
    bottom: int
    pushed: tuple[int, ...] = ()


class Move(NamedTuple):
    """A step within a piece. It has no changes if it leads into the trap."""

    piece: int
    changes: tuple[Change, ...] | None


# None if a target may be met.
Action: TypeAlias = Read | Cut | Move | None


class Stacks:
    """What the block does to each top of its stacks. `spans[i]` holds every r that has a digit."""

    def __init__(self, pieces: Pieces, targets: Sequence[Polytope]) -> None:
        self.pieces, self._targets = pieces, targets
        self.base = 0
        self.units = [1] * len(pieces.coordinates)
        self.spans: list[Interval | None] = [None] * len(self.units)
        self._bottoms: list[Interval] = []
        self._numbers: dict[Interval, int] = {}
        self._actions: dict[tuple[Top, ...], Action] = {}

    def bottom(self, number: int) -> Interval:
        """Return the interval of a bottom."""
        return self._bottoms[~number]

    def placed(self, place: int, low: Rational, high: Rational) -> Top:
        """Return an interval of a coordinate as a head and a bottom."""
        low, high = low * self.units[place], high * self.units[place]
        head = -int(-(low + high) // 2) - 1
        return head, (), self._numbered(low - head, high - head)

    def _numbered(self, low: Rational, high: Rational) -> int:
        number = self._numbers.setdefault((low, high), ~len(self._bottoms))
        if ~number == len(self._bottoms):
            self._bottoms.append((low, high))
            if len(self._bottoms) > _MOST_BOTTOMS:
                raise UnsuitedError
        return number

    def absorbs(self, bottom: int, digit: int) -> bool:
        """Whether a digit on top of a bottom is that bottom again, as a blank on a blank tape."""
        return all(digit + end == end * self.base for end in self.bottom(bottom))

    def admit(self, place: int, digit: int, below: int) -> None:
        """Make sure that the span holds a digit in front of itself, and in front of a bottom."""
        values = [Rational(digit, self.base - 1)]
        values += [(digit + end) / self.base for end in (self.bottom(below) if below < 0 else ())]
        values += self.spans[place] or ()
        if self.spans[place] != (span := (min(values), max(values))):
            self.spans[place] = span
            raise self._revised()

    def _revised(self) -> RevisedError:
        self._actions.clear()
        return RevisedError()

    def action(self, tops: tuple[Top, ...]) -> Action:
        """Return what happens to stacks with these tops."""
        if tops not in self._actions:
            self._actions[tops] = self._worked_out(tops)
        return self._actions[tops]

    def _frame(self, place: int, top: Top) -> tuple[Rational, Rational]:
        """Return (a, b) such that the coordinate is a·(what follows the digits) + b."""
        scale = Rational(1, self.units[place])
        offset = top[0] * scale
        for digit in top[1]:
            scale /= self.base
            offset += digit * scale
        return scale, offset

    def hull(self, place: int, top: Top) -> Interval:
        """Return an interval around the values of a stack with this top."""
        scale, offset = self._frame(place, top)
        low, high = self.bottom(top[2]) if top[2] else self.spans[place] or (ZERO, ZERO)
        return scale * low + offset, scale * high + offset

    def _worked_out(self, tops: tuple[Top, ...]) -> Action:
        hull = tuple(self.hull(place, top) for place, top in enumerate(tops))
        unread = [i for i, top in enumerate(tops) if not top[2] and len(top[1]) < _MOST_DIGITS]
        if not misses(self.pieces.widened(hull), self._targets):
            used = {i for target in self._targets for c in target for i, _ in c.form.terms}
            places = [place for place in unread if self.pieces.coordinates[place] in used]
            return Read(min(places, key=lambda place: len(tops[place][1]))) if places else None
        # The middle of a span may be no string of valid digits, but its upper end is one.
        point = tuple((a + b) / 2 if top[2] else b for top, (a, b) in zip(tops, hull, strict=True))
        number = self.pieces.around(point, hull)
        if number > _MOST_PIECES:
            raise UnsuitedError
        piece = self.pieces.known[number]
        for place, ((low, high), (start, stop)) in enumerate(zip(hull, piece.box, strict=True)):
            if low < start or stop < high:
                if not tops[place][2]:
                    return Read(place) if place in unread else None
                return self._cut(place, tops[place], start if low < start else stop)
        if piece.lines is None:
            return Move(number, None)
        changes = []
        for place, (top, line) in enumerate(zip(tops, piece.lines, strict=True)):
            change = self._change(place, top, hull[place], *line)
            if change is None:
                return Read(place) if place in unread else None
            changes.append(change)
        return Move(number, tuple(changes))

    def _cut(self, place: int, top: Top, point: Rational) -> Cut:
        (low, high), (scale, offset) = self.hull(place, top), self._frame(place, top)
        below, above = (
            (*top[:2], self._numbered((a - offset) / scale, (b - offset) / scale))
            if top[1]
            else self.placed(place, a, b)
            for a, b in ((low, point), (point, high))
        )
        return Cut(place, point, (below, above))

    def _change(
        self, place: int, top: Top, hull: Interval, slope: Rational, shift: Rational
    ) -> Change | None:
        """Return what a line does to a stack, or None if that takes another digit."""
        head, digits, bottom = top
        power = self._power(slope) if slope else 0
        whole = shift * self.units[place] * self.base ** max(-power, 0)
        if slope and whole.denominator != 1:
            self.units[place] *= int(whole.denominator)
            self.spans[place] = None
            if self.units[place].bit_length() > _MOST_UNIT_BITS:
                raise UnsuitedError
            raise self._revised()
        if not slope or (bottom and len(digits) <= power):
            head, _, bottom = self.placed(place, slope * hull[0] + shift, slope * hull[1] + shift)
            return Change(head, len(digits), bottom)
        if power > len(digits):
            return None
        for digit in digits[: max(power, 0)]:
            head = head * self.base + digit
        head, pushed = head + int(whole), []
        for _ in range(-power):
            head, digit = divmod(head, self.base)
            pushed.append(digit)
        return Change(head, max(power, 0), 0, tuple(pushed))

    def _power(self, slope: Rational) -> int:
        """Return the power of the base that a slope is. The base is the least slope above 1."""
        size = max(slope, 1 / slope)
        if size.denominator != 1:
            raise UnsuitedError
        if size > 1 and (not self.base or size < self.base):
            self.base, self.spans = int(size), [None] * len(self.spans)
            raise self._revised()
        power = round(math.log(int(size), self.base)) if size > 1 else 0
        if self.base**power != size:
            raise UnsuitedError
        return power if slope >= 1 else -power
