"""The rule `grid`: boxes cover the states of each step, until the horizon ends or no box is new.

["grid", coordinates, tiles, gathered] begins it; the horizon must begin after step 0. Boxes have a
side for each listed coordinate, and leave the others arbitrary. `tiles` lists [side, edge, width,
count]: that side is divided at edge + k · width, for each k below the count. A box belongs to the
tile of its lower corner, where it replaces any earlier one.

For each step from 0 there are records ["boxes", count, boxes, sums], and then ["step"]. There the
boxes must cover the starts, or the images of the last step's boxes. From step `gathered` on, which
is at least 1 and not after the horizon begins, images must miss the targets, and boxes stay for
later steps. The section ends with the step before the last, or with one that has no boxes.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrownet.checker.interval import Intervals
from narrownet.checker.terms import Section, index, require, unpacked
from narrownet.checker.zonotopes import MAX_NUMBERS, Follower, Starts
from narrownet.model.affine import Affine
from narrownet.model.numbers import float_above, float_below
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import ProofError, Records
from narrownet.model.query import stated_ends

MAX_DIVIDED, MAX_EDGES, MAX_BOXES = 4, 2**15, 2**21


class _Tiles:
    """At most one box for each tile. The outermost tiles are unbounded."""

    def __init__(self, written: Any, size: int) -> None:
        require(len(written) <= MAX_DIVIDED, "a grid has too many coordinates")
        self.boxes: dict[int, bytes] = {}
        self._edges: dict[int, NDArray[np.float64]] = {}
        for side, edge, width, count in written:
            edges = float(edge) + float(width) * np.arange(index(count, MAX_EDGES))
            require(width > 0 and bool(np.isfinite(edges).all()), "the edges of tiles do not rise")
            self._edges[index(side, size)] = np.concatenate([[-np.inf], edges, [np.inf]])

    def add(self, boxes: Intervals) -> None:
        keys = np.zeros(len(boxes), np.int64)
        for side, edges in self._edges.items():
            keys = keys * len(edges) + np.searchsorted(edges, boxes[:, side, 0], "right") - 1
        self.boxes.update(zip(keys.tolist(), map(bytes, boxes), strict=True))
        _require_room(len(self.boxes), boxes)

    def cover(self, pieces: Intervals) -> None:
        """Cut boxes at the edges, and require that each piece lies in its tile's box."""
        keys = np.zeros(len(pieces), np.int64)
        for side, edges in self._edges.items():
            first = np.searchsorted(edges, pieces[:, side, 0], "right") - 1
            counts = np.maximum(np.searchsorted(edges, pieces[:, side, 1]) - first, 1)
            _require_room(int(counts.sum()), pieces)
            tiles = np.arange(counts.sum()) + np.repeat(first + counts - counts.cumsum(), counts)
            pieces, keys = pieces.repeat(counts, axis=0), keys.repeat(counts) * len(edges) + tiles
            pieces[:, side, 0] = np.maximum(pieces[:, side, 0], edges[tiles])
            pieces[:, side, 1] = np.minimum(pieces[:, side, 1], edges[tiles + 1])
        found = [self.boxes.get(key) for key in keys.tolist()]
        require(None not in found, "a tile that may be reached has no box")
        boxes = np.frombuffer(b"".join(filter(None, found))).reshape(pieces.shape)
        inside = (boxes[..., 0] <= pieces[..., 0]) & (pieces[..., 1] <= boxes[..., 1])
        require(bool(inside.all()), "the boxes do not cover the states of their step")


def check(problem: Problem, case: Case, first: Any, records: Records, section: Section) -> None:
    """Check a section with this rule."""
    _, listed, written, gathered = first
    require(index(gathered, problem.horizon.first + 1) >= 1, "a grid does not speak of step 0")
    coordinates = [index(i, problem.states) for i in listed]
    size, tiles = len(coordinates), _Tiles(written, len(coordinates))
    starts = Starts.along(coordinates, [*map(Affine.variable, range(size))], problem.states)
    watched = [*map(Affine.variable, coordinates)]
    early, late = (Follower(problem, starts, case.targets, k, watched=watched) for k in (2, 1))
    lows, highs = stated_ends(case.init)
    low = [float_below(lows[i]) if i in lows else -math.inf for i in coordinates]
    high = [float_above(highs[i]) if i in highs else math.inf for i in coordinates]
    owed, step = [np.array([low, high]).T[None]], 0
    while owed and step != problem.horizon.last:
        if step <= gathered:
            tiles.boxes.clear()
        images, count, follower = [], 0, late if step + 1 >= gathered else early
        while (record := next(records)) != ["step"]:
            match record:
                case ["boxes", int(number), packed, sums]:
                    boxes = unpacked(packed, "f8", index(number, MAX_BOXES), size, 2)
                    _require_room(count := count + number, boxes)
                    images.append(follower.follow(boxes, 1, 1, sums)[1])
                    tiles.add(boxes)
                case _:
                    raise ProofError("a step of a grid is not complete")
        for batch in owed:
            tiles.cover(batch)
        owed, step = images, step + 1


def _require_room(count: int, boxes: Intervals) -> None:
    roomy = count <= MAX_BOXES and count * boxes.shape[1] <= MAX_NUMBERS // 4
    require(roomy, "a grid has too many boxes")
