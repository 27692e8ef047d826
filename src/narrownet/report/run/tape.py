"""The tape along an orbit, decoded from the network's points.

A point says what lies around the head, but not where the head is. So the replay cuts the endless
blanks of the left half off after some cells: the length of x₁ then gives the head's place. The
block reads only the leading digit of x₁, so nothing else changes. Whenever the head uses up the
last of those cells, the replay stops at x₁ = 0 and lays more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import to_rgb

from narrownet.construct.encoding import Encoding
from narrownet.construct.expansion import expand
from narrownet.model.budget import Budget
from narrownet.model.network import Floats, Network
from narrownet.model.numbers import Point, Rational, nearest_float
from narrownet.model.query import box_constraints
from narrownet.orbit.iterate import Stepper
from narrownet.report.canvas import NAVY, PAPER
from narrownet.report.replay import Stops, Visit

COLUMNS = 1024
MAX_CELLS = 2**18

_FIRST_BLANKS = 64
_INKS = (
    *(NAVY, "#57a8ee", "#17a382", "#9a6bd8", "#f2c94c", "#d9538c"),
    *("#8b5e3c", "#9bd66b", "#7b8598", "#0d6b78", "#f4b6c8"),
)


def colour(symbol: int) -> str:
    """Return the colour of the symbol with this number. Those of large alphabets repeat."""
    return _INKS[(symbol - 1) % len(_INKS)] if symbol else PAPER


@dataclass(frozen=True)
class Row:
    """A configuration. The head started at cell 0, and the tape is blank outside `span`.

    `shades[i]` is the mean colour, less the blank's, of the `group` cells from `first + i·group`.
    `halves` are the values of the left half and the right one.
    """

    state: str
    head: int
    span: tuple[int, int]
    first: int
    group: int
    shades: Floats
    halves: tuple[float, float]
    bits: int


class Reader:
    """Decodes points, and replays the orbit of one whose tape is finite."""

    def __init__(self, code: Encoding) -> None:
        self.code = code
        self._blank = code.digit[code.symbols[0]]
        self._shades = np.zeros((code.base, 3))
        for i, symbol in enumerate(code.symbols):
            self._shades[code.digit[symbol]] = np.subtract(to_rgb(colour(i)), to_rgb(PAPER))

    def row(self, point: Point, head: int = 0, reach: float = math.inf) -> Row | None:
        """Return the cells within `reach` of cell 0; None if the point encodes no finite tape."""
        code = self.code
        state = code.state_at(point[1])
        if state is None:
            return None
        halves = point[0], point[1] * code.scale - code.prefix[state]
        left, right = (expand(half, code.bits, code.symbol) for half in halves)
        if not set(left.period) == set(right.period) == {self._blank}:
            return None
        digits, origin = np.array(left.digits[::-1] + right.digits, int), head - len(left.digits)
        marked = np.flatnonzero(digits != self._blank) + origin
        marked = marked[np.abs(marked) <= reach]
        low, high = int(marked.min(initial=head)), int(marked.max(initial=head))
        group = group_for(high - low)
        first = low // group * group
        bins, count = (marked - first) // group, (high - first) // group + 1
        sums = [np.bincount(bins, part, count) for part in self._shades[digits[marked - origin]].T]
        values = nearest_float(halves[0]), nearest_float(halves[1])
        bits = max(x.denominator.bit_length() for x in point)
        return Row(state, head, (low, high), first, group, np.array(sums).T / group, values, bits)


class Replay:
    """The rows of an exact block's orbit, with the head's true place in each."""

    def __init__(self, network: Network, code: Encoding, start: Point) -> None:
        self.code, self.start, self._reader = code, start, Reader(code)
        used_up = box_constraints([(None, Rational(1, 2 * code.base))])
        self._stepper = Stepper(network, [used_up])

    def rows(self, stops: Stops, reach: float = math.inf) -> Visit[Row]:
        """Yield the row at each step, up to one that is too late, too wide or no configuration."""
        code, blanks = self.code, self.code.half(())
        left = code.decode(self.start).left
        laid = len(left) + _FIRST_BLANKS
        point, done = (self._ended(left, _FIRST_BLANKS), *self.start[1:]), 0
        for step, budget in stops:
            while done < step:
                orbit = self._stepper.advance([point], step - done, budget)
                point, done = orbit.point, done + orbit.steps
                if point[0] == 0 and laid < len(left) + MAX_CELLS:
                    point, laid = (self._ended((), laid), *point[1:]), 2 * laid
                elif orbit.end != "steps" or self._length(point[0]) > laid + MAX_CELLS:
                    yield done, None
                    return
            length = self._length(point[0])
            whole = (point[0] + blanks / (Rational(2) ** (code.bits * length)), *point[1:])
            row = self._reader.row(whole, length - laid, reach)
            yield step, row
            if row is None:
                return

    def first(self, last: int, reach: int, budget: Budget) -> dict[int, Row]:
        """Return the row of every step up to `last`, within `reach` of cell 0."""
        stops = ((step, budget) for step in range(last + 1))
        return {step: row for step, row in self.rows(stops, reach) if row}

    def _ended(self, cells: Sequence[str], blanks: int) -> Rational:
        return self.code.half([*cells, *self.code.symbols[:1] * blanks], 0)

    def _length(self, left: Rational) -> int:
        """Every digit is odd, so the last one shows in the denominator."""
        return (left.denominator.bit_length() - 1) // self.code.bits


def group_for(width: int) -> int:
    """Return how many cells share a column, in a picture of that many cells: a power of two."""
    return 1 << (width // COLUMNS).bit_length()


def image(rows: Sequence[Row], low: int, high: int) -> tuple[Floats, int, int]:
    """Return the rows' colours from cell `low` to `high`, and the cells at their two edges."""
    group = max(group_for(high - low), *(row.group for row in rows))
    start, end = low // group, high // group + 1
    pixels = np.zeros((len(rows), end - start, 3))
    for line, row in zip(pixels, rows, strict=True):
        columns = (row.first + row.group * np.arange(len(row.shades))) // group - start
        shown = (columns >= 0) & (columns < len(line))
        np.add.at(line, columns[shown], row.shades[shown] * row.group / group)
    return np.clip(pixels + to_rgb(PAPER), 0, 1), start * group, end * group
