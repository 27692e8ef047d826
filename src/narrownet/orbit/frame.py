"""Coordinates in which a block's pieces are boxes and its maps diagonal, where there are such.

Orbits hug walls, and a box around a point beside a leaning wall crosses it. So a block that differs
from a diagonal one by a change of basis is iterated in that basis.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.pieces import Piece

_MAX_DIMENSION = 16
_MAX_PIECES = 32
_MAX_WALLS = 256


@dataclass(frozen=True)
class Frame:
    """A linear change of coordinates, and its inverse."""

    into: Layer
    back: Layer

    def block(self, network: Network) -> Network:
        """Return the block in the new coordinates."""
        return Network((self.back, *network.layers, self.into))

    def target(self, target: Polytope) -> Polytope:
        """Return a target in the new coordinates."""
        return tuple(Constraint(c.form.substitute(self.back.rows), c.strict) for c in target)


def diagonalising(pieces: Sequence[Piece]) -> Frame | None:
    """Return a basis of directions that each piece's map only scales, unless the axes are one.

    The candidates are the normals of the walls, the directions that every map resets, and the axes.
    """
    size = len(pieces[0].forms)
    axes = [Affine.variable(i) for i in range(size)]
    maps = [[Affine(form.terms) for form in piece.forms] for piece in pieces[:_MAX_PIECES]]

    def is_scaled(direction: Affine) -> bool:
        return all(_parallel(direction.substitute(forms), direction) for forms in maps)

    if size > _MAX_DIMENSION or all(map(is_scaled, axes)):
        return None
    # Row i holds what every map makes of coordinate i; combinations that vanish are reset.
    images = [[a for forms in maps for a in forms[i].dense(size)] for i in range(size)]
    reset = [weights for image, weights in _eliminated(images) if not any(image)]
    normals = dict.fromkeys(Affine(wall.form.terms) for piece in pieces for wall in piece.region)
    basis: list[Affine] = []
    for direction in filter(is_scaled, [*list(normals)[:_MAX_WALLS], *reset, *axes]):
        if any(_eliminated([row.dense(size) for row in (*basis, direction)])[-1][0]):
            basis.append(direction)
    if len(basis) < size:
        return None
    solved = sorted(_eliminated([row.dense(size) for row in basis]), key=lambda r: r[0].index(ONE))
    return Frame(Layer(basis, size, IDENTITY), Layer([w for _, w in solved], size, IDENTITY))


def _parallel(form: Affine, direction: Affine) -> bool:
    return not form.terms or form == direction * (form.terms[0][1] / direction.terms[0][1])


def _eliminated(matrix: list[list[Rational]]) -> list[tuple[list[Rational], Affine]]:
    """Return each row after Gauss-Jordan elimination, and as a form of the original rows."""
    rows = [(row, Affine.variable(i)) for i, row in enumerate(matrix)]
    for i in range(len(rows)):
        row, weights = rows[i]
        pivot = next((j for j, a in enumerate(row) if a != ZERO), None)
        if pivot is None:
            continue
        row, weights = rows[i] = [a / row[pivot] for a in row], weights / row[pivot]
        for k, (other, others) in enumerate(rows):
            if k != i and (factor := other[pivot]):
                reduced = [b - factor * a for a, b in zip(row, other, strict=True)]
                rows[k] = reduced, others - weights * factor
    return rows
