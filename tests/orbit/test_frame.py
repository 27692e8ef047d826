"""Changes of basis that make a block diagonal."""

from types import SimpleNamespace

from narrownet.model.affine import Affine
from narrownet.model.query import Constraint
from narrownet.orbit.frame import diagonalising


def test_a_wall_and_a_reset_direction_make_a_basis():
    """(x, y) → (x + y)·(1, 2)/5 scales x + y by 3/5, and resets 2x − y."""
    x, y = map(Affine.variable, range(2))
    piece = SimpleNamespace(forms=[(x + y) / 5, (x + y) * 2 / 5], region=[Constraint(x + y - 1)])
    frame = diagonalising([piece])
    assert [row.substitute(frame.into.rows) for row in frame.back.rows] == [x, y]
    moved = [row.substitute(piece.forms).substitute(frame.back.rows) for row in frame.into.rows]
    assert moved == [x * 3 / 5, Affine()]
