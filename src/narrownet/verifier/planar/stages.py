"""The layers as maps of the plane: the image of a set, and a preimage of a point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.errors import SoundnessError
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Point
from narrownet.verifier.planar.polygons import Polygon, centre, clipped, merged


class Stage(NamedTuple):
    """Two affine rows, and ReLU on the first `bends` of them."""

    rows: tuple[Affine, ...]
    bends: int

    def image(self, polygons: Sequence[Polygon]) -> list[Polygon]:
        """Return the image of a union."""
        u, v = self.rows
        parts: list[Polygon] = [tuple([(u(p), v(p)) for p in polygon]) for polygon in polygons]
        for axis in range(self.bends):
            parts = [new for part in parts for new in _rectified(part, axis)]
        return merged(parts)

    def preimage(self, polygons: Sequence[Polygon], goal: Point) -> Point:
        """Return a point of a union whose image is `goal`."""
        for part in polygons:
            for axis, row in enumerate(self.rows):
                part = clipped(part, [row(p) - goal[axis] for p in part])
                if axis >= self.bends or goal[axis] > 0:
                    part = clipped(part, [goal[axis] - row(p) for p in part])
            if part:
                return centre(part)
        raise SoundnessError("a point of the image has no preimage")


def _rectified(part: Polygon, axis: int) -> list[Polygon]:
    values = [p[axis] for p in part]
    if min(values) >= 0:
        return [part]
    crosses = max(values) > 0
    below = clipped(part, values) if crosses else part
    flat = tuple([(p[0], ZERO) if axis else (ZERO, p[1]) for p in below])
    return [flat, clipped(part, [-value for value in values])] if crosses else [flat]


@dataclass(frozen=True)
class Chain:
    """A network as `entry`, two forms of its input, then `stages`, then the forms `output`."""

    entry: tuple[Affine, ...]
    stages: tuple[Stage, ...]
    output: tuple[Affine, ...]

    @staticmethod
    def of(network: Network) -> "Chain":
        """Return the chain, with affine layers folded in. The first stage's rows only hand on."""
        stages: list[Stage] = []
        pending: tuple[Affine, ...] = ()
        for layer in network.layers:
            rows = tuple([row.substitute(pending) for row in layer.rows]) if pending else layer.rows
            pending = () if layer.bends else rows
            if layer.bends:
                stages.append(Stage((*rows, Affine())[:2], layer.bends))
        plain = Affine.variable(0), Affine.variable(1)
        output = pending or plain[: network.outputs]
        return Chain(stages[0].rows, (Stage(plain, stages[0].bends), *stages[1:]), output)

    def repeated(self) -> tuple[Stage, ...]:
        """Return the stages of each step of a block after the first."""
        seam = tuple(row.substitute(self.output) for row in self.entry)
        return Stage(seam, self.stages[0].bends), *self.stages[1:]
