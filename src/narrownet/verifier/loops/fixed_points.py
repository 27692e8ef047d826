"""Encloses the fixed points of a block, as in an equilibrium model z = f(z, x) with x held.

From outside: a fixed point stays put, under f and under any damping of it, so it lies in every
image of the initial set. From inside: Brouwer's theorem, on a small box that a Newton step keeps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import images
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array, float_box
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.graph import Builder, Graph
from narrownet.model.intervals import lies_in
from narrownet.model.matrices import exact_inverse
from narrownet.model.numbers import ONE, Box, Point, Rational, nearest_float, point_box, within
from narrownet.model.problem import Horizon, Problem
from narrownet.model.verdict import Ranges
from narrownet.passes.chain import network_of
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.outer import Extremes
from narrownet.verifier.loops.ranges import Hull, box_of
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import HUGE, Starts
from narrownet.verifier.search import finish_ranges
from narrownet.verifier.witness import inside

MAX_ITERATIONS = 512
_DAMPINGS = (ONE, ONE / 2, ONE / 8)
_NEWTON_STEPS = 8
# Brouwer's theorem needs a continuous map.
_JUMPS = ("gate", "floor", "round", "atan2")
_RADII = 2.0 ** np.array([-40, -30])
_NONE_THERE = "there is no fixed point in the initial set; widen it to where they may lie"
_UNSETTLED = "the iteration does not settle on the fixed points; try a smaller initial set"


def enclosure(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of the fixed points that lie in an initial set."""
    sets = [
        s
        for case in problem.cases
        if (s := Starts.of(case.init, problem.states, budget, problem.initially))
    ]
    if not sets:
        return Ranges(None, None, reason="the initial set is empty")
    options = [_settling(problem, damping, sets[0], gap, budget) for damping in _DAMPINGS]
    quickest = min(options, key=lambda option: option.horizon.first)
    hull = Hull(quickest, quickest.horizon.first, gap / 2, budget)
    ranges = finish_ranges(
        lambda *_: hull.refined(budget.slice(budget.left * 0.9)), problem, gap, budget
    )
    outer = tuple(
        (max(low for low, _ in spans), min(high for _, high in spans))
        for spans in zip(*ranges.tube, strict=True)
    )
    if any(low > high for low, high in outer):
        return Ranges(None, None, reason=_NONE_THERE)
    try:
        boxes = [box for s in hull.searches for box in _certified(problem, s, budget)]
    except OutOfTime:
        boxes = []
    inner = box_of(np.min(boxes, axis=0)) if boxes else None
    reason = "" if within(inner, outer, gap) else ranges.reason or _UNSETTLED
    return Ranges(inner, outer or None, reason=reason)


def _relaxed(graph: Graph, mixing: Sequence[Affine]) -> Graph:
    """Return x → x + mixing(graph(x) − x)."""
    builder, size = Builder(graph.inputs), graph.inputs
    values = np.concatenate([np.arange(size), builder.inline(graph, np.arange(size))])
    x = list(map(Affine.variable, range(size)))
    moves = [Affine()] * size
    for i in _moving(graph):
        moves[i] = Affine.variable(size + i) - x[i]
    outputs = builder.forms(
        [a + m.substitute(moves) for a, m in zip(x, mixing, strict=True)], values
    )
    return builder.whole_graph(outputs)


def _moving(graph: Graph) -> list[int]:
    """Return the coordinates that a step does not simply hand on."""
    return np.flatnonzero(graph.outputs != np.arange(graph.inputs)).tolist()


def _settling(
    problem: Problem, damping: Rational, starts: Starts, gap: Rational, budget: Budget
) -> Problem:
    """Return the damped iteration, at twice the step by which sampled orbits have settled."""
    if damping != 1:
        mixing = [Affine.variable(i) * damping for i in range(problem.states)]
        problem = replace(problem, network=network_of(_relaxed(problem.graph, mixing)))
    orbits = Orbits(Loop(problem), starts, 0, MAX_ITERATIONS)
    states = orbits.states(orbits.sample(32, np.random.default_rng(0)), budget)
    far = ~(np.abs(states - states[:, -1:]).max(axis=(0, 2)) <= nearest_float(gap) / 8 + 2.0**-40)
    steps = min(2 * int(np.flatnonzero(far).max(initial=0)) + 4, MAX_ITERATIONS)
    return replace(problem, horizon=Horizon(steps, steps))


def _certified(problem: Problem, search: Extremes, budget: Budget) -> Iterator[Array]:
    """Yield the far sides of small boxes that hold fixed points, near the extreme orbits' ends."""
    newton, points = _Newton(problem.graph), np.array([*search.inner.points.values()])
    if not len(points) or any(a.name in _JUMPS for a in problem.graph.activations):
        return
    ends, region = search.inner.orbits.states(points, budget)[:, -1], problem.initially
    for point, end in zip(points, ends, strict=True):
        budget.check()
        start = search.starts.near(point)
        box = start and newton.fixed(start, end)
        if not box or (region and not inside(region, box)):
            continue
        if lies_in(box, (case.init for case in problem.cases)):
            low, high = float_box(box).T
            yield np.append(high, -low)


class _Newton:
    """Solves graph(x) = x for the coordinates that the graph does not simply hand on."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.program, self.moving = graph, Program(graph), _moving(graph)

    def fixed(self, start: Point, guess: Array) -> Box | None:
        """Return a box that holds a fixed point near `guess`, held as in `start`."""
        moving, x, size = self.moving, guess.copy(), len(guess)
        if not moving:
            return point_box(start)
        for _ in range(_NEWTON_STEPS):
            copies = Simulation(self.program, np.tile(x, (size, 1)), size)
            image, jacobian = copies.states[0, 0], copies.gradients(1, np.eye(size))
            if not np.abs(np.vstack([x, image, jacobian])).max() < HUGE:
                return None
            mixing = np.linalg.pinv((np.eye(size) - jacobian)[np.ix_(moving, moving)])
            x[moving] += mixing @ (image - x)[moving]
        # With a singular mixing, the step would have fixed points that the graph has not.
        if not np.isfinite(x).all() or exact_inverse(mixing.tolist()) is None:
            return None
        rows = [Affine()] * size
        for i, row in zip(moving, mixing.tolist(), strict=True):
            rows[i] = Affine.of(zip(moving, map(Rational, row), strict=True))
        step = Program(_relaxed(self.graph, rows))
        for radius in _RADII * (1 + np.abs(x).max()):
            box = [(value, value) for value in start]
            for i in moving:
                box[i] = Rational(x[i] - radius), Rational(x[i] + radius)
            before = float_box(tuple(box))
            after = images(step, before[None])[0]
            if ((before[:, 0] <= after[:, 0]) & (after[:, 1] <= before[:, 1]))[moving].all():
                return tuple(box)
        return None
