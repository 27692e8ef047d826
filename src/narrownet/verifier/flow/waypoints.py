"""Proves safety in legs, each from a polytope that holds all that the last one can reach.

Splitting the starts does not shrink what disturbances add later, so over a long horizon every cell
grows too wide for a curved system. A polytope part of the way can be split afresh.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from narrownet.domains.taylor.integrator import Floats, Grid, Integrator, Status
from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Builder, Graph
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon, Region
from narrownet.model.query import Constraint
from narrownet.model.verdict import Sat, Unknown, Unsat, Verdict
from narrownet.verifier.flow.cells import Work, within_budget
from narrownet.verifier.flow.ranges import RangeSearch
from narrownet.verifier.flow.search import TICKS, FlowSearch
from narrownet.verifier.flow.trajectory import recording
from narrownet.verifier.search import Search, Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.workers import Crew

_MOST_STATES_FOR_DIAGONALS, _RUNS_PER_STATE = 6, 8
# Shares of the time for which splitting the starts alone keeps all safe, with so many cells.
_SPANS, _FIRST_CELLS = (3 / 4, 1 / 2, 1 / 4), 200
# The halvings to spend on each polytope, in each plan. A leg gets a number of cells for each.
_ROUNDS, _CELLS_PER_ROUND, _ROUNDS_AT_ONCE = (24, 96, 384), 100, 4


@stepwise
def search(problem: Any, budget: Budget, proof: Transcript | None) -> Steps:
    """Try ever more and finer legs. Where a single run is in doubt, try only the coarse ones."""
    with Crew(budget.jobs, None) as crew, suppress(UnsupportedError):
        whole = yield from _decided(FlowSearch(problem, None, _FIRST_CELLS), crew, budget, None)
        if not isinstance(whole, Unknown):
            return whole if isinstance(whole, Sat) else Unknown()
        last, safe = problem.horizon.last, max(whole.safe_steps // TICKS, 1)
        counts = [min(max(round(last / (safe * span)), 2), last) for span in _SPANS]
        for rounds, legs in product(_ROUNDS[: 1 if whole.reason else None], dict.fromkeys(counts)):
            ends = [last * (k + 1) // legs for k in range(legs)]
            if (yield from safe_in_legs(problem, ends, rounds, crew, budget)):
                return Unsat()
    return Unknown()


def safe_in_legs(
    problem: FlowProblem, ends: list[int], rounds: int, crew: Crew, budget: Budget
) -> Work[bool]:
    """Return whether the legs that end at these periods are found to be safe."""
    first, leg = problem.horizon.first, problem
    for end in ends:
        if end >= first:
            part = replace(leg, horizon=Horizon(first, end))
            inner = FlowSearch(part, None, rounds * _CELLS_PER_ROUND)
            if (yield from _decided(inner, crew, budget, None)) != Unsat():
                return False
        if end != ends[-1]:
            if not (following := (yield from _restarted(leg, end, rounds, budget))):
                return False
            leg = following
    return True


def _decided(inner: Search, crew: Crew, budget: Budget, proof: Transcript | None) -> Work[Verdict]:
    inner, verdict = crew.share(inner), None
    while verdict is None:
        yield
        verdict = inner.advance(budget, budget.slice(0.1))
        if proof:
            proof.adopt(inner.proof)
    return verdict


def _restarted(leg: FlowProblem, end: int, rounds: int, budget: Budget) -> Work[FlowProblem | None]:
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
    ranges = RangeSearch(recording(until, watched), Grid(end, stride=end), budget.jobs)
    for _ in range(0, rounds, _ROUNDS_AT_ONCE):
        yield
        outer = ranges.close(0, 0.05, budget, _ROUNDS_AT_ONCE).outer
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
