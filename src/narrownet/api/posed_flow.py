"""The question that a system's true flow poses. It loads no search, so `check` can use it."""

from dataclasses import dataclass
from typing import Self

from narrownet.model.errors import InputError
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import Rational, approximately
from narrownet.model.problem import Horizon
from narrownet.model.system.autonomous import description
from narrownet.model.system.continuous import lower_flow
from narrownet.model.system.definition import Definition


@dataclass(frozen=True)
class PosedFlow:
    """A problem with the user's names, and the system that posed it."""

    problem: FlowProblem
    system: Definition

    @classmethod
    def of(cls, system: Definition, horizon: Horizon, with_property: bool = True) -> Self:
        """Return the question that a system with no method poses."""
        if with_property and system.reach is not None and horizon.last is None:
            cause = "a goal needs a last step to be reached by; give within = 100, say"
            raise InputError(cause, system.place("property.reach"))
        return cls(lower_flow(system, horizon, with_property), system)

    @property
    def description(self) -> str:
        """What an answer is about."""
        return description(self.system)

    @property
    def horizon(self) -> str:
        """The times that count."""
        first, last = self.problem.horizon.first, self.problem.horizon.last
        if last is None:
            return f"at all times from {self.shown(first)}" if first else "for ever"
        if first == last:
            return f"at time {self.shown(last)}"
        return f"at all times from {self.shown(first)} to {self.shown(last)}"

    def shown(self, periods: Rational | int) -> str:
        """Return a number of periods as a time, rounded down."""
        return approximately(self.problem.period * periods, -1)
