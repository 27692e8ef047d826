"""Seeks a witness among free starts, by following their runs with the stacks known in full.

Breadth first, the long inputs would swamp the run of a short one. As in Levin's universal search,
each run gets time in proportion to the chance of the choices that led to it.
"""

import heapq
from collections.abc import Generator

from narrownet.model.numbers import Box
from narrownet.verifier.regular.abstractions import ABSTRACTIONS, Key
from narrownet.verifier.regular.closure import Closure, Edge, Member
from narrownet.verifier.regular.stacks import Stacks

# One member has far fewer parts than this.
_MOST_PARTS = 10_000


class Runs(Closure):
    """The closure in which each stack is a class of its own, followed for `last` steps at most."""

    def __init__(self, stacks: Stacks, last: int | None) -> None:
        self._last, self._at = last, 0
        self._new: list[Member] = []
        # For each member, the member and the piece that it was reached from.
        self._origins: list[tuple[int, int]] = []
        super().__init__(stacks, ABSTRACTIONS[0])

    def _found(self, member: Member, piece: int) -> None:
        self._new.append(member)
        self._origins.append((self._at, piece))

    def _class_of(self, edge: Edge) -> Key:
        return edge

    def closed(self, most_steps: int) -> Generator[None, None, bool | None]:
        """Return True only if the starts have finitely many runs, which all come to rest."""
        # The cost, the member's number, the odds against it, its step, and the member.
        queue, whole = [(1, 0, 1, 0, self._new.pop())], True
        for _ in range(most_steps):
            if not queue:
                return whole
            _, self._at, odds, step, member = heapq.heappop(queue)
            self._open(member)
            if not (closed := (yield from super().closed(_MOST_PARTS))):
                return closed
            if step == self._last:
                whole &= not self._new
            else:
                odds *= len(self._new)
                for member in self._new:
                    entry = odds * (step + 2), self._members[member], odds, step + 1, member
                    heapq.heappush(queue, entry)
            self._new.clear()
        return None

    def culprits(self) -> tuple[Box, int] | None:
        """Return a box of starts that may have met a target, and after how many steps."""
        if not self._contact:
            return None
        box, member, steps = [], self._at, 0
        for place, ((head, read, _), node) in enumerate(self._contact):
            digits = list(read)
            while node >= 0:
                ((digit, _, node),) = self._edges[node]
                digits.append(digit)
            box.append(self._stacks.hull(place, (head, tuple(digits), node)))
        while member:
            (member, number), steps = self._origins[member], steps + 1
            piece = self._stacks.pieces.known[number]
            for i, (a, b) in enumerate(piece.lines or ()):
                box[i] = ((box[i][0] - b) / a, (box[i][1] - b) / a) if a else piece.box[i]
        return tuple(box), steps
