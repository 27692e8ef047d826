"""The largest sublevel set of a Lyapunov function that can be proved a region of attraction.

Samples along rays suggest the level. model/certificates/lyapunov.py has the conditions.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.floats import Array
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.certificates.conditions import around, chain_rule_fails
from narrownet.model.certificates.lyapunov import HOLE_LEAKS, LEAST_HEIGHT, Descent
from narrownet.model.certificates.quadratic import Quadratic
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Point, Rational, rational
from narrownet.model.proof import Record, written_box
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import Failure, violated
from narrownet.verifier.certificates.draft import Draft, written_point
from narrownet.verifier.certificates.local import Unproved, negative_near
from narrownet.verifier.certificates.quadratics import Linearisation

_PRECISION, _LEAST_HEIGHT = 0.004, float(LEAST_HEIGHT)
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

    If `hole` is not 0, they are only known to come that close to it. `limit` is why the level is
    not higher. `terms` end the first record of the proof, and `proof` has the others.
    """

    level: Rational
    box: Box
    hole: Rational
    terms: Record
    proof: Draft
    limit: Failure | None = None


class Lyapunov:
    """The conditions on one function. `at` must lie in the interior of `box`."""

    def __init__(
        self, dynamics: Dynamics, function: Graph, at: Point, rate: Rational, box: Box
    ) -> None:
        self.dynamics, self.function, self.at, self.box = dynamics, function, at, box
        self.radii = tuple(min(x - a, b - x) for x, (a, b) in zip(at, box, strict=True))
        self.descent = descent = Descent(dynamics, function, at, rate)
        circuit, _, motion, value, _ = descent.change
        self._program = Program(circuit.graph([value, descent.height, descent.excess, *motion]))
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

    def largest(self, budget: Budget, proving: bool = False) -> Attraction | Failure:
        """Return the largest region that can be proved, to within a percent."""
        if cause := chain_rule_fails(self.dynamics, self.function):
            return Failure(cause)
        if not math.isfinite(self.floor):
            return Failure(
                "the function or the equations are undefined at the equilibrium", self.at
            )
        circuit, noise, near = (
            self.descent.change.circuit,
            self.dynamics.disturbances,
            Draft(proving),
        )
        reaches = [
            negative_near(circuit, form, self.at, self.radii, noise, budget, near)
            for form in self.descent.near
        ]
        proved = [reach for reach in reaches if isinstance(reach, Rational)]
        if len(proved) == len(reaches):
            return self._search(min(proved), False, near, budget)
        # A hole makes up for disturbances or an inexact equilibrium, not for a wrong function.
        excused = Unproved.REFUTED not in reaches or not self._steady()
        if excused and (hole := self._least_hole()):
            found = self._search(Rational(hole), True, near.fresh(), budget)
            if isinstance(found, Attraction) or (found.point and found.reason != HOLE_LEAKS):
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
            falls = self.descent.falls(level, self.box, self._inner(Rational(reach)))
            failure = violated(falls, budget.slice(_SECONDS_TO_IMPROVE))
            if failure and failure.point:
                break
        return failure or Failure("the conditions cannot be proved near the equilibrium")

    def _search(
        self, reach: Rational, hole: bool, near: Draft, budget: Budget
    ) -> Attraction | Failure:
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
                level = rational(repr(float(level)))
                beyond = max(level, Rational(float(level))) + Rational(height) / 2**30
                budget.monitor.update(f"trying level {float(level):.6g}")
                seconds = min(budget.left / 2, _SECONDS_TO_IMPROVE * (1 if best else 3))
                for box in (self.box, *self._parts(height)):
                    if box is self.box or _omits(box, found):
                        proof = near.fresh()
                        proof.add(near)
                        found = self._check(
                            level, beyond, box, reach, hole, budget.slice(seconds), proof
                        )
                        if found is None:
                            break
                if found is None:
                    radius = _radius(self._inner(reach)) if hole else ZERO
                    terms: Record = [written_point(self.at), *written_point((level, beyond))]
                    terms += [
                        written_box(box),
                        written_point(self.radii),
                        *written_point((reach, radius)),
                    ]
                    best, low = Attraction(level, box, radius, terms, proof), height
                elif hole and not best and (wider := self._wider(found, reach)):
                    reach, high = wider, max(high, self.estimate(float(wider)))
                    continue
                elif found.reason == HOLE_LEAKS and not best:
                    failure = failure or found
                    break
                else:
                    failure, high, gap = found, height, min(gap * (3 if found.point else 6), 15)
                    if found.point:
                        there = self._sampled(np.array([found.point[: len(self.at)]], float))[0, 1]
                        high = min(high, there) if there > low else high
                if high <= max(low * (1 + 2 * _PRECISION), _LEAST_HEIGHT, abs(self.floor) * 1e-12):
                    break
        return replace(best, limit=failure) if best else failure or Failure(TIME_RAN_OUT)

    def _wider(self, failure: Failure, reach: Rational) -> Rational | None:
        """Return a hole that takes in a failure just outside this one."""
        if failure.reason == HOLE_LEAKS:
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

    def _check(
        self,
        level: Rational,
        beyond: Rational,
        box: Box,
        reach: Rational,
        hole: bool,
        budget: Budget,
        proof: Draft,
    ) -> Failure | None:
        """Return None if all conditions hold, given those of local.py where there is no hole."""
        inner = self._inner(reach)
        if not all(a < c and d < b for (a, b), (c, d) in zip(box, inner, strict=True)):
            return Failure(HOLE_LEAKS)
        conditions = self.descent.conditions(level, beyond, box, inner, hole)
        return next(filter(None, (violated(c, budget, proof) for c in conditions)), None)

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
        return failure is not None and failure.reason != TIME_RAN_OUT
    return not all(a <= x <= b for x, (a, b) in zip(failure.point, box, strict=False))


def candidates(
    dynamics: Dynamics, at: Point, rate: Rational, box: Box
) -> list[tuple[Quadratic, Lyapunov]]:
    """Return quadratic functions to try, the one with the largest region first."""
    scales = np.array([min(x - a, b - x) for x, (a, b) in zip(at, box, strict=True)], float)
    quadratics = Linearisation(dynamics).quadratics(at, scales)
    found = [(q, Lyapunov(dynamics, q.graph(), at, rate, box)) for q in quadratics]
    return sorted(found, key=lambda pair: -pair[1].volume())


def _radius(box: Box) -> Rational:
    """Return a short number that no point of a box is further than from its centre."""
    radius = math.hypot(*(float(high - low) / 2 for low, high in box))
    return sampling.short([radius * 1.01], radius / 200)[0]
