"""Finds ranges by asking whether thresholds can be passed (the paper's Corollary 14)."""

from collections.abc import Generator
from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, Box, Rational, binary_unit, hull, point_box
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint, Polytope
from narrownet.model.verdict import Ranges, Sat, Unsat, Verdict
from narrownet.verifier.enumeration.engine import search
from narrownet.verifier.search import RangeSteps

_MAX_DOUBLINGS = 64
_TURN_SECONDS = 0.1


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Close in on each end of each coordinate in turn."""
    if not gap:
        return Ranges(None, None)

    def ask(target: Polytope) -> Generator[None, None, Verdict]:
        cases = tuple(Case(case.init, (target,)) for case in problem.cases)
        query = search(replace(problem, cases=cases), None)
        while not (verdict := query.advance(budget, budget.slice(_TURN_SECONDS))):
            budget.check()
            yield
        return verdict

    first = yield from ask(())
    if not isinstance(first, Sat):
        return Ranges(None, None, reason="" if isinstance(first, Unsat) else first.reason)
    inner: Box = point_box(first.reached)
    ends = []
    for i, sign in ((i, sign) for i in range(len(inner)) for sign in (-1, 1)):
        ceiling: Rational | None = None
        stride = min(gap, ONE)
        while ceiling is None or ceiling - sign * inner[i][sign > 0] > gap:
            yield Ranges(inner, None)
            best = sign * inner[i][sign > 0]
            room = stride if ceiling is None else (ceiling - best) / 2
            unit = binary_unit(room) / 8
            threshold = (best + room) // unit * unit
            verdict = yield from ask(
                (Constraint(threshold - Affine.variable(i) * sign, strict=True),)
            )
            if isinstance(verdict, Sat):
                inner, stride = hull(inner, point_box(verdict.reached)), stride * 4
            elif verdict.status == "unsat":
                ceiling = threshold
            else:
                return Ranges(inner, None, reason=verdict.reason)
            if stride > 4**_MAX_DOUBLINGS:
                return Ranges(inner, None, reason=f"coordinate {i} seems to grow without bound")
        ends.append(sign * ceiling)
    return Ranges(inner, tuple(zip(ends[::2], ends[1::2], strict=True)))
