"""Maps the cells of a grid with exact pieces, and finds the cell that holds a piece."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, Rational, binary_unit
from narrownet.verifier.enumeration.piece import Halfspace, Piece, Span, box_halfspaces
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import State, Transition
from narrownet.verifier.invariants import grids

# Per coordinate, 2j is the grid point j and 2j + 1 is the closed interval from it to the next.
Cell: TypeAlias = tuple[int, ...]

# A candidate is given up once it strays this many times further out than the pieces it began with.
_REACH = 16
# Cells are counted in machine integers.
MAX_REFINEMENT = 56


class Grid(NamedTuple):
    """The `members` of a grid with one spacing per coordinate."""

    spacing: list[Rational]
    members: set[Cell]

    def box(self, cell: Cell) -> Halfspaces:
        """Return a cell as halfspaces."""
        spans = [(k // 2 * h, (k + 1) // 2 * h) for k, h in zip(cell, self.spacing, strict=True)]
        return box_halfspaces(spans)

    def covering(self, piece: Piece) -> list[range] | None:
        """Return, per coordinate, the indices of cells that cover a piece; None if unbounded."""
        box = piece.box(len(self.spacing))
        if box is None:
            return None
        ranges = []
        for (low, high), spacing in zip(box, self.spacing, strict=True):
            first, last = int(low // spacing), -int(-high // spacing)
            ranges.append(range(2 * first + (first < last), 2 * last + 1, 2))
        return ranges

    def locate(self, piece: Piece) -> Cell | Halfspace:
        """Return a member that holds the covered piece, or else a grid plane to split it on."""
        ranges = self.covering(piece) or []
        for i, indices in enumerate(ranges):
            if len(indices) > 1:
                plane: list[Span] = [(None, None)] * len(ranges)
                plane[i] = None, indices[len(indices) // 2] // 2 * self.spacing[i]
                return box_halfspaces(plane)[0]
        options = [(k,) if k % 2 else (k, k - 1, k + 1) for (k,) in ranges]
        return next(cell for cell in product(*options) if cell in self.members)


def inductive_grid(
    transition: Transition, frontier: Sequence[State], refinement: int, budget: Budget
) -> Grid | None:
    """Return cells that cover the frontier and every later state, and meet no target; or None."""
    generators = [g for state in frontier for g in state.piece.generators]
    if not all(g[0] for g in generators):
        return None
    extents = [
        binary_unit(max(ONE / 2, *(abs(Rational(g[i], g[0])) for g in generators)))
        for i in range(1, transition.size + 1)
    ]
    cells = Grid(list(_spacing(transition, extents, refinement)), set())
    reach = [int(_REACH * extent / h) for extent, h in zip(extents, cells.spacing, strict=True)]
    grid = grids.Grid(transition.size, 1, np.array(reach, np.intp), 0)

    def in_units(pieces: list[Piece]) -> grids.Ends:
        covers = [cells.covering(piece) for piece in pieces]
        if None in covers:
            raise grids.GridFailedError
        ends = [(r.start // 2, r.stop // 2) for cover in covers for r in cover or ()]
        low, high = np.array(ends, object).reshape(len(pieces), transition.size, 2).T
        return low, high

    def images(boxes: grids.Boxes) -> Iterator[grids.Ends]:
        pieces = []
        for cell in (boxes.low + boxes.high).T.tolist():
            for state in transition.arrivals(transition.start(cells.box(cell), budget), budget):
                if any(transition.hits(state.piece, budget)):
                    raise grids.GridFailedError
                if pruned := transition.pruned(state, budget):
                    pieces.append(pruned.piece)
        yield in_units(pieces)

    for _ in grid.follow([in_units([state.piece for state in frontier])], images, math.inf):
        budget.check()
    cells.members.update(map(tuple, (grid.seen.low + grid.seen.high).T.tolist()))
    return cells if grid.closed else None


def _spacing(
    transition: Transition, extents: list[Rational], refinement: int
) -> Iterator[Rational]:
    """Refine all coordinates but those whose bound in the target is itself inductive.

    Such a one only moves away from the target, and a fine grid on it would multiply the cells.
    """
    final = [form for target in transition.targets for form, _ in target]
    for i, extent in enumerate(extents, 1):
        lasting = any(
            form in final and form[i] and form[1:].count(0) == transition.size - 1
            for form, _ in transition.preimages[0]
        )
        yield extent if lasting else extent / 2**refinement
