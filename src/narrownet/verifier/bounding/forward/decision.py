"""Shares the work on one case among the search for a witness and the ways of proving none."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.problem import Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import Verdict
from narrownet.verifier.bounding.forward import hunt, invariants, signs
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.safety import Safety, Suspects
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import Targets
from narrownet.verifier.bounding.forward.turns import in_turns

# Longer horizons are approached by doubling, with a search for an invariant beside.
SHORT_HORIZON = 1024
_DESCENTS = 8
# When nothing more can be proved, a witness gets so many more rounds of sampling.
_LAST_CHANCES = 6
_SAMPLING_SHARE = 1 / 4

Turns: TypeAlias = Iterator[Verdict | None]


def settle(problem: Problem, budget: Budget) -> Verdict:
    """Decide a problem, or say how far the search got."""
    decisions: list[Decision] = []
    try:
        loop = Loop(problem)
        decisions = [
            Decision(loop, starts, case.targets)
            for case in problem.cases
            if case.targets and (starts := Starts.of(case.init, problem.states, budget))
        ]
        for found in in_turns((decision.run(budget), 1) for decision in decisions):
            if found:
                return found
            budget.check()
    except OutOfTime:
        safe = [d.safe_steps for d in decisions if d.safe_steps is not None]
        if safe or not decisions:
            return Verdict("timed-out", safe_steps=min(safe, default=0))
    unsettled = [(d.safe_steps, d.obstacle) for d in decisions if d.safe_steps is not None]
    if unsettled:
        steps, reason = min(unsettled)
        return Verdict("unknown", safe_steps=steps, reason=reason)
    return Verdict("unsat")


class Decision:
    """The search on one set of starts."""

    def __init__(self, loop: Loop, starts: Starts, targets: Sequence[Polytope]) -> None:
        horizon = loop.problem.horizon
        self.loop, self.starts, self.horizon = loop, starts, horizon
        self.targets = Targets(targets, loop.outputs if horizon.last else loop.states)
        self.safety = Safety(loop, starts, self.targets, horizon)
        self._short = horizon.last is not None and horizon.last <= SHORT_HORIZON
        self._branched = 0
        self._splitting = self._branching = True

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        safe, last = self.safety.safe_steps, self.horizon.last
        if safe is None or (last is not None and self._branched > last):
            return None
        return max(safe, self._branched)

    @property
    def obstacle(self) -> str:
        """Why the search ended without an answer."""
        safety, step = self.safety, self.safe_steps
        if safety.open.crowded:
            return f"too many cells are undecided at step {step}; try a smaller initial set"
        if safety.grazed:
            return (
                f"at step {step} orbits come within rounding error of the unsafe set; "
                "leave a margin around it, or use --delta"
            )
        return (
            f"the bounds reach the unsafe set at step {step}, and splitting does not narrow them; "
            "try fewer steps or smaller disturbances"
        )

    def run(self, budget: Budget) -> Turns:
        """Work in turns, yielding a witness or None after each, until no more can be done."""
        other = self._branch(budget) if self._short else self._shelter(budget)
        searches = [(self._split(budget), 1.0), (self._sample(budget), _SAMPLING_SHARE), (other, 1)]
        for found in in_turns(searches):
            yield found
            if self.safe_steps is None:
                return

    def _orbits(self, last: int) -> Orbits:
        return Orbits(self.loop, self.starts, min(self.horizon.first, last), last)

    def _split(self, budget: Budget) -> Turns:
        safety = self.safety
        safety.extend(SHORT_HORIZON if self._short else invariants.FIRST_REACH)
        while safety.busy:
            found = [self._examine(suspects, budget) for suspects in safety.advance(budget)]
            yield next(filter(None, found), None)
            budget.monitor.update(f"safe before step {safety.safe_steps}, {len(safety.open):,} cells open")
            if not safety.busy and not len(safety.stuck):
                safety.extend(2 * safety.reach)
        self._splitting = False

    def _examine(self, suspects: Suspects, budget: Budget) -> Verdict | None:
        orbits = self._orbits(int(suspects.steps.max()))
        return hunt.descended(orbits, self.targets, orbits.candidates(*suspects), 1, budget)

    def _sample(self, budget: Budget) -> Turns:
        random, chances, first, last = np.random.default_rng(0), 0, self.horizon.first, self.horizon.last
        for turn in count():
            chances += not (self._splitting or (self._short and self._branching))
            if chances > _LAST_CHANCES:
                return
            # Every length of orbit comes round again and again, the long ones less often.
            length = SHORT_HORIZON if self._short else invariants.FIRST_REACH * ((turn + 1) & ~turn)
            reach = max(first, self.safety.reach) + (length << chances)
            reach = reach if last is None else min(reach, last)
            if reach <= hunt.MAX_STEPS:
                yield hunt.sampled(self._orbits(reach), self.targets, _DESCENTS, random, budget)
            else:
                yield None

    def _shelter(self, budget: Budget) -> Turns:
        search = invariants.search(self.loop, self.starts, self.targets, budget)
        while self._splitting:
            try:
                yield next(search)
            except StopIteration as stop:
                self.safety.haven, reach = stop.value
                self.safety.extend(2 * reach)
                return

    def _branch(self, budget: Budget) -> Turns:
        last = self.horizon.last or 0
        if signs.worthwhile(self.loop, len(self.starts.box), last):
            flow = Flow(self.loop, self.starts, *self.loop.whole(self.starts, 0))
            proved = True
            for step, _ in enumerate(flow.states(last, budget)):
                if step >= max(self.horizon.first, self.safe_steps or 0):
                    for target in np.flatnonzero(self.targets.touching(flow.state)).tolist():
                        search = signs.Signs(flow, self.targets.one(target))
                        yield from self._refute(search, step, budget)
                        proved &= search.least > 0
                if proved:
                    self._branched = step + 1
        self._branching = False
        yield None

    def _refute(self, search: signs.Signs, step: int, budget: Budget) -> Turns:
        orbits = self._orbits(step)
        while search.busy(0):
            point = search.advance(0, budget)
            yield None if point is None else hunt.descended(orbits, self.targets, orbits.completed(point), 1, budget)
