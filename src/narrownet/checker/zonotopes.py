"""Confirms that boxes of starts miss the targets for so many steps; `zonotopes.c` does the work.

A *cell* is a box with a side for each parameter of the starts, and then one for each disturbance of
the first steps. At a step that counts, each target needs a row that fails on its whole range, or a
*sum*: positive multiples of its rows and of the starts' cuts, whose affine form is above 0.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrownet.checker.graph import Layout, fields
from narrownet.checker.interval import Intervals, enclose
from narrownet.checker.terms import require, unpacked
from narrownet.model.affine import Affine
from narrownet.model.graph import Builder, Graph, Ids
from narrownet.model.numbers import Box
from narrownet.model.problem import Problem
from narrownet.model.query import Polytope
from narrownet.native import library

# In any one array.
MAX_NUMBERS = 2**25
# Up to so many parameters stay symbols at every step.
_MAX_KEPT = 512
_DOUBTFUL, _CLEAR = 0, 1


class Starts(NamedTuple):
    """The points forms(p) for which the `cuts` hold of p. Past its `parameters`, p is arbitrary."""

    parameters: int
    forms: Sequence[Affine]
    cuts: Polytope = ()

    @staticmethod
    def along(coordinates: list[int], forms: Sequence[Affine], size: int) -> "Starts":
        """Return the starts in which these coordinates are forms, and the others are arbitrary."""
        given = dict(zip(coordinates, forms, strict=True))
        require(len(given) == len(forms), "a coordinate is listed twice")
        free = map(Affine.variable, range(len(given), size))
        return Starts(len(given), [given[i] if i in given else next(free) for i in range(size)])


class _Loop(ctypes.Structure):
    _fields_ = (
        *fields(c_void_p, "entry step"),
        *fields(
            c_int64, "parameters kept limit split rows cuts carried targets watches first tail"
        ),
        *fields(c_void_p, "target_starts members watched strict noise"),
    )


class Follower:
    """Follows cells of `starts`, with `symbols` symbols besides the parameters.

    The targets count from step `first`, and the disturbances of `split` steps are sides of a cell.
    `watched` are forms of the state, whose ranges a caller wants to know. With `reading`, the
    targets are about a start's leading coordinates followed by that graph's outputs.
    """

    def __init__(
        self,
        problem: Problem,
        starts: Starts,
        targets: Sequence[Polytope],
        first: int,
        symbols: int = 0,
        split: int = 0,
        watched: Sequence[Affine] = (),
        reading: Graph | None = None,
    ) -> None:
        size, fresh, graph = problem.states, len(problem.disturbances), problem.graph
        numbers = {c: k for k, c in enumerate(dict.fromkeys(c for t in targets for c in t))}
        rows, cuts = [c.form for c in numbers], len(starts.cuts)
        # A watched coordinate is carried anyway, and any other form goes with them.
        copied = all(form.terms and form == Affine.variable(form.terms[0][0]) for form in watched)
        added = () if copied else watched
        carried = cuts + len(added) + size
        places = [len(added) + f.terms[0][0] for f in watched] if copied else range(len(added))

        entry = Builder(max(size, starts.parameters))
        p = np.arange(entry.inputs)
        x = read = entry.forms(starts.forms, p)
        if reading:
            read = np.concatenate([x[: reading.inputs], entry.inline(reading, x[: reading.inputs])])
        at_start = entry.forms([Affine()] * len(rows) if first else rows, read)
        constant = entry.forms([cut.form for cut in starts.cuts], p)
        entered = _graph(entry, at_start, constant, entry.forms(added, x), x)
        step = Builder(carried + fresh)
        self._most_steps = 0 if reading or problem.horizon.last == 0 else 1
        stepped = _graph(step)
        if self._most_steps:
            y = step.inline(graph, np.arange(carried - size, step.inputs))
            stepped = _graph(step, step.forms(rows, y), np.arange(cuts), step.forms(added, y), y)
            require(len(y) == size or not watched, "the step does not give a state")
            self._most_steps = 2**62 if len(y) == size else 1

        kept = starts.parameters if starts.parameters <= _MAX_KEPT else 0
        require(carried * (kept + symbols) <= MAX_NUMBERS, "a zonotope has too many symbols")
        self.sides, self._rows, self._cuts = starts.parameters + split * fresh, len(rows), cuts
        self._starts = np.array([0, *accumulate(map(len, targets))], np.int64)
        self._members = np.array([*(numbers[c] for t in targets for c in t), 0], np.int64)
        self._layouts = Layout(entered), Layout(stepped)
        self._arrays = (
            *(self._starts, self._members, len(rows) + cuts + np.array(places, np.int64)),
            np.array([c.strict for c in (*numbers, *starts.cuts)], bool),
            around(problem.disturbances),
        )
        self._loop = _Loop(
            *(layout.address for layout in self._layouts),
            *(starts.parameters, kept, symbols, split, len(rows), cuts, carried),
            *(len(targets), len(watched), min(first, 2**62), len(graph.nodes)),
            *(array.ctypes.data for array in self._arrays),
        )

    def follow(
        self, boxes: Intervals, steps: Any, watched_steps: Any, sums: Any
    ) -> tuple[NDArray[np.bool_], Intervals]:
        """Require that each cell is defined and misses the targets up to its last step.

        Return which cells may hold a start, and the watched ranges at the step asked of each.
        """
        count, boxes = len(boxes), np.ascontiguousarray(boxes, np.float64)
        ends = [np.array(np.broadcast_to(x, count), np.int64) for x in (steps, watched_steps)]
        require(boxes.shape == (count, self.sides, 2), "a box has the wrong number of sides")
        low, high = boxes[..., 0], boxes[..., 1]
        require(bool(((low <= high) & (low < np.inf) & (high > -np.inf)).all()), "a box is empty")
        possible = (ends[1] >= 0) & (ends[1] <= ends[0]) & (ends[0] <= self._most_steps)
        require(bool(possible.all()), "a step is out of range")
        require(count * self._loop.watches <= MAX_NUMBERS, "a record has too many cells")
        summands, factors = self._summands(*sums)
        seen, outcomes = np.zeros((count, self._loop.watches, 2)), np.zeros(count, np.int64)
        kernel = library(Path(__file__).with_suffix(".c")).follow
        kernel.restype = ctypes.c_bool
        if not kernel(
            *(ctypes.byref(self._loop), c_int64(count), boxes.ctypes, *(x.ctypes for x in ends)),
            *(c_int64(len(factors)), summands.ctypes, factors.ctypes, seen.ctypes, outcomes.ctypes),
        ):
            raise MemoryError
        require(_DOUBTFUL not in outcomes, "a box may meet a target, or leave an operator's domain")
        return outcomes == _CLEAR, seen

    def _summands(self, places: str, multipliers: str) -> tuple[Ids, NDArray[np.float64]]:
        """Read (cell, step, target, row) for each factor. The cuts follow a target's rows."""
        factors = unpacked(multipliers, "f8")
        summands = unpacked(places, "u4", len(factors), 4).astype(np.int64)
        require(bool(((factors > 0) & (factors < 2.0**300)).all()), "a multiplier is out of range")
        target, row = summands[:, 2], summands[:, 3]
        start, length = self._starts[target], np.diff(self._starts)[target]
        require(bool((row < length + self._cuts).all()), "a sum names no row of its target")
        own = self._members[start + np.minimum(row, length)]
        summands[:, 3] = np.where(row < length, own, self._rows + row - length)
        return summands, np.array(factors)


def _graph(builder: Builder, *outputs: Ids) -> Graph:
    # No node is left out, since an operator must be defined even if nothing reads it.
    return Graph(builder.inputs, tuple(builder.nodes), np.concatenate([np.arange(0), *outputs]))


def around(box: Box) -> Intervals:
    """Return the least box of floats that holds one of rationals."""
    ends = enclose([end for side in box for end in side]).reshape(-1, 4)
    return np.ascontiguousarray(ends[:, ::3])
