"""Runs and scores orbits in plain floats, for falsification. It proves nothing.

A *point* is a row with the parameters of a start, and then the disturbances of each step.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

import numpy as np

from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.verifier.falsification.descent import Scores, Space
from narrownet.verifier.loops.loop import Loop, watched
from narrownet.verifier.loops.starts import Starts
from narrownet.verifier.loops.targets import Targets

# Points outside the initial set score worse than this, and descend toward the set.
OUTSIDE = 2.0**200
_SAMPLED_NUMBERS = 2**20


class Objective(Protocol):
    """A function of the state, which may differ from point to point."""

    def values(self, x: Array) -> Array:
        """Return its values on states shaped (point, step, coordinate)."""

    def directions(self, x: Array) -> Array:
        """Return its gradients at states shaped (point, coordinate)."""


class Orbits:
    """The orbits from some starts, over steps `first` to `last`. About `room` are run at a time."""

    def __init__(self, loop: Loop, starts: Starts, first: int, last: int) -> None:
        self.loop, self.starts, self.first, self.last = loop, starts, first, last
        sides = loop.whole(starts, last)[0]
        (self.low, self.high), self._space = sides.T, Space(sides, last, loop.inputs)
        self.free = len(starts.box)
        self.room = min(max(_SAMPLED_NUMBERS // (loop.program.graph.size * max(last, 1)), 4), 512)

    def sample(self, count: int, random: np.random.Generator) -> Array:
        """Return the centre, and then random points."""
        return np.vstack([self.low / 2 + self.high / 2, self._space.samples(count - 1, random)])

    def candidates(self, cells: Array, gradients: Array) -> Array:
        """Return the corners of cells at which linear functions are least, and their centres."""
        low, high = (np.tile(ends, (len(cells), 1)) for ends in (self.low, self.high))
        sides, signs = min(low.shape[1], cells.shape[1]), np.zeros_like(low)
        low[:, :sides], high[:, :sides] = cells[:, :sides].transpose(2, 0, 1)
        signs[:, :sides] = np.sign(gradients[:, :sides])
        centres = low / 2 + high / 2
        return np.vstack([np.where(signs > 0, low, np.where(signs < 0, high, centres)), centres])

    def run(self, points: Array, budget: Budget) -> tuple[Array, Simulation]:
        """Return the starts, and the simulation of the steps from them."""
        starts = self.starts.at(points[:, : self.free])
        rows, loop = np.hstack([starts, points[:, self.free :]]), self.loop
        (simulation,) = watched(
            [lambda stop: Simulation(loop.program, rows, loop.states, self.last, stop)], budget
        )
        budget.check()
        return starts, simulation

    def states(self, points: Array, budget: Budget) -> Array:
        """Return the states (point, step, coordinate) from step 0, or 1 if the loop is no block."""
        return _joined(*self.run(points, budget))

    def excess(self, points: Array) -> tuple[Array, Array]:
        """Return how far points lie outside the initial set, if at all, and its gradient."""
        starts, excess = self.starts, np.zeros(len(points))
        if not starts.cuts and not starts.region:
            return excess, np.zeros((len(points), self.free))
        x = starts.at(points[:, : self.free])
        excess, gradients = self._cuts.values(x), self._cuts.directions(x)
        if starts.region:
            reading = Simulation(starts.region_test[0], x, x.shape[1])
            y = reading.states[:, 0]
            beyond, slopes = (
                self._region.values(y),
                reading.gradients(1, self._region.directions(y)),
            )
            gradients = np.where((beyond > excess)[:, None], slopes, gradients)
            excess = np.maximum(excess, beyond)
        return np.clip(excess, 0, OUTSIDE), starts.pulled_back(gradients)

    @cached_property
    def _cuts(self) -> Targets:
        return Targets([self.starts.cuts], self.loop.states)

    @cached_property
    def _region(self) -> Targets:
        polytopes = self.starts.region.polytopes if self.starts.region else ()
        return Targets(polytopes, len(self.starts.region_test[0].graph.outputs))

    def score(
        self, points: Array, objective: Objective, budget: Budget, enough: float = -np.inf
    ) -> tuple[Scores, Array]:
        """Return each orbit's least value, or its first that is at most `enough`; and gradients."""
        starts, simulation = self.run(points, budget)
        x = _joined(starts, simulation)[:, self.first - self.last - 1 :]
        values, each = np.fmin(objective.values(x), np.inf), np.arange(len(points))
        at = np.maximum(values, enough).argmin(axis=1)
        values, directions = values[each, at], objective.directions(x[each, at])
        whole = simulation.gradients(self.first + at, directions) if self.last else directions
        size = self.loop.states
        gradients = np.hstack([self.starts.pulled_back(whole[:, :size]), whole[:, size:]])
        excess, inward = self.excess(points)
        gradients[excess > 0, : self.free] = inward[excess > 0]
        values = np.where(excess > 0, OUTSIDE * (1 + excess), values)
        return Scores(points, values, self.first + at), gradients

    def descend(
        self, points: Array, objective: Objective, budget: Budget, enough: float = -np.inf
    ) -> Iterator[Scores]:
        """Yield ever better points."""
        return self._space.descend(points, lambda x: self.score(x, objective, budget, enough))


def _joined(starts: Array, simulation: Simulation) -> Array:
    later = simulation.states
    if not later.shape[1] or later.shape[2] == starts.shape[1]:
        return np.hstack([starts[:, None], later]) if later.shape[1] else starts[:, None]
    return later
