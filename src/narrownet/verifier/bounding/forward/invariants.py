"""Proves a haven: each of its cells comes back, and misses the targets on the way.

With delay m, a cell that is back after k steps is checked at steps m to k + m − 1. Those windows
join up along an orbit, so none meets a target from m steps after a visit. k may vary by cell.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.havens import Haven, guesses
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.rounding import Floats
from narrownet.verifier.bounding.forward.safety import Safety
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import Targets
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

FIRST_REACH = 64
MAX_REACH = 2**14
_ORBITS = 64
_DELAY = 12
_FIRST_BATCHES = 12


def search(
    loop: Loop, starts: Starts, targets: Targets, patient: Callable[[], bool], budget: Budget
) -> Iterator[tuple[Haven, int] | None]:
    """Yield None while working, then a proved haven that sampled orbits enter, and about how soon.

    Each round looks further than the last; another begins only if `patient` says so.
    """
    read = loop.influential(targets.stage)
    start = Flow(loop, starts, *loop.whole(starts, 0)).state
    random, reach, batches = np.random.default_rng(0), FIRST_REACH, _FIRST_BATCHES
    while read.any():
        orbits = Orbits(loop, starts, 0, reach)
        points = orbits.sample(min(_ORBITS, 4 * orbits.room), random)
        inside = orbits.excess(points) <= 0
        points = points[:, inside] if inside.any() else points
        history = np.stack([x for x, _ in orbits.states(points, budget)], axis=1)
        yield None
        ends = _disturbed(loop, history[:, reach // 2, : 2 * bool(loop.inputs)], reach // 2, budget)
        for guess in guesses(history, start, ends, read):
            haven = replace(guess, delay=_DELAY) if _exposed(loop, guess, targets) else guess
            entered = haven.seems_to_hold(history.reshape(len(history), -1)).reshape(reach + 1, -1)
            if entered.any(axis=0).all() and _plausible(loop, haven, targets, reach, budget):
                for proved in proving(loop, haven, targets, reach, batches, budget):
                    if proved:
                        yield haven, reach
                        return
                    yield None
            yield None
        if not patient():
            return
        reach, batches = min(4 * reach, MAX_REACH), 3 * batches


def _disturbed(loop: Loop, points: Floats, steps: int, budget: Budget) -> Zonotopes:
    """Return enclosures of where any disturbances take these states."""
    x = Zonotopes.of(points, points)
    low, high = (np.repeat(ends[:, None], points.shape[1], axis=1) for ends in loop.noise)
    for _ in range(steps if points.size else 0):
        x = loop.chain.enclose(x.settled(0, loop.symbols).joined(low, high), 0, budget)[0]
    return x


def _exposed(loop: Loop, haven: Haven, targets: Targets) -> bool:
    """Whether the haven itself may meet a target."""
    flows = (Flow(loop, part, *loop.whole(part, 0)) for part in haven.parts())
    return any(targets.touching(flow.state).any() for flow in flows)


def _plausible(loop: Loop, haven: Haven, targets: Targets, reach: int, budget: Budget) -> bool:
    """Whether sampled orbits from the haven come back to it unharmed."""
    for part in haven.parts():
        orbits = Orbits(loop, part, 0, reach)
        states = orbits.states(orbits.sample(_ORBITS, np.random.default_rng(0)), budget)
        away = np.ones(next(states)[0].shape[1], dtype=bool)
        for step, (x, _) in enumerate(states, 1):
            if step >= haven.delay:
                if (away & ~(targets.distance(x)[0] >= 0)).any():
                    return False
                away &= ~haven.seems_to_hold(x)
            if not away.any():
                break
        else:
            return False
    return True


def proving(
    loop: Loop, haven: Haven, targets: Targets, reach: int, batches: int, budget: Budget
) -> Iterator[bool]:
    """Yield False after each batch, and True at the end if the haven is proved."""
    for part in haven.parts():
        safety = Safety(loop, part, targets, Horizon(haven.delay, None))
        safety.shelter(haven, 2 * reach)
        while safety.safe_steps is not None:
            if not safety.busy or len(safety.stuck + safety.waiting) or safety.followed >= batches:
                return
            safety.advance(budget)
            yield False
    yield True
