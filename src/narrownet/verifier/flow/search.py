"""Decides a property of a true flow, by branch and bound on the starts.

A cell whose enclosure does not settle the property is halved, earliest trouble first, and single
runs are tried as witnesses. Both are followed by the same validated integrator.
"""

import heapq
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from narrownet.domains.floats import exact_box
from narrownet.domains.taylor.integrator import CompiledFlow, Floats, Integrator, Status
from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import Rational, centre_of
from narrownet.model.problem import Problem
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.flow import records
from narrownet.verifier.flow.cells import Cell, Work, cause_of, completed, disturbances_at, start_at
from narrownet.verifier.flow.trials import Climber, Trial
from narrownet.verifier.search import Search
from narrownet.verifier.transcript import Transcript

# Here `safe_steps` counts in these parts of a period.
TICKS = 2**30
# With no end to the horizon, cells are followed ever further, up to the second number of periods.
_FIRST_STRETCH, _LAST_STRETCH = 64, 2**14
# Once `unsat` is out of reach: the cells still to try, the trials that may fail in a row, and the
# pauses that all of that may take.
_LAST_CELLS, _LAST_TRIALS, _LAST_PAUSES = 200, 200, 3000

_ENDLESS = "a true flow is decided up to a given time only; set `within`"


@dataclass(frozen=True, kw_only=True)
class FlowSat(Sat):
    """A witness whose run is at `reached` after `time` periods; `step` counts the whole ones.

    It is in the unsafe set then, unless it has `missed` the goal.
    """

    time: Rational
    missed: bool
    trial: Trial


class _Open(NamedTuple):
    """A cell that is safe before `ticks`, and is to be followed for `last` periods."""

    ticks: int
    order: int
    cell: Cell
    last: int


class FlowSearch(Search):
    """The cells that are left.

    If it is given a number of `cells`, it gives up after so many, or at the first obstacle.
    """

    compiled = portable = True

    def __init__(
        self, problem: FlowProblem, proof: Transcript | None = None, cells: int | None = None
    ) -> None:
        # Those who share a search out only hand its problem on.
        super().__init__(cast(Problem, problem), proof)
        horizon, self._order = problem.horizon, 0
        self._last = horizon.first + _FIRST_STRETCH if horizon.last is None else horizon.last
        self._open = [] if problem.empty else [_Open(0, 0, Cell.whole(problem), self._last)]
        self._current: list[_Open] = []
        self._obstacle: Unknown | None = None
        self._cells_left = _LAST_CELLS
        self._pauses_left, self._failures = _LAST_PAUSES, 0
        # All parts draw on the one allowance.
        self._allowance = None if cells is None else iter(range(cells))
        self._work: Work[Verdict] | None = None
        self._travels = self._idle = False
        self._best: tuple[Trial, float] | None = None
        if proof:
            proof(["flow"])

    @property
    def flow(self) -> CompiledFlow:
        """The problem as the integrator reads it."""
        return self.setup.get("flow", lambda: CompiledFlow(cast(FlowProblem, self.problem)))

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        self._work = self._work or self._worked()
        try:
            while True:
                next(self._work)
                self._pauses_left -= self._obstacle is not None
                if self._obstacle and (self._allowance or self._pauses_left < 0):
                    return Unknown(self._obstacle.reason, self.standing().safe_steps)
                # A run cannot be pickled, so one that is longer than a turn would never end.
                if (budget if self._travels and not self._idle else turn).spent:
                    budget.monitor.update(f"{len(self._open) + 1:,} boxes of starts open")
                    return None
        except UnsupportedError as error:
            return Unknown(str(error))
        except StopIteration as end:
            return cast(Verdict, end.value)

    def split(self) -> Search | None:
        if len(self._open) + len(self._current) < 2 or self._obstacle:
            return None
        other, cells = self.sibling(), sorted(self._open)
        self._open, other._open = cells[1::2], cells[::2]
        other._order, other._travels = self._order - 1, self._travels
        return other

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no run under way: it follows the current cell afresh."""
        kept = {k: v for k, v in vars(self).items() if k not in ("_integrator", "_climber")}
        cells = sorted(self._open + self._current)
        return kept | {
            "_open": cells,
            "_current": [],
            "_work": None,
            "_travels": True,
            "_idle": False,
        }

    def standing(self) -> TimedOut:
        stopped = [self._obstacle.safe_steps] if self._obstacle else []
        ticks = min([entry.ticks for entry in self._open[:1] + self._current] + stopped, default=0)
        return TimedOut(self._obstacle.reason if self._obstacle else "", ticks)

    def _worked(self) -> Work[Verdict]:
        if self._open or self._obstacle:
            self._integrator = Integrator(self.flow)
            self._climber = Climber(self.flow, self._last, 1 - self._order)
            if self._best:
                self._climber.hear(*self._best)
        while self._open and self._cells_left:
            if self._allowance and next(self._allowance, None) is None:
                return Unknown("", self.standing().safe_steps)
            self._current = [heapq.heappop(self._open)]
            self._cells_left -= self._obstacle is not None
            if found := (yield from self._settled(self._current[0])):
                return found
            yield from self._between_runs()
        if not self._obstacle:
            return Unsat(records.too_large(self.flow) if self.proof else "")
        free = self.flow.free or self.flow.problem.disturbances
        while free and self._climber.failures < _LAST_TRIALS and self._obstacle.reason != _ENDLESS:
            if found := (yield from self._tried(self._climber.propose(), self._last)):
                return found
            yield from self._between_runs()
        return Unknown(self._obstacle.reason, self.standing().safe_steps)

    def _between_runs(self) -> Work[None]:
        self._idle = True
        yield
        self._idle = False

    def _settled(self, entry: _Open) -> Work[Sat | None]:
        """Follow a cell, and put back what is left of it."""
        run, problem, cell = self._integrator, self.flow.problem, entry.cell
        run.begin_box(cell.shares, entry.last, cell.coarseness, cell.switches, bool(self.proof))
        status = yield from completed(run)
        self._current = []
        endless = problem.horizon.last is None
        if status is Status.EXCLUDED or (status is Status.SAFE and not endless):
            if self.proof:
                for record in records.of_pipe(run, cell):
                    self.proof(record)
            return None
        ticks = max(entry.ticks, int(run.time * TICKS))
        if status is Status.SAFE:
            if entry.last < problem.horizon.first + _LAST_STRETCH:
                self._put(ticks, cell, 4 * entry.last)
            else:
                self._stop(_ENDLESS, ticks)
            return None
        halves, cause = cell.halves(run.looseness, run.outcomes), cause_of(run)
        promising, direction = run.promising or self._obstacle, run.direction.copy()
        if self.proof and len(halves) == 2:
            self.proof(records.of_split(self.flow, cell, halves[0]))
        for half in halves:
            self._put(ticks, half, entry.last)
        if not halves:
            self._stop(cause, ticks)
        self._failures += 1
        doubtful = self._failures >= 32 and self._failures.bit_count() == 1 and not self._obstacle
        if (
            doubtful
            or not halves
            or (promising and self._climber.trials <= 8 + self._failures // 4)
        ):
            for start in cell.points_towards(direction):
                if found := (yield from self._tried(self._climber.at(start), entry.last)):
                    return found
                if run.status is not Status.EXCLUDED:
                    if doubtful and problem.disturbances:
                        yield from self._check_hope(start, entry.last)
                    break
        if self._failures % 8 == 4:
            return (yield from self._tried(self._climber.propose(), entry.last))
        return None

    def _check_hope(self, start: Floats, last: int) -> Work[None]:
        """Splitting cannot end if one start alone is not settled, under all disturbances."""
        run = self._integrator
        run.begin_box(np.stack([start, start], -1), last, 1 / 16)
        if (yield from completed(run)) >= Status.TOUCHING and not run.outcomes:
            self._stop(cause_of(run), int(run.time * TICKS))

    def _tried(self, trial: Trial, last: int) -> Work[Sat | None]:
        run, flow = self._integrator, self.flow
        run.begin_point(trial.start, trial.chosen, last)
        status = yield from completed(run)
        self._climber.hear(trial, None if status is Status.EXCLUDED else run.margin)
        self._best = self._climber.best, self._climber.margin
        if status in (Status.MET, Status.MISSED):
            step = int(run.time)
            return FlowSat(
                start_at(flow, trial.start),
                step,
                centre_of(exact_box(run.state)),
                disturbances_at(flow, trial.chosen, step + 1),
                time=run.time,
                missed=status is Status.MISSED,
                trial=trial,
            )
        if status >= Status.TOUCHING:
            self._stop(cause_of(run), int(run.time * TICKS))
        return None

    def _put(self, ticks: int, cell: Cell, last: int) -> None:
        self._order -= 1
        heapq.heappush(self._open, _Open(ticks, self._order, cell, last))

    def _stop(self, cause: str, ticks: int) -> None:
        """Note that `unsat` cannot be shown."""
        if not self._obstacle or ticks < self._obstacle.safe_steps:
            self._obstacle = Unknown(cause, ticks)


search = FlowSearch
