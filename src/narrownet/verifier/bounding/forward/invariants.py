"""Proves a haven: each of its cells misses the targets at every step until it is back inside.

By induction, no orbit that enters it meets a target afterwards. Cells may take different times.
"""

from collections.abc import Generator, Iterator

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.havens import Haven, guesses, influential
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.safety import Safety
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import Targets

FIRST_REACH = 64
MAX_REACH = 2**14
_ORBITS = 64
_FIRST_BATCHES = 12


def search(
    loop: Loop, starts: Starts, targets: Targets, budget: Budget
) -> Generator[None, None, tuple[Haven, int]]:
    """Yield while working; return a proved haven that sampled orbits enter, and about how soon."""
    read = influential(loop, targets.stage)
    start = Flow(loop, starts, *loop.whole(starts, 0)).state
    random, reach, batches = np.random.default_rng(0), FIRST_REACH, _FIRST_BATCHES
    while True:
        orbits = Orbits(loop, starts, 0, reach)
        points = orbits.sample(min(_ORBITS, 4 * orbits.room), random)
        points = points[:, orbits.excess(points) <= 0] if (orbits.excess(points) <= 0).any() else points
        history = np.stack([x for x, _ in orbits.states(points, budget)], axis=1)
        yield
        for haven in guesses(history, start, read):
            entered = haven.seems_to_hold(history.reshape(len(history), -1)).reshape(reach + 1, -1)
            if entered.any(axis=0).all() and _plausible(loop, haven, targets, reach, budget):
                for proved in _proving(loop, haven, targets, reach, batches, budget):
                    if proved:
                        return haven, reach
                    yield
            yield
        reach, batches = min(4 * reach, MAX_REACH), 3 * batches


def _plausible(loop: Loop, haven: Haven, targets: Targets, reach: int, budget: Budget) -> bool:
    """Whether sampled orbits from the haven come back to it unharmed."""
    for part in haven.parts():
        orbits = Orbits(loop, part, 0, reach)
        states = orbits.states(orbits.sample(_ORBITS, np.random.default_rng(0)), budget)
        away = np.ones(next(states)[0].shape[1], dtype=bool)
        for x, _ in states:
            if (away & ~(targets.distance(x)[0] >= 0)).any():
                return False
            away &= ~haven.seems_to_hold(x)
            if not away.any():
                break
        else:
            return False
    return True


def _proving(
    loop: Loop, haven: Haven, targets: Targets, reach: int, batches: int, budget: Budget
) -> Iterator[bool]:
    """Yield False after each batch, and True at the end if the haven is proved."""
    for part in haven.parts():
        safety = Safety(loop, part, targets, Horizon(1, None))
        safety.haven = haven
        safety.extend(2 * reach)
        while safety.safe_steps is not None:
            if not safety.busy or len(safety.stuck + safety.waiting) or safety.followed >= batches:
                return
            safety.advance(budget)
            yield False
    yield True
