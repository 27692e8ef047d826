"""Splits cells until each is seen to miss the targets, for the whole horizon or up to a haven."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.flow import Flow, Loop, in_parallel
from narrownet.verifier.bounding.forward.rounding import Flags, Floats, Indices
from narrownet.verifier.bounding.forward.starts import Starts, misses, substituted
from narrownet.verifier.bounding.forward.targets import Targets
from narrownet.verifier.bounding.forward.zonotope import Zonotopes

# Says which cells lie in a set from which no orbit ever meets a target.
Shelter: TypeAlias = Callable[[Zonotopes], Flags]

_SAFE, _MARGIN = range(2)


class Suspects(NamedTuple):
    """Cells that may meet a target, with the gradient of the row that decides it."""

    cells: Cells
    gradient: Floats

    @property
    def steps(self) -> Indices:
        """The first step at which each may."""
        return self.cells.known[_SAFE].astype(np.intp)

    @property
    def margins(self) -> Floats:
        """How far into the target each may reach, as a negative number."""
        return np.asarray(self.cells.known[_MARGIN])


class Safety:
    """The open cells of one search. They are followed for at most `reach` steps.

    Those that get so far, short of the horizon's end and of shelter, wait in `waiting`. Those that
    splitting cannot help are `stuck`.
    """

    def __init__(self, loop: Loop, starts: Starts, targets: Targets, horizon: Horizon) -> None:
        self.loop, self.starts, self.targets, self.horizon = loop, starts, targets, horizon
        self.reach = 0
        self.shelter: Shelter | None = None
        low, high = loop.root(starts, horizon.last)
        self._widths = high - low
        self.fresh = Cells(low, high, np.zeros_like(low), np.zeros((2, 1)))
        self.open = self.waiting = self.stuck = self.fresh[np.array([False])]
        self.followed = 0
        # Initial sets often touch a target, so step 0 is tried in exact arithmetic first.
        self._safe_at_start = horizon.first > 0 or all(
            any(misses(starts.box, row) for row in substituted(target, starts.forms))
            for target in targets.polytopes
        )

    @property
    def busy(self) -> bool:
        """Whether `advance` has something to do."""
        return bool(len(self.fresh) or len(self.open)) and not self.open.crowded

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        known = (self.fresh + self.open + self.waiting + self.stuck).known
        return int(known[_SAFE].min()) if known.size else None

    def extend(self, reach: int) -> None:
        """Follow cells further from now on, the waiting ones too."""
        self.reach = reach if self.horizon.last is None else min(reach, self.horizon.last)
        self.fresh, self.waiting = self.fresh + self.waiting, self.waiting[np.arange(0)]

    def advance(self, budget: Budget) -> list[Suspects]:
        """Follow one batch of cells per job. If time runs out, they stay open."""
        room = self.loop.batch(self.reach)
        if not len(self.fresh):
            known = self.open.known
            # Turns alternate between the deepest contact and the earliest, for fairness.
            urgency = -known[_MARGIN if self.followed % 2 else _SAFE]
            chosen, self.open = self.open.taken(urgency, room * budget.jobs // 2)
            self.fresh = chosen.halved(min(room, 16 * len(chosen)), 4)
        batch, rest = self.fresh.taken(-self.fresh.known[_SAFE], room * budget.jobs)
        results = in_parallel(lambda cells: self._follow(cells, budget), batch, room)
        self.fresh, self.followed = rest, self.followed + 1
        for suspects, waiting in results:
            divisible = suspects.cells.divisible
            self.open += suspects.cells[divisible]
            self.stuck += suspects.cells[~divisible]
            self.waiting += waiting
        return [suspects for suspects, _ in results if len(suspects.cells)]

    def _follow(self, cells: Cells, budget: Budget) -> tuple[Suspects, Cells]:
        flow = Flow(self.loop, self.starts, cells.low, cells.high)
        count, known = len(cells), cells.known
        steps, grazing = np.full(count, -1), np.zeros(count, dtype=bool)
        directions = np.zeros((self.targets.stage.layer.inputs, count))
        while len(flow.alive):
            step, alive = flow.step, flow.alive
            due = known[_SAFE, alive] <= step
            if step >= self.horizon.first and due.any() and (step or not self._safe_at_start):
                contact = self.targets.contact(flow.state, flow.cuts)
                met = contact.possible & due
                steps[alive[met]], directions[:, alive[met]] = step, contact.direction[:, met]
                known[_MARGIN, alive[met]] = contact.margin[met]
                grazing[alive[met]] = contact.grazing[met]
                flow.keep(~met)
            known[_SAFE, flow.alive] = np.maximum(known[_SAFE, flow.alive], step + 1)
            # Progress is kept even if time runs out before this batch is through.
            if count == len(self.fresh) == 1:
                self.fresh.known[:] = known
            if step and self.shelter and len(flow.alive):
                flow.keep(~self.shelter(flow.state))
            if step >= self.reach:
                break
            if len(flow.alive):
                flow.advance(budget)
        waiting = flow.alive if flow.step != self.horizon.last else flow.alive[:0]
        if self.shelter and len(waiting):
            # A cell that has grown wide will not find shelter by going on.
            width = flow.state.high - flow.state.low
            steps[waiting] = flow.step
            directions[:, waiting] = width == width.max(axis=0)
        met = steps >= 0
        if not met.any():
            return Suspects(cells[met], directions[:, met]), cells[waiting]
        advice = flow.advice(steps, directions, budget)
        cells = cells.blamed(advice.blame, self._widths)
        cells = replace(cells, blame=np.where(grazing, 0, cells.blame))
        met[waiting] = False
        return Suspects(cells[met], advice.gradient[:, met]), cells[waiting]
