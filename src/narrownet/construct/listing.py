"""The steps of a run, each with its state, head and tape, decoded from the network's points."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from narrownet.construct.decoding import Decoder, Follower
from narrownet.machines.machine import Configuration, trimmed
from narrownet.model.budget import Budget

MAX_LISTED = 1000


class Step(NamedTuple):
    """The head is on cells[scanned], which is `head` cells right of where it began.

    With one symbol, all tapes are one point, so `head` is None.
    """

    step: int
    state: str
    head: int | None
    cells: tuple[str, ...]
    scanned: int


def listed_steps(
    decoder: Decoder, follower: Follower, start: Configuration, steps: int, budget: Budget
) -> Iterator[Step]:
    """Yield the start and so many steps, or MAX_LISTED at most.

    A point does not say where the head is. So this run has a mark on the tape, too far left to be
    reached, and the distance to the mark tells.
    """
    steps, (blank, *others) = min(steps, MAX_LISTED), decoder.symbols
    left = (*start.left, *[blank] * (steps + 1), *others[:1])
    point = decoder.encode(replace(start, left=left))
    for step in range(steps + 1):
        if step:
            orbit, _ = follower.follow(point, 1, budget)
            if not orbit.steps:
                return
            point = orbit.point
        now = decoder.read(point)[1]
        behind = trimmed(now.left[:-1], blank)[::-1]
        head = len(now.left) - len(left) if others else None
        yield Step(step, now.state, head, (*behind, *(now.right or (blank,))), len(behind))
