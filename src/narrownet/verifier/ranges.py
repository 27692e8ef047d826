"""The range of each output: gives the methods turns, and combines what they find."""

import time
from contextlib import suppress
from dataclasses import replace

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Rational, hull, intersection, within
from narrownet.model.problem import Problem
from narrownet.model.verdict import Ranges
from narrownet.verifier import portfolio
from narrownet.verifier.methods import Method, suited
from narrownet.verifier.search import RangeSteps

# With no gap asked for, close to this share of the widest range, for this long at most.
DEFAULT_RELATIVE_GAP, DEFAULT_SECONDS = Rational(1, 100), 10.0
DEFAULT_FIXED_POINT_GAP = Rational(1, 1000)
# A coordinate that misses that share of its own range by this factor gets more time: this multiple
# of what was spent, up to a limit.
_LOOSE, _NARROW_SHARE, _NARROW_SECONDS = 4, 2, 1.0
_LAST_WORD_SECONDS = 0.1
_ANY_GAP = Rational(10) ** 100


def bound(problem: Problem, gap: Rational | None, budget: Budget) -> Ranges:
    """Return ranges whose inner and outer ends are at most `gap` apart, or say why they are not."""
    problem = portfolio.simplified(problem, budget)
    if gap is not None:
        return _closed(problem, gap, budget, Ranges(None, None))
    started = time.monotonic()
    rough = _closed(problem, _ANY_GAP, budget, Ranges(None, None))
    if rough.reason or not rough.inner:
        return rough
    widest = max(high - low for low, high in rough.inner) or Rational(1, 10**6)
    budget = budget.slice(DEFAULT_SECONDS)
    found = _closed(problem, widest * DEFAULT_RELATIVE_GAP, budget, rough)
    if found.reason or not found.inner or not found.outer or problem.horizon.last in (0, 1):
        return found
    # A loop's coordinates often differ in scale, so the narrow ones get a little more time.
    gaps = [(high - low) * DEFAULT_RELATIVE_GAP for low, high in found.inner]
    sides = zip(found.inner, found.outer, gaps, strict=True)
    loose = [
        gap for inner, outer, gap in sides if gap and not within((inner,), (outer,), _LOOSE * gap)
    ]
    if loose:
        seconds = min(_NARROW_SHARE * (time.monotonic() - started), _NARROW_SECONDS)
        found = _closed(problem, min(loose), budget.slice(seconds), found)
    return replace(found, reason="")


def fixed_points(problem: Problem, gap: Rational | None, budget: Budget) -> Ranges:
    """Return ranges of the starts that the network leaves where they are."""
    from narrownet.verifier.loops import engine

    if gap is None:
        gap, budget = DEFAULT_FIXED_POINT_GAP, budget.slice(DEFAULT_SECONDS)
    return engine.fixed_points(problem, gap, budget)


def _closed(problem: Problem, gap: Rational, budget: Budget, known: Ranges) -> Ranges:
    """Give the methods turns, until what they know together is close enough."""
    roles = (
        {}
        if within(known.inner, known.outer, gap)
        else dict(suited(problem, lambda method: method.bounds))
    )
    begun: dict[Method, RangeSteps] = {}

    def advance(method: Method, turn: Budget) -> None:
        nonlocal known
        try:
            while not within(known.inner, known.outer, gap):
                if found := next(begun[method]):
                    known = _combined(known, found)
                if turn.spent:
                    return
        except StopIteration as end:
            known = _combined(known, end.value or Ranges(None, None))
            del roles[method], begun[method]

    with suppress(OutOfTime):
        for method, turn in portfolio.turns(roles, budget):
            if method not in begun:
                begun[method] = method.load().ranges(problem, gap, budget)
            advance(method, turn)
            if within(known.inner, known.outer, gap):
                break
    # A method that was paused when time ran out has yet to say what it knows.
    for method in list(begun):
        with suppress(OutOfTime):
            advance(method, Budget.of(_LAST_WORD_SECONDS))
    if within(known.inner, known.outer, gap):
        return replace(known, reason="")
    return replace(known, reason=known.reason or "the gap was not closed in time")


def _combined(known: Ranges, found: Ranges) -> Ranges:
    longer = max(found.tube, known.tube, key=len)
    both = [intersection(a, b) for a, b in zip(known.tube, found.tube, strict=False)]
    return Ranges(
        hull(known.inner, found.inner) if found.inner else known.inner,
        intersection(known.outer, found.outer) if found.outer else known.outer,
        (*both, *longer[len(both) :]),
        found.reason or known.reason,
    )
