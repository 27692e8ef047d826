"""Proves safety by restarts: a *leg* of the time begins from a polytope around all states there.

Splitting the starts does not shrink what disturbances add later, so over a long horizon every cell
grows too wide for a curved system. A polytope part of the way can be split afresh.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from narrownet.domains.floats import exact_box
from narrownet.domains.taylor.integrator import Floats, Grid, Integrator, Status
from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.flow_problem import FlowProblem, Restart, linear_map
from narrownet.model.matrices import exact_inverse
from narrownet.model.numbers import Rational
from narrownet.model.problem import Horizon
from narrownet.model.query import Constraint
from narrownet.model.verdict import Sat, Unknown, Unsat, Verdict
from narrownet.verifier.flow import records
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
_ROUNDS, _CELLS_PER_ROUND, _ROUNDS_AT_ONCE = (64, 256, 1024), 16, 4
_ROOM = 0.01


@stepwise
def search(problem: Any, budget: Budget, proof: Transcript | None) -> Steps:
    """Try ever more and finer legs. Where a single run is in doubt, try only the coarse ones."""
    with Crew(budget.jobs, None) as crew, suppress(UnsupportedError):
        whole = yield from _decided(FlowSearch(problem, None, _FIRST_CELLS), crew, budget, None)
        if not isinstance(whole, Unknown):
            return whole if isinstance(whole, Sat) or not proof else Unknown()
        last, safe = problem.horizon.last, max(whole.safe_steps // TICKS, 1)
        counts = [min(max(round(last / (safe * span)), 2), last) for span in _SPANS]
        for rounds, legs in product(_ROUNDS[: 1 if whole.reason else None], dict.fromkeys(counts)):
            ends = [last * (k + 1) // legs for k in range(legs)]
            legs_proof = proof and Transcript()
            found = yield from safe_in_legs(problem, ends, rounds, crew, budget, legs_proof)
            if found and proof and legs_proof:
                proof.adopt(legs_proof)
                proof.include(legs_proof.name)
            if found:
                return Unsat()
    return Unknown()


def safe_in_legs(
    problem: FlowProblem,
    ends: list[int],
    rounds: int,
    crew: Crew,
    budget: Budget,
    proof: Transcript | None = None,
) -> Work[bool]:
    """Return whether the legs that end at these periods are found to be safe."""
    first, leg = problem.horizon.first, problem
    for end in ends:
        parts = [replace(leg, horizon=Horizon(first, end))] if end >= first else []
        if end != ends[-1]:
            if not (restart := (yield from _restart(leg, end, rounds, budget, bool(proof)))):
                return False
            if proof:
                proof(records.of_restart(restart))
                parts.append(restart.escape(leg))
            leg = restart.after(leg)
        for part in parts:
            inner = FlowSearch(part, proof and proof.fork(), rounds * _CELLS_PER_ROUND)
            if (yield from _decided(inner, crew, budget, proof)) != Unsat():
                return False
    return True


def _decided(inner: Search, crew: Crew, budget: Budget, proof: Transcript | None) -> Work[Verdict]:
    inner, verdict = crew.share(inner), None
    while verdict is None:
        yield
        verdict = inner.advance(budget, budget.slice(0.1))
        if proof:
            proof.adopt(inner.proof)
    return verdict


def _restart(
    leg: FlowProblem, end: int, rounds: int, budget: Budget, proving: bool
) -> Work[Restart | None]:
    """Return a polytope that holds every state at period `end`."""
    size, until = len(leg.start), replace(leg, horizon=Horizon(end, end))
    axes = _principal_axes(until, end, budget)
    if (inverse := exact_inverse(axes.tolist())) is None:
        return None
    entry = [Affine.of(enumerate(row)) for row in inverse]
    along = [Affine.of(enumerate(map(Rational, row))) for row in axes.tolist()]
    # The sides, in terms of the new coordinates: a box of them, with its corners cut.
    sides = [*map(Affine.variable, range(size))]
    if size <= _MOST_STATES_FOR_DIAGONALS:
        sides += [(a + b * k) * Rational(3, 4) for a, b in combinations(sides, 2) for k in (1, -1)]
    watched = linear_map([side.substitute(along) for side in sides], leg.field.inputs)
    ranges = RangeSearch(recording(until, watched), Grid(end, stride=end), budget.jobs)
    for _ in range(0, rounds, _ROUNDS_AT_ONCE):
        yield
        outer = ranges.close(0, 0.05, budget, _ROUNDS_AT_ONCE).outer
    if not np.isfinite(outer).all():
        return None
    if proving:
        # A second search shows that no run escapes, and needs room. Flags and counters need none,
        # and with it would take values that they cannot have.
        room = _ROOM * np.ptp(outer, axis=1) + 1e-9 * np.abs(outer).max(axis=1)
        exact = (outer == outer.round()) | (outer == outer[:, ::-1])
        outer = np.where(exact, outer, outer + room[:, None] * [-1, 1])
    box = exact_box(outer)
    cuts = tuple(
        Constraint(form)
        for side, (low, high) in zip(sides[size:], box[size:], strict=True)
        for form in (low - side, side - high)
    )
    return Restart(end, tuple(along), tuple(entry), box[:size], cuts)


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
