"""Covers the states of each step by small boxes on a grid, until nothing new appears.

Boxes are cut and merged after every step. That loses more than following a set does, but the loss
does not compound, so it serves chaos, switching, lasting disturbances, and attractors that are
sets. This is the set-oriented approach of Dellnitz and Junge (GAIO).

The ends of a box are whole numbers of units. What a unit is, and what the image of a box is, the
caller says.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.domains.floats import Array

MAX_BOXES = 2**20
MAX_IMAGES = 2**22

# The low and the high ends of boxes, with a column for each box.
Ends: TypeAlias = tuple[Array, Array]


class Boxes(NamedTuple):
    """Boxes, a column to each, with the keys of the tiles that they lie in."""

    keys: Array
    low: Array
    high: Array

    def only(self, boxes: Array) -> Boxes:
        """Return some of them."""
        return Boxes(*(part[..., boxes] for part in self))


class GridFailedError(Exception):
    """Boxes have left the grid, are too many, or may have met a target or an undefined operator."""


class Grid:
    """Tiles, `tile` units wide, as far as `reach` units from 0. Each holds at most one box.

    The `frontier` holds the states at `step`. From step `gathered` on it is joined to all that was
    `seen` since, and only boxes that add something go on. Once none does, the grid is `closed`.
    """

    def __init__(self, size: int, tile: int, reach: int | Array, gathered: float) -> None:
        self.tile, self.reach, self.gathered = tile, np.reshape(reach, (-1, 1)), gathered
        # Tiles are shifted, so that a round number such as a mode lies inside one.
        self.shift = tile * 13 // 32
        self._bits = (2 * int(self.reach.max(initial=0)) // tile + 2).bit_length()
        self.step = self._images = 0
        self.crowded = self.closed = False
        self.frontier = self.seen = self._cut(*np.zeros((2, size, 0)))

    def follow(
        self, starts: Iterable[Ends], images: Callable[[Boxes], Iterable[Ends]], last: float
    ) -> Iterator[bool]:
        """Yield False after each batch of `images`, and True after each step.

        It stops after step `last`, when the grid is closed, or at a `GridFailedError`.
        """
        try:
            self._arrive([self._cut(*ends) for ends in starts])
            while self.step < last and not self.closed:
                self.step, self._images = self.step + 1, self._images + len(self.frontier.keys)
                self._require(self._images <= MAX_IMAGES)
                parts: list[Boxes] = []
                for ends in images(self.frontier):
                    yield False
                    parts.append(self._cut(*ends))
                    if sum(len(part.keys) for part in parts) > MAX_BOXES:
                        parts = [_merged(parts)]
                        self._require(len(parts[0].keys) <= MAX_BOXES // 2)
                self._arrive(parts)
                yield True
        except GridFailedError:
            return

    def _require(self, roomy: bool) -> None:
        if not roomy:
            self.crowded = True
            raise GridFailedError

    def _cut(self, floor: Array, ceiling: Array) -> Boxes:
        """Return boxes, at most one in a tile, that hold these."""
        if not ((floor >= -self.reach) & (ceiling <= self.reach)).all():
            raise GridFailedError
        low, high = floor.astype(np.intp), ceiling.astype(np.intp)
        first = (low + self.shift) // self.tile
        counts = np.maximum((high + self.shift - 1) // self.tile - first, 0) + 1
        self._require(counts.prod(axis=0, dtype=float).sum() <= MAX_BOXES)
        totals = counts.prod(axis=0)
        owner = np.repeat(np.arange(len(totals)), totals)
        rank = np.arange(len(owner)) - (np.cumsum(totals) - totals)[owner]
        tiles = first[:, owner]
        keys = np.zeros(len(owner), np.intp if self._bits * len(low) < 63 else object)
        for tile, count in zip(tiles, counts, strict=True):
            rank, offset = np.divmod(rank, count[owner])
            tile += offset
            keys = (keys << self._bits) + tile
        edge = tiles * self.tile - self.shift
        low, high = np.maximum(low[:, owner], edge), np.minimum(high[:, owner], edge + self.tile)
        return _merged([Boxes(keys, low, high)])

    def _arrive(self, parts: list[Boxes]) -> None:
        self.frontier = parts[0] if len(parts) == 1 else _merged(parts)
        if self.step >= self.gathered:
            self._gather()
        self.closed = not len(self.frontier.keys)

    def _gather(self) -> None:
        seen, new = self.seen, self.frontier
        at = np.searchsorted(seen.keys, new.keys)
        known = at < np.searchsorted(seen.keys, new.keys, "right")
        old, again = seen.only(at[known]), new.only(known)
        joined = Boxes(old.keys, np.minimum(old.low, again.low), np.maximum(old.high, again.high))
        grown = ((joined.low < old.low) | (joined.high > old.high)).any(axis=0)
        seen.low[:, at[known]], seen.high[:, at[known]] = joined.low, joined.high
        fresh = new.only(~known)
        parts = zip(seen, fresh, strict=True)
        self.seen = Boxes(*(np.insert(a, at[~known], b, axis=-1) for a, b in parts))
        self._require(len(self.seen.keys) <= MAX_BOXES)
        self.frontier = _merged([joined.only(np.asarray(grown)), fresh])


def _merged(parts: list[Boxes]) -> Boxes:
    """Return the hull of the boxes in each tile, in the order of their keys."""
    boxes = Boxes(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
    keys, low, high = boxes.only(np.argsort(boxes.keys))
    if not len(keys):
        return boxes
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    hulls = np.minimum.reduceat(low, firsts, axis=1), np.maximum.reduceat(high, firsts, axis=1)
    return Boxes(keys[firsts], *hulls)
