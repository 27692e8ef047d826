"""Guessing bits at width 3: the register that holds the guess is its own flag.

The input holds bits in the reflected digits of `formula`. Popping an invalid digit takes it to 0 by
the next pop, and nothing raises it again. So the other register may hold nonsense only then.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from narrownet.construct.gadgets import EITHER, indicator, pop
from narrownet.construct.registers import Program
from narrownet.model.affine import Affine
from narrownet.model.network import Network
from narrownet.model.numbers import Rational


def begin(value: int = 0) -> Program:
    """Return a program with the input in x, and `value` in y."""
    p = Program(3, inputs=1)
    p.y = Affine((), Rational(value))
    return p


@contextmanager
def _exchanged(p: Program) -> Iterator[None]:
    """The gadgets read y."""
    p.x, p.y = p.y, p.x
    yield
    p.x, p.y = p.y, p.x


def add_bit(p: Program, weight: Rational | int, negated: bool = False) -> None:
    """y += weight if the leading bit of x is true, or if `negated` false. Two bends."""
    with _exchanged(p):
        p.y *= 4
        true = indicator(p, 3)
        p.x += (1 - true if negated else true) * weight
        p.y /= 4


def next_bit(p: Program) -> None:
    """Drop the leading bit of x. One bend."""
    with _exchanged(p):
        pop(p, EITHER)


def require(p: Program, least: int) -> None:
    """x ← 0 if y ≤ least − ½, and x stays if y ≥ least. One bend.

    Requires that x is 0 wherever y may lie between.
    """
    shortfall = p.bend(least - p.y)
    p.x -= shortfall * 4


def finish(p: Program, notes: Mapping[str, Any]) -> Network:
    """Return the network whose output is 0 where x ≥ ¼, and at least 1 where x has come to 0."""
    return p.finish([p.bend(1 - p.x * 4)], notes)
