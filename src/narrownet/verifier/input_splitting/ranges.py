"""Ranges: each end of each coordinate is a query whose threshold follows the best start so far."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from narrownet.domains.floats import Array, exact_box, float_box
from narrownet.model.affine import Affine
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.numbers import Box, Point, Rational, hull, intersection, point_box
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint
from narrownet.model.verdict import Ranges, Unsat
from narrownet.verifier.input_splitting.domain import Domain, OpenBox
from narrownet.verifier.input_splitting.frontier import Explorers, Frontier
from narrownet.verifier.input_splitting.starts import box_of, narrowed, starts_near
from narrownet.verifier.input_splitting.threads import enclosed
from narrownet.verifier.search import RangeSteps, finish, finish_ranges
from narrownet.verifier.shape import Shape
from narrownet.verifier.witness import inside

_TURN_SECONDS = 0.2
# A loop's tube is the hull over 2^this parts of the starts, if the unrolled network is small.
_TUBE_SPLITS, _TUBE_VALUES = 6, 3_000
_FINITE_SPLITS, _MOST_PARTS = 64, 2**14
_BITS = 128


@dataclass
class _End:
    """The search for the least value of sign·y[coordinate] in one case.

    No start outside the open boxes goes below `threshold`, and none at all below `enclosed`.
    Floats can do no more for the boxes in `stuck`.
    """

    case: Case
    box: Box
    coordinate: int
    sign: int
    enclosed: Rational
    threshold: Rational
    frontier: Frontier
    stuck: list[OpenBox] = field(default_factory=list)
    started: bool = False

    def least(self, box: Box) -> Rational:
        return self.sign * box[self.coordinate][self.sign < 0]

    def proved(self) -> Rational:
        floor = min([0.0, *(box.floor for box in self.frontier.open() + self.stuck)])
        if floor == -math.inf:
            return self.enclosed
        return max(self.enclosed, self.threshold + Rational(floor))


class _Extremes:
    def __init__(self, problem: Problem, domain: Domain, gap: Rational, budget: Budget) -> None:
        self.problem, self.domain, self.gap, self.budget = problem, domain, gap, budget
        self.inner: Box | None = None

    def turn(self, end: _End) -> None:
        """Work on one end until its threshold should move, it is settled, or the turn is over."""
        frontier, turn = end.frontier, self.budget.slice(_TURN_SECONDS)
        if self.inner:
            end.threshold = min(end.threshold, end.least(self.inner) - self.gap)
        if end.started and end.threshold <= end.enclosed:
            frontier.queue, frontier.tied = [], []
            return
        threshold = max(end.threshold, end.enclosed)
        row = Constraint(Affine.variable(end.coordinate) * end.sign - threshold)
        explorers = Explorers(self.domain, Case(end.case.init, ((row,),)), self.budget.jobs)
        if not end.started:
            end.started = True
            self._try(end, explorers, frontier.whole.mean(axis=1))
            return
        frontier.demand = 0
        while True:
            explorers.advance(frontier, self.budget, turn)
            if (point := frontier.take_find()) is not None:
                self._try(end, explorers, point)
            while frontier.tied:
                self._settle(end, frontier.tied[-1])
                frontier.tied.pop()
            if not frontier.queue or turn.spent:
                return
            if self.inner and end.least(self.inner) - self.gap < end.threshold - self.gap / 2:
                return

    def _try(self, end: _End, explorers: Explorers, point: Array) -> None:
        """Widen `inner` by orbits from near `point`, until one passes the threshold."""
        for start in starts_near(explorers.first, point, end.box):
            region = self.problem.initially
            if all(c.holds(start) for c in end.case.init) and (
                not region or inside(region, point_box(start))
            ):
                for step, reached in enumerate(_orbit(self.problem, start)):
                    self.budget.check()
                    if step in self.problem.horizon:
                        self.inner = hull(self.inner, reached)
                if self.inner and end.least(self.inner) - self.gap < end.threshold:
                    return

    def _settle(self, end: _End, box: OpenBox) -> None:
        if not Shape(self.problem).piecewise_linear:
            end.stuck.append(box)
            return
        from narrownet.verifier.enumeration import engine

        part = narrowed(self.problem, Case(end.case.init, ((),)), box.sides)
        found = finish_ranges(engine.ranges, part, self.gap, self.budget)
        if found.inner:
            self.inner = hull(self.inner, found.inner)
        self.budget.check()
        if found.outer:
            end.threshold = min(end.threshold, end.least(found.outer))
        elif not isinstance(finish(engine.search, part, self.budget), Unsat):
            # The box may have starts, and nothing more is known of them.
            end.threshold = end.enclosed


def _orbit(problem: Problem, start: Point) -> Iterator[Box]:
    """Yield for each step, and each coordinate, a number that is not below it and one not above."""
    network, steps = problem.network, problem.horizon.last or 0
    yield point_box(start)
    if network.piecewise_linear:
        for _ in range(steps):
            start = network(start)
            yield point_box(start)
        return
    from narrownet.model.enclosure import ball_image, ball_orbit

    for box in islice(ball_orbit(partial(ball_image, problem.graph), start, _BITS), steps):
        yield tuple((high, low) for low, high in box)


def ranges(problem: Problem, gap: Rational, budget: Budget, domain: Domain) -> RangeSteps:
    """Find the range of each coordinate over the horizon, as close to `gap` as time allows."""
    extremes, ends = _Extremes(problem, domain, gap, budget), []
    tube: list[Box] = []
    for case in problem.cases:
        box = box_of(case, problem.states)
        try:
            states = box and _tube(problem, domain, float_box(box), budget)
        except OutOfTime:
            return Ranges(None, None, reason=TIME_RAN_OUT)
        if not box or not states:
            return (yield from _exactly(problem, gap, budget))
        tube = list(map(hull, tube or states, states))
        ends += _ends(case, box, states[problem.horizon.first :])

    waiting = deque(ends)
    with suppress(OutOfTime):
        while waiting:
            budget.check()
            extremes.turn(end := waiting.popleft())
            if end.frontier.queue:
                waiting.append(end)
            yield None
    if not extremes.inner and not budget.spent:
        return (yield from _exactly(problem, gap, budget))
    return _assembled(problem, ends, extremes.inner, tube, gap)


def _exactly(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    if not Shape(problem).piecewise_linear:
        return Ranges(None, None, reason="no finite bounds were found; narrow the starts")
    from narrownet.verifier.enumeration import engine

    return (yield from engine.ranges(problem, gap, budget))


def _ends(case: Case, box: Box, states: list[Box]) -> list[_End]:
    ends, whole = [], float_box(box)
    for i, sides in enumerate(zip(*states, strict=True)):
        low, high = min(low for low, _ in sides), max(high for _, high in sides)
        for sign, near, far in ((1, low, high), (-1, -high, -low)):
            frontier = Frontier(whole, by_floor=True)
            frontier.add(OpenBox(whole))
            ends.append(_End(case, box, i, sign, near, far + abs(far) + 1, frontier))
    return ends


def _assembled(
    problem: Problem, ends: list[_End], inner: Box | None, tube: list[Box], gap: Rational
) -> Ranges:
    least: dict[tuple[int, int], Rational] = {}
    for end in ends:
        key, proved = (end.coordinate, end.sign), end.proved()
        least[key] = min(proved, least.get(key, proved))
    outer = tuple((least[i, 1], -least[i, -1]) for i in range(len(least) // 2))
    for step in range(problem.horizon.first, len(tube)):
        tube[step] = intersection(tube[step], outer)
    closed = inner and all(end.least(inner) - end.least(outer) <= gap for end in ends)
    return Ranges(inner, outer or None, tuple(tube), "" if closed else "the gap was not closed")


def _tube(problem: Problem, domain: Domain, sides: Array, budget: Budget) -> list[Box] | None:
    """Return a box around the states at each step, or None if floats cannot."""
    parts, steps = [sides], problem.horizon.last or 0
    free = np.flatnonzero(sides[:, 0] < sides[:, 1])
    if steps > 1 and steps * problem.graph.size <= _TUBE_VALUES and len(free):
        for axis in np.resize(free, _TUBE_SPLITS).tolist():
            parts = [half for box in parts for half in _halves(box, axis)]
    tube: list[Box] = []
    # A divisor may seem to vanish only because a part is wide.
    for axis in np.resize(free, _FINITE_SPLITS).tolist():
        states = enclosed(domain, np.array(parts), budget)
        finite = np.all([np.isfinite(state).all(axis=(1, 2)) for state in states], axis=0)
        if finite.any():
            ends = (np.c_[s[finite, :, 0].min(0), s[finite, :, 1].max(0)] for s in states)
            boxes = list(map(exact_box, ends))
            tube = list(map(hull, tube or boxes, boxes))
        parts = [half for i in np.flatnonzero(~finite) for half in _halves(parts[i], axis)]
        if not 0 < len(parts) <= _MOST_PARTS or problem.network.piecewise_linear:
            break
    return None if parts else tube


def _halves(sides: Array, axis: int) -> tuple[Array, Array]:
    lower, upper = sides.copy(), sides.copy()
    lower[axis, 1] = upper[axis, 0] = sides[axis].mean()
    return lower, upper
