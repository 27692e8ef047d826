"""Compiled steps for pieces that are boxes on which each coordinate becomes 2^s·x + b.

Such a step moves bits between a coordinate's leading word and the rest, so its cost does not depend
on the length of the point, and nothing has to recur. Pairs of steps that do recur are merged.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from gmpy2 import lcm, mpz

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import Point, Rational
from narrownet.orbit import kernel
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.pieces import Piece
from narrownet.orbit.walk import Walk

_HEAD_BITS = 60
_MIN_FRACTION_BITS = 8
_MAX_LANES = 64
_MAX_ROWS = 2**16
_MAX_MERGED = 2**11
_MAX_ROW_STEPS = 2**40
_MAX_MOVES = 2**16
_MAX_GROWTH_BITS = 2**20


class _Move(NamedTuple):
    """Takes each x in [low, high] to 2^shift·x + offset, in units of a head's last bit."""

    low: int
    high: int
    shift: int
    offset: int

    def within(self, low: int, high: int) -> "_Move":
        """Return the part that ends in [low, high]."""
        factor = Rational(2) ** -self.shift
        least = math.ceil((low - self.offset) * factor)
        most = math.floor((high - self.offset) * factor)
        return self._replace(low=max(self.low, int(least)), high=min(self.high, int(most)))

    def then(self, other: "_Move") -> "_Move | None":
        """Return the two in a row, or None if no head can hold the offset."""
        offset = self.offset * Rational(2) ** other.shift + other.offset
        low, high, shift, _ = self.within(other.low, other.high)
        return (
            _Move(low, high, shift + other.shift, int(offset)) if offset.denominator == 1 else None
        )

    def row(self) -> tuple[int, int, int, int, int]:
        """Return the kernel's columns. Counting from `low` keeps a left shift inside the word."""
        base = self.low if self.shift > 0 else 0
        return self.low, self.high, self.shift, base, (base << max(self.shift, 0)) + self.offset


class _Layout(NamedTuple):
    """Which coordinates stand still, and the head units per 1 of the others, for every vertex."""

    still: dict[int, Rational]
    units: dict[int, mpz]
    vertices: int

    @staticmethod
    def of(points: tuple[Point, ...], piece: Piece) -> "_Layout | None":
        still, units = {}, {}
        for i, values in enumerate(zip(*points, strict=True)):
            if all(piece.forms[i] == Affine((), x) for x in values):
                still[i] = values[0]
                continue
            # An odd denominator, such as that of a blank tail of 1/3, is multiplied away.
            odd = lcm(*(x.denominator >> (x.denominator.bit_scan1() or 0) for x in values))
            whole = odd * max(2, *(math.ceil(abs(x)) for x in values))
            if _HEAD_BITS - whole.bit_length() < _MIN_FRACTION_BITS:
                return None
            units[i] = odd << (_HEAD_BITS - whole.bit_length())
        fits = 0 < len(units) * len(points) <= _MAX_LANES
        return _Layout(still, units, len(points)) if fits else None

    def moves(self, piece: Piece) -> list[_Move] | None:
        """Return what a piece that holds the still coordinates does to the others, if shifts."""
        if not piece.shifts or any(piece.forms[i] != Affine((), x) for i, x in self.still.items()):
            return None
        reach = 2**_HEAD_BITS
        moves = []
        for i, unit in self.units.items():
            form, low, high = piece.forms[i], -reach, reach
            if not form.terms or (form.constant * unit).denominator != 1:
                return None
            for wall in piece.region:
                if wall.form.terms[0][0] == i:
                    room = -wall.form.constant * unit
                    edge = int(math.ceil(room) - 1 if wall.strict else math.floor(room))
                    upper = wall.form.terms[0][1] > 0
                    low, high = (low, min(high, edge)) if upper else (max(low, -edge), high)
            slope = form.terms[0][1]
            shift = slope.numerator.bit_length() - slope.denominator.bit_length()
            moves.append(_Move(low, high, shift, int(form.constant * unit)).within(-reach, reach))
        return moves


class _Table:
    """The rows that the kernel reads: one per piece met, and one per merged pair of rows."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        self.rows = np.zeros((_MAX_ROWS, len(layout.units) * layout.vertices, 5), np.int64)
        self.links = np.zeros((_MAX_ROWS, kernel.LINKS), np.int64)
        self.samples: Counter[tuple[int, int]] = Counter()
        self._moves: list[list[_Move]] = [[]]
        self._youngest: dict[int, int] = {}
        self._pieces: set[Piece] = set()

    def admit(self, piece: Piece) -> bool:
        """Add a piece's row, and return whether that is news."""
        moves = None if piece in self._pieces else self.layout.moves(piece)
        if moves is None or not self._add(0, moves, 1):
            return False
        self._pieces.add(piece)
        return True

    def sample(self, first: int, second: int) -> None:
        """Hear of two rows met in a row. A pair that is sampled twice is common, and is merged."""
        if not first or len(self._moves) - len(self._pieces) > _MAX_MERGED:
            return
        if len(self.samples) > _MAX_ROWS:
            self.samples.clear()
        self.samples[first, second] += 1
        steps = int(self.links[first, kernel.STEPS] + self.links[second, kernel.STEPS])
        if self.samples[first, second] == 2 and steps <= _MAX_ROW_STEPS:
            moves = list(map(_Move.then, self._moves[first], self._moves[second]))
            if None not in moves:
                self._add(first, [move for move in moves if move], steps)

    def _add(self, parent: int, moves: list[_Move], steps: int) -> bool:
        row = len(self._moves)
        if row == _MAX_ROWS or any(
            m.low > m.high or abs(m.shift) > kernel.MAX_SHIFT for m in moves
        ):
            return False
        self._moves.append(moves)
        self.rows[row] = [move.row() for move in moves] * self.layout.vertices
        self.links[row, kernel.STEPS] = steps
        if parent in self._youngest:
            self.links[self._youngest[parent], kernel.SIBLING] = row
        else:
            self.links[parent, kernel.CHILD] = row
        self._youngest[parent] = row
        return True


class _Lanes:
    """Points as the kernel holds them."""

    def __init__(self, points: tuple[Point, ...], layout: _Layout) -> None:
        self._layout = layout
        values = [point[i] * unit for point in points for i, unit in layout.units.items()]
        depths = [value.denominator.bit_length() - 1 for value in values]
        self.depths = np.array(depths, np.int64)
        self.heads = np.zeros(len(values), np.int64)
        self.stacks = np.zeros((len(values), max(depths) // 32 + 2), np.uint32)
        for lane, (value, depth) in enumerate(zip(values, depths, strict=True)):
            self.heads[lane] = int(value.numerator >> depth)
            tail = int(value.numerator & (value.denominator - 1))
            self.stacks[lane] = np.frombuffer(
                tail.to_bytes(4 * self.stacks.shape[1], "little"), "<u4"
            )

    def reserve(self, moves: int) -> None:
        """Make room for `moves` moves, each of which pushes less than two limbs."""
        limbs = int(self.depths.max()) // 32 + 2 * moves + 2
        if limbs > self.stacks.shape[1]:
            old = self.stacks
            self.stacks = np.zeros((len(old), 2 * limbs), np.uint32)
            self.stacks[:, : old.shape[1]] = old

    def points(self) -> tuple[Point, ...]:
        """Return the exact points."""
        lanes = zip(self.heads.tolist(), self.depths.tolist(), self.stacks, strict=True)
        points = []
        for _ in range(self._layout.vertices):
            point = dict(self._layout.still)
            for i, unit in self._layout.units.items():
                head, depth, stack = next(lanes)
                limbs = stack[: depth // 32 + 1].astype("<u4").tobytes()
                tail = mpz(int.from_bytes(limbs, "little")) & ((mpz(1) << depth) - 1)
                point[i] = Rational((mpz(head) << depth) + tail, unit << depth)
            points.append(tuple(point[i] for i in range(len(point))))
        return tuple(points)


class Shifts:
    """Moves a point or a small set in the kernel, for as long as its pieces are shifts."""

    def __init__(self, atlas: Atlas) -> None:
        self._atlas = atlas
        self._table: _Table | None = None
        self._calls = 0

    def __call__(self, walk: Walk, turn: Budget, budget: Budget) -> None:
        """Take steps until the turn is over."""
        piece = self._atlas.find(walk.points, budget)
        layout = piece and _Layout.of(walk.points, piece)
        if not piece or not layout:
            return
        if self._table is None or self._table.layout != layout:
            self._table, self._calls = _Table(layout), 0
        self._table.admit(piece)
        lanes = _Lanes(walk.points, layout)
        while self._run(self._table, lanes, walk, turn):
            piece = self._atlas.find(walk.points, budget)
            if not piece or not self._table.admit(piece):
                return

    def _run(self, table: _Table, lanes: _Lanes, walk: Walk, turn: Budget) -> bool:
        """Move the walk, and return whether it stopped for want of a row."""
        done, last, deepest = 0, 0, lanes.depths.max() + _MAX_GROWTH_BITS
        while True:
            # Frequent samples at first, while there is most to merge.
            self._calls += 1
            moves = min(self._calls**2 // 4 + 101, _MAX_MOVES)
            lanes.reserve(moves)
            arrays = table.rows, table.links, lanes.heads, lanes.depths, lanes.stacks
            limit = min(walk.left - done, 2**62)
            steps, last, row = kernel.advance(arrays, last, limit, moves)
            done += steps
            if not row or turn.spent or lanes.depths.max() > deepest:
                break
            table.sample(last, row)
        if done:
            walk.move(lanes.points(), done)
        return not row and walk.left > 0 and not (done and turn.spent)
