"""A question about the true solutions of a differential equation under a sampled controller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from narrownet.model.affine import Affine
from narrownet.model.numbers import Box, Rational
from narrownet.model.problem import Horizon, Region
from narrownet.model.query import Constraint, Polytope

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

    @property
    def partial(self) -> bool:
        """Whether some operator is not defined everywhere."""
        regions = filter(None, (self.unsafe, self.reach, self.initially))
        graphs = self.sample, self.field, *(region.graph for region in regions)
        return any(activation.undefined for graph in graphs for activation in graph.activations)


@dataclass(frozen=True)
class Restart:
    """A polytope of states at the start of a period, from which the runs are followed afresh.

    In the coordinates y = along(x), it is the part of `box` in `cuts`. `entry` takes y back to x.
    """

    period: int
    along: tuple[Affine, ...]
    entry: tuple[Affine, ...]
    box: Box
    cuts: Polytope

    def escape(self, problem: FlowProblem) -> FlowProblem:
        """Return the question whether a run is outside the polytope at that time."""
        ends = zip(map(Affine.variable, range(len(self.box))), self.box, strict=True)
        sides = [Constraint(form) for y, (low, high) in ends for form in (low - y, y - high)]
        outside = (side.negated() for side in (*sides, *self.cuts))
        ways = tuple((Constraint(c.form.substitute(self.along), c.strict),) for c in outside)
        region = Region(linear_map((), problem.field.inputs), ways)
        return replace(problem, unsafe=region, horizon=Horizon(self.period, self.period))

    def after(self, problem: FlowProblem) -> FlowProblem:
        """Return the problem from that time on, for all runs from the polytope."""
        size = len(self.box)
        region = Region(linear_map((), size), (self.cuts,)) if self.cuts else None
        entry = linear_map(self.entry, size)
        return replace(problem, start=self.box, initially=region, entry=entry, origin=self.period)


def linear_map(forms: Sequence[Affine], inputs: int) -> Graph:
    """Return the graph of some affine forms."""
    import numpy as np

    from narrownet.model.graph import Builder

    builder = Builder(inputs)
    return builder.graph(builder.forms(forms, np.arange(inputs)))
