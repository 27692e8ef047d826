"""The bounding engine for any loop: every activation, disturbances, and any horizon."""

from collections.abc import Iterator

import numpy as np

from narrownet.model.activation import NAMES
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Rational, float_below
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.verdict import Ranges, Verdict
from narrownet.verifier.bounding.forward.decision import Decision
from narrownet.verifier.bounding.forward.flow import Loop
from narrownet.verifier.bounding.forward.ranges import Extremes, box_of
from narrownet.verifier.bounding.forward.rounding import TINY, Floats
from narrownet.verifier.bounding.forward.starts import Starts, UnboundedError

_UNBOUNDED = "the initial set is unbounded; give every coordinate a lower and an upper bound"
_UNSUPPORTED = "the network has an activation with no known bounds"


def accepts(problem: Problem) -> bool:
    """Whether every activation is one of the named ones."""
    return all(layer.activation.name in NAMES for layer in problem.network.layers)


def decide(problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict:
    """Decide a problem, or say how far the search got. No proof is written."""
    if not accepts(problem):
        return Verdict("unknown", reason=_UNSUPPORTED)
    decisions: list[Decision] = []
    with np.errstate(all="ignore"):
        try:
            loop = Loop(problem)
            decisions = [
                Decision(loop, starts, case.targets)
                for case in problem.cases
                if case.targets and (starts := Starts.of(case.init, problem.states, budget))
            ]
            for found in _in_turn([decision.run(budget) for decision in decisions]):
                if found:
                    return found
                budget.check()
                budget.monitor.update(decisions[0].progress)
        except UnboundedError:
            return Verdict("unknown", reason=_UNBOUNDED)
        except OutOfTime:
            safe = [d.safe_steps for d in decisions if d.safe_steps is not None]
            if safe or not decisions:
                return Verdict("timed-out", safe_steps=min(safe, default=0))
    unsettled = [(d.safe_steps, d.obstacle) for d in decisions if d.safe_steps is not None]
    if unsettled:
        steps, reason = min(unsettled)
        return Verdict("unknown", safe_steps=steps, reason=reason)
    return Verdict("unsat")


def _in_turn(runs: list[Iterator[Verdict | None]]) -> Iterator[Verdict | None]:
    while runs:
        going = []
        for run in runs:
            for found in run:
                going.append(run)
                yield found
                break
        runs = going


def bound(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of each coordinate over the horizon, within `gap` if that can be done."""
    if not accepts(problem):
        return Ranges(None, None, reason=_UNSUPPORTED)
    searches: list[Extremes] = []
    with np.errstate(all="ignore"):
        try:
            loop = Loop(problem)
            searches = [
                Extremes(loop, starts, problem.horizon)
                for init in dict.fromkeys(case.init for case in problem.cases)
                if (starts := Starts.of(init, problem.states, budget))
            ]
            if not searches:
                return Ranges(None, None, reason="the initial set is empty")
            gaps = np.full(searches[0].size, max(float_below(gap) * (1 - 2.0**-40), TINY))
            busy = searches
            while busy:
                busy = [s for s in busy if s.advance(_inner(searches), gaps, budget)]
        except UnboundedError:
            return Ranges(None, None, reason=_UNBOUNDED)
        except OutOfTime:
            if not searches:
                return Ranges(None, None, reason="time ran out")
        outer = np.min([s.outer for s in searches], axis=0)
        tube = [box for box in map(box_of, np.min([s.tube for s in searches], axis=0)) if box]
        reason = "" if (_inner(searches) - outer <= gaps).all() else "time ran out"
        return Ranges(box_of(_inner(searches)), box_of(outer), tuple(tube), reason)


def _inner(searches: list[Extremes]) -> Floats:
    return np.asarray(np.min([search.inner for search in searches], axis=0))
