"""Keeps the open boxes of one case, and shares them among threads, the most promising first."""

import heapq
import itertools
import math
import threading
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from narrownet.model.budget import Budget
from narrownet.verifier.bounding.relu.branching import EXACT, STUCK
from narrownet.verifier.bounding.relu.circuit import Circuit
from narrownet.verifier.bounding.relu.layout import LANES
from narrownet.verifier.bounding.relu.worker import OpenBox, Orders, Outcome, Worker

_POLL_SECONDS = 0.05
# A call starts by bounding every neuron afresh. Quotas are in units of what that costs.
_LEAST_QUOTA, _MOST_QUOTA = 6, 200
_LEAST_UNIT = 50_000
# Gradient descent gets about one part in this many of the work.
_DESCENT_SHARE = 12
_DESCENT_SWEEPS = 75
_FEW_UNSTABLE = 8
# Past this much memory in open boxes, the deepest goes first, which adds no more.
_MAX_OPEN_BYTES = 50_000_000
_BOX_BYTES = 500


class Search:
    """The open boxes of a circuit. Those in `tied` are beyond floats, and are the caller's."""

    def __init__(
        self, circuit: Circuit, boxes: list[OpenBox], budget: Budget, logging: bool = False
    ) -> None:
        self.circuit, self.budget, self.logging = circuit, budget, logging
        self.stop = np.zeros(1, np.uint8)
        self.worker = Worker(circuit, self.stop, logging, budget)
        self.heap: list[tuple[float, int, OpenBox]] = []
        self.tied: list[OpenBox] = []
        self.demand = 0.0
        self.boxes = self.work = self.descents = self.ties = 0
        self.closed = 0.0
        self._order = itertools.count(1)
        self._unit = max(len(circuit.terms) * len(circuit.neurons) // (LANES * 2), _LEAST_UNIT)
        self._local = threading.local()
        self._running: dict[Future[Outcome], OpenBox] = {}
        corners = np.hstack([box.sides for box in boxes])
        self._whole = np.c_[corners.min(axis=1), corners.max(axis=1)]
        for box in boxes:
            self.add(box)

    def priority(self, box: OpenBox) -> float:
        """Return a box's place in the queue: the lowest goes first."""
        return box.margin

    def add(self, box: OpenBox) -> None:
        """Queue a box."""
        crowded = len(self.heap) * (box.sides.nbytes + _BOX_BYTES) > _MAX_OPEN_BYTES
        key = -math.inf if crowded else self.priority(box)
        heapq.heappush(self.heap, (key, -next(self._order), box))

    def open(self) -> list[OpenBox]:
        """Return every box that is not yet refuted."""
        return [*(box for _, _, box in self.heap), *self._running.values(), *self.tied]

    def outcomes(self, turn: Budget) -> Generator[Outcome, None, None]:
        """Yield each call's outcome, and start calls until no box is queued or `turn` is spent.

        Close it to stop the threads. The calling thread runs none, so that it can notice Ctrl-C.
        """
        jobs, running = self.budget.jobs, self._running
        self.stop[0] = 0
        with ThreadPoolExecutor(jobs) as pool:
            try:
                while running or (self.heap and not turn.spent):
                    self.budget.check()
                    while self.heap and len(running) < 3 * jobs - 2 and not turn.spent:
                        box = heapq.heappop(self.heap)[2]
                        running[pool.submit(self._explore, box, self._orders(box))] = box
                    for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        outcome = future.result()
                        del running[future]
                        self._absorb(outcome)
                        yield outcome
            finally:
                self.stop[0] = 1
                while running:
                    self.add(running.popitem()[1])
        self.stop[0] = 0

    def _orders(self, box: OpenBox) -> Orders:
        # Short calls at first, and while threads lack work; long ones waste less.
        units = min(_LEAST_QUOTA + self.work // (8 * self._unit), _MOST_QUOTA)
        if len(self.heap) < self.budget.jobs - 1:
            units = _LEAST_QUOTA
        descent = _DESCENT_SWEEPS * len(self.circuit.terms)
        descend = self.descents * descent * _DESCENT_SHARE <= self.work
        self.descents += descend
        # The queue can dwell on a plateau, so every other hunt ranges over everything.
        hunt = (self._whole if self.descents % 2 else box.sides) if descend else None
        few = _FEW_UNSTABLE + self.ties // 2
        return Orders(units * self._unit, few, self.demand, next(self._order), hunt)

    def _explore(self, box: OpenBox, orders: Orders) -> Outcome:
        if not hasattr(self._local, "worker"):
            self._local.worker = Worker(self.circuit, self.stop, self.logging, self.budget)
        worker: Worker = self._local.worker
        return worker.explore(box, orders)

    def _absorb(self, outcome: Outcome) -> None:
        self.boxes += outcome.boxes
        self.work += outcome.work
        left = list(outcome.left)
        self.ties += outcome.status in (STUCK, EXACT)
        # A box stuck deep in a call gets a second try, since a fresh start has less rounding error.
        if outcome.status == EXACT or (outcome.status == STUCK and outcome.boxes == 1):
            self.tied.append(left.pop())
        for box in left:
            self.add(box)
        self.closed += 0.5 ** len(outcome.box.path) - sum(0.5 ** len(box.path) for box in left)
        self.budget.monitor.update(f"{self.boxes:,} boxes, {len(self.heap):,} open", self.closed)
