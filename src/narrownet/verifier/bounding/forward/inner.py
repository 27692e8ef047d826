"""Bounds from inside: orbits found in floats, then enclosed.

A side is a coordinate or its negative, so every extreme is a least value.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from narrownet.model.budget import Budget
from narrownet.verifier.bounding.forward.flow import Flow
from narrownet.verifier.bounding.forward.orbits import OUTSIDE, Objective, Orbits
from narrownet.verifier.bounding.forward.rounding import Floats, Indices, outward


class Inner:
    """On each side, some orbit is at or below `least` at a step of the horizon.

    `blur` is how wide that orbit's own enclosure is: no search can close a smaller gap. `points`
    has those orbits, and `sampled` is each side's least value seen in floats, by step.
    """

    def __init__(self, orbits: Orbits, size: int) -> None:
        self.orbits, self.size = orbits, size
        self.axes = np.hstack([np.eye(size // 2), -np.eye(size // 2)])
        self.least, self._seen = np.full((2, size), np.inf)
        self.blur = np.zeros(size)
        self.points = np.repeat(orbits.low, size, axis=1)
        self.sampled = np.full((orbits.last + 1, size), np.inf)

    def improve(self, points: Floats, rounds: int, budget: Budget) -> None:
        """Take the best point for each side that one improves, descend from it, and enclose it."""
        orbits, least = self.orbits, np.full((self.size, points.shape[1]), OUTSIDE / 2)
        excess = orbits.excess(points)
        for step, (x, _) in enumerate(orbits.states(points, budget)):
            if 2 * len(x) == self.size:
                sides = np.vstack([x, -x])
                self.sampled[step] = np.fmin(self.sampled[step], sides.min(axis=1))
                least = np.fmin(least, sides) if step >= orbits.first else least
        least = np.where(excess > 0, OUTSIDE * (1 + excess), least)
        chosen = np.flatnonzero(least.min(axis=1) < self._seen)
        if len(chosen):
            best = points[:, least.argmin(axis=1)[chosen]]
            *_, scores = islice(orbits.descend(best, self._objective(chosen), budget), rounds)
            self._enclose(scores.points, chosen, budget)
            self._seen[chosen] = np.minimum(least.min(axis=1)[chosen], scores.values)
            self.points[:, chosen] = scores.points

    def _objective(self, chosen: Indices) -> Objective:
        axes = self.axes[:, chosen]
        return lambda x: (np.vstack([x, -x])[chosen, np.arange(len(chosen))], axes)

    def _enclose(self, points: Floats, chosen: Indices, budget: Budget) -> None:
        """Follow a cell around one true orbit near each point: that orbit is below its far side."""
        orbits = self.orbits
        cells = [cell for point in points.T if (cell := self._around(point))]
        if cells:
            low, high = np.array(cells).transpose(1, 2, 0)
            flow = Flow(orbits.loop, replace(orbits.starts, cuts=()), low, high)
            near, far = np.full((2, self.size), np.inf)
            for x in islice(flow.states(orbits.last, budget), orbits.first, None):
                near = np.minimum(near, x.sides().min(axis=1))
                far = np.minimum(far, np.vstack([x.high, -x.low]).min(axis=1))
            self.least = np.minimum(self.least, far)
            self.blur[chosen] = (far - near)[chosen]

    def _around(self, point: Floats) -> tuple[Floats, Floats] | None:
        orbits, free = self.orbits, self.orbits.free
        start = orbits.starts.near(point[:free])
        if start is None:
            return None
        floor, ceiling = orbits.low[free:, 0], orbits.high[free:, 0]
        # Only the ends of the disturbances' float box can lie outside the exact one.
        noise = np.clip(point[free:], floor, ceiling)
        low = np.where(noise == ceiling, np.nextafter(noise, floor), noise)
        high = np.where(noise == floor, np.nextafter(noise, ceiling), noise)
        below, above = outward([(x, x) for x in start])
        return np.append(below, low), np.append(above, high)
