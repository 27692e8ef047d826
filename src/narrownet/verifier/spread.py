"""Spreads a problem over workers. An item is one case with its starts cut down to a part.

Any engine can take such an item, it needs nothing from the others, and its proof is a section of
the whole one. An item that outlasts its time is cut up again.
"""

import json
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, Monitor
from narrownet.model.numbers import Box
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Record, Sink, written
from narrownet.model.query import Constraint, stated_box
from narrownet.model.verdict import TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier import portfolio

_ITEMS_PER_WORKER, _PARTS_AFTER_TIMEOUT = 8, 8
_FIRST_SECONDS, _GROWTH = 16.0, 2
_POLL_SECONDS = 0.1


class Workers(NamedTuple):
    """An executor that runs `size` tasks at once, and the monitor that tells those to stop."""

    executor: Executor
    size: int
    monitor: Monitor


@dataclass(eq=False)
class _Item:
    """A part of a case whose own box is `whole`. It is halved by `cut`, or gets a `section`."""

    case: Case
    whole: Box | None
    seconds: float = _FIRST_SECONDS
    safe_steps: int = 0
    cut: Constraint | None = None
    halves: list["_Item"] = field(default_factory=list)
    section: bytes | None = None

    def halve(self) -> list["_Item"]:
        """Cut the side that has been cut least; return the halves, or itself if none is free."""
        box = self.whole and stated_box(self.case.init, len(self.whole))
        if not self.whole or not box or not any(low < high for low, high in box):
            return [self]
        pairs = zip(box, self.whole, strict=True)
        shares = [(b - a) / (d - c) if c < d else b - b for (a, b), (c, d) in pairs]
        side = shares.index(max(shares))
        self.cut = Constraint(Affine.variable(side) - (box[side][0] + box[side][1]) / 2)
        self.halves = [
            _Item(Case((*self.case.init, c), self.case.targets), self.whole, self.seconds)
            for c in (self.cut, self.cut.negated())
        ]
        for half in self.halves:
            half.safe_steps = self.safe_steps
        return self.halves


def _parts(items: list[_Item], count: int) -> list[_Item]:
    while len(items) < count and len(more := [h for i in items for h in i.halve()]) > len(items):
        items = more
    return items


def _attempt(problem: Problem, seconds: float, prove: bool, stop: Monitor) -> tuple[Verdict, bytes]:
    """Decide one item, on a worker. Its proof comes back packed."""
    records: list[Record] = []
    verdict = portfolio.decide(
        problem, Budget.of(seconds, 1, stop), records.append if prove else None
    )
    return verdict, zlib.compress(json.dumps(records).encode(), 1)


def decide(problem: Problem, budget: Budget, workers: Workers, proof: Sink | None) -> Verdict:
    """Decide as `portfolio.decide` does. A lost or failed item never counts as `unsat`."""
    roots = [_Item(case, stated_box(case.init, problem.states)) for case in problem.cases]
    # Each part would look for the same invariant.
    each = 1 if problem.horizon.last is None else _ITEMS_PER_WORKER
    queue = deque(_parts(roots, each * workers.size))
    running: dict[Future[tuple[Verdict, bytes]], _Item] = {}
    undecided: dict[_Item, str] = {}
    unproved = ""
    while (queue or running) and not budget.spent:
        # A second item for each worker hides the time in transit.
        while queue and len(running) < 2 * workers.size:
            item = queue.popleft()
            part, seconds = replace(problem, cases=(item.case,)), min(item.seconds, budget.left)
            task = part, max(seconds, 0.0), proof is not None, workers.monitor
            running[workers.executor.submit(_attempt, *task)] = item
        budget.monitor.update(f"{len(queue) + len(running):,} parts open")
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            item = running.pop(future)
            if future.cancelled() or future.exception():
                failure = "cancelled" if future.cancelled() else repr(future.exception())
                return Unknown(reason=f"a worker failed: {failure}")
            verdict, section = future.result()
            if isinstance(verdict, Unknown | TimedOut):
                item.safe_steps = max(item.safe_steps, verdict.safe_steps)
            if verdict.status == "sat":
                return verdict
            if verdict.status == "unknown":
                undecided[item] = verdict.reason
            elif verdict.status == "unsat" and verdict.unproved != portfolio.NO_TIME_TO_PROVE:
                item.section, unproved = section, unproved or verdict.unproved
            else:
                item.seconds *= _GROWTH
                queue += _parts([item], _PARTS_AFTER_TIMEOUT)
    if left := [*queue, *running.values(), *undecided]:
        safe = min(item.safe_steps for item in left)
        if queue or running:
            return TimedOut(safe_steps=safe)
        return Unknown(safe_steps=safe, reason=next(iter(undecided.values())))
    if proof and not unproved:
        for record in _records(roots):
            proof(record)
    return Unsat(unproved)


def _records(items: list[_Item]) -> Iterator[Record]:
    for item in items:
        if item.cut:
            yield ["cut", written(item.cut)]
            yield from _records(item.halves)
        else:
            assert item.section is not None, "every part has been decided"
            yield from json.loads(zlib.decompress(item.section))
