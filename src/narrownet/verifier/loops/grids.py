"""Maps the boxes of a grid with affine forms, where there are few coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.reach import Reach, Zonotopes, follow, joined
from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.verifier.invariants.grids import Boxes, Ends, Grid, GridFailedError
from narrownet.verifier.loops.loop import Loop, watched
from narrownet.verifier.loops.proofs import Cover
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts

MIN_STEPS = 4
MAX_COORDINATES = 4
_TILE = 32
# Tiles across the spread of sampled orbits; the grid reaches `_ROOM` times as far on each side.
_DIVISIONS = [2**k for k in range(3, 11)]
_ROOM = 8
_SAMPLED_STEPS = 256
# In a proof, an end that is not exactly on the grid leaves the checker this share of a unit.
_SPARE = 1 / 8


class FloatGrid(Grid):
    """Boxes that hold the coordinates `read`. No other coordinate may bear on those.

    Units are powers of two, and are counted from `origin`.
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
        super().__init__(len(unit), _TILE, reach, gathered)
        self.loop, self.start, self.read = loop, start, read
        self._unit, self._origin = unit[:, None], origin[:, None]

    def images(
        self,
        last: float,
        budget: Budget,
        conditions: Conditions | None = None,
        cover: Cover | None = None,
    ) -> Iterator[Array | None]:
        """Yield boxes around the states at each step from 1 in batches, and None after a step.

        It also stops when from step `gathered` on they may meet the `conditions`' targets.
        `cover` gets the boxes.
        """
        image = self.start
        if cover:
            edges = ((self._origin - self.reach - self.shift) * self._unit)[:, 0].tolist()
            widths, count = (
                (_TILE * self._unit[:, 0]).tolist(),
                2 * int(self.reach[0, 0]) // _TILE + 2,
            )
            tiles = [[side, edges[side], width, count] for side, width in enumerate(widths)]
            cover.begin(self.start[0], np.flatnonzero(self.read), int(self.gathered), tiles)

        def mapped(boxes: Boxes) -> Iterator[Ends]:
            nonlocal image
            room, counts = 4 * self.loop.batch(1) * budget.jobs, self.step >= self.gathered
            for first in range(0, len(boxes.keys), room):
                ends = np.stack([part[:, first : first + room] for part in (boxes.low, boxes.high)])
                sides = ((ends + self._origin) * self._unit).T
                found = self._image(sides, conditions if counts else None, budget)
                image = cast(Array, found.tube)[:, 0]
                if cover:
                    cover.add(sides, found)
                yield self._in_units(image, _SPARE if cover else 0)
            if cover:
                cover.step()

        for stepped in self.follow([self._in_units(self.start)], mapped, last):
            yield None if stepped else image

    def _image(self, sides: Array, conditions: Conditions | None, budget: Budget) -> Reach:
        loop = self.loop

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

        cells = np.zeros((len(sides), loop.states, 2))
        cells[:, self.read] = sides
        parts = np.array_split(cells, min(budget.jobs, 1 + len(cells) // 256))
        found = joined(watched([partial(image, part) for part in parts], budget))
        budget.check()
        if found.touching.any():
            raise GridFailedError
        return found

    def _in_units(self, boxes: Array, spare: float = 0) -> Ends:
        least, most = boxes[:, self.read].T
        if spare:
            least = least - spare * self._unit * (least % self._unit != 0)
            most = most + spare * self._unit * (most % self._unit != 0)
        floor, ceiling = np.floor(least / self._unit), np.ceil(most / self._unit)
        # The quotient is exact unless it underflowed.
        floor -= (floor * self._unit > least) + self._origin
        ceiling += (ceiling * self._unit < most) - self._origin
        return floor, ceiling


def refinements(
    loop: Loop, starts: Starts, read: Array, last: float, gathered: float, budget: Budget
) -> Iterator[FloatGrid]:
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
        reach = _ROOM * divisions * _TILE
        yield (grid := FloatGrid(loop, start, read, unit, origin, reach, max(gathered, 1)))
        if grid.crowded:
            return
