"""The true flow of an autonomous field, lap by lap."""

from collections.abc import Sequence

from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.budget import Budget
from narrownet.model.numbers import Point
from narrownet.model.query import Polytope
from narrownet.orbit.iterate import Orbit


class Laps:
    """Moves one point as a `Stepper` does, a lap to a step."""

    def __init__(self, field: AutonomousField, targets: Sequence[Polytope] = ()) -> None:
        self._field, self._targets = field, targets

    def advance(self, vertices: Sequence[Point], steps: int | None, budget: Budget) -> Orbit:
        """Take `steps` laps, or with None go on until a target is met."""
        (point,), done = vertices, 0
        while not any(all(c.holds(point) for c in target) for target in self._targets):
            if done == steps or budget.spent:
                return Orbit((point,), done, "steps" if done == steps else "budget")
            point, done = self._field.lap(point), done + 1
        return Orbit((point,), done, "target")
