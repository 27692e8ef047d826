"""Turns promising orbits into witnesses that have been replayed."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.verdict import Sat
from narrownet.verifier.bounding.forward.orbits import Orbits, Scores
from narrownet.verifier.bounding.forward.rounding import Floats
from narrownet.verifier.bounding.forward.starts import clamped
from narrownet.verifier.bounding.forward.targets import Targets
from narrownet.verifier.witness import replay

# No witness is sought by sampling beyond this step.
MAX_STEPS = 2**20
# Floats may put an orbit on a target's face this far outside it.
_DOUBT = 2.0**-44


def sampled(
    orbits: Orbits, targets: Targets, rounds: int, random: np.random.Generator, budget: Budget
) -> Sat | None:
    """Sample orbits and descend from the best of them."""
    scores = orbits.score(orbits.sample(orbits.room, random), targets.distance, budget, 0)
    best = np.argsort(scores.values)[: max(orbits.room // 8, 4)]
    return descended(orbits, targets, scores.points[:, best], rounds, budget)


def descended(
    orbits: Orbits, targets: Targets, points: Floats, rounds: int, budget: Budget
) -> Sat | None:
    """Descend from these points, and return the first witness met."""
    tried = np.inf
    for scores in islice(orbits.descend(points, targets.distance, budget, 0), rounds):
        if scores.values.min() < tried and (found := _best(orbits, scores, budget)):
            return found
        tried = scores.values.min()
    return None


def _best(orbits: Orbits, scores: Scores, budget: Budget) -> Sat | None:
    for i in np.argsort(scores.values)[:2].tolist():
        if scores.values[i] <= _DOUBT and (
            found := confirmed(orbits, scores.points[:, i], int(scores.steps[i]), budget)
        ):
            return found
    return None


def confirmed(orbits: Orbits, point: Floats, step: int, budget: Budget) -> Sat | None:
    """Return `sat` if a true start near this point meets a target at `step`."""
    loop, starts, seen = orbits.loop, orbits.starts, set()
    for values in _versions(point, orbits.low[:, 0], orbits.high[:, 0]):
        inputs = values[orbits.free :].reshape(-1, loop.inputs)[:step] if loop.inputs else ()
        noise = tuple(clamped(w, loop.problem.disturbances) for w in inputs)
        if (parameters := starts.near(values[: orbits.free])) is not None:
            start = tuple(form(parameters) for form in starts.forms)
            if (start, noise) not in seen:
                seen.add((start, noise))
                if found := replay(loop.problem, start, step, noise, budget):
                    return found
    return None


def _versions(point: Floats, low: Floats, high: Floats) -> Iterator[Floats]:
    """Yield float32 numbers inside the box, which other tools can replay, and then the point."""
    short = point.astype(np.float32)
    short = np.where(short < low, np.nextafter(short, np.float32(np.inf)), short)
    yield np.where(short > high, np.nextafter(short, np.float32(-np.inf)), short).astype(float)
    # A face of the box may be a decimal, which only the float beyond it is clamped to.
    yield point
