"""The atlas in integers: a step that cuts nothing costs one affine map, whatever the depth."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.orbit import pieces
from narrownet.orbit.atlas import Atlas
from narrownet.verifier.exact.piece import Halfspace, Vector
from narrownet.verifier.exact.stage import IntegerLayer, Kernel, Stage

# In passes through the layers: what a new chart costs, and the share of a pass that is spent on
# charts even while none is ever met again.
_CHART_COST, _VENTURE = 5, 0.25
_MAX_CHARTS, _MAX_SUCCESSORS = 20_000, 6


@dataclass(eq=False)
class Chart:
    """A region's kernel, and the charts that pieces have entered from it, the latest first."""

    kernel: Kernel
    successors: list[Chart] = field(default_factory=list)


class Charts:
    """The charts of a block, made as fast as they pay for themselves."""

    def __init__(self, block: Network) -> None:
        self._atlas, self._size = Atlas(block, ()), block.inputs
        self._charts: dict[tuple[pieces.Piece, int], Chart] = {}
        self._credit = 0.0

    def step(
        self, generators: list[Vector], after: Chart | None
    ) -> tuple[list[Vector], Chart] | None:
        """Return the generators a step later, if one known chart holds them all."""
        likely = after.successors if after else []
        for chart in likely:
            if (moved := chart.kernel(generators)) is not None:
                self._credit += 1
                return moved, chart
        region = self._atlas.known(partial(_peak, generators))
        if region is None:
            return None
        chart = self._chart(region, len(generators[0]))
        likely[:] = chart, *likely[: _MAX_SUCCESSORS - 1]
        moved = chart.kernel(generators)
        assert moved is not None, "a kernel tests the walls of its own region"
        self._credit += 1
        return moved, chart

    def learn(self, generators: list[Vector], budget: Budget) -> None:
        """Hear of a polytope that passed the layers whole, and chart its region if that is due."""
        self._credit += _VENTURE
        if self._credit >= _CHART_COST:
            self._credit -= _CHART_COST
            points = [tuple(Rational(v, g[0]) for v in g[1 : self._size + 1]) for g in generators]
            self._atlas.find(points, budget)

    def _chart(self, region: pieces.Piece, length: int) -> Chart:
        if (region, length) not in self._charts:
            if len(self._charts) == _MAX_CHARTS:
                self._charts.clear()
            walls = [Halfspace.of(wall, self._size) for wall in region.region]
            stage = Stage(IntegerLayer(Layer(region.forms, self._size, IDENTITY)), walls)
            self._charts[region, length] = Chart(stage.written(length))
        return self._charts[region, length]


def _peak(generators: list[Vector], form: Affine) -> Rational:
    return max(
        form.constant * g[0] + sum([a * g[i + 1] for i, a in form.terms]) for g in generators
    )
