"""Steps from piece to piece."""

from narrownet.model.budget import Budget
from narrownet.orbit.atlas import Atlas
from narrownet.orbit.drift import skip_drift
from narrownet.orbit.forms import SHORT_BITS, bounding_box, image, peak_over_box
from narrownet.orbit.pieces import Piece
from narrownet.orbit.walk import Walk

_MAX_TRAIL = 4096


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
    walk.move(image(piece.forms, walk.points), 1, leap)
    return piece


def stepwise(atlas: Atlas, walk: Walk, turn: Budget, budget: Budget) -> None:
    """Take steps until the turn is over, and skip ahead where they settle into a drift."""
    pieces: list[Piece] = []
    trail = [walk.points]
    while walk.left and (piece := step(atlas, walk, budget, pieces[-1] if pieces else None)):
        pieces.append(piece)
        trail.append(walk.points)
        if len(pieces).bit_count() == 1:
            if walk.length > SHORT_BITS or len(pieces) > _MAX_TRAIL:
                pieces, trail = [], [walk.points]
            elif skip_drift(walk, pieces, trail):
                return
        if turn.spent:
            return
