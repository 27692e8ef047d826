"""Remembers linear regions of the block: a step inside one is a single affine map."""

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
from narrownet.verifier.enumeration.piece import Halfspace, Vector
from narrownet.verifier.enumeration.stage import IntegerLayer, Kernel, Stage, no_kernel

# In passes through the layers: what a new region costs, and the share of a pass that is spent on
# regions even while none is ever met again.
_REGION_COST, _SPARE_SHARE = 5, 0.25
_MAX_REGIONS, _MAX_SUCCESSORS = 20_000, 6


@dataclass(eq=False)
class Region:
    """A region's kernel, and the regions that pieces have entered from it, the latest first."""

    kernel: Kernel = no_kernel
    successors: list[Region] = field(default_factory=list)

    def __reduce__(self) -> tuple[type[Region], tuple[()]]:
        # A kernel does not pickle, and a state's region is only a hint.
        return Region, ()


class Regions:
    """The regions of a block, made as fast as they pay for themselves."""

    def __init__(self, block: Network) -> None:
        self._atlas, self._size = Atlas(block, ()), block.inputs
        self._regions: dict[tuple[pieces.Piece, int], Region] = {}
        self._credit = 0.0

    def step(
        self, generators: list[Vector], after: Region | None
    ) -> tuple[list[Vector], Region] | None:
        """Return the generators a step later, if one known region holds them all."""
        likely = after.successors if after else []
        for region in likely:
            if (moved := region.kernel(generators)) is not None:
                self._credit += 1
                return moved, region
        found = self._atlas.known(partial(_peak, generators))
        if found is None:
            return None
        region = self._region(found, len(generators[0]))
        likely[:] = region, *likely[: _MAX_SUCCESSORS - 1]
        moved = region.kernel(generators)
        if moved is None:
            return None
        self._credit += 1
        return moved, region

    def learn(self, generators: list[Vector], budget: Budget) -> None:
        """Hear of a polytope that passed the layers whole, and keep its region if due."""
        self._credit += _SPARE_SHARE
        if self._credit >= _REGION_COST:
            self._credit -= _REGION_COST
            points = [tuple(Rational(v, g[0]) for v in g[1 : self._size + 1]) for g in generators]
            self._atlas.find(points, budget)

    def _region(self, found: pieces.Piece, length: int) -> Region:
        if (found, length) not in self._regions:
            if len(self._regions) == _MAX_REGIONS:
                self._regions.clear()
            walls = [Halfspace.of(wall, self._size) for wall in found.region]
            stage = Stage(IntegerLayer(Layer(found.forms, self._size, IDENTITY)), walls)
            self._regions[found, length] = Region(stage.written(length))
        return self._regions[found, length]


def _peak(generators: list[Vector], form: Affine) -> Rational:
    return max(
        form.constant * g[0] + sum([a * g[i + 1] for i, a in form.terms]) for g in generators
    )
