"""Macro-steps: steps composed over a short enclosure of the point, remembered, and composed again.

As in Lehmer's gcd, the leading digits decide which pieces come next. Level k rounds a box outward
to a grid of 16·2^k bits, its *window*, and composes jumps of level k − 1 for as long as the image
of the whole window can follow them. The long numbers are touched once per jump.
"""

import math
from typing import NamedTuple

from gmpy2 import lcm, mpz

from narrownet.model.budget import Budget
from narrownet.model.numbers import Box, Rational
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.forms import (
    Map,
    bounding_box,
    compose,
    identity_on,
    image,
    image_box,
    length,
    peak_over_box,
)
from narrownet.orbit.pieces import Piece
from narrownet.orbit.stepwise import step
from narrownet.orbit.walk import Leap, Walk

MAX_CACHE_BYTES = 128 * 2**20
_BYTES_PER_NUMBER = 160
_MAX_JUMP_BITS = 2**20
_MAX_PARTS = 64
_MAX_RADIX = 256
_FIRST_WINDOW = 16
_HUGE_BITS = 64
_MAX_WINDOW = 2**18
# A recorded window is written out in a proof.
_MAX_RECORDED_WINDOW = 2**11
_MAX_LEVEL = 64
# How many jumps of the point are watched before a higher level is considered.
_TRIAL = 24

_Side = tuple[mpz, mpz] | tuple[mpz, mpz, None]
_Key = tuple[int, tuple[_Side, ...]]


class _Jump(NamedTuple):
    steps: int
    forms: Map
    bits: int
    last: Piece
    leap: Leap | None


def _numbers(forms: Map) -> list[Rational]:
    return [form.constant for form in forms] + [a for form in forms for _, a in form.terms]


class Windows:
    """Moves a point or a set by remembered jumps. A full cache starts afresh."""

    def __init__(self, atlas: Atlas, record: bool) -> None:
        self._atlas = atlas
        self._record = record
        self._grids: list[mpz] = []
        self._jumps: dict[_Key, _Jump] = {}
        self._bytes = 0
        self._composed = 0
        self._level = self._tries = self._hits = self._steps = self._steps_below = 0
        self._turn = Budget()
        # Whether a jump was cut short by the step count or the clock, and is not worth keeping.
        self._cut = False

    def __call__(self, walk: Walk, turn: Budget, budget: Budget) -> None:
        """Jump until the turn is over."""
        self._turn = turn
        last = None
        while walk.left:
            self._cut, composed = False, self._composed
            jump = None
            if self._atlas.pieces:
                jump = self._jump(self._level, bounding_box(walk.points), walk.left, last)
            if jump:
                walk.move(image(jump.forms, walk.points), jump.steps, jump.leap)
                last = jump.last
                if self._climbs(walk, jump, hit=composed == self._composed):
                    return
            elif not (last := step(self._atlas, walk, budget, last)):
                return
            if turn.spent:
                return

    def _climbs(self, walk: Walk, jump: _Jump, hit: bool) -> bool:
        """Go up a level where jumps recur, or are short beside the numbers they are applied to."""
        self._tries += 1
        self._hits += hit
        self._steps += jump.steps
        if self._tries < _TRIAL:
            return False
        recurring = 4 * self._hits >= 3 * _TRIAL
        short = _TRIAL * max(jump.bits, self._window(self._level)) < walk.length
        last_climb_paid = 2 * self._steps > 3 * self._steps_below
        room = jump.bits < _MAX_JUMP_BITS and self._level < _MAX_LEVEL
        if climbs := (recurring or short) and last_climb_paid and room:
            self._level, self._steps_below = self._level + 1, self._steps
        self._tries = self._hits = self._steps = 0
        return climbs

    def _window(self, level: int) -> int:
        return min(_FIRST_WINDOW << level, _MAX_RECORDED_WINDOW if self._record else _MAX_WINDOW)

    def _grid(self, level: int) -> mpz:
        """Return the cells per unit: a power of the base in which the block shifts digits."""
        while len(self._grids) <= level:
            slopes = {a for p in self._atlas.pieces for form in p.forms for _, a in form.terms}
            radix = lcm(*(a.denominator for a in slopes))
            radix = radix if 1 < radix <= _MAX_RADIX and radix.bit_count() > 1 else mpz(2)
            self._grids.append(
                radix ** math.ceil(self._window(len(self._grids)) / math.log2(radix))
            )
        return self._grids[level]

    def _jump(self, level: int, box: Box, limit: int, after: Piece | None) -> _Jump | None:
        """Return a jump of at most `limit` steps for the whole box, through known pieces."""
        if level >= 0:
            grid = self._grid(level)
            sides = tuple([_rounded(low, high, grid) for low, high in box])
            key = level, sides
            jump = self._jumps.get(key)
            if jump is None:
                jump = self._compose(level, tuple(_unrounded(s, grid) for s in sides), limit, after)
                if jump and not self._cut:
                    self._keep(key, jump)
            elif jump.steps > limit:
                self._cut = True
                return self._jump(level - 1, box, limit, after)
            if jump:
                return jump
        return self._single(box, after)

    def _single(self, box: Box, after: Piece | None) -> _Jump | None:
        piece = self._atlas.known(peak_over_box(box), after)
        if piece is None:
            return None
        return _Jump(1, piece.forms, 0, piece, piece.leap(box) if self._record else None)

    def _compose(self, level: int, window: Box, limit: int, after: Piece | None) -> _Jump | None:
        self._composed += 1
        # A window that no piece contains would be refused at every level below, one by one.
        if not self._atlas.known(peak_over_box(window), after):
            return None
        forms, box, steps = identity_on(window), window, 0
        parts: list[_Jump] = []
        while part := self._jump(level - 1, box, limit - steps, after):
            forms = tuple([compose(form, forms) for form in part.forms])
            steps, after = steps + part.steps, part.last
            parts.append(part)
            if steps == limit or (level and self._turn.spent):
                self._cut = True
                break
            # Where the map only grows, few parts a level make a balanced product tree.
            if len(parts) == _MAX_PARTS or (
                len(parts) % 4 == 0 and length(_numbers(forms)) > 8 * self._window(level)
            ):
                break
            box = image_box(forms, window)
        if len(parts) < 2:
            return parts[0] if parts else None
        leaps = tuple(part.leap for part in parts if part.leap)
        leap = Leap(window, steps, leaps) if self._record else None
        return _Jump(steps, forms, length(_numbers(forms)), parts[-1].last, leap)

    def _keep(self, key: _Key, jump: _Jump) -> None:
        if self._bytes > MAX_CACHE_BYTES:
            self._jumps, self._bytes = {}, 0
        self._bytes += len(_numbers(jump.forms)) * (_BYTES_PER_NUMBER + jump.bits // 8)
        self._bytes += sum(2 * (_BYTES_PER_NUMBER + side[0].bit_length() // 8) for side in key[1])
        self._jumps[key] = jump


def _rounded(low: Rational, high: Rational, grid: mpz) -> _Side:
    """Return a side in cells of the grid, rounded outward; or as it is, if one short number.

    Orbits sit exactly on walls, so any width given to a flag of 0 or a tail of 1/3 would be cut.
    """
    numerator, denominator = low.numerator, low.denominator
    huge = numerator.bit_length() - denominator.bit_length() > _HUGE_BITS
    if low == high and denominator <= grid and not huge:
        return numerator, denominator, None
    first = numerator * grid // denominator
    last = first + 1 if low == high else -(-high.numerator * grid // high.denominator)
    return (_power_below(first), -_power_below(-last)) if huge else (first, last)


def _power_below(number: mpz) -> mpz:
    """Round down to ± one of a few powers of two, so that a growing number keeps its window."""
    bits = number.bit_length()
    spacing = 1 << max(bits.bit_length() - 4, 0)
    if number > 0:
        return mpz(1) << (bits - 1) // spacing * spacing
    return mpz(-1) << -(-bits // spacing) * spacing


def _unrounded(side: _Side, grid: mpz) -> tuple[Rational, Rational]:
    if len(side) == 3:
        return (Rational(side[0], side[1]),) * 2
    return Rational(side[0], grid), Rational(side[1], grid)
