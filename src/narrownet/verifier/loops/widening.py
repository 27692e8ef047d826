"""Interval analysis with widening: one box for all steps, whose sides may be infinite.

It is coarse and quick, and the only search here that copes with a coordinate that grows for ever.
The method is from Cousot and Cousot, "Abstract interpretation" (POPL 1977).
"""

from typing import cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.reach import Zonotopes, follow
from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.proofs import Cover
from narrownet.verifier.loops.starts import Starts

# So many steps get a box each. Then the boxes are joined. A side that still grows is rounded
# outward to ever fewer bits, which stops it at a limit such as 1, and at last it is dropped.
_PLAIN_STEPS, _MOST_STEPS = 16, 96
_BITS = (53,) * 8 + (7,) * 12 + (4,) * 8 + (1,) * 8
_ENTIRE = (-np.inf, np.inf)


def proves(
    loop: Loop,
    starts: Starts,
    conditions: Conditions,
    first: int,
    budget: Budget,
    cover: Cover | None = None,
) -> bool:
    """Whether no step from `first` on, or else from 1 on, meets a target. `cover` gets each box."""
    box = starts.zonotopes(loop.whole(starts)).ranges
    counted = max(min(first, _PLAIN_STEPS), 1)
    if cover:
        cover.begin(box[0], np.arange(loop.states), counted, [])
    for step in range(1, _MOST_STEPS):
        budget.check()
        found = follow(
            loop.program,
            Zonotopes.of(box, symbols=False),
            noise=loop.noise,
            conditions=conditions if step >= counted else None,
            first=1,
            tube=True,
        )
        if found.touching[0]:
            return False
        image = cast(Array, found.tube)[:, 0]
        if cover:
            cover.add(box, found)
            cover.step()
            image = _padded(image, box)
        grown = image * (-1, 1) > box * (-1, 1)
        if step < _PLAIN_STEPS:
            box = image
        elif grown.any():
            box = np.where(grown, _widened(image, step - _PLAIN_STEPS), box)
        else:
            # For a proof, the box is given once more: that of step 15 may not count for later ones.
            if cover and step == counted:
                cover.add(box, found)
                cover.step()
            return True
    return False


def _widened(box: Array, turn: int) -> Array:
    if turn >= len(_BITS):
        return np.array(_ENTIRE)
    fractions, exponents = np.frexp(box * (-1, 1))
    ends = np.ldexp(np.ceil(np.ldexp(fractions, _BITS[turn])), exponents - _BITS[turn])
    return np.asarray(ends * (-1, 1))


def _padded(image: Array, box: Array) -> Array:
    """Leave the checker some room, but stop at what may be a limit: `box`, or a round number."""
    width, ends, old = np.diff(image), image * (-1, 1), box * (-1, 1)
    room = np.where(width < np.inf, width, np.abs(ends)) * 2.0**-12 + np.abs(ends) * 2.0**-44
    limits = np.minimum(np.ceil(ends * 256) / 256, np.where(ends <= old, old, np.inf))
    return np.asarray(np.maximum(ends, np.minimum(ends + room, limits)) * (-1, 1))
