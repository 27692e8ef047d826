"""The gadgets of the construction, each a few bends. docs/construction.md shows how they fit."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from narrownet.construct.registers import Program
from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE, Rational

# A gadget spans layers, so it is given a way to form a value afresh at each of them.
Value = Callable[[], Affine]

QUARTER = Rational(1, 4)
# The values of 4y that a pop of a reflected digit keeps alive.
EITHER, FALSE, TRUE = (1, 4), (1, 3), (2, 4)


def gate(p: Program, threshold: Rational | int, value: Value, most: int) -> Affine:
    """Return `value` where y ≥ threshold, and 0 where y ≤ threshold − ½. Two bends.

    Requires value ≤ most, and value ≥ 0 where it is passed.
    """
    shortfall = p.bend(threshold - p.y)
    return p.bend(value() - shortfall * (2 << (most - 1).bit_length()))


def indicator(p: Program, threshold: Rational | int) -> Affine:
    """Return 1 where y ≥ threshold, and 0 where y ≤ threshold − ½. Two bends."""
    return gate(p, threshold, lambda: Affine((), ONE), 1)


def digit_indicator(p: Program, zone: int, base: int, digit: int) -> Affine:
    """Return 1 where y ≥ zone and base·x ≥ digit − ¼; 0 where either is ½ short. Three bends.

    Requires x ≤ 1.
    """
    outside = p.bend(zone - p.y)
    shortfall = p.bend(digit - QUARTER - p.x * base + outside * (2 * base))
    return p.bend(1 - shortfall * 2)


def raise_flag(p: Program, form: Affine) -> None:
    """flag ← max(flag, form). One bend."""
    excess = p.bend(form - p.flag)
    p.flag += excess


def tent(p: Program, value: Value, low: int, high: int) -> None:
    """flag ← max(flag, distance to the nearer edge) where low < value < high. Two bends."""
    past_middle = p.bend(value() * 2 - (low + high))
    raise_flag(p, value() - low - past_middle)


def check(p: Program, value: Value, cells: Sequence[int], most: int | None = None) -> None:
    """flag ← max(flag, distance from value to the intervals [c, c + 1] for c in `cells`).

    The cells ascend. The upper edge is left out if the last reaches `most`, the greatest value.
    """
    raise_flag(p, cells[0] - value())
    for below, above in pairwise(cells):
        tent(p, value, below + 1, above)
    if cells[-1] + 1 != most:
        raise_flag(p, value() - (cells[-1] + 1))


def clamp(p: Program, register: str, most: Rational | int = 1) -> None:
    """register ← min(most, max(0, register)). One bend."""
    excess = p.bend(getattr(p, register) - most)
    setattr(p, register, getattr(p, register) - excess)


def pop(p: Program, kept: tuple[int, int]) -> None:
    """y ← the distance from 4y to the nearer end of `kept` inside it, and at most 0 outside."""
    low, high = kept
    past_middle = p.bend(p.y * 8 - (low + high))
    p.y = p.y * 4 - low - past_middle
