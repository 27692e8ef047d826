"""What input splitting asks of a way to bound.

The driver keeps the open boxes, the threads and the clock, and replays witnesses exactly. A domain
works on one box at a time, in compiled code, and splits it depth first for a quota of work.

A point's *margin* is the least, over a case's targets, of the target's highest row. A target holds
where all of its rows are at most 0, so a margin below 0 suggests a witness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, TypeAlias

from narrownet.domains.floats import Array
from narrownet.model.problem import Case
from narrownet.model.proof import Record
from narrownet.verifier.transcript import Transcript

Steps: TypeAlias = list[Sequence[Record]]


@dataclass(frozen=True, slots=True)
class OpenBox:
    """A box of starts that is still to be decided. `sides` has a row (low, high) for each input.

    `path` has a 0 or 1 for the half taken at each split. `margin` is the best sample nearby, and no
    point has a margin below `floor`. `wait` and `known` are the domain's own; it may use them to
    keep only some of the box's points open. `proof` is for the records that close it.
    """

    sides: Array
    path: str = ""
    margin: float = math.inf
    floor: float = -math.inf
    wait: int = 0
    known: bytes = b""
    proof: Transcript | None = None


@dataclass(frozen=True)
class Orders:
    """What one call may spend, in units of what it costs to bound one box afresh.

    It reports a point whose margin is below −`demand`. `ties` boxes were beyond floats so far.
    A `shallow` network has so few ReLUs that splitting their phases pays with any number of inputs.
    """

    quota: float
    demand: float
    ties: int
    seed: int
    shallow: bool = False


class Status(IntEnum):
    """Why a call ended. After the last two, the last box left is the one concerned."""

    PAUSED = 0  # No box is left, the quota is used, or the work was stopped.
    FOUND = 1  # The best point looks like a witness.
    STUCK = 2  # Splitting does not help. The box is tried once more on its own, and is then a tie.
    TIED = 3  # The box is beyond floats, and goes to exact enumeration if the network allows it.


@dataclass(frozen=True)
class Progress:
    """The result of one call. Every point of its box that meets a target lies in a box of `left`.

    `point` is the best one seen, and has `margin`. `boxes` were bounded, for `work` units of quota.
    `reason` tells the user why a box is stuck or tied, should nothing else decide it.

    `records` are the steps of a proof (checker/boxes.py), which goes depth first. Those of the
    boxes of `left` follow from the last to the first: each in place of a None, or else at the end.
    """

    status: Status
    left: list[OpenBox]
    point: Array
    margin: float
    boxes: int
    work: float
    reason: str = ""
    records: Sequence[Record | None] = ()


class Explorer(Protocol):
    """Memory in which one thread works on one case."""

    @property
    def descent_work(self) -> float:
        """About what a call of `descend` costs, in units of quota."""

    def explore(self, box: OpenBox, orders: Orders) -> Progress:
        """Bound and split a box."""

    def descend(self, point: Array, sides: Array, seed: int) -> tuple[Array, float]:
        """Return a point of a box and its margin, as low as a local search from `point` finds."""


class Domain(Protocol):
    """A problem's network, prepared for bounding. Its class is called with the problem alone.

    It is never pickled: each process makes its own.
    """

    def explorer(self, case: Case, stop: Array) -> Explorer:
        """Return an explorer, whose calls end soon after another thread sets the byte `stop[0]`."""

    def enclose(self, boxes: Array, stop: Array, steps: Steps | None = None) -> list[Array]:
        """Bound the states that come from each of many boxes, shaped (box, input, 2).

        Return an array (box, coordinate, 2) for each step from 0 to the last of the horizon. It is
        −inf and inf where nothing is known, as after `stop`, or where the network may be undefined.
        `steps` gets for each box the records after which a checker's ranges are no wider.
        """
