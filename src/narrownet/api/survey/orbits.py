"""Single orbits of a scene: samples in floats, and the witness's own."""

import contextlib
from collections.abc import Sequence

import numpy as np

from narrownet.api.survey.sets import tubes
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.network import Floats
from narrownet.model.numbers import ZERO, Point
from narrownet.model.system.trace import follow
from narrownet.report.axis import rounded
from narrownet.report.reach.scene import MAX_STEPS, Scene
from narrownet.report.replay import Path, path
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import Starts

_ORBITS, _POINTS = 32, 320
_SHARP, _TINY = 1e-6, 1e-290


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
            orbits = Orbits(loop, starts, 0, last)
            points = orbits.sample(count, np.random.default_rng(i))
            boxes = tubes(scene, loop, starts, np.stack([points, points], axis=-1), last, budget)[1]
            middle = boxes.mean(axis=3)
            scale = np.maximum(
                np.abs(middle).max(axis=2, keepdims=True), np.abs(middle[:, 0]).max()
            )
            sharp = (np.diff(boxes)[..., 0] <= _SHARP * scale + _TINY) & np.isfinite(middle)
            # Floats this small are too coarse to be near a true start.
            sharp &= (middle == 0) | (np.abs(middle) > _TINY)
            middle[~sharp.all(axis=2)] = middle[orbits.excess(points)[0] > 0] = np.nan
            frames[:, :, i] = middle.T
    return frames.reshape(size, frames.shape[1], -1)


def whole_start(scene: Scene) -> Point | None:
    """Return the witness with the coordinates that the problem adds: zeros, or its own copy."""
    witness = scene.verdict and scene.verdict.witness
    if not witness:
        return None
    added = scene.problem.states - len(witness)
    return (*witness, *(witness[:added] if scene.tied else (ZERO,) * added))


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
