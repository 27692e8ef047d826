"""Steps from piece to piece, and the closed form of a round of pieces that only shifts the point."""

import math
from collections.abc import Sequence

from narrownet.model.budget import Budget
from narrownet.model.numbers import Box, Point
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.forms import (
    Hull,
    bounding_box,
    compose,
    identity_on,
    image_box,
    peak_over_box,
)
from narrownet.orbit.pieces import Piece
from narrownet.orbit.walk import SHORT_BITS, Leap, Walk, repeated

MAX_DRIFT_PERIOD = 2048

Points = tuple[Point, ...]


def step(atlas: Atlas, walk: Walk, budget: Budget, after: Piece | None = None) -> Piece | None:
    """Take one step, and return its piece; None if the set lies in no single piece."""
    piece = atlas.find(walk.points, budget, after)
    if piece is None:
        return None
    leap = None
    if walk.record:
        box = bounding_box(walk.points)
        if not piece.contains(peak_over_box(box)):
            return None
        leap = piece.leap(box)
    walk.move(Hull(walk.points).image(piece.forms), 1, leap)
    return piece


def stepwise(atlas: Atlas, walk: Walk, turn: Budget, budget: Budget) -> None:
    """Take steps until the turn is over, and skip ahead where they settle into a drift."""
    pieces: list[Piece] = []
    trail = [walk.points]
    while walk.left and (piece := step(atlas, walk, budget, pieces[-1] if pieces else None)):
        pieces.append(piece)
        trail.append(walk.points)
        if len(pieces).bit_count() == 1:
            if walk.length > SHORT_BITS or len(pieces) > 2 * MAX_DRIFT_PERIOD:
                pieces, trail = [], [walk.points]
            elif _skip_drift(walk, pieces, trail):
                return
        if turn.spent:
            return


def _extrapolated(before: Points, after: Points, laps: int) -> Points:
    """Return where the move from `before` to `after` leads when made `laps` more times."""
    return tuple(
        tuple(y + laps * (y - x) for x, y in zip(p, q, strict=True))
        for p, q in zip(before, after, strict=True)
    )


def _skip_drift(walk: Walk, pieces: list[Piece], trail: list[Points]) -> bool:
    """Skip the laps that repeat the last two, if those made the same move through the same pieces.

    A lap is an affine map. If it moves x and x + d by the same d, it so moves every x + n·d.
    """
    for period in range(1, len(pieces) // 2 + 1):
        if (
            pieces[-1] is pieces[-1 - period]
            and pieces[-period:] == pieces[-2 * period : -period]
            and _extrapolated(trail[-1 - 2 * period], trail[-1 - period], 1) == trail[-1]
        ):
            break
    else:
        return False
    before, here = trail[-1 - period], trail[-1]
    if before == here and walk.endless:
        return False
    laps = walk.left // period
    for i in range(-period, 0):
        laps = _laps_inside(pieces[i], trail[i - 1 - period], trail[i - 1], laps)
    leaps = _prove_drift(pieces[-period:], before, here, laps) if walk.record and laps else []
    if not laps or leaps is None:
        return False
    walk.move(_extrapolated(before, here, laps), laps * period, *leaps)
    return True


def _laps_inside(piece: Piece, before: Points, after: Points, laps: int) -> int:
    """Return how many more such moves, up to `laps`, end inside the piece."""
    for wall in piece.region:
        for p, q in zip(before, after, strict=True):
            height = wall.form(q)
            if (rise := height - wall.form(p)) > 0:
                room = -height / rise
                laps = min(laps, int(math.ceil(room) - 1 if wall.strict else math.floor(room)))
    return laps


def _prove_drift(
    lap: Sequence[Piece], before: Points, here: Points, laps: int
) -> list[Leap] | None:
    """Return leaps for the drift, or None unless the box around its path drifts along with it."""

    def starts(count: int) -> Box:
        return bounding_box(here + _extrapolated(before, here, laps - count))

    path = starts(1)
    forms = identity_on(path)
    shifted = tuple(f + (y - x) for f, x, y in zip(forms, before[0], here[0], strict=True))
    parts = []
    for piece in lap:
        box = image_box(forms, path)
        if not piece.contains(peak_over_box(box)):
            return None
        parts.append(piece.leap(box))
        forms = tuple(compose(form, forms) for form in piece.forms)
    return repeated(parts, laps, starts) if forms == shifted else None
