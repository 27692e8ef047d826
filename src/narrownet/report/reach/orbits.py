"""Single orbits of a scene: samples in floats, and the witness's own."""

import contextlib
from collections.abc import Sequence

import numpy as np

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.network import Floats
from narrownet.model.numbers import ZERO, Point
from narrownet.model.system.trace import follow
from narrownet.report.axis import rounded
from narrownet.report.reach.scene import MAX_STEPS, Scene
from narrownet.report.replay import Path, path
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.starts import Starts

_ORBITS, _POINTS = 32, 320
_SHARP = 1e-6


def sampled(scene: Scene, loop: Loop, sets: Sequence[Starts], budget: Budget) -> Floats:
    """Return frames of random orbits, by coordinate, step and orbit.

    Each is followed with its rounding errors, and is NaN once they could show: a block that needs
    exact arithmetic gets no made-up orbits.
    """
    last = scene.steps + scene.delay
    size = loop.outputs + loop.states * scene.once
    count = max((_POINTS if scene.once else _ORBITS) // len(sets), 4)
    count = min(count, 8 * loop.batch(1))
    frames = np.full((size, 1 if scene.once else last + 1, len(sets), count), np.nan)
    with contextlib.suppress(OutOfTime):
        for i, starts in enumerate(sets):
            points = Orbits(loop, starts, 0, last).sample(count, np.random.default_rng(i))
            flow, scale = Flow(loop, starts, points, points), 0.0
            for step, x in enumerate(flow.states(last, budget)):
                middle = x.low / 2 + x.high / 2
                scale = scale if step else np.abs(middle).max()
                sharp = (
                    x.high - x.low
                    <= _SHARP * np.maximum(np.abs(middle).max(axis=0), scale) + 1e-290
                )
                middle[:, ~(sharp & np.isfinite(middle)).all(axis=0)] = np.nan
                if not scene.once:
                    frames[:, step, i, flow.alive] = middle
                else:
                    rows = slice(loop.outputs) if step else slice(loop.outputs, None)
                    frames[rows, 0, i, flow.alive] = middle
    return frames.reshape(size, frames.shape[1], -1)


def whole_start(scene: Scene) -> Point | None:
    """Return the witness with the coordinates that the problem adds: zeros, or its own copy."""
    witness = scene.verdict and scene.verdict.witness
    if not witness:
        return None
    added = scene.problem.states - len(witness)
    return (*witness, *((ZERO,) * added if scene.delay else witness[:added]))


def traced(scene: Scene, start: Point, last: int, budget: Budget) -> Path:
    """Return the frames of the orbit from `start`, under the witness's inputs if there are any."""
    network, verdict = scene.problem.network, scene.verdict
    if scene.once:
        assert verdict is not None and verdict.reached is not None
        copy = start[: network.outputs - len(verdict.reached)]
        return Path([0], [rounded((*verdict.reached, *copy, *start))])
    if verdict and scene.problem.disturbances:
        states, _ = follow(network, start, verdict.disturbances[: MAX_STEPS + 1])
        return Path(range(len(states)), list(map(rounded, states)))
    return path(network, start, last + scene.delay, budget)
