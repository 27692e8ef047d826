"""Proves safety in legs, each from a polytope that holds all that the last one can reach.

Splitting the starts does not shrink what disturbances add later, so over a long horizon every cell
grows too wide for a curved system. A polytope part of the way can be split afresh.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from narrownet.domains.taylor.integrator import Floats, Grid, Integrator, Status
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Builder, Graph
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon, Region
from narrownet.model.query import Constraint
from narrownet.verifier.flow.cells import within_budget
from narrownet.verifier.flow.ranges import RangeSearch
from narrownet.verifier.flow.trajectory import recording

_MOST_STATES, _MOST_STATES_FOR_DIAGONALS, _RUNS_PER_STATE = 16, 6, 8
# Shares of the time for which splitting the starts alone has kept all safe.
_SPANS = (3 / 4, 1 / 2, 1 / 4)
_FIRST_ROUNDS = 24


def suits(problem: FlowProblem) -> bool:
    """Whether legs may help."""
    small = len(problem.start) <= _MOST_STATES and 1 < (problem.horizon.last or 0) <= 10_000
    return small and bool(problem.disturbances) and problem.reach is None


def plans(problem: FlowProblem, safe: int) -> Iterator[tuple[list[int], int]]:
    """Yield the periods at which legs may end, with ever more rounds to spend on each polytope."""
    last, rounds = problem.horizon.last or 0, _FIRST_ROUNDS
    while True:
        counts = [min(max(round(last / (max(safe, 1) * span)), 2), last) for span in _SPANS]
        for legs in dict.fromkeys(counts):
            yield [last * (k + 1) // legs for k in range(legs)], rounds
        rounds *= 4


def safe_in_legs(
    problem: FlowProblem,
    ends: list[int],
    rounds: int,
    is_safe: Callable[[FlowProblem], bool],
    budget: Budget,
) -> bool:
    """Return whether `is_safe` holds of every leg."""
    first, leg = problem.horizon.first, problem
    for end in ends:
        if end >= first and not is_safe(replace(leg, horizon=Horizon(first, end))):
            return False
        if end != ends[-1]:
            if not (following := _restarted(leg, end, rounds, budget)):
                return False
            leg = following
    return True


def _restarted(leg: FlowProblem, end: int, rounds: int, budget: Budget) -> FlowProblem | None:
    """Return the problem from period `end` on, with a start that holds every state then."""
    from flint import fmpq, fmpq_mat

    size, until = len(leg.start), replace(leg, horizon=Horizon(end, end))
    axes = _principal_axes(until, end, budget)
    exact = fmpq_mat(size, size, [fmpq(*x.as_integer_ratio()) for x in axes.flat])
    if exact.det() == 0:
        return None
    inverse = [Rational(int(x.p), int(x.q)) for x in exact.inv().entries()]
    entry = [Affine.of(enumerate(inverse[i * size :][:size])) for i in range(size)]
    along = [Affine.of(enumerate(map(Rational, row))) for row in axes.tolist()]
    # The sides, in terms of the new coordinates: a box of them, with its corners cut.
    sides = [*map(Affine.variable, range(size))]
    if size <= _MOST_STATES_FOR_DIAGONALS:
        sides += [(a + b * k) * Rational(3, 4) for a, b in combinations(sides, 2) for k in (1, -1)]
    watched = _graph([side.substitute(along) for side in sides], leg.field.inputs)
    search = RangeSearch(recording(until, watched), Grid(end, stride=end), budget.jobs)
    outer = search.close(0, 0.05, budget, rounds).outer
    if not np.isfinite(outer).all():
        return None
    box = tuple((Rational(low), Rational(high)) for low, high in outer.tolist())
    cuts = tuple(
        Constraint(form)
        for side, (low, high) in zip(sides[size:], box[size:], strict=True)
        for form in (low - side, side - high)
    )
    region = Region(Graph(size, (), np.arange(0)), (cuts,)) if cuts else None
    return replace(leg, start=box[:size], initially=region, entry=_graph(entry, size), origin=end)


def _principal_axes(leg: FlowProblem, end: int, budget: Budget) -> Floats:
    """Return linear forms in which sample runs end about evenly spread, and uncorrelated."""
    flow, size = recording(replace(leg, initially=None)), len(leg.start)
    run, random, ends = Integrator(flow, Grid(end, stride=end)), np.random.default_rng(0), []
    for _ in range(_RUNS_PER_STATE * size):
        chosen = random.integers(2, size=(end + 1, len(leg.disturbances))).astype(float)
        run.begin_point(random.random(len(flow.free)), chosen, end)
        if within_budget(run, budget) is Status.SAFE:
            ends.append(run.record.overall[:, 0])
    axes, flowing = np.eye(size), list(leg.flowing)
    if len(ends) > size:
        points = np.array(ends)[:, flowing]
        scales = np.maximum(points.std(axis=0), 1e-6 * points.std(axis=0).max() + 1e-12)
        _, spreads, turn = np.linalg.svd((points - points.mean(axis=0)) / scales, False)
        spreads = np.maximum(spreads, spreads.max() / 20 + 1e-12)
        axes[np.ix_(flowing, flowing)] = (turn / spreads[:, None] / scales).astype(np.float32)
    return axes


def _graph(forms: list[Affine], inputs: int) -> Graph:
    builder = Builder(inputs)
    return builder.graph(builder.forms(forms, np.arange(inputs)))
