"""The pieces of a block that orbits have visited, found again without a pass through the layers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.forms import Hull, Peak, holds
from narrownet.orbit.pieces import Piece, derive
from narrownet.orbit.segments import Segment

# About 200 bytes each.
MAX_ATLAS_COEFFICIENTS = 500_000
_MAX_SUCCESSORS = 8


@dataclass
class _Node:
    """A leaf with at most one piece, or a wall with the nodes outside and inside it."""

    piece: Piece | None = None
    fork: "tuple[Constraint, _Node, _Node] | None" = None


class Atlas:
    """Pieces in a tree of their own walls, derived when first met. A full atlas starts afresh.

    `seconds` is the processor time spent deriving them.
    """

    def __init__(self, network: Network, targets: Sequence[Polytope]) -> None:
        self.network = network
        self.targets = targets
        self.pieces: list[Piece] = []
        self.seconds = 0.0
        self._root = _Node()
        self._coefficients = 0

    @cached_property
    def _segment(self) -> Segment:
        return Segment(self.network.layers)

    def known(self, peak: Peak, after: Piece | None = None) -> Piece | None:
        """Return a known piece that contains a set, which has just left the piece `after`."""
        for likely in after.successors if after else ():
            if likely.contains(peak):
                return likely
        piece = self._leaf(peak).piece
        if piece is None or not piece.contains(peak):
            return None
        if after and len(after.successors) < _MAX_SUCCESSORS:
            after.successors.append(piece)
        return piece

    def find(
        self, points: Sequence[Point], budget: Budget, after: Piece | None = None
    ) -> Piece | None:
        """Return a piece that contains the points, or None if a neuron or target may cut them."""
        peak = Hull(points).peak
        piece = self.known(peak, after)
        if piece is None:
            started = time.thread_time()
            if piece := derive(self._segment, self.targets, points, budget):
                self._insert(piece, peak)
            self.seconds += time.thread_time() - started
        return piece

    def _leaf(self, peak: Peak) -> _Node:
        node = self._root
        while node.fork:
            wall, outside, inside = node.fork
            node = inside if holds(wall, peak) else outside
        return node

    def _insert(self, piece: Piece, peak: Peak) -> None:
        if self._coefficients > MAX_ATLAS_COEFFICIENTS:
            for old in self.pieces:
                old.successors.clear()
            self.pieces, self._root, self._coefficients = [], _Node(), 0
        forms = (*piece.forms, *(wall.form for wall in piece.region))
        self._coefficients += sum(len(form.terms) + 1 for form in forms)
        self.pieces.append(piece)
        node = self._leaf(peak)
        if node.piece is None:
            node.piece = piece
        else:
            wall = next(wall for wall in node.piece.region if not holds(wall, peak))
            node.fork, node.piece = (wall, _Node(piece), _Node(node.piece)), None
