"""Bounds from outside: cells are refined until they reach little further than known orbits."""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.verifier.interleaving import interleaved
from narrownet.verifier.loops import grids
from narrownet.verifier.loops.cells import Cells
from narrownet.verifier.loops.inner import Inner, axes, sides
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts

# Gives, for each side, the value at or above which an outer bound is good enough.
Goal: TypeAlias = Callable[[], Array]

_DESCENTS = 8
# A grid cannot close a gap below this share of a range.
_COARSE = 2.0**-6
# The cells of one batch are explained at so many different steps at most.
_EXPLAINED_STEPS = 3


class Extremes:
    """Closes in on the least value of each side over steps `first` to `last`, from some starts.

    A cell knows its sides over those steps together, and then at each step from 0. `undefined`
    names an operator that may have been given arguments outside its domain.
    """

    def __init__(self, loop: Loop, starts: Starts, first: int, last: int) -> None:
        self.loop, self.starts, self.first, self.last = loop, starts, first, last
        self.size = 2 * (loop.outputs if last else loop.states)
        self.inner = Inner(Orbits(loop, starts, first, last), self.size)
        self._root = loop.root(starts, last)
        self._cuts = Conditions((), starts.cuts) if starts.cuts else None
        unknown = np.full((1, self.size * (last + 2)), -np.inf)
        self.fresh = Cells(self._root, np.zeros(self._root.shape[:2]), unknown)
        self.open, self.undefined = self.fresh[:0], ""
        self._closed = np.full(unknown.size, np.inf)
        self._proved = np.full((last + 1, self.size), -np.inf)

    @property
    def tube(self) -> Array:
        """No orbit is below this, by step and side."""
        parts = (cells.known.min(axis=0, initial=np.inf) for cells in (self.fresh, self.open))
        least = np.min([self._closed, *parts], axis=0).reshape(-1, self.size)
        return np.asarray(np.maximum(least[1:], self._proved))

    def run(self, goal: Goal, budget: Budget) -> Iterator[None]:
        """Work in turns until the goal is met, or nothing more can be done."""
        self._follow_fresh(goal(), budget)
        yield
        orbits = self.inner.orbits
        self.inner.improve(orbits.sample(orbits.room, np.random.default_rng(0)), _DESCENTS, budget)
        yield
        for _ in interleaved([(self._split(goal, budget), 1), (self._cover(goal, budget), 1 / 4)]):
            yield
            if (self.tube[self.first :] >= goal()).all():
                return

    def _split(self, goal: Goal, budget: Budget) -> Iterator[None]:
        room = self.loop.batch(2 * self.last) * budget.jobs
        while not self.open.crowded:
            excess = self._excess(self.open.known[:, : self.size], goal()).max(axis=1)
            done = ~(excess > 0) | ~self.open.divisible
            if done.any():
                least = self.open.known[done].min(axis=0)
                self._closed, self.open = np.minimum(self._closed, least), self.open[~done]
            if not len(self.open):
                return
            chosen, self.open = self.open.taken(excess[~done], room // 2)
            fresh = chosen.halved(min(room, max(4 * len(chosen), 16)), 4)
            self.fresh = fresh[~self.starts.outside(fresh.boxes[:, : len(self.starts.box)])]
            if len(self.fresh) and len(points := self._follow_fresh(goal(), budget)):
                self.inner.improve(points, 2, budget)
            yield

    def _excess(self, least: Array, goal: Array) -> Array:
        """Return how far below the goal sides are, in units of their coordinates' ranges."""
        goal = np.where(self._proved[self.first :].min(axis=0) >= goal, -np.inf, goal)
        scale = np.tile(np.abs(goal.reshape(2, -1).sum(axis=0)), 2)
        scale = np.where(np.isfinite(scale), scale, 1) + 1 / HUGE
        return np.where(least < goal, (np.minimum(goal, 2.0**600) - least) / scale, 0)

    def _follow_fresh(self, goal: Array, budget: Budget) -> Array:
        """Bound the fresh cells, and return the points of them that are most worth simulating."""
        loop, starts, cells = self.loop, self.starts, self.fresh
        found = loop.follow(starts, cells.boxes, self.last, budget, self._cuts, tube=True)
        # In place, so that the tube is kept if time has run out.
        known = cells.known.reshape(len(cells), -1, self.size)
        if self.last:
            known[:, 2:] = np.maximum(known[:, 2:], sides(cast(Array, found.tube)))
        if 2 * loop.states == self.size:
            start = starts.zonotopes(cells.boxes[:, : len(starts.box)]).ranges
            known[:, 1] = np.maximum(known[:, 1], sides(start))
        known[:, 0] = known[:, 1 + self.first :].min(axis=1)
        budget.check()
        if (found.undefined >= 0).any():
            self.undefined = loop.program.undefined(int(found.undefined.max()))
        cells, known = cells[found.steps >= 0], known[found.steps >= 0]
        excess = self._excess(known[:, 0], goal)
        side, wanting = excess.argmax(axis=1), excess.max(axis=1) > 0
        steps = self._telling(known[np.arange(len(cells)), 1:, side])
        looseness, gradients = np.zeros((2, *cells.scores.shape))
        usual = np.unique(steps[wanting])
        if len(usual) > _EXPLAINED_STEPS:
            shares = np.linspace(0, 1, _EXPLAINED_STEPS + 1)[1:]
            usual = np.unique(np.quantile(steps[wanting], shares, method="higher"))
        for number, step in enumerate(usual.tolist()):
            part = wanting & (np.searchsorted(usual, steps) == number)
            directions = axes(side[part], self.size)
            again = loop.follow(starts, cells.boxes[part], step, budget, directions=directions)
            looseness[part], gradients[part] = (
                cast(Array, again.looseness),
                cast(Array, again.gradients),
            )
        budget.check()
        self.open += cells.scored(looseness, self._root, len(starts.box))
        self.fresh = cells[:0]
        return self.inner.orbits.candidates(cells.boxes[wanting], gradients[wanting])

    def _telling(self, paths: Array) -> Array:
        """Return the step at which each side is least, or one well before it overflows."""
        steps: Array = self.first + paths[:, self.first :].argmin(axis=1)
        lost = np.isinf(paths[:, 1:])
        return np.asarray(np.where(lost.any(axis=1), (~lost).sum(axis=1) // 2 + 1, steps))

    def _cover(self, goal: Goal, budget: Budget) -> Iterator[None]:
        if self.last < grids.MIN_STEPS:
            return
        read = self.loop.feeding(np.ones(self.loop.states, dtype=bool))
        for grid in grids.refinements(self.loop, self.starts, read, self.last, math.inf, budget):
            least = np.full(self.size, np.inf)
            for image in grid.images(self.last, budget):
                if image is not None:
                    least = np.minimum(least, sides(image).min(axis=0))
                    yield
                    continue
                self._proved[grid.step] = np.maximum(self._proved[grid.step], least)
                least = np.full(self.size, np.inf)
                if not self._excess(self.tube[self.first :].min(axis=0), goal()).max() > _COARSE:
                    return
            yield
