"""Decides a problem case by case: splits its box, replays what it finds, and hands ties on."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from narrownet.domains.floats import exact_box, float_box
from narrownet.model.budget import Budget
from narrownet.model.intervals import misses
from narrownet.model.numbers import Box, Point
from narrownet.model.problem import Case, Problem
from narrownet.model.query import contradictory
from narrownet.model.steps import Kind, written_steps
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.input_splitting.domain import Domain, OpenBox, Steps
from narrownet.verifier.input_splitting.frontier import Explorers, Frontier
from narrownet.verifier.input_splitting.starts import box_of, narrowed, simple_starts, starts_near
from narrownet.verifier.input_splitting.threads import enclosed
from narrownet.verifier.search import (
    BEYOND_FLOATS,
    UNBOUNDED_STARTS,
    Parts,
    Search,
    both,
    prove_within,
    standing_of,
)
from narrownet.verifier.shape import Shape
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

MakeDomain: TypeAlias = Callable[[Problem], Domain]

# From this many cases on, one enclosure of each settles the easy ones, so many at a time.
_MANY_CASES, _SCREENED_AT_ONCE = 16, 256
# Where no exact method settles ties, one rules out `unsat`. The first few are tried as witnesses,
# and the search for one elsewhere ends after many.
_TRIED_TIES, _MOST_TIES = 16, 300
_ROUNDING = 2.0**-40
_MISSED = tuple(written_steps([Kind.MISS, Kind.CLOSE]))


class InputSplitting(Parts):
    """The search of all cases over a domain. A `proof` needs a domain that gives records.

    `tie_unproved` says why the proof cannot hold a tie's exact section, if it cannot.
    """

    def __init__(
        self, problem: Problem, proof: Transcript | None, domain: MakeDomain, tie_unproved: str = ""
    ) -> None:
        super().__init__(problem, proof, ())
        self.domain, self.waiting = domain, range(len(problem.cases))
        self.tie_unproved = tie_unproved
        self.screens = len(self.waiting) >= _MANY_CASES
        self.threaded = not self.screens
        if not self.screens:
            self.open.extend(_OneCase(self, number) for number in self.waiting)
            self.waiting = range(0)

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        while True:
            if self.waiting and len(self.open) < _MANY_CASES:
                self._admit(budget)
            verdict = super().advance(budget, turn)
            if not self.waiting or isinstance(verdict, Sat):
                return verdict
            if turn.spent:
                return None

    def _admit(self, budget: Budget) -> None:
        """Open the next cases, except those that an enclosure of their whole box refutes."""
        problem, numbers = self.problem, self.waiting[:_SCREENED_AT_ONCE]
        refuted = {}
        if self.screens:
            boxes = {i: box for i in numbers if (box := box_of(problem.cases[i], problem.states))}
            sides = np.array([*map(float_box, boxes.values())]).reshape(-1, problem.states, 2)
            records: Steps | None = [] if self.proof else None
            steps = enclosed(_domain(self), sides, budget, records)[problem.horizon.first :]
            if self.proof:
                # The checker rounds the targets' numbers.
                steps = [s * (1 + np.sign(s) * [-_ROUNDING, _ROUNDING]) for s in steps]
            for k, (i, *states) in enumerate(zip(boxes, *steps, strict=True)):
                targets = problem.cases[i].targets
                if all(np.isfinite(s).all() and misses(exact_box(s), targets) for s in states):
                    refuted[i] = records[k] if records else ()
            self.screens = 4 * len(refuted) >= len(numbers)
        for i in numbers:
            if i not in refuted:
                self.open.append(_OneCase(self, i))
            elif self.proof:
                for record in (["boxes"], *refuted[i], *_MISSED):
                    self.proof(record)
        self.waiting = self.waiting[len(numbers) :]

    def split(self) -> Search | None:
        if len(self.waiting) < 2:
            other = super().split()
            if isinstance(other, InputSplitting):
                other.waiting = range(0)
            return other
        other, half = self.sibling(), len(self.waiting) // 2
        other.open = type(self.open)()
        # Its sections come before any that this one goes on to write.
        other.waiting, self.waiting = self.waiting[:half], self.waiting[half:]
        return other

    def standing(self) -> TimedOut | Unsat:
        return standing_of(super().standing(), [TimedOut()] * bool(self.waiting))


def _domain(search: "InputSplitting | _OneCase") -> Domain:
    return search.setup.get(search.domain, lambda: search.domain(search.problem))


class _OneCase(Search):
    """Some open boxes of one case. Its `frontier` is None until it has begun."""

    portable = compiled = True

    def __init__(self, parent: InputSplitting, number: int) -> None:
        self.setup, self.proof = parent.setup, parent.proof and parent.proof.fork()
        self.domain, self.number = parent.domain, number
        self.tie_unproved = parent.tie_unproved
        self.box: Box | None = None
        self.frontier: Frontier | None = None
        self.settled: Verdict = Unsat()
        self._explorers: Explorers | None = None
        self._exact: Search | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A copy starts again on the tie that is under way, none of whose proof is included yet.
        return vars(self) | {"_explorers": None, "_exact": None}

    @property
    def case(self) -> Case:
        return self.problem.cases[self.number]

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        if self.frontier is None:
            self.box = box_of(self.case, self.problem.states)
            if self.box is None or (
                not self.case.targets and self.problem.network.piecewise_linear
            ):
                return self._exactly(None, UNBOUNDED_STARTS, budget, turn)
            sides = float_box(self.box)
            self.frontier = Frontier(sides)
            if self.proof:
                self.proof(["boxes"])
            self.frontier.add(OpenBox(sides, proof=self.proof and self.proof.fork()))
        frontier = self.frontier
        explorers = self._explorers = self._explorers or Explorers(
            _domain(self), self.case, budget.jobs
        )
        while frontier.queue or frontier.tied:
            budget.check()
            if not frontier.tied:
                explorers.advance(frontier, budget, turn, self.proof)
            elif verdict := self._exactly(frontier.tied[-1], frontier.reason, budget, turn):
                frontier.tied.pop()
                self.settled = both(self.settled, verdict)
                if frontier.ties > _MOST_TIES and not Shape(self.problem).piecewise_linear:
                    break
            if (point := frontier.take_find()) is not None:
                starts = starts_near(explorers.first, point, self.box or ())
                self.settled = next(self._replayed(starts, budget), self.settled)
            if isinstance(self.settled, Sat):
                break
            if turn.spent and (frontier.queue or frontier.tied):
                return None
        return self.settled

    def _replayed(self, starts: Iterator[Point], budget: Budget) -> Iterator[Sat]:
        problem = narrowed(self.problem, self.case)
        steps = range(problem.horizon.first, (problem.horizon.last or 0) + 1)
        for start in starts:
            # An exact replay ends at the first step that meets a target.
            for step in steps[-1:] if problem.network.piecewise_linear else steps:
                if verdict := replay(problem, start, step, budget=budget if step > 1 else None):
                    yield verdict

    def _exactly(
        self, box: OpenBox | None, reason: str, budget: Budget, turn: Budget
    ) -> Verdict | None:
        """Give a turn to exact enumeration of a box, or of the whole case."""
        if not Shape(self.problem).piecewise_linear:
            if contradictory(self.case.init):
                section = Transcript()
                section(["boxes", "empty"])
                self._include(box, section)
                return Unsat()
            early = self.frontier and self.frontier.ties <= _TRIED_TIES
            starts = simple_starts(box.sides, self.box) if box and self.box and early else iter(())
            return next(self._replayed(starts, budget), Unknown(reason or BEYOND_FLOATS))
        from narrownet.verifier.enumeration import engine

        if self._exact is None:
            part = narrowed(self.problem, self.case, box.sides if box else None)
            self._exact = engine.search(part, self.proof and Transcript())
        verdict = self._exact.advance(budget, turn)
        if self.proof and verdict == Unsat():
            # Nothing is included until all of it is written, as time may run out.
            section = Transcript()
            if self.tie_unproved:
                verdict = Unsat(self.tie_unproved)
            else:
                verdict = prove_within(self._exact, section, budget)
            self._include(box, section)
        if verdict:
            self._exact = None
        # Steps that are safe for a part need not be so for the whole.
        return type(verdict)(verdict.reason) if isinstance(verdict, Unknown | TimedOut) else verdict

    def _include(self, box: OpenBox | None, section: Transcript) -> None:
        """Let a section stand for a box, or for the whole case."""
        if self.proof:
            place = (box and box.proof) or self.proof.fork()
            if box:
                place(["exact"])
            place.include(section.name)
            self.proof.adopt(place)
            self.proof.adopt(section)

    def split(self) -> Search | None:
        if self.frontier is None or len(self.frontier.queue) < 2:
            return None
        other = self.sibling()
        other.frontier, other.settled = self.frontier.halve(), Unsat()
        return other

    def standing(self) -> TimedOut | Unsat:
        return standing_of(self.settled, [TimedOut()])
