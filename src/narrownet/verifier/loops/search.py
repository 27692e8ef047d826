"""Decides a loop: shares the work on each case among falsification and the ways of proving."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.intervals import misses
from narrownet.model.network import Layer, Network
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import Record
from narrownet.model.verdict import AtStep, Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.interleaving import interleaved
from narrownet.verifier.loops import (
    grids,
    invariants,
    proofs,
    single_orbit,
    widening,
)
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.reachability import Reachability
from narrownet.verifier.loops.simulation import Orbits
from narrownet.verifier.loops.starts import MARGIN, Starts, UnboundedError
from narrownet.verifier.loops.targets import Targets
from narrownet.verifier.loops.witnesses import MAX_NUMBERS, Falsifier
from narrownet.verifier.search import NO_TIME_TO_PROVE, Parts, Search, finish
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

UNBOUNDED = "the initial set is unbounded; give every coordinate a lower and an upper bound"
# Longer horizons are approached by doubling, with a search for an invariant beside.
SHORT_HORIZON = 1024
# Shorter ones than this do not pay for an invariant.
_INDUCTIVE_HORIZON = 24
_DESCENTS = 8
# When nothing more can be proved, a witness gets so many more rounds of sampling.
_LAST_CHANCES = 6
_SAMPLING_SHARE = 1 / 4
# Splitting gives up after so many cells, once orbits touch a target or an operator's domain ends.
_PATIENCE = 200_000
_MAX_EXACT_SIDES = 10
# So often it is looked at whether workers can take over.
_LOOK_SECONDS = 0.05
_SLIM = "the bounds miss the unsafe set by less than the margin that a proof needs"

Turns: TypeAlias = Iterator[Sat | None]


class LoopSearch(Parts):
    """The search of all cases. It can be sent to workers once only splitting is left to do."""

    def __init__(self, problem: Problem, proof: Transcript | None) -> None:
        super().__init__(problem, proof, ())
        self.open.extend(_OneCase(self, number) for number in range(len(problem.cases)))
        self.portable = self.compiled = False

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        while True:
            verdict = super().advance(budget, turn if self.portable else turn.slice(_LOOK_SECONDS))
            self.portable = all(part.portable for part in self.open)
            if verdict or turn.spent or self.portable:
                return verdict


class _OneCase(Search):
    """The search on one set of starts, or on some of its `cells`.

    Each way of proving drafts a section of its own, and `proof` includes the one that is complete.
    """

    def __init__(self, parent: Search, number: int) -> None:
        self.setup, self.proof, self.number = (
            parent.setup,
            parent.proof and parent.proof.fork(),
            number,
        )
        # The draft of a way other than splitting, and whether it leaves step 0 to another section.
        self._draft: Transcript | None = None
        self._from_one = self._apart = False
        # Whether this part writes the section, and whether its bounds leave the checker a margin.
        self._leads = True
        self._unproved: Unsat | None = None
        self.cells: Reachability | None = None
        # No step below these meets a target, except that the second says nothing of step 0.
        self._followed: float = 0
        self._covered: float = 0
        self._touched = False
        self._provers = 0
        self._work: Turns | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_work": None}

    @property
    def _loop(self) -> Loop:
        margin = MARGIN if self.proof else 0.0
        return self.setup.get((Loop, margin), lambda: Loop(self.problem, margin))

    @property
    def _case(self) -> Case:
        return self.problem.cases[self.number]

    @property
    def _last(self) -> float:
        last = self.problem.horizon.last
        return math.inf if last is None else last

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        safe = self.cells.safe_steps if self.cells else 0
        if safe is None:
            return None
        most = max(safe, self._followed)
        most = max(most, self._covered) if most or self.problem.horizon.first else 0
        return None if most >= self._last + 1 else int(most)

    @np.errstate(all="ignore")
    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        self._work = self._work or self._run(budget)
        try:
            for found in self._work:
                if found or self.safe_steps is None:
                    return found or self._concluded(budget)
                budget.check()
                if turn.spent:
                    return None
        except UnboundedError:
            return Unknown(UNBOUNDED)
        except BaseException:
            self._work = None
            raise
        finally:
            if self.proof and self.cells:
                self.proof.adopt(self.cells.proof)
        if (safe := self.safe_steps) is None:
            return self._concluded(budget)
        return self._unproved or Unknown(self._obstacle(safe), safe)

    def _concluded(self, budget: Budget) -> Unsat:
        """Return the verdict once no step meets a target, and put the section together."""
        if not self.proof or not self._leads:
            return Unsat()
        problem, cells, section = self.problem, self.cells, Transcript()
        if not problem.horizon.first and (self._from_one if self._draft else self._apart):
            section(["start"])
            if self._apart:
                section(proofs.apart(self._case, problem.states))
            else:
                step_zero = replace(problem, cases=(self._case,), horizon=Horizon(0, 0))
                if finish(LoopSearch, step_zero, budget, section) != Unsat():
                    budget.check()
                    return Unsat(_SLIM)
        if self._draft:
            section.include(self._draft.name)
        elif cells and cells.proof:
            for record in proofs.cells(self._case, self._loop, cells.starts, cells.root[0]):
                section(record)
            section.include(cells.proof.name)
        self.proof.include(section.name)
        for part in (section, self._draft):
            self.proof.adopt(part)
        return Unsat()

    def _drafted(self, records: Iterable[Record], from_one: bool) -> None:
        """Keep a section that is complete, if a proof is wanted."""
        if self.proof:
            self._draft, self._from_one = Transcript(), from_one
            for record in records:
                self._draft(record)

    def standing(self) -> TimedOut | Unsat:
        safe = self.safe_steps
        if safe is None:
            return Unsat(NO_TIME_TO_PROVE) if self.proof else Unsat()
        return self._unproved or TimedOut(self._obstacle(safe), safe)

    def split(self) -> Search | None:
        if not self.portable or not self.cells or len(self.cells.open) < 2:
            return None
        other = self.sibling()
        other.cells, other._leads = self.cells.halve(), False
        return other

    def _obstacle(self, step: int) -> str:
        """Return what stands in the way of an answer, if that is known."""
        cells = self.cells
        if cells is None:
            return ""
        blocked = len(cells.open) or len(cells.stuck)
        if cells.undefined and blocked:
            return f"{cells.undefined}; keep the runs away from there, or guard it with a condition"
        if cells.grazed or (self._touched and blocked):
            cause = "at step {} orbits come within rounding error of the unsafe set"
            return AtStep(f"{cause}; leave a margin around it", step)
        if blocked:
            remedy = "narrower ranges for the start" + " and the inputs" * bool(self._loop.inputs)
            remedy = "fewer steps, " * (self._last > 1) + f"a wider margin, or {remedy}"
            cause = "the bounds spread into the unsafe set at step {}, where no orbit was found"
            return AtStep(f"{cause}; try {remedy}", step)
        if self._last > SHORT_HORIZON and cells.batches:
            return "no set was found that orbits keep coming back to; try a shorter horizon"
        return ""

    def _run(self, budget: Budget) -> Turns:
        """Work in turns, yielding a witness or None after each, until no more can be done."""
        problem, loop, last = self.problem, self._loop, self._last
        case, short = self._case, last <= SHORT_HORIZON
        if self.cells is None:
            starts = Starts.of(case.init, problem.states, budget, problem.initially)
            if starts is None or (not case.targets and problem.network.total):
                if self.proof:
                    reason = ["empty", None] if starts else proofs.empty(case, problem.states)
                    self._drafted([reason], False)
                self._followed = math.inf
                return
            at_start = self._at_start(case, starts, budget)
            if isinstance(at_start, Sat):
                yield at_start
            self._apart = at_start is not None
            if self._apart and not last and self.proof:
                self._drafted([proofs.apart(case, problem.states)], False)
                self._followed = math.inf
                return
            draft = Transcript() if self.proof else None
            self.cells = Reachability(loop, starts, problem.horizon, int(self._apart), draft)
            self.cells.extend(SHORT_HORIZON if short else invariants.FIRST_REACH)
        cells, alone = self.cells, self.portable
        targets = Targets(case.targets, loop.outputs if last else loop.states)
        falsifier, single = Falsifier(targets), single_orbit.applies(problem, cells.starts)
        provers = [(self._split(cells, falsifier, budget), 1.0)]
        if not alone:
            provers.append((self._unroll(case, budget), 1))
            if single:
                provers.append((self._follow(cells, int(min(last, SHORT_HORIZON)), budget), 1))
            if last >= _INDUCTIVE_HORIZON:
                provers.append((self._induce(cells, falsifier, budget), 1 / 2 if short else 1))
            if last >= grids.MIN_STEPS:
                provers.append((self._cover(cells, targets, budget), 1 / 3))
        self._provers = len(provers)
        searches = [(self._counted(prover), weight) for prover, weight in provers]
        searches.insert(1, (self._sample(cells, falsifier, budget), _SAMPLING_SHARE))
        for found in interleaved(searches):
            if found and found.step and single and found.step > (self.safe_steps or 0):
                # From a single start, the step must be the least one.
                found = next(filter(None, self._follow(cells, found.step - 1, budget)), found)
            self._touched |= falsifier.touched
            self.portable = alone or (short and self._provers == 1 and cells.busy)
            yield found

    def _at_start(self, case: Case, starts: Starts, budget: Budget) -> Sat | Unsat | None:
        """Decide step 0 in exact arithmetic if that is cheap: initial sets often touch a target."""
        problem = self.problem
        rows = (tuple(c.substitute(starts.forms) for c in target) for target in case.targets)
        if problem.horizon.first or misses(starts.box, rows):
            return Unsat()
        if len(starts.box) > _MAX_EXACT_SIDES:
            return None
        from narrownet.verifier.enumeration import engine

        copies = Layer([*map(Affine.variable, range(problem.states))], problem.states, IDENTITY)
        verdict = finish(engine.search, Problem(Network((copies,)), (case,), Horizon(0, 0)), budget)
        if isinstance(verdict, Sat):
            return replay(problem, verdict.witness, 0)
        return verdict if isinstance(verdict, Unsat) else None

    def _counted(self, prover: Turns) -> Turns:
        yield from prover
        self._provers -= 1
        yield None

    def _orbits(self, cells: Reachability, last: int) -> Orbits:
        return Orbits(self._loop, cells.starts, min(self.problem.horizon.first, last), last)

    def _follow(self, cells: Reachability, last: int, budget: Budget) -> Turns:
        case = self._case
        for safe, found in single_orbit.follow(
            self.problem, cells.starts, case.targets, last, budget
        ):
            if safe > self._last:
                self._drafted(proofs.balls(case, cells.starts), self._apart)
            self._followed = max(self._followed, safe)
            yield found

    def _split(self, cells: Reachability, falsifier: Falsifier, budget: Budget) -> Turns:
        conditions = Conditions(falsifier.targets.polytopes, cells.starts.cuts)
        while cells.busy:
            suspects, found = cells.advance(self._loop, conditions, budget), None
            if len(suspects.cells) and (last := int(suspects.steps.max())) >= cells.horizon.first:
                orbits = self._orbits(cells, min(last, cells.reach))
                points = orbits.candidates(suspects.cells.boxes, suspects.gradients)
                found = falsifier.descend(orbits, points, 1 + bool(self._loop.inputs), budget)
            yield found
            budget.monitor.update(
                f"safe before step {cells.safe_steps}, {len(cells.open):,} cells open"
            )
            hopeless = len(cells.stuck) or self._touched
            if hopeless and cells.followed > _PATIENCE:
                return
            if not cells.busy and not len(cells.stuck):
                cells.extend(2 * cells.reach)

    def _sample(self, cells: Reachability, falsifier: Falsifier, budget: Budget) -> Turns:
        random, chances = np.random.default_rng(cells.batches), 0
        first, last = cells.horizon.first, self._last
        for turn in count():
            chances += not self._provers
            if chances > _LAST_CHANCES:
                return
            # Every length of orbit comes round again and again, the long ones less often.
            ruler = invariants.FIRST_REACH * ((turn + 1) & ~turn)
            length = SHORT_HORIZON if last <= SHORT_HORIZON else ruler
            reach = int(min(max(first, cells.reach) + (length << chances), last))
            if reach * self._loop.program.graph.inputs <= MAX_NUMBERS:
                yield falsifier.sample(self._orbits(cells, reach), _DESCENTS, random, budget)
            else:
                yield None

    def _induce(self, cells: Reachability, falsifier: Falsifier, budget: Budget) -> Turns:
        loop, targets = self._loop, falsifier.targets
        conditions = Conditions(targets.polytopes)
        cover = self._new_cover()
        if widening.proves(loop, cells.starts, conditions, cells.horizon.first, budget, cover):
            self._cover_to(math.inf, cover)
        yield None

        def patient(reach: int) -> bool:
            return cells.busy and reach <= 4 * self._last

        for found in invariants.search(loop, cells.starts, targets, patient, budget, cells.proof):
            if found:
                ended = not cells.busy
                cells.rely_on(found[0], 2 * found[1])
                if ended:
                    yield from self._split(cells, falsifier, budget)
            yield None

    def _cover(self, cells: Reachability, targets: Targets, budget: Budget) -> Turns:
        loop, first = self._loop, min(cells.horizon.first, SHORT_HORIZON)
        read, conditions = (
            loop.feeding(loop.influential(targets.read)),
            Conditions(targets.polytopes),
        )
        for grid in grids.refinements(loop, cells.starts, read, self._last, first, budget):
            cover = self._new_cover()
            for image in grid.images(self._last, budget, conditions, cover):
                if image is None:
                    self._cover_to(math.inf if grid.closed else grid.step + 1, cover)
                yield None
            if cells.grazed:
                return

    def _new_cover(self) -> proofs.Cover | None:
        return proofs.Cover(self._case, self.problem.states) if self.proof else None

    def _cover_to(self, safe: float, cover: proofs.Cover | None) -> None:
        if cover and self._covered < self._last + 1 <= safe:
            self._drafted(cover.records(self._last), True)
        self._covered = max(self._covered, safe)

    def _unroll(self, case: Case, budget: Budget) -> Turns:
        if self.problem.disturbances and self.problem.network.piecewise_linear:
            from narrownet.verifier.loops import unrolled

            draft = Transcript() if self.proof else None
            for verdict in unrolled.steps(self.problem, case, budget, draft):
                if self.proof:
                    self.proof.adopt(draft)
                if verdict == Unsat():
                    self._followed, self._draft, self._from_one = math.inf, draft, False
                elif isinstance(verdict, Unsat):
                    self._unproved = verdict
                yield verdict if isinstance(verdict, Sat) else None
