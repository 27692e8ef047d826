"""A question about the true solutions of a differential equation under a sampled controller."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from narrownet.model.numbers import Box, Rational
from narrownet.model.problem import Horizon, Region

if TYPE_CHECKING:
    from narrownet.model.graph import Graph


@dataclass(frozen=True)
class FlowProblem:
    """Can a run from `start` meet `unsafe`, or fail to meet `reach`, at the times of the horizon?

    Below, x is the state, t the time in periods, w the disturbances and h the held values.
    At the start of each period, `sample` takes (x, t, w) to h and then to the values that the
    coordinates which are not `flowing` take at the period's end. Meanwhile `field` takes
    (x, t, w, h) to the rates of those that are, per unit of time. A disturbance keeps its value for
    the period unless it is `varying`. `unsafe` and `reach` are sets of (x, t, w, h), and
    `initially` is the set of the x in `start` that count. `watched` takes (x, t, w, h) to
    values whose ranges are wanted. Runs begin at period `origin`, at the image of their start
    under `entry` if there is one.
    """

    start: Box
    flowing: tuple[int, ...]
    disturbances: Box
    varying: tuple[int, ...]
    period: Rational
    horizon: Horizon
    sample: Graph
    field: Graph
    unsafe: Region | None = None
    reach: Region | None = None
    initially: Region | None = None
    watched: Graph | None = None
    watched_names: tuple[str, ...] = ()
    entry: Graph | None = None
    origin: int = 0

    @property
    def held(self) -> int:
        """The length of h."""
        return self.field.inputs - self.sample.inputs

    @property
    def empty(self) -> bool:
        """Whether the box of starts is."""
        return any(low > high for low, high in self.start)

    @property
    def free(self) -> list[int]:
        """The coordinates of the start that have more than one value."""
        return [i for i, (low, high) in enumerate(self.start) if low < high]
