"""Encloses the fixed points of a block, as in an equilibrium model z = f(z, x) with x held.

From outside: a fixed point stays put, under f and under any damping of it, so it lies in every
image of the initial set. From inside: Brouwer's theorem, on a small box that a Newton step keeps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from narrownet.model.activation import GATE
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, Box, Point, Rational, nearest_float
from narrownet.model.problem import Horizon, Problem
from narrownet.model.scalar_graph import ScalarGraph
from narrownet.model.verdict import Ranges
from narrownet.verifier.bounding.forward.extremes import Extremes
from narrownet.verifier.bounding.forward.flow import Loop
from narrownet.verifier.bounding.forward.havens import exact_matrix
from narrownet.verifier.bounding.forward.hull import Hull, box_of, within
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.rounding import HUGE, Floats, outward
from narrownet.verifier.bounding.forward.stages import Chain
from narrownet.verifier.bounding.forward.starts import Starts, misses
from narrownet.verifier.bounding.forward.zonotope import Zonotopes
from narrownet.verifier.search import finish_ranges

MAX_ITERATIONS = 512
_DAMPINGS = (ONE, ONE / 2, ONE / 8)
_NEWTON_STEPS = 8
_RADII = 2.0 ** np.array([-40, -30])
_NONE_THERE = "there is no fixed point in the initial set; widen it to where they may lie"
_UNSETTLED = "the iteration does not settle on the fixed points; try a smaller initial set"


def enclosure(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of the fixed points that lie in an initial set."""
    sets = [s for case in problem.cases if (s := Starts.of(case.init, problem.states, budget))]
    if not sets:
        return Ranges(None, None, reason="the initial set is empty")
    options = [_settling(problem, damping, sets[0], gap, budget) for damping in _DAMPINGS]
    hull = Hull(min(options, key=lambda p: p.horizon.first), gap / 2, budget)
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


def _relaxed(network: Network, mixing: Sequence[Affine]) -> Network:
    """Return x → x + mixing(network(x) − x)."""
    graph = ScalarGraph(network.inputs)
    moves = [y - x for x, y in zip(graph.inputs, graph.apply(network, graph.inputs), strict=True)]
    return graph.network(
        [x + m.substitute(moves) for x, m in zip(graph.inputs, mixing, strict=True)]
    )


def _settling(
    problem: Problem, damping: Rational, starts: Starts, gap: Rational, budget: Budget
) -> Problem:
    """Return the damped iteration, at twice the step by which sampled orbits have settled."""
    if damping != 1:
        mixing = [Affine.variable(i) * damping for i in range(problem.states)]
        problem = replace(problem, network=_relaxed(problem.network, mixing))
    orbits = Orbits(Loop(problem), starts, 0, MAX_ITERATIONS)
    states = np.array(
        [x for x, _ in orbits.states(orbits.sample(32, np.random.default_rng(0)), budget)]
    )
    far = ~(np.abs(states - states[-1]).max(axis=(1, 2)) <= nearest_float(gap) / 8 + 2.0**-40)
    steps = min(2 * int(np.flatnonzero(far).max(initial=0)) + 4, MAX_ITERATIONS)
    return replace(problem, horizon=Horizon(steps, steps))


def _certified(problem: Problem, search: Extremes, budget: Budget) -> Iterator[Floats]:
    """Yield the far sides of small boxes that hold fixed points, near the extreme orbits' ends."""
    newton = _Newton(problem.network)
    *_, (ends, _) = search.inner.orbits.states(search.inner.points, budget)
    for point, end in zip(search.inner.points.T, ends.T, strict=True):
        if (parameters := search.starts.near(point)) is not None:
            box = newton.fixed(tuple(form(parameters) for form in search.starts.forms), end, budget)
            if box and any(all(misses(box, c.negated()) for c in k.init) for k in problem.cases):
                low, high = outward(box)
                yield np.append(high, -low)


class _Newton:
    """Solves network(x) = x for the coordinates that the network does not simply hand on."""

    def __init__(self, network: Network) -> None:
        graph = ScalarGraph(network.inputs)
        images = graph.apply(network, graph.inputs)
        self.moving = [i for i, x in enumerate(graph.inputs) if images[i] != x]
        self.network, self.chain = network, Chain(network)
        self.continuous = not any(s.bends and s.activation == GATE for s in network.layers)

    def fixed(self, start: Point, guess: Floats, budget: Budget) -> Box | None:
        """Return a box that holds a fixed point near `guess`, held as in `start`."""
        moving, x = self.moving, guess[:, None].copy()
        for _ in range(_NEWTON_STEPS):
            image, slopes = self.chain.at(x, budget)
            jacobian = self.chain.backward(np.eye(len(x))[:, :, None], slopes)[:, :, 0]
            system = (np.eye(len(x)) - jacobian)[np.ix_(moving, moving)]
            if not self.continuous or not np.abs(np.hstack([x, image, jacobian])).max() < HUGE:
                return None
            mixing = np.asarray(np.linalg.pinv(system), float)
            x[moving] += mixing @ (image - x)[moving]
        # With a singular mixing, the step would have fixed points that the network has not.
        if not np.isfinite(x).all() or exact_matrix(mixing).det() == 0:
            return None
        rows = [Affine()] * len(x)
        for i, row in zip(moving, mixing.tolist(), strict=True):
            rows[i] = Affine.of(zip(moving, map(Rational, row), strict=True))
        step = Chain(_relaxed(self.network, rows))
        for radius in _RADII * (1 + np.abs(x).max()):
            box = [(value, value) for value in start]
            for i in moving:
                box[i] = Rational(x[i, 0] - radius), Rational(x[i, 0] + radius)
            low, high = (ends[:, None] for ends in outward(box))
            y, _ = step.enclose(Zonotopes.of(low, high), 0, budget)
            if ((low <= y.low) & (y.high <= high))[moving].all():
                return tuple(box)
        return None
