"""Ranges over a horizon too long to follow: guess a box from early orbits, and prove it."""

from dataclasses import replace

from narrownet.model.budget import TIME_RAN_OUT, Budget
from narrownet.model.numbers import Box, Rational, within
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import box_constraints
from narrownet.model.verdict import Ranges
from narrownet.verifier.loops.ranges import Hull
from narrownet.verifier.loops.search import LoopSearch
from narrownet.verifier.search import RangeSteps, finish

# A tube is worked out for at most this many steps.
MAX_TUBE = 2**14
_FIRST_REACH, _FIRST_SECONDS, _GROWTH = 64, 4.0, 4


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Yield the range over the horizon, with a tube for its first steps."""
    first, best = problem.horizon.first, Ranges(None, None)
    reach, seconds = _FIRST_REACH, _FIRST_SECONDS
    while reach <= MAX_TUBE and not budget.spent:
        # What holds from an earlier step on holds from `first` on, but no orbit is known there.
        early = Horizon(first, first + reach) if first <= MAX_TUBE else Horizon(reach, 2 * reach)
        if problem.horizon.last is not None:
            early = replace(early, last=min(early.last or 0, problem.horizon.last))
        hull = Hull(replace(problem, horizon=early), early.last or 0, gap / 2, budget)
        seen = yield from hull.refined(budget.slice(seconds))
        if not hull.searches:
            return seen
        if seen.inner:
            best = replace(best, inner=seen.inner if early.first == first else None, tube=seen.tube)
            # A gap that says "any will do" may be too large for floats.
            room = min(gap, 1 + max(high - low for low, high in seen.inner))
            loose = [(low - (high - low) / 4, high + (high - low) / 4) for low, high in seen.inner]
            for guess in [seen.inner] if best.outer else [tuple(loose), seen.inner]:
                box = tuple((low - room, high + room) for low, high in guess)
                if not _keeps(problem, box, early.first, budget.slice(_GROWTH * seconds)):
                    break
                best = replace(best, outer=box)
                if within(seen.inner, box, gap):
                    break
            if within(seen.inner, best.outer, gap):
                return best if best.inner else replace(best, reason="no orbit was followed so far")
        yield best
        reach, seconds = _GROWTH * reach, _GROWTH * seconds
    cause = TIME_RAN_OUT if budget.spent else "the search ended"
    return replace(best, reason=f"{cause} before a tight invariant was found; try a finite horizon")


def _keeps(problem: Problem, box: Box, first: int, budget: Budget) -> bool:
    outside = tuple((side.negated(),) for side in box_constraints(box))
    cases = tuple(Case(case.init, outside) for case in problem.cases)
    question = replace(problem, cases=cases, horizon=Horizon(first, None))
    return finish(LoopSearch, question, budget).status == "unsat"
