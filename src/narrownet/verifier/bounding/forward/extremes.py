"""Bounds from outside: cells are refined until they reach little further than known orbits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.verifier.bounding.forward import paving, signs
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.flow import Flow, Loop, in_parallel
from narrownet.verifier.bounding.forward.inner import Inner
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.rounding import TINY, Floats, Indices
from narrownet.verifier.bounding.forward.starts import Starts, linear
from narrownet.verifier.bounding.forward.targets import least_subject_to
from narrownet.verifier.bounding.forward.turns import in_turns
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

# Gives, for each side, the value at or above which an outer bound is good enough.
Goal: TypeAlias = Callable[[], Floats]

_DESCENTS = 8
# A paving cannot close a gap below this share of a range.
_COARSE = 2.0**-6


class Extremes:
    """Closes in on the least value of each side over steps `first` to `last`, from some starts.

    A cell knows its sides over those steps together, and then at each step from 0.
    """

    def __init__(self, loop: Loop, starts: Starts, first: int, last: int) -> None:
        self.loop, self.starts, self.first, self.last = loop, starts, first, last
        self.size = 2 * (loop.outputs if last else loop.states)
        self.inner = Inner(Orbits(loop, starts, first, last), self.size)
        low, high = loop.root(starts, last)
        self._widths = high - low
        unknown = np.full((self.size * (last + 2), 1), -np.inf)
        self.fresh = Cells(low, high, np.zeros_like(low), unknown)
        self.open = self.fresh[np.arange(0)]
        self._closed = np.full(len(unknown), np.inf)
        self._proved = np.full((last + 1, self.size), -np.inf)

    @property
    def tube(self) -> Floats:
        """No orbit is below this, by step and side."""
        parts = (cells.known.min(axis=1, initial=np.inf) for cells in (self.fresh, self.open))
        least = np.min([self._closed, *parts], axis=0).reshape(-1, self.size)
        return np.asarray(np.maximum(least[1:], self._proved))

    def run(self, goal: Goal, budget: Budget) -> Iterator[None]:
        """Work in turns until the goal is met, or nothing more can be done."""
        self._follow_fresh(goal(), budget)
        yield
        orbits = self.inner.orbits
        self.inner.improve(orbits.sample(orbits.room, np.random.default_rng(0)), _DESCENTS, budget)
        yield
        searches = [(self._split, 1), (self._branch, 1), (self._pave, 1 / 4)]
        for _ in in_turns((search(goal, budget), weight) for search, weight in searches):
            yield
            if (self.tube[self.first :] >= goal()).all():
                return

    def _split(self, goal: Goal, budget: Budget) -> Iterator[None]:
        room = self.loop.batch(self.last)
        while not self.open.crowded:
            excess = self._excess(self.open.known[: self.size], goal()).max(axis=0)
            done = ~(excess > 0) | ~self.open.divisible
            least = self.open.known[:, done].min(axis=1, initial=np.inf)
            self._closed, self.open = np.minimum(self._closed, least), self.open[~done]
            if not len(self.open):
                return
            chosen, self.open = self.open.taken(excess[~done], room * budget.jobs // 2)
            self.fresh = chosen.halved(min(room, max(4 * len(chosen), 16)), 4)
            points = self._follow_fresh(goal(), budget)
            if points.shape[1]:
                self.inner.improve(points, 2, budget)
            yield

    def _excess(self, least: Floats, goal: Floats) -> Floats:
        """Return how far below the goal sides are, in units of their coordinates' ranges."""
        goal = np.where(self._proved[self.first :].min(axis=0) >= goal, -np.inf, goal)
        scale = np.tile(np.abs(goal.reshape(2, -1).sum(axis=0)), 2)
        scale = np.where(np.isfinite(scale), scale, 1) + TINY
        goal, scale = goal[:, None], scale[:, None]
        return np.where(least < goal, (np.minimum(goal, 2.0**600) - least) / scale, 0)

    def _follow_fresh(self, goal: Floats, budget: Budget) -> Floats:
        """Bound the fresh cells, and return the points of them that are most worth simulating."""
        room = self.loop.batch(self.last)
        results = in_parallel(lambda cells: self._follow(cells, goal, budget), self.fresh, room)
        self.fresh = self.fresh[np.arange(0)]
        for cells, _ in results:
            self.open += cells
        return np.hstack([points for _, points in results])

    def _follow(self, cells: Cells, goal: Floats, budget: Budget) -> tuple[Cells, Floats]:
        flow = Flow(self.loop, self.starts, cells.low, cells.high)
        # The first cell is written in place, so that its tube is kept if time runs out.
        known = (self.fresh if len(self.fresh) == 1 else cells).known
        tube = known.reshape(-1, self.size, len(cells))[1:].copy()
        for step, x in enumerate(flow.states(self.last, budget)):
            if 2 * len(x.low) == self.size:
                least = _sides(x, flow.cuts if step >= self.first else None)
                tube[step][:, flow.alive] = np.maximum(tube[step][:, flow.alive], least)
                known[self.size * (step + 1) : self.size * (step + 2)] = tube[step]
        known[: self.size] = tube[self.first :].min(axis=0)
        side = self._excess(known[: self.size], goal).argmax(axis=0)
        steps = self._telling(tube[:, side, np.arange(len(cells))])
        advice = flow.advice(steps, self.inner.axes[:, side], budget)
        cells = replace(cells, known=known).blamed(advice.blame, self._widths)[flow.alive]
        return cells, self.inner.orbits.candidates(cells, advice.gradient[:, flow.alive])

    def _telling(self, paths: Floats) -> Indices:
        """Return the step at which each side is least, or one well before it overflows."""
        steps: Indices = self.first + paths[self.first :].argmin(axis=0)
        lost = np.isinf(paths[1:])
        return np.where(lost.any(axis=0), (~lost).sum(axis=0) // 2 + 1, steps)

    def _pave(self, goal: Goal, budget: Budget) -> Iterator[None]:
        if self.last < paving.MIN_STEPS:
            return
        read = self.loop.feeding(np.ones(self.loop.states, dtype=bool))
        for grid, images in paving.sweeps(
            self.loop, self.starts, read, self.last, math.inf, budget
        ):
            least = np.full(self.size, np.inf)
            for image in images:
                if image is not None:
                    least = np.minimum(least, image.sides().min(axis=1))
                    yield
                    continue
                self._proved[grid.step] = np.maximum(self._proved[grid.step], least)
                least = np.full(self.size, np.inf)
                if (
                    not self._excess(self.tube[self.first :].min(axis=0)[:, None], goal()).max()
                    > _COARSE
                ):
                    return
            yield

    def _branch(self, goal: Goal, budget: Budget) -> Iterator[None]:
        if not signs.worthwhile(self.loop, len(self.starts.box), self.last):
            return
        flow = Flow(self.loop, self.starts, *self.loop.whole(self.starts, 0))
        for step, _ in enumerate(flow.states(self.last, budget)):
            if step >= self.first:
                sides = np.flatnonzero(self.tube[step] < goal()).tolist()
                yield from in_turns((self._side(flow, side, goal, budget), 1) for side in sides)

    def _side(self, flow: Flow, side: int, goal: Goal, budget: Budget) -> Iterator[None]:
        negated, coordinate = divmod(side, self.size // 2)
        form = Affine.variable(coordinate) * (-1 if negated else 1)
        search = signs.Signs(flow, linear([form], self.size // 2))
        while search.busy(cutoff := float(goal()[side])):
            point = search.advance(cutoff, budget)
            self._proved[flow.step, side] = max(self._proved[flow.step, side], search.least)
            if point is not None:
                self.inner.improve(self.inner.orbits.completed(point), 2, budget)
            yield


def _sides(x: Zonotopes, cuts: Zonotopes | None) -> Floats:
    if cuts is None:
        return x.sides()
    negated = Zonotopes(-x.centre, -x.terms, x.slack, -x.high, -x.low)
    rows = (Zonotopes(*(a[i : i + 1] for a in z)) for z in (x, negated) for i in range(len(x.low)))
    return np.array([least_subject_to(row, cuts) for row in rows])
