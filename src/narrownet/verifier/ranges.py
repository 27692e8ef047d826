"""The range of each output: the engines' own bounds combined, and bisection by queries."""

from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.numbers import ONE, Box, Rational, binary_unit, hull
from narrownet.model.problem import Case, Problem
from narrownet.model.query import Constraint, Polytope
from narrownet.model.verdict import Ranges, Verdict
from narrownet.verifier import choice

# With no gap asked for, close to this share of the widest range, for this long at most.
DEFAULT_RELATIVE_GAP, DEFAULT_SECONDS = Rational(1, 100), 10.0
DEFAULT_FIXED_POINT_GAP = Rational(1, 1000)
_ANY_GAP = Rational(10) ** 100
_MAX_DOUBLINGS = 64


def bound(problem: Problem, gap: Rational | None, budget: Budget) -> Ranges:
    """Return ranges whose inner and outer ends are at most `gap` apart, or say why they are not."""
    problem = choice.simplified(problem, budget)
    if gap is not None:
        return _closed(problem, gap, budget, Ranges(None, None))
    rough = _closed(problem, _ANY_GAP, budget, Ranges(None, None))
    if rough.reason or not rough.inner:
        return rough
    widest = max(high - low for low, high in rough.inner) or Rational(1, 10**6)
    return _closed(problem, widest * DEFAULT_RELATIVE_GAP, budget.slice(DEFAULT_SECONDS), rough)


def fixed_points(problem: Problem, gap: Rational | None, budget: Budget) -> Ranges:
    """Return ranges of the starts that the network leaves where they are."""
    from narrownet.verifier.bounding.forward import engine

    if gap is None:
        gap, budget = DEFAULT_FIXED_POINT_GAP, budget.slice(DEFAULT_SECONDS)
    return engine.fixed_points(problem, gap, budget)


def _closed(problem: Problem, gap: Rational, budget: Budget, known: Ranges) -> Ranges:
    names = [] if _within(known, gap) else choice.candidates(problem)
    # Queries profit from traps and invariants, which a listing of all pieces cannot use.
    if choice.EXACT in names and gap and (names[0] == choice.EXACT or problem.horizon.last is None):
        names.append(choice.BISECTION)
    for name, share in choice.turns(names, problem, budget):
        if name == choice.BISECTION:
            found = _bisected(problem, gap, share)
        else:
            found = choice.engine(name).bound(problem, gap, share)
        known = _combined(known, found)
        if _within(known, gap):
            break
        if not share.spent:
            names.remove(name)
    if _within(known, gap):
        return replace(known, reason="")
    return replace(known, reason=known.reason or "the gap was not closed in time")


def _within(ranges: Ranges, gap: Rational) -> bool:
    if ranges.inner is None or ranges.outer is None:
        return False
    pairs = zip(ranges.inner, ranges.outer, strict=True)
    return all(a - low <= gap and high - b <= gap for (a, b), (low, high) in pairs)


def _combined(known: Ranges, found: Ranges) -> Ranges:
    longer = max(found.tube, known.tube, key=len)
    both = [_meet(a, b) for a, b in zip(known.tube, found.tube, strict=False)]
    return Ranges(
        hull(known.inner, found.inner) if found.inner else known.inner,
        _meet(known.outer, found.outer) if found.outer else known.outer,
        (*both, *longer[len(both) :]),
        found.reason or known.reason,
    )


def _meet(first: Box | None, second: Box) -> Box:
    pairs = zip(first or second, second, strict=True)
    return tuple((max(a, c), min(b, d)) for (a, b), (c, d) in pairs)


def _bisected(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Find each end by asking whether thresholds can be passed (Corollary 14)."""

    def ask(target: Polytope) -> Verdict:
        cases = tuple(Case(case.init, (target,)) for case in problem.cases)
        return choice.engine(choice.EXACT).decide(replace(problem, cases=cases), budget)

    first = ask(())
    if first.reached is None:
        return Ranges(None, None, reason=first.reason)
    inner: Box = tuple((y, y) for y in first.reached)
    ends = []
    for i, sign in ((i, sign) for i in range(len(inner)) for sign in (-1, 1)):
        ceiling: Rational | None = None
        stride = min(gap, ONE)
        while ceiling is None or ceiling - sign * inner[i][sign > 0] > gap:
            best = sign * inner[i][sign > 0]
            room = stride if ceiling is None else (ceiling - best) / 2
            unit = binary_unit(room) / 8
            threshold = (best + room) // unit * unit
            verdict = ask((Constraint(threshold - Affine.variable(i) * sign, strict=True),))
            if verdict.reached:
                inner, stride = hull(inner, tuple((y, y) for y in verdict.reached)), stride * 4
            elif verdict.status == "unsat":
                ceiling = threshold
            else:
                return Ranges(inner, None, reason=verdict.reason)
            if stride > 4**_MAX_DOUBLINGS:
                return Ranges(inner, None, reason=f"coordinate {i} seems to grow without bound")
        ends.append(sign * ceiling)
    return Ranges(inner, tuple(zip(ends[::2], ends[1::2], strict=True)))
