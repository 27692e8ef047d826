"""Shares the time between the forward search and guesses at invariants."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from narrownet.model.budget import Budget, OutOfTime
from narrownet.verifier.enumeration.grid import Grid, inductive_grid
from narrownet.verifier.enumeration.inductive_boxes import inductive_boxes
from narrownet.verifier.enumeration.piece import TooManyVertices
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import State, Transition

# Guessing earns this share of the search's time, after a start on credit, and spends it in
# attempts that double in length.
_SHARE, _CREDIT_SECONDS = 0.5, 0.35
_FIRST_SECONDS, _LAST_SECONDS = 0.02, 8.0


@dataclass
class Plan:
    """What a proof needs, besides the traps, to retrace a search that found nothing.

    Pieces inside one of `boxes` were dropped, and equal ones merged, at the steps in `dropped` and
    `merged`; pieces that no longer move were dropped at those in `resting`. From `cells_from` on,
    `cells` hold every piece.
    """

    boxes: list[Halfspaces] = field(default_factory=list)
    dropped: set[int] = field(default_factory=set)
    merged: set[int] = field(default_factory=set)
    resting: set[int] = field(default_factory=set)
    cells: Grid | None = None
    cells_from: int = 0


class InvariantSearch:
    """Looks for invariants around the frontiers that it is shown, and adds them to a plan."""

    def __init__(
        self, transition: Transition, starts: list[State], plan: Plan, budget: Budget
    ) -> None:
        self.transition, self.plan, self.budget = transition, plan, budget
        # Every attempt can afford the starts, however late the first one comes.
        self._frontiers = [starts]
        self._seconds, self._credit, self._since = _FIRST_SECONDS, _CREDIT_SECONDS, time.monotonic()
        self._refinement = 0

    def uncovered(self, frontier: list[State]) -> list[State]:
        """Guess if it is time to, and return the states that no invariant is known to hold."""
        self._credit += _SHARE * (time.monotonic() - self._since)
        if frontier[0].step >= 2 * self._frontiers[-1][0].step:
            self._frontiers.append(frontier)
        while frontier and self._due(frontier[0].step):
            started = time.monotonic()
            frontier = self._attempt(frontier)
            self._credit -= time.monotonic() - started
        self._since = time.monotonic()
        return frontier

    def persist(self, frontier: list[State]) -> bool:
        """Guess on after the search has had to stop; say whether every state got an invariant."""
        while frontier and self._seconds <= _LAST_SECONDS:
            self.budget.check()
            frontier = self._attempt(frontier)
        return not frontier

    def _due(self, step: int) -> bool:
        # The credit is kept until the search has gone as far as the next attempt can afford.
        return self._credit - _CREDIT_SECONDS * (step < self._reach()) >= self._seconds

    def _reach(self) -> float:
        """The last step worth guessing from: macro-steps run on to numbers too long to work on."""
        return float(30 * (100 * self._seconds) ** 1.5)

    def _attempt(self, latest: list[State]) -> list[State]:
        affordable = [f for f in (*self._frontiers, latest) if f[0].step <= 2 * self._reach()]
        frontier = affordable[-1]
        left = self._outside_boxes(frontier, self.budget.slice(self._seconds * 2 / 3))
        if left and self._in_cells(left, self.budget.slice(self._seconds / 3)):
            left = []
        if len(left) < len(frontier):
            self.plan.dropped.add(frontier[0].step)
        self._seconds *= 2
        return left if frontier is latest or not left else latest

    def _outside_boxes(self, frontier: list[State], budget: Budget) -> list[State]:
        boxes = self.plan.boxes
        with suppress(OutOfTime):
            inductive_boxes(self.transition, frontier, boxes, budget)
        return [s for s in frontier if not any(s.piece.inside(box, self.budget) for box in boxes)]

    def _in_cells(self, frontier: list[State], budget: Budget) -> bool:
        with suppress(OutOfTime, TooManyVertices):
            while not (
                cells := inductive_grid(self.transition, frontier, self._refinement, budget)
            ):
                budget.check()
                self._refinement += 1
            self.plan.cells, self.plan.cells_from = cells, frontier[0].step
        return self.plan.cells is not None
