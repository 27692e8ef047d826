"""Bounds each coordinate from outside by cells and from inside by enclosed orbits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.numbers import Box, Rational
from narrownet.model.problem import Horizon
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.flow import Flow, Loop, in_parallel
from narrownet.verifier.bounding.forward.orbits import OUTSIDE, Objective, Orbits
from narrownet.verifier.bounding.forward.rounding import Floats, outward
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import least_subject_to
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

_DESCENTS = 8


def sides(x: Zonotopes) -> Floats:
    """Return bounds from below on each coordinate and then on each one's negative."""
    return np.vstack([x.low, -x.high])


def box_of(least: Floats) -> Box | None:
    """Return the box with these sides, or None if one is missing."""
    if not np.isfinite(least).all():
        return None
    low, high = least.reshape(2, -1).tolist()
    return tuple((Rational(a), -Rational(b)) for a, b in zip(low, high, strict=True))


class Extremes:
    """Closes in on the least value of each side over the horizon, from one set of starts.

    A cell knows its sides over the horizon, and then at each step of a loop. Some orbit is at or
    below `inner` on each side.
    """

    def __init__(self, loop: Loop, starts: Starts, horizon: Horizon) -> None:
        assert horizon.last is not None
        self.loop, self.starts, self.first, self.last = loop, starts, horizon.first, horizon.last
        self.orbits = Orbits(loop, starts, self.first, self.last)
        self.size = 2 * (loop.problem.network.outputs if self.last else loop.states)
        self._axes = np.hstack([np.eye(self.size // 2), -np.eye(self.size // 2)])
        self.inner = np.full(self.size, np.inf)
        self._seen = self.inner.copy()
        low, high = loop.root(starts, self.last)
        self._widths = high - low
        unknown = np.full((self.size * (self.last + 2), 1), -np.inf)
        self.fresh = Cells(low, high, np.zeros_like(low), unknown)
        self.open = self.fresh[np.arange(0)]
        self._closed = np.full(len(unknown), np.inf)
        self._sampled = False

    def _known(self) -> Floats:
        known = np.hstack([self._closed[:, None], self.fresh.known, self.open.known])
        return np.asarray(known.min(axis=1).reshape(-1, self.size))

    @property
    def outer(self) -> Floats:
        """No orbit is below this on any side."""
        return np.asarray(self._known()[0])

    @property
    def tube(self) -> Floats:
        """The same, with a row per step."""
        return self._known()[1:]

    def advance(self, goal: Floats, gap: Floats, budget: Budget) -> bool:
        """Refine cells that reach more than `gap` below `goal`. Return False if none can be."""
        room = self.loop.batch(self.last)
        if not len(self.fresh):
            if not self._sampled:
                self._sample(budget)
                return True
            excess = self._excess(self.open, goal, gap).max(axis=0)
            done = ~(excess > 1) | ~self.open.divisible
            self._closed = np.minimum(self._closed, self.open.known[:, done].min(1, initial=np.inf))
            self.open, excess = self.open[~done], excess[~done]
            if not len(self.open) or self.open.crowded:
                return False
            chosen, self.open = self.open.taken(excess, room * budget.jobs // 2)
            self.fresh = chosen.halved(min(room, max(4 * len(chosen), 16)), 4)
        results = in_parallel(lambda c: self._follow(c, goal, gap, budget), self.fresh, room)
        self.fresh = self.fresh[np.arange(0)]
        for cells, _ in results:
            self.open += cells
        self._improve(np.hstack([points for _, points in results]), 2, budget)
        return True

    def _excess(self, cells: Cells, goal: Floats, gap: Floats) -> Floats:
        """Return how far each side of each cell is from done, in gaps."""
        return np.asarray(np.fmin((goal - cells.known[: self.size].T) / gap, np.inf).T)

    def _follow(
        self, cells: Cells, goal: Floats, gap: Floats, budget: Budget
    ) -> tuple[Cells, Floats]:
        flow = Flow(self.loop, self.starts, cells.low, cells.high)
        known = cells.known.reshape(-1, self.size, len(cells)).copy()
        tube, count = known[1:], len(cells)
        while len(flow.alive):
            if len(flow.state.low) * 2 == self.size:
                least = self._sides(flow) if flow.step >= self.first else sides(flow.state)
                tube[flow.step][:, flow.alive] = np.maximum(tube[flow.step][:, flow.alive], least)
                if count == len(self.fresh) == 1:
                    self.fresh.known.reshape(-1, self.size)[1 + flow.step] = tube[flow.step, :, 0]
            if flow.step == self.last:
                break
            flow.advance(budget)
        known[0] = tube[self.first :].min(axis=0)
        cells = replace(cells, known=known.reshape(-1, count))
        side = self._excess(cells, np.where(goal < np.inf, goal, 0), gap).argmax(axis=0)
        path = tube[:, side, np.arange(count)]
        steps = self.first + path[self.first :].argmin(axis=0)
        # Past an overflow the bands say nothing of its cause.
        lost = np.isinf(path[1:])
        steps = (
            np.where(lost.any(axis=0), np.minimum(steps, lost.argmax(axis=0) // 2 + 1), steps)
            if self.last
            else steps
        )
        advice = flow.advice(steps, self._axes[:, side], budget)
        cells = cells.blamed(advice.blame, self._widths)[flow.alive]
        gradient = advice.gradient[:, flow.alive]
        corners = cells.corners(gradient, self.orbits.low, self.orbits.high)
        centres = cells.corners(0 * gradient, self.orbits.low, self.orbits.high)
        return cells, np.hstack([corners, centres])

    def _sides(self, flow: Flow) -> Floats:
        x = flow.state
        if flow.cuts is None:
            return sides(x)
        both = Zonotopes(
            np.vstack([x.centre, -x.centre]),
            np.vstack([x.terms, -x.terms]),
            np.vstack([x.slack, x.slack]),
            sides(x),
            -np.vstack([-x.high, x.low]),
        )
        rows = (Zonotopes(*(part[i : i + 1] for part in both)) for i in range(self.size))
        return np.array([least_subject_to(row, flow.cuts) for row in rows])

    def _sample(self, budget: Budget) -> None:
        self._improve(
            self.orbits.sample(self.orbits.room, np.random.default_rng(0)), _DESCENTS, budget
        )
        self._sampled = True

    def _improve(self, points: Floats, rounds: int, budget: Budget) -> None:
        """Take the best of some points for each side, descend, and enclose what beats `inner`."""
        if not points.shape[1]:
            return
        least = np.full((self.size, points.shape[1]), np.inf)
        for x, _ in islice(self.orbits.states(points, budget), self.first, None):
            least = np.fmin(least, np.vstack([x, -x]))
        if self.starts.cuts:
            excess = self.starts.limits.at(points[: self.orbits.free])[0].max(axis=0)
            least = np.where(excess > 0, OUTSIDE * (1 + excess), least)
        hopeful = np.flatnonzero((least.min(axis=1) < self._seen) | (rounds == _DESCENTS))
        if not len(hopeful):
            return
        best = points[:, least.argmin(axis=1)[hopeful]]
        *_, scores = islice(self.orbits.descend(best, self._objective(hopeful), budget), rounds)
        self._enclose(list(scores.points.T), budget)
        self._seen[hopeful] = np.minimum(self._seen[hopeful], scores.values)

    def _objective(self, chosen: np.ndarray) -> Objective:
        axes = self._axes[:, chosen]
        return lambda x: (np.vstack([x, -x])[chosen, np.arange(len(chosen))], axes)

    def _enclose(self, points: Sequence[Floats], budget: Budget) -> None:
        """Follow a cell around one true orbit near each point: that orbit is below its far side."""
        free, cells = self.orbits.free, []
        floor, ceiling = self.orbits.low[free:, 0], self.orbits.high[free:, 0]
        for point in points:
            # Only the ends of the disturbances' float box can lie outside the exact one.
            noise = np.clip(point[free:], floor, ceiling)
            low = np.where(noise == ceiling, np.maximum(np.nextafter(noise, -np.inf), floor), noise)
            high = np.where(noise == floor, np.minimum(np.nextafter(noise, np.inf), ceiling), noise)
            for start in islice(self.starts.near(point[:free]), 1):
                ends = outward([(x, x) for x in start])
                cells.append([np.concatenate([ends[0], low]), np.concatenate([ends[1], high])])
        if cells:
            low, high = np.array(cells).transpose(1, 2, 0)
            flow = Flow(self.loop, replace(self.starts, cuts=()), low, high)
            for step in range(self.last + 1):
                if step:
                    flow.advance(budget)
                if step >= self.first:
                    reached = np.vstack([flow.state.high, -flow.state.low]).min(axis=1)
                    self.inner = np.minimum(self.inner, reached)
