"""Maps the boxes of a grid with affine forms, where there are few coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.program import Array
from narrownet.domains.affine.reach import Reach, Zonotopes, follow
from narrownet.model.budget import Budget
from narrownet.verifier.invariants.grids import Boxes, Ends, Grid, SpiltError
from narrownet.verifier.loops.loop import Loop, watched
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts

MIN_STEPS = 4
MAX_COORDINATES = 4
_TILE = 32
# Tiles across the spread of sampled orbits; the grid reaches `_ROOM` times as far on each side.
_DIVISIONS = [2**k for k in range(3, 11)]
_ROOM = 8
_SAMPLED_STEPS = 256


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
        self, last: float, budget: Budget, conditions: Conditions | None = None
    ) -> Iterator[Array | None]:
        """Yield boxes around the states at each step from 1 in batches, and None after a step.

        It also stops when from step `gathered` on they may meet the `conditions`' targets.
        """
        image = self.start

        def mapped(boxes: Boxes) -> Iterator[Ends]:
            nonlocal image
            room, counts = 4 * self.loop.batch(1) * budget.jobs, self.step >= self.gathered
            for first in range(0, len(boxes.keys), room):
                ends = np.stack([part[:, first : first + room] for part in (boxes.low, boxes.high)])
                image = self._image(ends, conditions if counts else None, budget)
                yield self._in_units(image)

        for stepped in self.follow([self._in_units(self.start)], mapped, last):
            yield None if stepped else image

    def _image(self, ends: Array, conditions: Conditions | None, budget: Budget) -> Array:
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

        cells = np.zeros((ends.shape[2], loop.states, 2))
        cells[:, self.read] = ((ends + self._origin) * self._unit).T
        parts = np.array_split(cells, min(budget.jobs, 1 + len(cells) // 256))
        found = watched([partial(image, part) for part in parts], budget)
        budget.check()
        if any(part.touching.any() for part in found):
            raise SpiltError
        return np.concatenate([cast(Array, part.tube)[:, 0] for part in found])

    def _in_units(self, boxes: Array) -> Ends:
        least, most = boxes[:, self.read].T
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
