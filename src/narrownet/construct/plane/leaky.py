"""A reversible machine's step in leaky ReLU: at width 2, or 3 with a flag (Theorem C)."""

from narrownet.construct.leaky_gadgets import LeakyProgram
from narrownet.construct.plane.shears import Step
from narrownet.construct.smooth.source import variables
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, Rational
from narrownet.model.shear import FLAG, X, Y


def sheared_block(step: Step, activation: Activation) -> Network:
    """Return the block. It keeps the cube, whose first two sides stand for [−size, size]."""
    width, size = 2 + any(shear.moves == FLAG for shear in step.shears), step.size
    z = variables(width)
    p = LeakyProgram(width, activation)
    p.assign([(z[X] * 2 - 1) * size, (z[Y] * 2 - 1) * size, *z[FLAG:]])
    for shear in step.shears:
        box = list(p.box)
        (low, high), (least, most) = box[shear.moves], shear.range
        box[shear.moves] = low + least, high + most
        for knot, weight in shear.hinges:
            p.hinge(shear.reads, knot, shear.moves, weight)
        p.assign([u + shear.values[0] * (i == shear.moves) for i, u in enumerate(z)], box)
    for register in (X, Y):
        for limit in (-size, size):
            p.squash(register, limit / 2, limit)
    if width > FLAG:
        p.squash(FLAG, Rational(1, 2), ONE)
    frame = [(u / size + 1) / 2 for u in z[:FLAG]]
    plane = step.plane.framed(*frame, *[Affine()] * (width - FLAG))
    return Network(tuple(p.finish([*frame, *z[FLAG:]])), {"plane": plane.notes()})
