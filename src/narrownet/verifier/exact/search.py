"""The search of one case: forward in strides of steps, in turn with guesses at invariants."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.problem import Case
from narrownet.verifier.exact.cells import Cells, closed_cells
from narrownet.verifier.exact.invariants import returning_boxes
from narrownet.verifier.exact.piece import Halfspace, primitive
from narrownet.verifier.exact.starts import Start, start_of
from narrownet.verifier.exact.traps import Alive
from narrownet.verifier.exact.walk import State, Walk

# Beyond this many pieces the frontier is not stored, and each stride starts again from the last
# one that was: iterative deepening, which stays fair in bounded memory.
MAX_FRONTIER = 20_000
# With fewer steps than this to go, taking them beats guessing.
_FAR = 256
_GUESSING_SHARE = 0.5
# After a flawed witness, how many more pieces to try for one that floats can replay.
_EXTRA_WORK = 2_000


@dataclass
class Plan:
    """What a proof needs, besides the traps, to retrace a search that found nothing.

    Pieces inside one of `boxes` were dropped, and equal ones merged, at the steps in `dropped` and
    `merged`. From `cells_from` on, `cells` hold every piece.
    """

    boxes: list[Alive] = field(default_factory=list)
    dropped: set[int] = field(default_factory=set)
    merged: set[int] = field(default_factory=set)
    cells: Cells | None = None
    cells_from: int = 0


class Search:
    """Ends with `found` set, or `doubtful`, or with a `plan` that shows the case safe."""

    def __init__(self, walk: Walk, case: Case, budget: Budget) -> None:
        self.walk, self.case, self.budget = walk, case, budget
        self.horizon = walk.problem.horizon
        self.plan = Plan()
        self.found: Start | None = None
        self.doubtful = self.done = False
        self.safe_steps = 0
        self._patience = float("inf")
        self._refinement = 0

    def strides(self) -> Iterator[None]:
        """Search to the end, pausing after each stride so that other cases get their turn."""
        last, size = self.horizon.last, self.walk.problem.states
        frontier = self.walk.start([Halfspace.of(c, size) for c in self.case.init], self.budget)
        for state in frontier:
            self._test(state)
        step = until = 0
        stride = 1
        while frontier and not self.found and until != last:
            self.safe_steps = until + 1
            until = until + stride if last is None else min(until + stride, last)
            started = time.monotonic()
            reached = self._explore(frontier, until)
            if reached is None:
                stride = 1 + until // 8
                if last is not None and last - until < _FAR:
                    stride = _FAR
            else:
                stride = stride * 2 if len(reached) <= 2 * len(frontier) else (stride + 1) // 2
                step, frontier = until, self._merged(reached, until)
            if frontier and not self.found and (last is None or last - until > _FAR):
                self.safe_steps = until + 1
                seconds = _GUESSING_SHARE * (time.monotonic() - started)
                frontier = self._unsheltered(frontier, step, seconds + 0.01)
            yield
        self.done = True

    def _explore(self, frontier: list[State], until: int) -> list[State] | None:
        """Follow the frontier to step `until`; return the pieces there unless they are too many."""
        reached: list[State] | None = []
        pending = frontier[::-1]
        for state in self.walk.arrivals(pending, self.budget):
            state = self.walk.leap(state, until, self.budget)
            self._test(state)
            if self.found and (not self.found.flaws or self.walk.work > self._patience):
                break
            if state.step == self.horizon.last or not (
                living := self.walk.living(state, self.budget)
            ):
                continue
            if state.step < until:
                pending.append(living)
            elif reached is not None:
                reached.append(living)
                reached = reached if len(reached) <= MAX_FRONTIER else None
        return reached

    def _test(self, state: State) -> None:
        self.budget.monitor.update(f"step {state.step:,}, {self.walk.work:,} pieces")
        if state.step not in self.horizon:
            return
        for hit in self.walk.hits(state.piece, self.budget):
            start = start_of(self.walk, state._replace(piece=hit), self.budget)
            if start is None:
                self.doubtful = True
            elif self.found is None or start.flaws < self.found.flaws:
                self.found = start
                self._patience = min(self._patience, self.walk.work + _EXTRA_WORK)

    def _merged(self, states: list[State], step: int) -> list[State]:
        """Keep one of each closed piece: starts that differ often reach the same states."""
        end = self.walk.size + 1
        distinct = {
            frozenset(primitive(g[:end]) for g in s.piece.generators)
            if s.piece.strict == 1
            else i: s
            for i, s in enumerate(states)
        }
        if len(distinct) < len(states):
            self.plan.merged.add(step)
        return list(distinct.values())

    def _unsheltered(self, frontier: list[State], step: int, seconds: float) -> list[State]:
        """Look for invariants for a while, and return the states that none of them holds."""
        plan, walk = self.plan, self.walk
        with suppress(OutOfTime):
            returning_boxes(walk, frontier, plan.boxes, self.budget.slice(seconds / 2))
        left = [s for s in frontier if not any(s.piece.inside(b, self.budget) for b in plan.boxes)]
        if len(left) < len(frontier):
            plan.dropped.add(step)
        with suppress(OutOfTime):
            budget = self.budget.slice(seconds / 2)
            while left:
                plan.cells = closed_cells(walk, left, self._refinement, budget)
                if plan.cells:
                    plan.cells_from = step
                    plan.dropped.add(step)
                    return []
                self._refinement += 1
        return left
