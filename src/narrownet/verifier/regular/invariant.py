"""A regular invariant and the argument that it is one, as plain values.

A node of the automaton is a set of numbers: the least one that holds the terms on its edges. With
scales of 1/4, say, an edge puts a digit in front of the numbers of another node.
"""

from typing import NamedTuple, TypeAlias

from narrownet.model.numbers import Box, Interval, Rational


class Term(NamedTuple):
    """The set scale·S + offset, for a scale ≥ 0. S is a node's set, or [0, 1] if it is None."""

    scale: Rational
    offset: Rational
    node: int | None = None


class Node(NamedTuple):
    """The union of `edges`, which lies within `hull`."""

    edges: tuple[Term, ...]
    hull: Interval


class Unfold(NamedTuple):
    """A branch for each edge of the node in the term at this `place` of a product."""

    place: int
    branches: tuple["Argument", ...]


class Split(NamedTuple):
    """The term at this `place`, an interval, is cut at a `point`."""

    place: int
    point: Rational
    below: "Argument"
    above: "Argument"


class Step(NamedTuple):
    """The product lies in a `piece`, and goes into a `member`, or if that is None into the trap."""

    piece: int
    member: int | None


Argument: TypeAlias = Unfold | Split | Step


class Invariant(NamedTuple):
    """The union of `trap` and of `members`, of which the first holds the starts.

    A member is a product of one term for each of `coordinates`; the others may be anything.
    `arguments[i]` shows where a step takes member i. A piece is a box in those coordinates, on
    which the step is affine in each, or leads into the trap. The trap is a box in all coordinates,
    whose ends may be infinite.
    """

    coordinates: tuple[int, ...]
    nodes: tuple[Node, ...]
    members: tuple[tuple[Term, ...], ...]
    arguments: tuple[Argument, ...]
    pieces: tuple[Box, ...]
    trap: Box | None
