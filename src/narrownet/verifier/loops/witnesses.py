"""Looks for a witness among simulated orbits, and replays what it finds."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from narrownet.domains.floats import Array, clamped
from narrownet.model.budget import Budget
from narrownet.model.verdict import Sat
from narrownet.verifier.falsification.descent import Scores
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.targets import Targets
from narrownet.verifier.witness import replay

# No orbit is sampled whose steps times its coordinates pass this.
MAX_NUMBERS = 2**21
# Floats may put an orbit on a target's face this far outside it.
_DOUBT = 2.0**-44


class Falsifier:
    """It has `touched` the targets once floats have put an orbit on their boundary."""

    def __init__(self, targets: Targets) -> None:
        self.targets, self.touched = targets, False

    def sample(
        self, orbits: Orbits, rounds: int, random: np.random.Generator, budget: Budget
    ) -> Sat | None:
        """Sample orbits and descend from the best of them."""
        scores, _ = orbits.score(orbits.sample(orbits.room, random), self.targets, budget, 0)
        best = np.argsort(scores.values)[: max(orbits.room // 8, 4)]
        return self.descend(orbits, scores.points[best], rounds, budget)

    def descend(self, orbits: Orbits, points: Array, rounds: int, budget: Budget) -> Sat | None:
        """Descend from these points, and return the first witness met."""
        tried = np.inf
        for scores in islice(orbits.descend(points, self.targets, budget, 0), rounds):
            if scores.values.min() < tried and (found := self._best(orbits, scores, budget)):
                return found
            tried = scores.values.min()
        return None

    def _best(self, orbits: Orbits, scores: Scores, budget: Budget) -> Sat | None:
        for i in np.argsort(scores.values)[:2].tolist():
            if scores.values[i] <= _DOUBT:
                if found := _confirmed(orbits, scores.points[i], int(scores.steps[i]), budget):
                    return found
                self.touched |= bool(scores.values[i] >= -_DOUBT)
        return None


def _confirmed(orbits: Orbits, point: Array, step: int, budget: Budget) -> Sat | None:
    """Return `sat` if a true start near this point meets a target at `step`."""
    loop, seen = orbits.loop, set()
    for values in _versions(point, orbits.low, orbits.high):
        inputs = values[orbits.free :].reshape(-1, loop.inputs)[:step] if loop.inputs else ()
        noise = tuple(clamped(w, loop.problem.disturbances) for w in inputs)
        start = orbits.starts.near(values[: orbits.free])
        if start is not None and (start, noise) not in seen:
            seen.add((start, noise))
            if found := replay(loop.problem, start, step, noise, budget):
                return found
    return None


def _versions(point: Array, low: Array, high: Array) -> Iterator[Array]:
    """Yield float32 numbers inside the box, which other tools can replay, and then the point."""
    short = point.astype(np.float32)
    short = np.where(short < low, np.nextafter(short, np.float32(np.inf)), short)
    yield np.where(short > high, np.nextafter(short, np.float32(-np.inf)), short).astype(float)
    # A face of the box may be a decimal, which only the float beyond it is clamped to.
    yield point
