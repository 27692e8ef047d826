"""Looks for extreme orbits in plain floats, by sampling and gradient descent. It proves nothing.

A point is a column of parameters and then of the disturbances at each step.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.model.budget import Budget
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.flow import Loop
from narrownet.verifier.bounding.forward.relaxations import Slopes
from narrownet.verifier.bounding.forward.rounding import Floats, Indices
from narrownet.verifier.bounding.forward.starts import Starts

# From states to values, and to their gradients.
Objective: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

# Points outside the initial set score worse than this, and descend toward the set.
OUTSIDE = 2.0**200
_SAMPLED_NUMBERS = 2**21


class Scores(NamedTuple):
    """Points, each with its least value, the step at which it is taken, and its gradient."""

    points: Floats
    values: Floats
    steps: Indices
    gradient: Floats


class Orbits:
    """The orbits from some starts, over steps `first` to `last`."""

    def __init__(self, loop: Loop, starts: Starts, first: int, last: int) -> None:
        self.loop, self.starts, self.first, self.last = loop, starts, first, last
        self.low, self.high = loop.whole(starts, last)
        self.free = len(starts.box)
        self.room = min(max(_SAMPLED_NUMBERS // (loop.chain.rows * max(last, 1)), 4), 512)

    def sample(self, count: int, random: np.random.Generator) -> Floats:
        """Return the centre, and then as many corners as points inside."""
        shares = random.random((len(self.low), count))
        shares[:, ::2] = shares[:, ::2].round()
        held = shares[self.free : self.free + self.loop.inputs, ::4]
        shares[self.free :, ::4] = np.tile(held, (self.last, 1))
        shares[:, 0] = 0.5
        return self.low * (1 - shares) + self.high * shares

    def candidates(self, cells: Cells, gradient: Floats) -> Floats:
        """Return the corners of cells at which linear functions are least, and their centres."""
        low, high = (np.repeat(ends, len(cells), axis=1) for ends in (self.low, self.high))
        rows, signs = len(low), np.zeros_like(low)
        low[: len(cells.low)], high[: len(cells.low)] = cells.low[:rows], cells.high[:rows]
        signs[: len(gradient)] = np.sign(gradient[:rows])
        centres = low / 2 + high / 2
        return np.hstack([np.where(signs > 0, low, np.where(signs < 0, high, centres)), centres])

    def completed(self, point: Floats) -> Floats:
        """Return a column for a point that may stop short of the last steps' disturbances."""
        column = self.low / 2 + self.high / 2
        column[: len(point), 0] = point
        return np.clip(column, self.low, self.high)

    def states(self, points: Floats, budget: Budget) -> Iterator[tuple[Floats, list[Slopes]]]:
        """Yield the states at steps 0 to `last`, each with the slopes on the way to it."""
        x = self.starts.embedding.at(points[: self.free])[0]
        yield x, []
        for step in range(self.last):
            x, slopes = self.loop.chain.at(np.vstack([x, points[self._rows(step)]]), budget)
            yield x, slopes

    def excess(self, points: Floats) -> Floats:
        """Return by how much points break the cuts of the initial set; 0 if they do not."""
        return np.asarray(self.starts.limits.at(points[: self.free])[0].max(axis=0, initial=0))

    def _rows(self, step: int) -> slice:
        return self.loop.rows(self.free, step)

    def score(
        self, points: Floats, objective: Objective, budget: Budget, enough: float = -np.inf
    ) -> Scores:
        """Return each orbit's least value, or its first that is at most `enough`."""
        count = points.shape[1]
        values, steps = np.full(count, np.inf), np.zeros(count, dtype=np.intp)
        tape, directions = [], np.zeros((1, count))
        for step, (x, slopes) in enumerate(self.states(points, budget)):
            if 0 < step <= self.loop.taped_steps:
                tape.append(slopes)
            if step >= self.first:
                value, direction = objective(x)
                better = (value < values) & (values > enough)
                values, steps = np.where(better, value, values), np.where(better, step, steps)
                directions = np.where(better, direction, directions)
        gradient = self._gradient(tape, np.minimum(steps, len(tape)), directions)
        if self.starts.cuts:
            limits, excess = self.starts.limits, self.excess(points)
            values = np.where(excess > 0, OUTSIDE * (1 + excess), values)
            broken = limits.at(points[: self.free, excess > 0])[0].argmax(axis=0)
            gradient[: self.free, excess > 0] = limits.weights[broken].T
        return Scores(points, values, steps, np.nan_to_num(gradient))

    def _gradient(self, tape: list[list[Slopes]], steps: Indices, directions: Floats) -> Floats:
        gradient = np.zeros((len(self.low), len(steps)))
        adjoint = np.where(steps == steps.max(), directions, 0)
        for step in reversed(range(steps.max())):
            pulled = np.where(steps > step, self.loop.chain.backward(adjoint, tape[step]), 0)
            adjoint, gradient[self._rows(step)] = np.split(pulled, [self.loop.states])
            if step >= self.first:
                adjoint = np.where(steps == step, directions, adjoint)
        if len(adjoint) == self.loop.states:
            gradient[: self.free] = self.starts.embedding.weights.T @ adjoint
        return gradient

    def descend(
        self, points: Floats, objective: Objective, budget: Budget, enough: float = -np.inf
    ) -> Iterator[Scores]:
        """Yield ever better points: signed gradient steps, shortened where they fail."""
        best = self.score(points, objective, budget, enough)
        stride = np.ones(points.shape[1])
        while True:
            yield best
            move = np.sign(best.gradient) * stride * (self.high - self.low)
            moved = np.clip(best.points - move, self.low, self.high)
            if (moved == best.points).all():
                return
            trial = self.score(moved, objective, budget, enough)
            better = trial.values < best.values
            best = Scores(
                *(np.where(better, new, old) for new, old in zip(trial, best, strict=True))
            )
            stride = np.where(better, stride, stride / 3)
