"""Splits cells until each is seen to miss the targets, for the whole horizon or up to a haven."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.verifier.bounding.forward.cells import Cells
from narrownet.verifier.bounding.forward.flow import Flow, Loop, in_parallel
from narrownet.verifier.bounding.forward.havens import Approach, Haven
from narrownet.verifier.bounding.forward.rounding import Flags, Floats, Indices
from narrownet.verifier.bounding.forward.starts import Starts, misses, substituted
from narrownet.verifier.bounding.forward.targets import Targets

_SAFE, _MARGIN = range(2)
_ROOMY = 1 / 8
_NEARER = 1 / 128


class Suspects(NamedTuple):
    """Cells that may meet a target, with the gradient of the row that decides it."""

    cells: Cells
    gradient: Floats

    @property
    def steps(self) -> Indices:
        """The first step at which each may."""
        return np.array(self.cells.known[_SAFE], np.intp)


class _Visits:
    """Per cell: the step after which a haven vouches for it, and its nearest miss until then."""

    def __init__(self, haven: Haven, cells: int) -> None:
        self.haven = haven
        self.released, self.overshoot = np.full((2, cells), np.inf)
        self.step = np.zeros(cells, dtype=np.intp)
        self.direction = np.zeros((haven.frame.reading.layer.inputs, cells))

    def note(self, flow: Flow) -> Approach:
        near = self.haven.approach(flow.state)
        inside = flow.alive[near.inside]
        self.released[inside] = np.minimum(self.released[inside], flow.step + self.haven.delay - 1)
        nearer = near.overshoot < self.overshoot[flow.alive] - _NEARER
        cells = flow.alive[nearer]
        self.overshoot[cells], self.step[cells] = near.overshoot[nearer], flow.step
        self.direction[:, cells] = near.direction[:, nearer]
        return near


class Safety:
    """The open cells of one search. They are followed for at most `reach` steps.

    Those that get so far, short of the horizon's end and of `haven`, wait in `waiting`. Those that
    splitting cannot help are `stuck`.
    """

    def __init__(self, loop: Loop, starts: Starts, targets: Targets, horizon: Horizon) -> None:
        self.loop, self.starts, self.targets, self.horizon = loop, starts, targets, horizon
        self.reach = 0
        self.haven: Haven | None = None
        self.grazed = False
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

    def shelter(self, haven: Haven, reach: int) -> None:
        """Let cells end in a proved haven, and give those that were stuck another try."""
        self.haven = haven
        self.fresh, self.stuck = self.fresh + self.stuck, self.stuck[np.arange(0)]
        self.extend(reach + haven.delay)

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
        """Return the cells that need splitting, and those that need following further."""
        flow, known = Flow(self.loop, self.starts, cells.low, cells.high), cells.known
        steps, grazing = np.full(len(cells), -1), np.zeros(len(cells), dtype=bool)
        directions = np.zeros((self.targets.stage.layer.inputs, len(cells)))
        visits = _Visits(self.haven, len(cells)) if self.haven else None

        def suspect(which: Flags, direction: Floats, margin: Floats) -> None:
            chosen = flow.alive[which]
            steps[chosen], directions[:, chosen] = flow.step, direction[:, which]
            known[_MARGIN, chosen] = margin[which]
            flow.keep(~which)

        for step, _ in enumerate(flow.states(self.reach, budget)):
            due = known[_SAFE, flow.alive] <= step
            if step >= self.horizon.first and due.any() and (step or not self._safe_at_start):
                contact = self.targets.contact(flow.state, flow.cuts)
                grazing[flow.alive] = contact.grazing & contact.possible & due
                suspect(contact.possible & due, contact.direction, contact.margin)
            known[_SAFE, flow.alive] = np.maximum(known[_SAFE, flow.alive], step + 1)
            if len(cells) == len(self.fresh):
                # Progress is kept even if time runs out before this batch is through.
                self.fresh.known[_SAFE] = known[_SAFE]
            if step == self.horizon.last:
                flow.keep(flow.alive < 0)
            if visits and step and len(flow.alive):
                near = visits.note(flow)
                owed = visits.released[flow.alive] > step
                # A cell that has grown wide will not enter the haven by going on.
                wide = (near.strain > _ROOMY) & np.isinf(visits.released[flow.alive])
                flow.keep(owed)
                if step == self.reach:
                    suspect(wide[owed], near.direction[:, owed], -near.strain[owed])
        if visits:
            # Disturbances drown the start in the end, so look where a split can still bring it in.
            missed = (steps >= 0) & (visits.overshoot < 1) & np.isinf(visits.released)
            steps[missed], directions[:, missed] = visits.step[missed], visits.direction[:, missed]
        met, self.grazed = steps >= 0, self.grazed or bool(grazing.any())
        advice = flow.advice(steps, directions, budget)
        cells = cells.blamed(advice.blame, self._widths)
        cells = replace(cells, blame=np.where(grazing, 0, cells.blame))
        return Suspects(cells[met], advice.gradient[:, met]), cells[flow.alive]
