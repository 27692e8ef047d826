"""Bounds from inside: orbits found in floats, then enclosed.

A *side* is a coordinate or its negative, so every extreme is a least value.
"""

from itertools import islice
from typing import cast

import numpy as np

from narrownet.domains.affine.reach import Zonotopes, follow
from narrownet.domains.floats import Array, float_box
from narrownet.model.budget import Budget
from narrownet.model.numbers import point_box
from narrownet.verifier.loops.loop import watched
from narrownet.verifier.loops.simulation import OUTSIDE, Orbits
from narrownet.verifier.witness import inside


def sides(boxes: Array) -> Array:
    """Return the least value of each side, for boxes along the last two axes."""
    return np.concatenate([boxes[..., 0], -boxes[..., 1]], axis=-1)


def axes(chosen: Array, size: int) -> Array:
    """Return the direction of each chosen side, among `size` sides."""
    negated, coordinates = np.divmod(chosen, size // 2)
    directions = np.zeros((len(chosen), size // 2))
    directions[np.arange(len(chosen)), coordinates] = 1 - 2 * negated
    return directions


class _Sides:
    """The objective in which each point has a side of its own."""

    def __init__(self, chosen: Array, size: int) -> None:
        self._axes, self._coordinates = axes(chosen, size), chosen % (size // 2)

    def values(self, x: Array) -> Array:
        own = x[np.arange(len(x)), :, self._coordinates]
        return np.asarray(own * self._axes.sum(axis=1, keepdims=True))

    def directions(self, x: Array) -> Array:
        return self._axes


class Inner:
    """On each side, some orbit is at or below `least` at a step of the horizon.

    `blur` is how wide that orbit's own enclosure is: no search can close a smaller gap. `points`
    has those orbits, and `sampled` is each side's least value seen in floats, by step.
    """

    def __init__(self, orbits: Orbits, size: int) -> None:
        self.orbits, self.size = orbits, size
        self.least, self._seen = np.full((2, size), np.inf)
        self.blur = np.zeros(size)
        self.points: dict[int, Array] = {}
        self.sampled = np.full((orbits.last + 1, size), np.inf)

    def improve(self, points: Array, rounds: int, budget: Budget) -> None:
        """Take the best point for each side that one improves, descend from it, and enclose it."""
        orbits, excess = self.orbits, self.orbits.excess(points)[0][:, None]
        x = orbits.states(points, budget)
        values = np.fmin(np.concatenate([x, -x], axis=2), OUTSIDE / 2)
        steps = slice(-x.shape[1], None)
        self.sampled[steps] = np.minimum(self.sampled[steps], values.min(axis=0))
        least = values[:, orbits.first - orbits.last - 1 :].min(axis=1)
        least = np.where(excess > 0, OUTSIDE * (1 + excess), least)
        improved = np.flatnonzero(least.min(axis=0) < self._seen)
        for first in range(0, len(improved), orbits.room):
            chosen = improved[first : first + orbits.room]
            best, objective = points[least[:, chosen].argmin(axis=0)], _Sides(chosen, self.size)
            *_, scores = islice(orbits.descend(best, objective, budget), rounds)
            self._enclose(scores.points, budget)
            self._seen[chosen] = np.minimum(least.min(axis=0)[chosen], scores.values)
            self.points.update(zip(chosen.tolist(), scores.points, strict=True))

    def _enclose(self, points: Array, budget: Budget) -> None:
        """Follow a box around one true orbit near each point: that orbit is below its far side."""
        orbits, loop = self.orbits, self.orbits.loop
        found = [
            box for point in np.unique(points, axis=0) if (box := self._around(point)) is not None
        ]
        if not found:
            return
        starts, noise = np.split(np.array(found), [loop.states], axis=1)
        noise = noise.reshape(len(found), orbits.last, loop.inputs, 2)

        def enclosed(stop: Array) -> Array:
            start = Zonotopes.of(starts, symbols=False)
            reach = follow(
                loop.program,
                start,
                orbits.last,
                noise=loop.noise,
                split_noise=noise,
                tube=True,
                stop=stop,
            )
            return cast(Array, reach.tube)

        (tube,) = watched([enclosed], budget)
        budget.check()
        if not orbits.first:
            tube = np.hstack([starts[:, None], tube]) if orbits.last else starts[:, None]
        tube = tube[:, orbits.first - orbits.last - 1 :]
        near, far = (sides(boxes).reshape(-1, self.size) for boxes in (tube, tube[..., ::-1]))
        best = far.argmin(axis=0), np.arange(self.size)
        self.blur = np.where(far[best] <= self.least, (far - near)[best], self.blur)
        self.least = np.minimum(self.least, far[best])

    def _around(self, point: Array) -> Array | None:
        orbits, free, region = self.orbits, self.orbits.free, self.orbits.starts.region
        start = orbits.starts.near(point[:free])
        if start is None or (region and not inside(region, point_box(start))):
            return None
        floor, ceiling = orbits.low[free:], orbits.high[free:]
        # Only the ends of the disturbances' float box can lie outside the exact one.
        noise = np.clip(point[free:], floor, ceiling)
        low = np.where(noise == ceiling, np.nextafter(noise, floor), noise)
        high = np.where(noise == floor, np.nextafter(noise, ceiling), noise)
        return np.vstack([float_box(point_box(start)), np.stack([low, high], axis=-1)])
