"""A reversible machine's step as one lap of an autonomous field (Theorem D)."""

from collections.abc import Mapping
from typing import Any

from narrownet.construct.plane.shears import Step
from narrownet.model.affine import Affine
from narrownet.model.autonomous_field import LANE, AutonomousField
from narrownet.model.shear import FLAG, Shear, X, Y


def autonomous_field(step: Step, notes: Mapping[str, Any]) -> AutonomousField:
    """Return the field, with x and y scaled down until they fit on the track."""
    shears = tuple(
        Shear(
            shear.reads,
            shear.moves,
            tuple(knot / step.size for knot in shear.knots),
            tuple(value / (1 if shear.moves == FLAG else step.size) for value in shear.values),
        )
        for shear in step.shears
    )
    x, y = (Affine.variable(i) / step.size for i in (X, Y))
    frame = (Affine(), x + LANE, y, Affine())[: AutonomousField(shears).dimension]
    return AutonomousField(shears, {**notes, "plane": step.plane.framed(*frame).notes()})
