"""Ranges: each end of each coordinate is a query whose threshold follows the best start so far."""

import math
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Box, Rational, hull
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint, stated_box
from narrownet.model.verdict import Ranges
from narrownet.verifier.bounding.relu.circuit import Circuit, float_box, unrolled, with_targets
from narrownet.verifier.bounding.relu.decision import fits_floats, part
from narrownet.verifier.bounding.relu.layout import UNSTABLE, Array
from narrownet.verifier.bounding.relu.records import exact_box
from narrownet.verifier.bounding.relu.search import Search
from narrownet.verifier.bounding.relu.starts import starts_near
from narrownet.verifier.bounding.relu.worker import OpenBox, Worker
from narrownet.verifier.enumeration import engine as exact
from narrownet.verifier.search import RangeSteps

_TURN_SECONDS = 0.2
# A loop's tube is the hull over 2^this parts of Init, if the unrolled network has few terms.
_TUBE_SPLITS, _TUBE_TERMS = 6, 30_000


@dataclass
class _End:
    """The search for the least value of sign·y[coordinate] in one case.

    No start outside `boxes` goes below `threshold`, and none at all below `enclosed`.
    """

    problem: Problem
    box: Box
    coordinate: int
    sign: int
    enclosed: Rational
    threshold: Rational
    boxes: list[OpenBox]
    ties: int = 0
    started: bool = False

    def least(self, box: Box) -> Rational:
        return self.sign * box[self.coordinate][self.sign < 0]

    def proved(self) -> Rational:
        floor = min([0.0, *(box.floor for box in self.boxes)])
        if floor == -math.inf:
            return self.enclosed
        return max(self.enclosed, self.threshold + Rational(floor))


class _FloorFirst(Search):
    def priority(self, box: OpenBox) -> float:
        return box.floor


class _Extremes:
    def __init__(self, network: Circuit, gap: Rational, budget: Budget) -> None:
        self.network, self.gap, self.budget = network, gap, budget
        self.inner: Box | None = None

    def turn(self, end: _End) -> None:
        """Work on one end until its threshold should move, it is settled, or the turn is over."""
        if self.inner:
            end.threshold = min(end.threshold, end.least(self.inner) - self.gap)
        if end.started and end.threshold <= end.enclosed:
            end.boxes = []
            return
        threshold = max(end.threshold, end.enclosed)
        row = Constraint(Affine.variable(end.coordinate) * end.sign - threshold)
        case = Case(end.problem.cases[0].init, ((row,),))
        search = _FloorFirst(with_targets(self.network, end.problem, case), end.boxes, self.budget)
        if not end.started:
            end.started = True
            self._try(end, search, float_box(end.box).mean(axis=1))
            return
        search.ties = end.ties
        try:
            self._search(end, search)
        finally:
            end.boxes, end.ties = search.open(), search.ties

    def _search(self, end: _End, search: Search) -> None:
        with closing(search.outcomes(self.budget.slice(_TURN_SECONDS))) as outcomes:
            for outcome in outcomes:
                if outcome.margin < -search.demand:
                    self._try(end, search, outcome.point)
                    search.demand = -4 * outcome.margin
                while search.tied:
                    self._settle(end, search.tied[-1])
                    search.tied.pop()
                if self.inner and end.least(self.inner) - self.gap < end.threshold - self.gap / 2:
                    return

    def _try(self, end: _End, search: Search, point: Array) -> None:
        """Widen `inner` by exact orbits from near `point`, until one passes the threshold."""
        problem = end.problem
        for state in starts_near(search.worker, point, end.box):
            if all(constraint.holds(state) for constraint in problem.cases[0].init):
                for step in range((problem.horizon.last or 0) + 1):
                    self.budget.check()
                    state = problem.network(state) if step else state
                    if step in problem.horizon:
                        self.inner = hull(self.inner, tuple((y, y) for y in state))
                if self.inner and end.least(self.inner) - self.gap < end.threshold:
                    return

    def _settle(self, end: _End, box: OpenBox) -> None:
        found = exact.bound(part(end.problem, box), self.gap, self.budget)
        if found.inner:
            self.inner = hull(self.inner, found.inner)
        self.budget.check()
        if found.outer:
            end.threshold = min(end.threshold, end.least(found.outer))
        elif exact.decide(part(_anywhere(end.problem), box), self.budget).status != "unsat":
            end.threshold = end.enclosed


def _anywhere(problem: Problem) -> Problem:
    """Return the one-case problem that asks whether there is any start."""
    return replace(problem, cases=(Case(problem.cases[0].init, ((),)),))


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Return the range of each coordinate over the horizon, as close to `gap` as time allows."""
    network, ends = unrolled(problem), []
    extremes = _Extremes(network, gap, budget)
    tube: list[Box] = []
    for case in problem.cases:
        box = stated_box(case.init, problem.states)
        try:
            states = _tube(network, float_box(box), budget) if box and fits_floats(box) else None
        except OutOfTime:
            return Ranges(None, None, reason="timed out")
        if box is None or states is None:
            return exact.bound(problem, gap, budget)
        tube = list(map(hull, tube or states, states))
        ends += _ends(replace(problem, cases=(case,)), box, states[problem.horizon.first :])

    waiting = deque(ends)
    with suppress(OutOfTime):
        while waiting:
            budget.check()
            extremes.turn(end := waiting.popleft())
            if end.boxes:
                waiting.append(end)
            yield None
    if not extremes.inner and not budget.spent:
        return exact.bound(problem, gap, budget)
    return _assembled(problem, ends, extremes.inner, tube, gap)


def _ends(problem: Problem, box: Box, states: list[Box]) -> list[_End]:
    ends = []
    for i, sides in enumerate(zip(*states, strict=True)):
        low, high = min(low for low, _ in sides), max(high for _, high in sides)
        for sign, near, far in ((1, low, high), (-1, -high, -low)):
            beyond = far + abs(far) + 1
            ends.append(_End(problem, box, i, sign, near, beyond, [OpenBox(float_box(box))]))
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
        pairs = zip(tube[step], outer, strict=True)
        tube[step] = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in pairs)
    closed = inner and all(end.least(inner) - end.least(outer) <= gap for end in ends)
    return Ranges(inner, outer or None, tuple(tube), "" if closed else "the gap was not closed")


def _tube(network: Circuit, sides: Array, budget: Budget) -> list[Box] | None:
    """Return a box around the states at each step, or None if floats cannot."""
    worker, parts = Worker(network, np.zeros(1, np.uint8), False, budget), [sides]
    free = np.flatnonzero(sides[:, 0] < sides[:, 1])
    if len(network.states) > 2 and len(network.terms) <= _TUBE_TERMS and len(free):
        for axis in np.resize(free, _TUBE_SPLITS).tolist():
            parts = [half for box in parts for half in _halves(box, axis)]
    found = []
    for box in parts:
        budget.check()
        if (bounds := worker.enclose(box)) is None:
            return None
        found.append(bounds)
    whole = np.c_[np.min(found, axis=0)[:, 0], np.max(found, axis=0)[:, 1]]
    relus = network.neurons["kind"] == UNSTABLE
    whole[relus] = np.maximum(whole[relus], 0)
    return [exact_box(whole[state]) for state in network.states]


def _halves(sides: Array, axis: int) -> tuple[Array, Array]:
    lower, upper = sides.copy(), sides.copy()
    lower[axis, 1] = upper[axis, 0] = sides[axis].mean()
    return lower, upper
