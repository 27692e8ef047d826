"""Decides when to look for invariants, and keeps those that were found for the proof."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import as_text, rational
from narrownet.model.proof import Record
from narrownet.verifier.enumeration.grid import MAX_REFINEMENT, Grid, inductive_grid
from narrownet.verifier.enumeration.inductive_boxes import inductive_boxes
from narrownet.verifier.enumeration.piece import Halfspace, TooManyVertices
from narrownet.verifier.enumeration.preimages import Halfspaces
from narrownet.verifier.enumeration.transition import State, Transition

# Invariants earn this share of the forward search's time, after a start on credit, and spend it in
# attempts that double in length.
_SHARE, _CREDIT_SECONDS = 0.5, 0.35
_FIRST_SECONDS, _LAST_SECONDS = 0.02, 8.0


@dataclass
class Plan:
    """What a proof needs, besides the preimages, to retrace a search that found nothing.

    Pieces inside one of `boxes` were dropped, and equal ones merged, at the steps in `dropped` and
    `merged`; pieces that no longer move were dropped at those in `resting`. From `grid_from` on,
    `grid` holds every piece.
    """

    boxes: list[Halfspaces] = field(default_factory=list)
    dropped: set[int] = field(default_factory=set)
    merged: set[int] = field(default_factory=set)
    resting: set[int] = field(default_factory=set)
    grid: Grid | None = None
    grid_from: int = 0

    def written(self) -> Record:
        """Return the plan as plain data."""
        boxes = [list(map(tuple, box)) for box in self.boxes]
        grid = (list(map(as_text, self.grid.spacing)), self.grid.members) if self.grid else None
        return [boxes, self.dropped, self.merged, self.resting, grid, self.grid_from]

    def add(self, written: Record) -> None:
        """Take in the written plan of a part of the search. Only a whole search has a grid."""
        boxes, dropped, merged, resting, grid, grid_from = written
        boxes = [tuple(Halfspace(*side) for side in box) for box in boxes]
        self.boxes = list(dict.fromkeys([*self.boxes, *boxes]))
        self.dropped |= dropped
        self.merged |= merged
        self.resting |= resting
        if grid:
            self.grid, self.grid_from = Grid(list(map(rational, grid[0])), grid[1]), grid_from


@dataclass
class InvariantSearch:
    """Looks for invariants around the frontiers that it is shown, and adds them to `plan`.

    `frontiers` are earlier ones, from the starts on: an invariant around any covers all later runs.
    """

    frontiers: list[list[State]]
    plan: Plan = field(default_factory=Plan)
    tries_grids: bool = True
    seconds: float = _FIRST_SECONDS
    credit: float = _CREDIT_SECONDS
    refinement: int = 0

    def forked(self) -> InvariantSearch:
        """Return a copy for the other part of a search that is being split."""
        plan = Plan(list(self.plan.boxes))
        self.credit /= 2
        return replace(self, frontiers=list(self.frontiers), plan=plan)

    def hear(self, frontier: list[State], seconds: float) -> None:
        """Hear of a frontier that the forward search took this long to reach."""
        self.credit += _SHARE * seconds
        if frontier[0].step >= 2 * self.frontiers[-1][0].step:
            self.frontiers.append(frontier)

    def due(self, step: int) -> bool:
        """Whether an attempt has been earned."""
        # The credit is kept until the search has gone as far as the next attempt can afford.
        return self.credit - _CREDIT_SECONDS * (step < self._reach()) >= self.seconds

    @property
    def exhausted(self) -> bool:
        """Whether to give up, if the forward search has had to stop."""
        return self.seconds > _LAST_SECONDS

    def _reach(self) -> float:
        """The last step worth starting from: macro-steps run on to numbers too long to work on."""
        return float(30 * (100 * self.seconds) ** 1.5)

    def attempt(self, transition: Transition, latest: list[State], budget: Budget) -> list[State]:
        """Try once, and return the states that no invariant is known to hold."""
        started, boxes = time.monotonic(), self.plan.boxes
        frontier = [f for f in (*self.frontiers, latest) if f[0].step <= 2 * self._reach()][-1]
        with suppress(OutOfTime):
            inductive_boxes(transition, frontier, boxes, budget.slice(self.seconds * 2 / 3))
        left = [s for s in frontier if not any(s.piece.inside(box, budget) for box in boxes)]
        if left and self._in_grid(transition, left, budget.slice(self.seconds / 3)):
            left = []
        if len(left) < len(frontier):
            self.plan.dropped.add(frontier[0].step)
        self.seconds *= 2
        self.credit -= time.monotonic() - started
        return left if frontier is latest or not left else latest

    def _in_grid(self, transition: Transition, frontier: list[State], budget: Budget) -> bool:
        with suppress(OutOfTime, TooManyVertices):
            while self.tries_grids and self.refinement <= MAX_REFINEMENT:
                if grid := inductive_grid(transition, frontier, self.refinement, budget):
                    self.plan.grid, self.plan.grid_from = grid, frontier[0].step
                    return True
                budget.check()
                self.refinement += 1
        return False
