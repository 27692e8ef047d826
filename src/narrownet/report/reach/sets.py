"""Sets that hold every orbit of a scene: exact pieces, or boxes from the bounding engine."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from narrownet.model.activation import IDENTITY
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import NarrownetWarning
from narrownet.model.network import Floats, Layer, Network
from narrownet.model.numbers import ONE, Rational, binary_unit
from narrownet.model.problem import Problem
from narrownet.report.axis import Real, rounded
from narrownet.report.reach.scene import Scene, View
from narrownet.verifier import ranges
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.starts import Starts, linear
from narrownet.verifier.bounding.forward.zonotope import Zonotopes
from narrownet.verifier.enumeration.piece import Halfspace, TooManyVertices
from narrownet.verifier.enumeration.stage import integer_layers
from narrownet.verifier.enumeration.transition import State, Transition

# For each view, its value at each vertex.
Shape: TypeAlias = dict[View, Sequence[Real]]

MAX_PIECES = 3000
_MAX_FREE = 4
_SEARCHED_GAP = Rational(1, 4)
_MAX_BOXES, _FEWEST_CELLS, _MOST_CELLS = 8192, 16, 256


def pieces(
    scene: Scene, sets: Sequence[Starts], views: Sequence[View], budget: Budget
) -> list[list[Shape]]:
    """Return all the polytopes of each frame, for as many frames as are few enough to list."""
    problem, frames = scene.problem, list[list[Shape]]()
    free = max(len(s.box) for s in sets) + 2 * sum(a < b for a, b in problem.disturbances)
    if not problem.network.piecewise_linear or free > _MAX_FREE:
        return frames
    with contextlib.suppress(OutOfTime, TooManyVertices):
        walk = Transition(problem, integer_layers(problem.network, budget), (), budget)
        states = [
            state
            for case in problem.cases
            for state in walk.start([Halfspace.of(c, problem.states) for c in case.init], budget)
        ]
        room = MAX_PIECES
        for step in range(scene.steps + 1):
            if step:
                arrivals = zip(walk.arrivals(states, budget), range(room + 1), strict=False)
                states = [state for state, _ in arrivals]
            if (room := room - len(states)) < 0:
                break
            if step or not scene.once:
                frames.append([_shape(scene, state, views, budget) for state in states])
    return frames


def _shape(scene: Scene, state: State, views: Sequence[View], budget: Budget) -> Shape:
    budget.check()
    size, vertices = scene.problem.network.outputs, []
    for denominator, *entries in state.piece.generators:
        values = [Rational(entry, denominator) for entry in entries[: None if scene.once else size]]
        if scene.once:
            free = iter(values[size:])
            values[size:] = [next(free) if x is None else x for x in state.root.fixed]
        vertices.append(values)
    return {view: rounded([view.form(vertex) for vertex in vertices]) for view in views}


def boxes(
    scene: Scene, loop: Loop, sets: Sequence[Starts], views: Sequence[View], budget: Budget
) -> list[Floats]:
    """Cut the starts into a grid, and return each frame's boxes: by end, view and cell."""
    cells = min(max(_MAX_BOXES // (scene.steps + 1), _FEWEST_CELLS), _MOST_CELLS)
    cells = max(min(cells, 4 * loop.batch(1)) // len(sets), 1)
    frames: list[Floats] = []
    with contextlib.suppress(OutOfTime):
        flows = [Flow(loop, s, *_grid(*loop.whole(s, 0), cells)) for s in sets]
        flows = [flow for flow in flows if len(flow.alive)]
        firsts = [flow.state for flow in flows]
        for states in zip(*(flow.states(scene.steps, budget) for flow in flows), strict=True):
            if flows[0].step or not scene.once:
                parts = [_ends(views, x, first) for x, first in zip(states, firsts, strict=True)]
                frames.append(np.concatenate(parts, axis=2))
    return frames


def _grid(low: Floats, high: Floats, most: int) -> tuple[Floats, Floats]:
    """Halve every cell along each side in turn, the longest first."""
    sides = np.argsort((low - high)[:, 0], kind="stable")
    for turn in range((most.bit_length() - 1) * bool(len(sides))):
        side = sides[turn % len(sides)]
        lower, upper = high.copy(), low.copy()
        lower[side] = upper[side] = np.clip(low[side] / 2 + high[side] / 2, low[side], high[side])
        low, high = np.hstack([low, upper]), np.hstack([lower, high])
    return low, high


def _ends(views: Sequence[View], state: Zonotopes, start: Zonotopes) -> Floats:
    size, ends = len(state.low), []
    for view in views:
        if (index := view.coordinate) is None:
            values, index = linear([view.form], size).affine(state)[0], 0
        else:
            values, index = (state, index) if index < size else (start, index - size)
        ends.append([values.low[index], values.high[index]])
    return np.array(ends).transpose(1, 0, 2)


def searched(
    scene: Scene, spans: Mapping[View, Real], budget: Budget
) -> dict[View, tuple[Sequence[Real], Sequence[Real]]]:
    """Return inner and outer ranges of views of one pass's outputs, to a share of their `spans`."""
    network = scene.problem.network
    units = {view: binary_unit(Rational(span) or ONE) for view, span in spans.items()}
    looking = Layer([view.form / unit for view, unit in units.items()], network.outputs, IDENTITY)
    cases = tuple(replace(case, targets=()) for case in scene.problem.cases)
    problem = Problem(Network((*network.layers, looking)), cases, scene.horizon)
    with warnings.catch_warnings(action="ignore", category=NarrownetWarning):
        found = ranges.bound(problem, _SEARCHED_GAP, budget)
    rows = zip(units.items(), found.inner or (), found.outer or (), strict=False)
    return {
        view: (rounded([x * unit for x in inner]), rounded([x * unit for x in outer]))
        for (view, unit), inner, outer in rows
    }
