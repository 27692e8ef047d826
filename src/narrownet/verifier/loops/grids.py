"""Covers the states of each step by small boxes on a grid, where there are few coordinates.

Boxes are cut and merged after every step. That loses more than following a cell does, but the loss
does not compound, so it serves chaos, switching and lasting disturbances. This is the set-oriented
approach of Dellnitz and Junge (GAIO).
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import Array
from narrownet.domains.affine.reach import Reach, Zonotopes, follow
from narrownet.model.budget import Budget
from narrownet.verifier.loops.loop import Loop, watched
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts

MIN_STEPS = 4
MAX_COORDINATES = 4
MAX_BOXES = 2**20
MAX_IMAGES = 2**22
# The ends of a box are whole numbers of units, and a tile of the grid is so many units wide.
_TILE = 32
# Tiles are shifted, so that a round number such as a mode lies inside one.
_SHIFT = 13
# Tiles across the spread of sampled orbits; the grid reaches `_ROOM` times as far on each side.
_DIVISIONS = [2**k for k in range(3, 11)]
_ROOM = 8
_KEY_BITS = 15
_SAMPLED_STEPS = 256


class _Boxes(NamedTuple):
    """Boxes in units, a column to each, with the keys of the tiles that they lie in."""

    keys: Array
    low: Array
    high: Array

    def only(self, boxes: Array) -> _Boxes:
        return _Boxes(*(part[..., boxes] for part in self))


class _SpiltError(Exception):
    """Boxes have left the grid, are too many, or may have met a target or an undefined operator."""


class Grid:
    """Boxes that hold the coordinates `read` at `step`. No other coordinate may bear on those.

    From step `gathered` on they are also joined to all that came since, and only boxes that add
    something go on. Once none does, the images seen hold every later state: the grid is `closed`.
    """

    def __init__(
        self,
        loop: Loop,
        start: Array,
        read: Array,
        unit: Array,
        origin: Array,
        reach: int,
        gathered: float,
    ) -> None:
        self.loop, self.start, self.read, self.gathered = loop, start, read, gathered
        self._unit, self._origin, self._reach = unit[:, None], origin[:, None], reach
        self._frontier = self._seen = self._cut(*np.zeros((2, len(unit), 0)))
        self.step = self._images = 0
        self.crowded = self.closed = False

    def images(
        self, last: float, budget: Budget, conditions: Conditions | None = None
    ) -> Iterator[Array | None]:
        """Yield boxes around the states at each step from 1 in batches, and None after a step.

        It stops after step `last`, when the grid is closed, when the boxes spill, or when from step
        `gathered` on they may meet the `conditions`' targets.
        """
        try:
            self._frontier = self._cut(*self.start[:, self.read].T)
            while self.step < last and not self.closed:
                self.step += 1
                parts = []
                for image in self._mapped(
                    conditions if self.step >= self.gathered else None, budget
                ):
                    yield image
                    parts.append(self._cut(*image[:, self.read].T))
                    if sum(len(part.keys) for part in parts) > MAX_BOXES:
                        parts = [_merged(parts)]
                        self._require(len(parts[0].keys) <= MAX_BOXES // 2)
                self._frontier = _merged(parts)
                if self.step >= self.gathered:
                    self._gather()
                self.closed = not len(self._frontier.keys)
                yield None
        except _SpiltError:
            return

    def _require(self, roomy: bool) -> None:
        if not roomy:
            self.crowded = True
            raise _SpiltError

    def _mapped(self, conditions: Conditions | None, budget: Budget) -> Iterator[Array]:
        loop, boxes = self.loop, self._frontier
        self._images += len(boxes.keys)
        self._require(self._images <= MAX_IMAGES)

        def image(cells: Array, stop: Array) -> Reach:
            start = Zonotopes.of(cells, symbols=False)
            return follow(
                loop.program,
                start,
                noise=loop.noise,
                conditions=conditions,
                first=1,
                tube=True,
                stop=stop,
            )

        room = 4 * loop.batch(1) * budget.jobs
        for first in range(0, len(boxes.keys), room):
            ends = np.stack([part[:, first : first + room] for part in (boxes.low, boxes.high)])
            cells = np.zeros((ends.shape[2], loop.states, 2))
            cells[:, self.read] = ((ends + self._origin) * self._unit).T
            parts = np.array_split(cells, min(budget.jobs, 1 + len(cells) // 256))
            found = watched([partial(image, part) for part in parts], budget)
            budget.check()
            if any(part.touching.any() for part in found):
                raise _SpiltError
            yield np.concatenate([cast(Array, part.tube)[:, 0] for part in found])

    def _cut(self, least: Array, most: Array) -> _Boxes:
        """Return boxes, at most one in a tile, that hold these. Units are powers of two."""
        floor, ceiling = np.floor(least / self._unit), np.ceil(most / self._unit)
        # The quotient is exact unless it underflowed.
        floor -= (floor * self._unit > least) + self._origin
        ceiling += (ceiling * self._unit < most) - self._origin
        if not ((floor >= -self._reach) & (ceiling <= self._reach)).all():
            raise _SpiltError
        low, high = floor.astype(np.intp), ceiling.astype(np.intp)
        first = (low + _SHIFT) // _TILE
        counts = np.maximum((high + _SHIFT - 1) // _TILE - first, 0) + 1
        self._require(counts.prod(axis=0, dtype=float).sum() <= MAX_BOXES)
        totals = counts.prod(axis=0)
        owner = np.repeat(np.arange(len(totals)), totals)
        rank = np.arange(len(owner)) - (np.cumsum(totals) - totals)[owner]
        tiles, keys = first[:, owner], np.zeros_like(owner)
        for tile, count in zip(tiles, counts, strict=True):
            rank, offset = np.divmod(rank, count[owner])
            tile += offset
            keys = (keys << _KEY_BITS) + tile
        edge = tiles * _TILE - _SHIFT
        low, high = np.maximum(low[:, owner], edge), np.minimum(high[:, owner], edge + _TILE)
        return _merged([_Boxes(keys, low, high)])

    def _gather(self) -> None:
        seen, new = self._seen, self._frontier
        at = np.searchsorted(seen.keys, new.keys)
        known = np.append(seen.keys, 1 << 62)[at] == new.keys
        old, again = seen.only(at[known]), new.only(known)
        joined = _Boxes(old.keys, np.minimum(old.low, again.low), np.maximum(old.high, again.high))
        grown = ((joined.low < old.low) | (joined.high > old.high)).any(axis=0)
        seen.low[:, at[known]], seen.high[:, at[known]] = joined.low, joined.high
        fresh = new.only(~known)
        parts = zip(seen, fresh, strict=True)
        self._seen = _Boxes(*(np.insert(a, at[~known], b, axis=-1) for a, b in parts))
        self._require(len(self._seen.keys) <= MAX_BOXES)
        self._frontier = _merged([joined.only(np.asarray(grown)), fresh])


def _merged(parts: list[_Boxes]) -> _Boxes:
    """Return the hull of the boxes in each tile, in the order of their keys."""
    boxes = _Boxes(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
    keys, low, high = boxes.only(np.argsort(boxes.keys))
    if not len(keys):
        return boxes
    firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    hulls = np.minimum.reduceat(low, firsts, axis=1), np.maximum.reduceat(high, firsts, axis=1)
    return _Boxes(keys[firsts], *hulls)


def refinements(
    loop: Loop, starts: Starts, read: Array, last: float, gathered: float, budget: Budget
) -> Iterator[Grid]:
    """Yield ever finer grids, until one has been too crowded."""
    if not 0 < read.sum() <= MAX_COORDINATES:
        return
    start = starts.zonotopes(loop.whole(starts)).ranges
    orbits = Orbits(loop, starts, 0, int(min(last, _SAMPLED_STEPS)))
    points = orbits.sample(min(orbits.room, 64), np.random.default_rng(0))
    states = np.vstack([start[0].T, *orbits.states(points, budget)])[:, read]
    low, high = states.min(axis=0), states.max(axis=0)
    size = np.maximum(-low, high)
    if not (size < HUGE).all():
        return
    spread = np.maximum(high - low, 2.0**-20 * size + 2.0**-100)
    for divisions in _DIVISIONS:
        unit = np.ldexp(1.0, np.frexp(spread / (divisions * _TILE))[1])
        origin = np.rint((low + high) / (2 * _TILE * unit)) * _TILE
        yield (grid := Grid(loop, start, read, unit, origin, _ROOM * divisions * _TILE, gathered))
        if grid.crowded:
            return
