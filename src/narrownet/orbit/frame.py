"""Coordinates in which a block's pieces are boxes and its maps diagonal, where there are such.

Orbits hug walls, and a box around a point beside a leaning wall crosses it. So a block that differs
from a diagonal one by a change of basis is iterated in that basis.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.matrices import exact_matrix, rational_rows
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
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
    reset = _left_kernel(images)
    normals = dict.fromkeys(Affine(wall.form.terms) for piece in pieces for wall in piece.region)
    basis: list[Affine] = []
    for direction in filter(is_scaled, [*list(normals)[:_MAX_WALLS], *reset, *axes]):
        if exact_matrix([row.dense(size) for row in (*basis, direction)]).rank() > len(basis):
            basis.append(direction)
    if len(basis) < size:
        return None
    inverse = _forms(exact_matrix(row.dense(size) for row in basis).inv())
    return Frame(Layer(basis, size, IDENTITY), Layer(inverse, size, IDENTITY))


def _parallel(form: Affine, direction: Affine) -> bool:
    return not form.terms or form == direction * (form.terms[0][1] / direction.terms[0][1])


def _forms(matrix: Any) -> list[Affine]:
    return [Affine.of(enumerate(row)) for row in rational_rows(matrix)]


def _left_kernel(rows: list[list[Rational]]) -> list[Affine]:
    """Return a basis of the combinations of rows that vanish."""
    vectors, count = exact_matrix(rows).transpose().numer_denom()[0].nullspace()
    return _forms(vectors.transpose())[:count]
