"""Sets that hold every orbit of a scene: exact pieces, or boxes from affine forms."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from narrownet.domains.affine.conditions import Conditions
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import NarrownetWarning
from narrownet.model.graph import Builder
from narrownet.model.network import Floats
from narrownet.model.numbers import ONE, Rational, binary_unit
from narrownet.model.problem import Problem
from narrownet.passes.chain import network_of
from narrownet.report.axis import Real, rounded
from narrownet.report.reach.scene import Scene, View
from narrownet.report.reach.survey import Shape
from narrownet.verifier import ranges
from narrownet.verifier.enumeration.piece import Halfspace, TooManyVertices
from narrownet.verifier.enumeration.stage import integer_layers
from narrownet.verifier.enumeration.transition import State, Transition
from narrownet.verifier.loops.cells import Cells
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.starts import Starts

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
    if not problem.network.piecewise_linear or problem.initially or free > _MAX_FREE:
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
    size = loop.outputs + loop.states * scene.once
    # Views of the outputs become further outputs, as a box around the state would lose them.
    slanted = [view.form for view in views if view.coordinate is None]
    columns = iter(range(size, size + len(slanted)))
    rows = [next(columns) if view.coordinate is None else view.coordinate for view in views]
    parts = []
    with contextlib.suppress(OutOfTime):
        for starts in sets:
            grid = _grid(loop.whole(starts), cells)
            alive, frames = tubes(scene, loop, starts, grid, scene.steps, budget, slanted)
            parts.append(frames[alive & ~starts.outside(grid)][:, :, rows])
        return list(np.concatenate(parts).transpose(1, 3, 2, 0)) if sum(map(len, parts)) else []
    return []


def tubes(
    scene: Scene,
    loop: Loop,
    starts: Starts,
    cells: Floats,
    steps: int,
    budget: Budget,
    forms: Sequence[Affine] = (),
) -> tuple[NDArray[np.bool_], Floats]:
    """Return which cells may hold a start, and their boxes (cell, frame, coordinate, 2).

    The coordinates of a frame are followed by the values of `forms`.
    """
    size, outputs = loop.states, loop.outputs
    if forms:
        loop = loop.observing(forms, carried=not scene.once)
        later = tuple(form.substitute(starts.forms) for form in forms if not scene.once)
        starts = replace(starts, forms=starts.forms + later)
    found = loop.follow(starts, cells, steps, budget, Conditions((), starts.cuts), tube=True)
    first, tube = starts.zonotopes(cells[:, : len(starts.box)]).ranges, cast(Floats, found.tube)
    if scene.once:
        frames = np.concatenate(
            [tube[:, :, :outputs], first[:, None, :size], tube[:, :, outputs:]], 2
        )
    else:
        frames = np.hstack([first[:, None], tube])
    return found.steps >= 0, frames


def _grid(cells: Floats, most: int) -> Floats:
    """Halve every cell along each side in turn, the longest first."""
    widths = np.diff(cells)[..., 0]
    if not widths.size:
        return cells
    whole = Cells(cells, 1 + widths / (1 + 2 * widths.max()), np.zeros((1, 0)))
    return whole.halved(most, most.bit_length() - 1).boxes


def searched(
    scene: Scene, spans: Mapping[View, Real], budget: Budget
) -> dict[View, tuple[Sequence[Real], Sequence[Real]]]:
    """Return inner and outer ranges of views of one pass's outputs, to a share of their `spans`."""
    network = scene.problem.network
    units = {view: binary_unit(Rational(span) or ONE) for view, span in spans.items()}
    builder = Builder(network.inputs)
    outputs = builder.inline(network.graph, np.arange(network.inputs))
    looking = builder.forms([view.form / unit for view, unit in units.items()], outputs)
    cases = tuple(replace(case, targets=()) for case in scene.problem.cases)
    problem = Problem(network_of(builder.whole_graph(looking)), cases, scene.horizon)
    with warnings.catch_warnings(action="ignore", category=NarrownetWarning):
        found = ranges.bound(problem, _SEARCHED_GAP, budget)
    rows = zip(units.items(), found.inner or (), found.outer or (), strict=False)
    return {
        view: (rounded([x * unit for x in inner]), rounded([x * unit for x in outer]))
        for (view, unit), inner, outer in rows
    }
