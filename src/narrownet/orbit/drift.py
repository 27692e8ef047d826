"""Drifts: laps through the same pieces, in which the point moves as a polynomial in their number.

A lap is one affine map A. If the (d + 1)-th difference of the points that it visits is 0 once, then
(A − I)^(d+1) takes them all to 0, and Newton's formula gives each from the first d differences.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

from narrownet.model.numbers import ZERO, Box, Point, Rational
from narrownet.orbit.forms import bounding_box, compose, identity_on, image_box, peak_over_box
from narrownet.orbit.pieces import Piece
from narrownet.orbit.walk import Leap, Walk, repeated

_Points: TypeAlias = tuple[Point, ...]

# Degrees above 1 are rare, and are sought in short laps only.
_MAX_DEGREE, _SHORT_LAP = 4, 16


def skip_drift(walk: Walk, pieces: list[Piece], trail: list[_Points]) -> bool:
    """Skip the laps that go on as the last ones did; `pieces[i]` led from `trail[i]`."""
    found = _find(pieces, trail, 1 if walk.record else _MAX_DEGREE)
    if found is None:
        return False
    period, degree = found
    if walk.endless and trail[-1] == trail[-1 - period]:
        return False
    laps = walk.left // period
    for back in range(1, period + 1):
        laps = _laps_inside(pieces[-back], _differences(trail, back, period, degree), laps)
    differences = _differences(trail, 0, period, degree)
    leaps = _prove(pieces[-period:], differences, laps) if walk.record and laps else []
    if not laps or leaps is None:
        return False
    walk.move(_extrapolated(differences, laps), laps * period, *leaps)
    return True


def _find(pieces: list[Piece], trail: list[_Points], highest: int) -> tuple[int, int] | None:
    """Return the period and the degree of a drift at the end of the trail."""
    for period in range(1, len(pieces) // 2 + 1):
        for degree in range(1, 1 + (highest if period <= _SHORT_LAP else 1)):
            if pieces[-1] is not pieces[-1 - period] or (
                pieces[-(degree + 1) * period :] != pieces[-period:] * (degree + 1)
            ):
                break
            if not any(map(any, _differences(trail, 0, period, degree + 1)[-1])):
                return period, degree
    return None


def _differences(trail: list[_Points], back: int, period: int, degree: int) -> list[_Points]:
    """Return the points `back` steps ago, and their backward differences from lap to lap."""
    samples = [trail[-1 - back - lap * period] for lap in range(degree, -1, -1)]
    differences = []
    while samples:
        differences.append(samples[-1])
        samples = [_plus(after, -1, before) for before, after in pairwise(samples)]
    return differences


def _plus(points: _Points, factor: int, moves: _Points) -> _Points:
    return tuple(
        tuple(x + factor * d for x, d in zip(point, move, strict=True))
        for point, move in zip(points, moves, strict=True)
    )


def _extrapolated(differences: list[_Points], laps: int) -> _Points:
    points = differences[0]
    for k, difference in enumerate(differences[1:], 1):
        points = _plus(points, math.comb(laps + k - 1, k), difference)
    return points


def _laps_inside(piece: Piece, differences: list[_Points], laps: int) -> int:
    """Return a number of further laps, up to `laps`, that all come through the piece."""
    for wall in piece.region:
        for point, *moves in zip(*differences, strict=True):
            # Leaving out the differences that lead away from the wall makes the height monotone.
            rises = [max(wall.form(move) - wall.form.constant, ZERO) for move in moves]
            laps = _laps_below(-wall.form(point), wall.strict, rises, laps)
    return laps


def _laps_below(room: Rational, strict: bool, rises: list[Rational], laps: int) -> int:
    def fits(n: int) -> bool:
        climbed = sum((math.comb(n + k - 1, k) * rise for k, rise in enumerate(rises, 1)), ZERO)
        return climbed < room if strict else climbed <= room

    if fits(laps):
        return laps
    bits = 0
    while fits(1 << bits):
        bits += 1
    most = 0
    for bit in reversed(range(bits)):
        most += fits(most + (1 << bit)) << bit
    return most


def _prove(lap: Sequence[Piece], differences: list[_Points], laps: int) -> list[Leap] | None:
    """Return leaps for a steady drift, or None unless the box around its path drifts with it."""
    here, moves = differences

    def starts(count: int) -> Box:
        return bounding_box(here + _plus(here, laps - count, moves))

    path = starts(1)
    forms = identity_on(path)
    shifted = tuple(form + move for form, move in zip(forms, moves[0], strict=True))
    parts = []
    for piece in lap:
        box = image_box(forms, path)
        if not piece.contains(peak_over_box(box)):
            return None
        parts.append(piece.leap(box))
        forms = tuple(compose(form, forms) for form in piece.forms)
    return repeated(parts, laps, starts) if forms == shifted else None
