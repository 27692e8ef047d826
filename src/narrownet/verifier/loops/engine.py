"""Decides a loop of any operators, or bounds its states or its fixed points, with affine forms."""

from collections.abc import Generator
from typing import TypeVar

import numpy as np

from narrownet.domains.affine.program import supports
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem
from narrownet.model.verdict import Ranges, Unknown
from narrownet.verifier.loops.search import UNBOUNDED, LoopSearch
from narrownet.verifier.loops.starts import UnboundedError
from narrownet.verifier.search import RangeSteps, Search, Steps, stepwise
from narrownet.verifier.transcript import Transcript

_T = TypeVar("_T")
_R = TypeVar("_R")
_UNSUPPORTED = "the network has an activation with no known bounds"


def search(problem: Problem, proof: Transcript | None) -> Search:
    """Begin to decide a problem."""
    return LoopSearch(problem, proof) if supports(problem.graph) else _refusal(problem, None)


@stepwise
def _refusal(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    yield None
    return Unknown(_UNSUPPORTED)


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, within `gap` if that can be done."""
    from narrownet.verifier.loops import invariant_ranges
    from narrownet.verifier.loops.ranges import Hull

    def steps() -> RangeSteps:
        last = problem.horizon.last
        if last is None or last > invariant_ranges.MAX_TUBE:
            return (yield from invariant_ranges.ranges(problem, gap, budget))
        return (yield from Hull(problem, last, gap, budget).refined(budget))

    if not supports(problem.graph):
        return Ranges(None, None, reason=_UNSUPPORTED)
    try:
        return (yield from _quietly(steps()))
    except UnboundedError:
        return Ranges(None, None, reason=UNBOUNDED)


def _quietly(steps: Generator[_T, None, _R]) -> Generator[_T, None, _R]:
    """Silence warnings of overflow while the generator runs, and only then."""
    while True:
        try:
            with np.errstate(all="ignore"):
                item = next(steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        yield item


def fixed_points(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return the range of the points of the initial sets that the network maps to themselves."""
    from narrownet.verifier.loops.fixed_points import enclosure

    if problem.disturbances:
        raise InputError(
            "fixed points need inputs that stay put; move them from [inputs] to [state]"
        )
    problem.network.require_block()
    if not supports(problem.graph):
        return Ranges(None, None, reason=_UNSUPPORTED)
    try:
        with np.errstate(all="ignore"):
            return enclosure(problem, gap, budget)
    except UnboundedError:
        return Ranges(None, None, reason=UNBOUNDED)
    except OutOfTime:
        return Ranges(None, None, reason=TIME_RAN_OUT)
