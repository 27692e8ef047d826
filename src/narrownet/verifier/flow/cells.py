"""Boxes of starts, as shares of the ranges of the free coordinates, and runs that can pause."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Floats, Integrator, Status, Switch
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import Point, Rational

_T = TypeVar("_T")
# Work that yields wherever it can pause.
Work: TypeAlias = Generator[None, None, _T]

FINEST = 2.0**-8
_STEPS_AT_ONCE = 64
# A cell may assume this many outcomes, and one more for each time that it was halved.
_FIRST_SWITCHES = 2
_NARROWEST, _GREATEST_ASPECT = 2.0**-40, 2.0**12

_CAUSES = {
    Status.TOUCHING: "a run comes within rounding error of the unsafe set",
    Status.UNREACHED: "a run comes within rounding error of the goal, but may miss it",
    Status.LOST: "a solution may blow up, or be too sensitive to enclose in floats",
}
_DISTURBED_CAUSES = {
    Status.TOUCHING: "the enclosure of what disturbances can do meets the unsafe set; no run that "
    "was tried does",
    Status.UNREACHED: "the enclosure of what disturbances can do is never inside the goal; every "
    "run that was tried meets it",
    Status.LOST: "the enclosure of what disturbances can do grows without bound",
}


@dataclass(frozen=True)
class Cell:
    """`shares` has a low and a high end in [0, 1] for each free coordinate.

    Of the runs from there, it has those whose sampled comparisons come out as in `switches`.
    `path` has the side, 0 or 1, that it took at each split.
    """

    shares: Floats
    depth: int = 0
    switches: tuple[Switch, ...] = ()
    path: str = ""

    @staticmethod
    def whole(problem: FlowProblem) -> "Cell":
        """Return the cell of all starts."""
        return Cell(np.tile([0.0, 1.0], (len(problem.free), 1)))

    @property
    def coarseness(self) -> float:
        """How long its steps may be. They halve when all its sides have, about twice."""
        return max(2.0 ** -(self.depth // (2 * len(self.shares) + 1)), FINEST)

    def corner(self, direction: Floats) -> Floats:
        """Return the point furthest in a direction; the middle where that is 0."""
        low, high = self.shares[:, 0], self.shares[:, 1]
        return np.where(direction > 0, high, np.where(direction < 0, low, (low + high) / 2))

    def points_towards(self, direction: Floats) -> Iterator[Floats]:
        """Yield that corner, then points that may do instead if `initially` leaves it out."""
        yield (corner := self.corner(direction))
        for axis in range(len(corner)):
            yield self.corner(np.where(np.arange(len(corner)) == axis, -direction, direction))
        yield self.corner(0 * direction)
        yield self.corner(-direction)

    def halves(self, looseness: Floats, outcomes: Sequence[Switch]) -> list["Cell"]:
        """Split by the outcomes of a comparison, or else the side that loosens most.

        A point is only made finer; at last, nothing is.
        """
        if outcomes and len(self.switches) < self.depth + _FIRST_SWITCHES:
            return [
                replace(self, switches=(*self.switches, outcome), path=f"{self.path}{outcome[2]}")
                for outcome in outcomes
            ]
        widths = self.shares[:, 1] - self.shares[:, 0]
        if not widths.any():
            return [replace(self, depth=self.depth + 1)] if self.coarseness > FINEST else []
        axis = int(np.argmax(np.nan_to_num(looseness) + widths * 1e-12))
        if widths[axis] * _GREATEST_ASPECT <= widths.max():
            axis = int(np.argmax(widths))
        if widths[axis] < _NARROWEST:
            return []
        lower, upper = self.shares.copy(), self.shares.copy()
        lower[axis, 1] = upper[axis, 0] = self.shares[axis].mean()
        return [
            Cell(shares, self.depth + 1, self.switches, f"{self.path}{side}")
            for side, shares in enumerate((lower, upper))
        ]


def completed(integrator: Integrator) -> Work[Status]:
    """Finish the run that has been begun."""
    while integrator.advance(_STEPS_AT_ONCE) is Status.RUNNING:
        yield
    return integrator.status


def within_budget(integrator: Integrator, budget: Budget) -> Status:
    """Go on with the run that has been begun, until it ends or the budget does."""
    while integrator.advance(_STEPS_AT_ONCE) is Status.RUNNING and not budget.spent:
        pass
    return integrator.status


def cause_of(integrator: Integrator) -> str:
    """Return why a run has ended without a conclusion."""
    if integrator.status is Status.OUT_OF_DOMAIN:
        return integrator.undefined
    disturbed = integrator.flow.problem.disturbances and not integrator.single
    return (_DISTURBED_CAUSES if disturbed else _CAUSES)[integrator.status]


def start_at(flow: CompiledFlow, shares: Floats) -> Point:
    """Return the exact start at some shares."""
    given = dict(zip(flow.free, map(Rational, shares.tolist()), strict=True))
    ranges = enumerate(flow.problem.start)
    return tuple(low + given.get(i, 0) * (high - low) for i, (low, high) in ranges)


def disturbances_at(flow: CompiledFlow, chosen: Floats, periods: int) -> tuple[Point, ...]:
    """Return the exact disturbances of so many periods. The last row of shares stays."""
    box = flow.problem.disturbances
    rows = [
        tuple(low + Rational(x) * (high - low) for x, (low, high) in zip(row, box, strict=True))
        for row in chosen[:periods].tolist()
    ]
    return (*rows, *rows[-1:] * (periods - len(rows))) if box else ()
