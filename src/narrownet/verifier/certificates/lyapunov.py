"""Regions of attraction, as sublevel sets of a Lyapunov function V.

Let S be the points of a box with V ≤ level. Outside a small inner box, searches show that on S the
function is above V(at) and falls, and that no run leaves the box. Inside, local.py shows the same.
Where it cannot, the inner box is a *hole*: it lies in S, and no step from it leaves S. Every run
from S then stays in S and enters the hole. See Khalil, Nonlinear Systems, 2002, ch. 4.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from narrownet.domains.affine.program import Array, Program
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Point, Rational, rational
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit, constant
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import (
    OUT_OF_TIME,
    Failure,
    Violation,
    around,
    chain_rule_fails,
    change,
    faces,
    inline,
    may_jump,
    outside,
    shell,
    violated,
)
from narrownet.verifier.certificates.local import Unproved, negative_near
from narrownet.verifier.certificates.quadratics import Linearisation, Quadratic

NOT_POSITIVE = "the function is not above its value at the equilibrium"
NOT_FALLING = "the function does not fall fast enough"
_NEARLY_LEAST = "the function comes too close to its value at the equilibrium"
_LEAVES = "the sublevel set, or a step from it, leaves the box"
_HOLE_LEAKS = "the sublevel set is too small for the hole"

# With no rate, the function must still fall at this one. Without a margin, a run could creep up to
# a jump or a kink and stay there.
_LEAST_RATE = Rational(1, 2**40)
_PRECISION, _LEAST_HEIGHT = 0.004, 1e-100
_ATTEMPTS, _SECONDS_TO_IMPROVE = 40, 10.0
# As shares of the box: the holes that are tried.
_LEAST_HOLE, _LARGEST_HOLE, _LARGEST_DISTURBED_HOLE = 2.0**-16, 1 / 16, 3 / 4
_ALONG_RAYS = np.concatenate(
    [np.geomspace(_LEAST_HOLE, 1 / 16, 25)[:-1], np.linspace(1 / 16, 1, 46)]
)
_SAMPLED_PRODUCTS = 3e8


@dataclass(frozen=True)
class Attraction:
    """Runs from the points of `box` with V ≤ `level` stay among them, and tend to the equilibrium.

    If `inner` is a hole, they are only known to enter it. `limit` is why the level is not higher.
    """

    level: Rational
    box: Box
    inner: Box
    hole: bool
    limit: Failure | None = None


class Lyapunov:
    """The conditions on one function. `at` must lie in the interior of `box`."""

    def __init__(
        self, dynamics: Dynamics, function: Graph, at: Point, rate: Rational, box: Box
    ) -> None:
        self.dynamics, self.function, self.at, self.box = dynamics, function, at, box
        self.radii = tuple(min(x - a, b - x) for x, (a, b) in zip(at, box, strict=True))
        self.change, self.rate = change(dynamics, function), rate
        circuit, value = self.change.circuit, self.change.value
        self.height = value - inline(circuit, function, list(map(constant, at)))[0]
        self.excess = self.change.rise + self.height * (rate or _LEAST_RATE)
        self._program = Program(
            circuit.graph([value, self.height, self.excess, *self.change.motion])
        )
        self.floor = float(self._sampled(np.array([at], float))[0, 0])
        self._survey()

    def _sampled(self, points: Array) -> Array:
        noise = sampling.inside(self.dynamics.disturbances, len(points))
        return sampling.values(self._program, points, noise)

    def _survey(self) -> None:
        """Follow rays from the equilibrium to the box, and note where a condition fails."""
        size, at, sides = len(self.at), np.array(self.at, float), sampling.floats(self.box)
        cost = len(_ALONG_RAYS) * (self._program.products + 20 * self._program.graph.size)
        rays = sampling.on_cube(size, int(np.clip(_SAMPLED_PRODUCTS / cost, 64, 256 * size)))
        ends = np.where(rays < 0, at - sides[:, 0], sides[:, 1] - at) * rays
        self.points = at + _ALONG_RAYS[:, None] * ends[:, None]
        self.distances = np.abs((self.points - at) / np.array(self.radii, float)).max(axis=2)
        found = self._sampled(self.points.reshape(-1, size)).reshape(*self.distances.shape, -1)
        self.heights = np.nan_to_num(found[..., 1], nan=0)
        self.failing = ~((found[..., 1] > 0) & (found[..., 2] <= 0))
        if not self.dynamics.continuous:
            following = found[..., 3:]
            self.failing |= ((following < sides[:, 0]) | (following > sides[:, 1])).any(axis=2)
        # A point is in the part around the equilibrium if the way there is no higher.
        self.passes = np.maximum.accumulate(self.heights, axis=1)

    def estimate(self, hole: float = 0) -> float:
        """Return the height above V(at) up to which samples find no fault."""
        stopped = self.failing & (self.distances > max(hole, 2 * _LEAST_HOLE))
        stopped[:, -1] = True
        return float(self.passes[stopped].min())

    def largest(self, budget: Budget) -> Attraction | Failure:
        """Return the largest region that can be proved, to within a percent."""
        if failure := chain_rule_fails(self.dynamics, self.function):
            return failure
        if not math.isfinite(self.floor):
            return Failure(
                "the function or the equations are undefined at the equilibrium", self.at
            )
        reaches = [
            negative_near(
                self.change.circuit, form, self.at, self.radii, self.dynamics.disturbances, budget
            )
            for form in (-self.height, self.change.rise + self.height * self.rate)
        ]
        proved = [reach for reach in reaches if isinstance(reach, Rational)]
        if len(proved) == len(reaches):
            return self._search(min(proved), False, budget)
        # A hole makes up for disturbances or an inexact equilibrium, not for a wrong function.
        excused = Unproved.REFUTED not in reaches or not self._steady()
        if excused and (hole := self._least_hole()):
            found = self._search(Rational(hole), True, budget)
            if isinstance(found, Attraction) or (found.point and found.reason != _HOLE_LEAKS):
                return found
        return self._counterexample(budget)

    def _steady(self) -> bool:
        """Whether `at` seems to be an equilibrium, whatever the disturbances are."""
        at = np.tile(np.array(self.at, float), (16, 1))
        residual = self._sampled(at)[:, 3:] - at * (not self.dynamics.continuous)
        return not residual.any()

    @property
    def _largest_hole(self) -> float:
        disturbed = any(low < high for low, high in self.dynamics.disturbances)
        return _LARGEST_DISTURBED_HOLE if disturbed else _LARGEST_HOLE

    def _least_hole(self) -> float | None:
        """Return the least hole that, by the samples, is in a sublevel set with no other fault."""
        holes = np.geomspace(_LEAST_HOLE, self._largest_hole, 80).tolist()
        fitting = [
            (hole, height)
            for hole in holes
            if (height := self.estimate(hole / 1.1))
            > self.heights[self.distances <= hole * (1.1 if hole > _LARGEST_HOLE else 2)].max(
                initial=0
            )
        ]
        highest = max((height for _, height in fitting), default=0)
        return next((hole for hole, height in fitting if height >= highest / 2), None)

    def _counterexample(self, budget: Budget) -> Failure:
        """Return a failure at a point, in as low a sublevel set but as far out as can be."""
        level = Rational(self.floor + max(self.passes[:, -1].min(), 0))
        failure = None
        for reach in (2.0**-k for k in (2, 5, 9, 14, 20, 30)):
            far = shell(self._inner(Rational(reach)), self.box)
            failure = self._violated(far, self._descent(level), budget.slice(_SECONDS_TO_IMPROVE))
            if failure and failure.point:
                break
        return failure or Failure("the conditions cannot be proved near the equilibrium")

    def _search(self, reach: Rational, hole: bool, budget: Budget) -> Attraction | Failure:
        """Bisect the height, from what the samples suggest. A witness lowers the upper end."""
        low, high = 0.0, self.estimate(float(reach) * hole)
        found: Failure | None = None
        best, failure, gap = None, None, _PRECISION
        if not _LEAST_HEIGHT < high < math.inf:
            return self._counterexample(budget)
        with suppress(OutOfTime):
            for _ in range(_ATTEMPTS):
                budget.check()
                height = max(high / (1 + gap), math.sqrt(low * high))
                level = sampling.short([self.floor + height], height * 1e-4)[0]
                # The level is reported as a float, and printed as that float's shortest decimal.
                level = max(level, Rational(float(level)), rational(repr(float(level))))
                budget.monitor.update(f"trying level {float(level):.6g}")
                seconds = min(budget.left / 2, _SECONDS_TO_IMPROVE * (1 if best else 3))
                for box in (self.box, *self._parts(height)):
                    if box is self.box or _omits(box, found):
                        found = self.check(
                            level, box, self._inner(reach), hole, budget.slice(seconds)
                        )
                        if found is None:
                            break
                if found is None:
                    best, low = Attraction(level, box, self._inner(reach), hole), height
                elif hole and not best and (wider := self._wider(found, reach)):
                    reach, high = wider, max(high, self.estimate(float(wider)))
                    continue
                elif found.reason == _HOLE_LEAKS and not best:
                    failure = failure or found
                    break
                else:
                    failure, high, gap = found, height, min(gap * (3 if found.point else 6), 15)
                    if found.point:
                        there = self._sampled(np.array([found.point[: len(self.at)]], float))[0, 1]
                        high = min(high, there) if there > low else high
                if high <= max(low * (1 + 2 * _PRECISION), _LEAST_HEIGHT, abs(self.floor) * 1e-12):
                    break
        return replace(best, limit=failure) if best else failure or Failure(OUT_OF_TIME)

    def _wider(self, failure: Failure, reach: Rational) -> Rational | None:
        """Return a hole that takes in a failure just outside this one."""
        if failure.reason == _HOLE_LEAKS:
            return None
        wider = 2 * reach
        if failure.point:
            offsets = zip(failure.point, self.at, self.radii, strict=False)
            wider = Rational(1.1 * float(max(abs(x - c) / r for x, c, r in offsets)))
        return wider if reach < wider <= min(8 * reach, Rational(self._largest_hole)) else None

    def _parts(self, height: float) -> Iterator[Box]:
        """Yield ever tighter boxes around the equilibrium's part of a sublevel set."""
        reached = self.passes <= height
        reached[:, 1:] |= reached[:, :-1].copy()
        at = np.array(self.at, float)
        offsets = np.vstack([self.points[reached] - at, 0 * at])
        low, high = offsets.min(axis=0), offsets.max(axis=0)
        for room in (1.25, 1.05, 1.0):
            ends = zip(self.box, at + room * low, at + room * high, strict=True)
            box = tuple((max(a, Rational(c)), min(b, Rational(d))) for (a, b), c, d in ends)
            if box != self.box:
                yield box

    def _inner(self, reach: Rational) -> Box:
        return around(self.at, (reach * radius for radius in self.radii))

    def _descent(self, level: Rational) -> list[Violation]:
        # A little beyond the level, since the chain rule at a kink rests on the pieces beside it.
        within = Constraint(self.change.value - level - abs(level - Rational(self.floor)) / 2**30)
        # Beside a jump, a positive height may tend to 0, and runs may follow it there.
        nearly = Constraint(self.height - Rational(_LEAST_HEIGHT))
        return [
            (NOT_POSITIVE, (Constraint(self.height),)),
            *[(_NEARLY_LEAST, (nearly,))] * may_jump(self.function),
            (NOT_FALLING, (within, Constraint(-self.excess, strict=True))),
        ]

    def _violated(
        self, boxes: Sequence[Box], violations: Sequence[Violation], budget: Budget
    ) -> Failure | None:
        disturbed = [box + self.dynamics.disturbances for box in boxes]
        return violated(self.change.circuit, disturbed, violations, budget)

    def check(
        self, level: Rational, box: Box, inner: Box, hole: bool, budget: Budget
    ) -> Failure | None:
        """Return None if all conditions hold, given those of local.py where there is no hole."""
        if not all(a < c and d < b for (a, b), (c, d) in zip(box, inner, strict=True)):
            return Failure(_HOLE_LEAKS)
        # This circuit has no gradient, which may be undefined at the equilibrium.
        circuit = Circuit(self.dynamics.graph.inputs)
        (value,) = inline(circuit, self.function, circuit.inputs[: len(box)])
        motion = inline(circuit, self.dynamics.graph, circuit.inputs)
        within, noise = Constraint(value - level), self.dynamics.disturbances
        near: list[Violation] = [(_HOLE_LEAKS, (Constraint(level - value),))] * hole
        far = self._descent(level)
        if self.dynamics.continuous:
            sides = [face + noise for face in faces(box)]
            if failure := violated(circuit, sides, [(_LEAVES, (within,))], budget):
                return failure
        else:
            near += [(_LEAVES, (within, way)) for way in outside(motion, box)]
            following: Affine = inline(circuit, self.function, motion)[0]
            near += [(_HOLE_LEAKS, (Constraint(level - following),))] * hole
            below = Constraint(self.change.value - level)
            far += [(_LEAVES, (below, way)) for way in outside(self.change.motion, box)]
        failure = violated(circuit, [inner + noise], near, budget)
        return failure or self._violated(shell(inner, box), far, budget)

    def volume(self) -> float:
        """Return about how large the region will be, as a share of the box."""
        hole = self._least_hole() if self.failing[:, 8].any() else 0
        if hole is None:
            return 0
        reached = np.where(self.passes <= self.estimate(hole), _ALONG_RAYS, 0).max(axis=1)
        return float((reached ** len(self.at)).mean() * (1 - hole) ** (4 * len(self.at)))


def _omits(box: Box, failure: Failure | None) -> bool:
    """Whether a failure may be gone from a smaller box, as a pole or another well would be."""
    if failure is None or failure.point is None:
        return failure is not None and failure.reason != OUT_OF_TIME
    return not all(a <= x <= b for x, (a, b) in zip(failure.point, box, strict=False))


def candidates(
    dynamics: Dynamics, at: Point, rate: Rational, box: Box
) -> list[tuple[Quadratic, Lyapunov]]:
    """Return quadratic functions to try, the one with the largest region first."""
    scales = np.array([min(x - a, b - x) for x, (a, b) in zip(at, box, strict=True)], float)
    quadratics = Linearisation(dynamics).quadratics(at, scales)
    found = [(q, Lyapunov(dynamics, q.graph(), at, rate, box)) for q in quadratics]
    return sorted(found, key=lambda pair: -pair[1].volume())


def hole_radius(found: Attraction) -> Rational:
    """Return a short number that no point of the hole is further than from the equilibrium."""
    if not found.hole:
        return ZERO
    radius = math.hypot(*(float(high - low) / 2 for low, high in found.inner))
    return sampling.short([radius * 1.01], radius / 200)[0]
