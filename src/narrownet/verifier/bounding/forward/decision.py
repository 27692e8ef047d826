"""Shares the work on one case among the search for a witness and the ways of proving none."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import TypeAlias

import numpy as np

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.problem import Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat
from narrownet.verifier.bounding.forward import hunt, invariants, paving, signs, single
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.safety import Safety, Suspects
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import Targets
from narrownet.verifier.bounding.forward.turns import in_turns
from narrownet.verifier.search import Steps

# Longer horizons are approached by doubling, with a search for an invariant beside.
SHORT_HORIZON = 1024
# Shorter ones than this do not pay for an invariant.
_SHELTERED_HORIZON = 24
_DESCENTS = 8
# When nothing more can be proved, a witness gets so many more rounds of sampling.
_LAST_CHANCES = 6
_SAMPLING_SHARE = 1 / 4

Turns: TypeAlias = Iterator[Sat | None]


def settle(problem: Problem, budget: Budget) -> Steps:
    """Decide a problem, or say how far the search got."""
    loop = Loop(problem)
    decisions = [
        Decision(loop, starts, case.targets)
        for case in problem.cases
        if case.targets and (starts := Starts.of(case.init, problem.states, budget))
    ]

    def standing() -> TimedOut | Unsat:
        unsettled = [(d.safe_steps, d.obstacle) for d in decisions if d.safe_steps is not None]
        if not unsettled:
            return Unsat()
        steps, reason = min(unsettled)
        return TimedOut(reason, steps)

    try:
        for found in in_turns((decision.run(budget), 1) for decision in decisions):
            if found:
                return found
            budget.check()
            yield standing()
    except OutOfTime:
        return standing()
    end = standing()
    return end if isinstance(end, Unsat) else Unknown(end.reason, end.safe_steps)


class Decision:
    """The search on one set of starts."""

    def __init__(self, loop: Loop, starts: Starts, targets: Sequence[Polytope]) -> None:
        horizon = loop.problem.horizon
        self.loop, self.starts, self.horizon = loop, starts, horizon
        self.targets = Targets(targets, loop.outputs if horizon.last else loop.states)
        self.safety = Safety(loop, starts, self.targets, horizon)
        self._last = math.inf if horizon.last is None else horizon.last
        self._short = self._last <= SHORT_HORIZON
        self._single = single.applies(loop.problem, starts)
        # No step below these meets a target, except that a paving says nothing of step 0.
        self._branched = self._followed = 0
        self._paved: float = 0
        self._provers = 0
        self._splitting = False

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        safe = self.safety.safe_steps
        if safe is None:
            return None
        safe = max(safe, self._branched, self._followed)
        most = max(safe, self._paved) if safe else 0
        return None if most >= self._last + 1 else int(most)

    @property
    def obstacle(self) -> str:
        """What stands in the way of an answer, if that is known."""
        safety, step = self.safety, self.safe_steps
        if safety.grazed:
            return (
                f"at step {step} orbits come within rounding error of the unsafe set; "
                "leave a margin around it"
            )
        if len(safety.open) or len(safety.stuck):
            remedy = "narrower ranges for the start" + " and the inputs" * bool(self.loop.inputs)
            return (
                f"the bounds spread into the unsafe set at step {step}, where no orbit was found; "
                f"try {'fewer steps, ' * (self._last > 1)}a wider margin, or {remedy}"
            )
        if not self._short and safety.followed:
            return "no set was found that orbits keep coming back to; try a shorter horizon"
        return ""

    def run(self, budget: Budget) -> Turns:
        """Work in turns, yielding a witness or None after each, until no more can be done."""
        provers = [(self._split(budget), 1.0)]
        if self._short:
            provers.append((self._branch(budget), 1))
        if self._single:
            provers.append((self._follow(int(min(self._last, SHORT_HORIZON)), budget), 1))
        if self._last >= _SHELTERED_HORIZON:
            provers.append((self._shelter(budget), 1 / 2 if self._short else 1))
        if self._last >= paving.MIN_STEPS:
            provers.append((self._pave(budget), 1 / 3))
        self._provers = len(provers)
        searches = [(self._counted(prover), weight) for prover, weight in provers]
        searches.insert(1, (self._sample(budget), _SAMPLING_SHARE))
        self.safety.extend(SHORT_HORIZON if self._short else invariants.FIRST_REACH)
        for found in in_turns(searches):
            if found and found.step and self._single and found.step > (self.safe_steps or 0):
                # From a single start, the step must be the least one.
                found = next(filter(None, self._follow(found.step - 1, budget)), found)
            yield found
            if self.safe_steps is None:
                return

    def _counted(self, prover: Turns) -> Turns:
        yield from prover
        self._provers -= 1
        yield None

    def _orbits(self, last: int) -> Orbits:
        return Orbits(self.loop, self.starts, min(self.horizon.first, last), last)

    def _follow(self, last: int, budget: Budget) -> Turns:
        problem, targets = self.loop.problem, self.targets.polytopes
        for safe, found in single.follow(problem, self.starts, targets, last, budget):
            self._followed = max(self._followed, safe)
            yield found

    def _split(self, budget: Budget) -> Turns:
        safety = self.safety
        self._splitting = True
        while safety.busy:
            found = [self._examine(suspects, budget) for suspects in safety.advance(budget)]
            yield next(filter(None, found), None)
            budget.monitor.update(
                f"safe before step {safety.safe_steps}, {len(safety.open):,} cells open"
            )
            if not safety.busy and not len(safety.stuck):
                safety.extend(2 * safety.reach)
        self._splitting = False

    def _examine(self, suspects: Suspects, budget: Budget) -> Sat | None:
        orbits = self._orbits(int(suspects.steps.max()))
        return hunt.descended(orbits, self.targets, orbits.candidates(*suspects), 1, budget)

    def _sample(self, budget: Budget) -> Turns:
        random, chances, first, last = (
            np.random.default_rng(0),
            0,
            self.horizon.first,
            self.horizon.last,
        )
        for turn in count():
            chances += not self._provers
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
        def patient() -> bool:
            return self._splitting

        for found in invariants.search(self.loop, self.starts, self.targets, patient, budget):
            if found:
                self.safety.shelter(found[0], 2 * found[1])
                if not self._splitting:
                    yield from self._split(budget)
            yield None

    def _pave(self, budget: Budget) -> Turns:
        read = self.loop.feeding(self.loop.influential(self.targets.stage))
        first = min(self.horizon.first, SHORT_HORIZON)
        for grid, images in paving.sweeps(self.loop, self.starts, read, self._last, first, budget):
            for image in images:
                if image is None:
                    self._paved = max(self._paved, math.inf if grid.closed else grid.step + 1)
                elif grid.step >= first and self.targets.contact(image, None).possible.any():
                    break
                yield None
            if self.safety.grazed:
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

    def _refute(self, search: signs.Signs, step: int, budget: Budget) -> Turns:
        orbits = self._orbits(step)
        while search.busy(0):
            point = search.advance(0, budget)
            yield (
                None
                if point is None
                else hunt.descended(orbits, self.targets, orbits.completed(point), 1, budget)
            )
