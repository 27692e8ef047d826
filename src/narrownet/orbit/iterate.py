"""Exact iteration of a block, from a point or from the vertices of a convex set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Box, Point
from narrownet.model.query import Polytope


@dataclass(frozen=True, eq=False)
class Leap:
    """On the closed box, `steps` steps are one affine map, and no target is met before the last."""

    box: Box
    steps: int
    parts: tuple["Leap", ...] = ()


@dataclass(frozen=True)
class Orbit:
    """Where the vertices are after `steps` steps, and why they went no further."""

    points: tuple[Point, ...]
    steps: int
    end: Literal["steps", "target", "split", "budget"]
    period: int | None = None
    leaps: tuple[Leap, ...] = ()

    @property
    def point(self) -> Point:
        """The first vertex."""
        return self.points[0]

    @property
    def met(self) -> bool:
        """Whether a target stopped it."""
        return self.end == "target"


class Stepper:
    """Iterates one block against one union of targets."""

    def __init__(
        self, network: Network, targets: Sequence[Polytope] = (), record: bool = False
    ) -> None:
        self.network, self.targets, self.record = network, targets, record

    def advance(self, vertices: Sequence[Point], steps: int | None, budget: Budget) -> Orbit:
        """Take `steps` steps (None: no limit), or fewer."""
        points, done, leaps = tuple(vertices), 0, []
        while True:
            end: Literal["steps", "target", "split", "budget"] = "split"
            if any(all(any(map(c.holds, points)) for c in t) for t in self.targets):
                end = "target"
            elif done == steps:
                end = "steps"
            elif budget.spent:
                end = "budget"
            elif len(points) == 1:
                if self.record:
                    leaps.append(Leap(tuple((x, x) for x in points[0]), 1))
                points, done = (self.network(points[0]),), done + 1
                continue
            return Orbit(points, done, end, None, tuple(leaps))


def iterate(
    network: Network,
    start: Point,
    steps: int | None,
    budget: Budget,
    targets: Sequence[Polytope] = (),
) -> Orbit:
    """Iterate one point for `steps` steps, or to the first step at which it is in a target."""
    return Stepper(network, targets).advance([start], steps, budget)
