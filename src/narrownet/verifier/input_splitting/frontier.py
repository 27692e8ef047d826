"""Keeps the open boxes of one case, and hands them to a domain, the most promising first."""

import heapq
import math
import threading
from dataclasses import dataclass, field, replace
from functools import partial

from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.model.problem import Case
from narrownet.verifier.input_splitting.domain import (
    Domain,
    Explorer,
    OpenBox,
    Orders,
    Progress,
    Status,
)
from narrownet.verifier.input_splitting.threads import new_stop, run_watched
from narrownet.verifier.transcript import Page, Transcript

# Each call bounds its box afresh. Short calls let the queue steer; long ones waste less.
_LEAST_QUOTA, _MOST_QUOTA = 6, 200
# Gradient descent gets about one part in this many of the work.
_DESCENT_SHARE = 14
# Past this much memory in open boxes, the deepest goes first, which adds no more.
_MAX_OPEN_BYTES = 50_000_000
_BOX_BYTES = 500


@dataclass
class Frontier:
    """The parts of the box `whole` that are not yet refuted, as plain values.

    Those in `tied` are beyond floats, for `reason`, and are the caller's. So is `found`, a point
    that looks like a witness since its margin is below −`demand`.
    """

    whole: Array
    by_floor: bool = False
    queue: list[tuple[float, int, OpenBox]] = field(default_factory=list)
    tied: list[OpenBox] = field(default_factory=list)
    reason: str = ""
    found: tuple[Array, float] | None = None
    demand: float = 0.0
    ties: int = 0
    boxes: int = 0
    work: float = 0.0
    descents: int = 0
    serial: int = 0

    def add(self, box: OpenBox) -> None:
        """Queue a box."""
        size = box.sides.nbytes + len(box.known) + _BOX_BYTES
        crowded = len(self.queue) * size > _MAX_OPEN_BYTES
        priority = box.floor if self.by_floor else box.margin
        self.serial += 1
        heapq.heappush(self.queue, (-math.inf if crowded else priority, -self.serial, box))

    def open(self) -> list[OpenBox]:
        """Return every box that is not yet refuted."""
        return [*(box for _, _, box in self.queue), *self.tied]

    def halve(self) -> "Frontier":
        """Give away every other queued box, by size."""
        entries = sorted(self.queue, key=lambda entry: len(entry[2].path))
        self.queue = sorted(entries[1::2])
        # Another seed, so that the two do not try the same points.
        serial = self.serial + (1 << 20)
        return replace(self, queue=sorted(entries[::2]), tied=[], found=None, serial=serial)

    def take_find(self) -> Array | None:
        """Return the point found, if any. Should it be no witness, ask more of the next one."""
        if self.found is None:
            return None
        (point, margin), self.found = self.found, None
        self.demand = -4 * margin
        return point

    def absorb(self, progress: Progress) -> None:
        """Take in the result of a call."""
        self.boxes += progress.boxes
        self.work += progress.work
        left, stuck = list(progress.left), progress.status == Status.STUCK
        self.ties += stuck or progress.status == Status.TIED
        # A box stuck deep in a call gets a second try, since a fresh start has less rounding error.
        if progress.status == Status.TIED or (stuck and progress.boxes == 1):
            self.tied.append(left.pop())
            self.reason = progress.reason or self.reason
        for box in left:
            self.add(box)
        if progress.margin < -self.demand:
            self.found = progress.point, progress.margin


def _written(progress: Progress, proof: Transcript | None) -> tuple[Progress, list[Page]]:
    """Write a call's records to the proof of its box, with a fork for each box that is left."""
    if not proof:
        return progress, []
    waiting, left = list(progress.left), list[OpenBox]()
    for record in (*progress.records, *[None] * len(waiting)):
        if record:
            proof(record)
        elif waiting:
            left.append(replace(waiting.pop(), proof=proof.fork()))
    return replace(progress, left=left[::-1]), proof.take()


class Explorers:
    """Explorers of one case, one for each thread. They stay in this process."""

    def __init__(self, domain: Domain, case: Case, threads: int = 1) -> None:
        self._stop, self._threads = new_stop(), threads
        self._new = partial(domain.explorer, case, self._stop)
        self.first = self._new()
        self._others: list[Explorer] = []
        self._changed, self._busy = threading.Condition(), 0

    def advance(
        self, frontier: Frontier, budget: Budget, turn: Budget, proof: Transcript | None = None
    ) -> None:
        """Work until no box is queued, the turn is over, or the frontier has a find or a tie.

        What is written for the boxes is handed on by `proof`.
        """

        def report() -> None:
            budget.monitor.update(f"{frontier.boxes:,} boxes, {len(frontier.queue):,} open")

        # The first calls are too short to be worth another thread's memory.
        threads = self._threads if frontier.boxes else 1
        self._others += [self._new() for _ in range(threads - 1 - len(self._others))]
        until = turn if threads == self._threads else turn.slice(0)
        jobs = [partial(self._work, e, frontier, until, proof) for e in (self.first, *self._others)]
        run_watched(jobs, self._stop, budget, report)

    def _work(
        self, explorer: Explorer, frontier: Frontier, turn: Budget, proof: Transcript | None
    ) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: frontier.queue or not self._busy)
                if not frontier.queue or frontier.found or frontier.tied or self._stop[0]:
                    return
                box = heapq.heappop(frontier.queue)[2]
                orders, region = self._plan(explorer, frontier, box)
                self._busy += 1
            # Should the call fail, the box is still open.
            progress = Progress(Status.PAUSED, [box], box.sides[:, 0], math.inf, 0, 0)
            pages: list[Page] = []
            try:
                progress, pages = _written(explorer.explore(box, orders), box.proof)
                still_open = progress.left or (region is frontier.whole and frontier.queue)
                if region is not None and still_open and progress.status == Status.PAUSED:
                    point, margin = explorer.descend(progress.point, region, orders.seed)
                    if margin < progress.margin:
                        progress = replace(progress, point=point, margin=margin)
            finally:
                with self._changed:
                    if proof:
                        proof.keep(pages)
                    frontier.absorb(progress)
                    self._busy -= 1
                    self._changed.notify_all()
            if turn.spent:
                return

    def _plan(
        self, explorer: Explorer, frontier: Frontier, box: OpenBox
    ) -> tuple[Orders, Array | None]:
        """Return the orders for a box, and where to look for a witness afterwards, if anywhere."""
        quota = min(_LEAST_QUOTA + frontier.work / 8, _MOST_QUOTA)
        if len(frontier.queue) < self._threads - 1:
            quota = _LEAST_QUOTA
        orders = Orders(quota, frontier.demand, frontier.ties, frontier.serial)
        if frontier.descents * explorer.descent_work * _DESCENT_SHARE > frontier.work:
            return orders, None
        frontier.descents += 1
        # The queue can dwell on a plateau, so every other descent ranges over everything.
        return orders, frontier.whole if frontier.descents % 2 else box.sides
