"""Safety for ever, by a sublevel set that is invariant and that all runs enter.

Samples choose the level, barrier.py proves the set invariant and safe, and searches with a finite
horizon cover the steps before the runs are in it. Ellipsoids serve where boxes cannot: under a
rotation, or a contraction so slow that no box is mapped into itself.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from narrownet.domains.affine.program import Array, Program
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Point, Rational, hull
from narrownet.model.problem import Case, Horizon, Problem, Region
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.system.circuit import Circuit
from narrownet.model.verdict import Sat, Unsat, Verdict
from narrownet.passes.chain import network_of
from narrownet.verifier import portfolio
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.barrier import holds_starts, invariant, shifted
from narrownet.verifier.certificates.conditions import Failure, change, inline, outside
from narrownet.verifier.certificates.quadratics import Linearisation

_RADII = np.geomspace(1e-3, 1e2, 200)
_SAMPLED_PRODUCTS, _LAST_ENTRY = 5e7, 2**14


class Candidate(NamedTuple):
    """A function that is least at `centre`. The columns of `axes` span a typical sublevel set."""

    function: Graph
    centre: Point
    axes: Array
    evidence: tuple[object, ...]


class Prefix(NamedTuple):
    """Searches over the first steps.

    `safe(k, budget)` covers steps 0 to k. `misses(k, barrier, box, budget)` asks whether a run is,
    at step k, outside the box or at barrier > 0.
    """

    safe: Callable[[int, Budget], Verdict]
    misses: Callable[[int, Graph, Box, Budget], Verdict]


FlowDecider: TypeAlias = Callable[[FlowProblem, Budget], Verdict]


def ellipsoids(dynamics: Dynamics, start: Box) -> Iterator[Candidate]:
    """Yield ellipsoids around the equilibria that the starts lead to."""
    linear, sides = Linearisation(dynamics), sampling.floats(start)
    guess = sides.mean(axis=1)
    guesses = [guess, 0 * guess]
    if not dynamics.continuous:
        guesses.insert(0, linear.orbit_end(guess))
    for centre in dict.fromkeys(filter(None, map(linear.equilibrium, guesses))):
        scales = extent(start, centre)
        for quadratic in linear.quadratics(centre, scales):
            matrix = np.array(quadratic.matrix, float)
            axes = np.linalg.cholesky(np.linalg.inv(matrix)) * (np.diag(matrix) @ scales**2) ** 0.5
            yield Candidate(
                quadratic.graph(), centre, axes, ("ellipsoid", centre, quadratic.matrix)
            )


def extent(start: Box, centre: Point) -> Array:
    """Return how far the starts reach from a point, but nothing near 0."""
    scales = np.abs(sampling.floats(start) - np.array(centre, float)[:, None]).max(axis=1)
    return np.asarray(np.maximum(scales, scales.max() / 10 or 1))


def confined(
    dynamics: Dynamics, safety: Safety, candidate: Candidate, prefix: Prefix, budget: Budget
) -> Sat | Unsat | None:
    """Return the verdict, if a sublevel set of this function gives one."""
    for level, box, holds in _levels(dynamics, safety, candidate):
        barrier = shifted(candidate.function, level)
        holds = holds and not holds_starts(barrier, safety.start, safety.initially, budget)
        box = hull(safety.start, box) if holds else box
        found = invariant(dynamics, barrier, box, safety.unsafe, budget.slice(budget.left / 2))
        if isinstance(found, Failure):
            continue
        step = 0 if holds else _entry(prefix, barrier, found, budget)
        verdict = None if step is None else prefix.safe(step, budget)
        if isinstance(verdict, Unsat):
            return Unsat(evidence=(*candidate.evidence, level, found, step))
        if isinstance(verdict, Sat) or step is None:
            return verdict if isinstance(verdict, Sat) else None
    return None


def _entry(prefix: Prefix, barrier: Graph, box: Box, budget: Budget) -> int | None:
    step = 1
    while step <= _LAST_ENTRY:
        budget.check()
        if isinstance(prefix.misses(step, barrier, box, budget.slice(budget.left / 4)), Unsat):
            return step
        step *= 2
    return None


def _levels(
    dynamics: Dynamics, safety: Safety, candidate: Candidate
) -> list[tuple[Rational, Box, bool]]:
    """Return levels at which samples find no fault, each with a box, and if it has the starts."""
    circuit, _, _, value, rise = change(dynamics, candidate.function)
    program, size = Program(circuit.graph([value, rise])), dynamics.states
    cost = len(_RADII) * (program.products + 20 * program.graph.size)
    rays = sampling.on_cube(size, int(np.clip(_SAMPLED_PRODUCTS / cost, 32, 64 * size)))
    rays = rays / np.linalg.norm(rays, axis=1)[:, None] @ candidate.axes.T
    centre = np.array(candidate.centre, float)
    points = (centre + _RADII[:, None] * rays[:, None]).reshape(-1, size)
    noise = sampling.inside(dynamics.disturbances, len(points))
    function = Program(candidate.function)
    floor = sampling.values(function, centre[None])[0, 0]
    heights, rises = (sampling.values(program, points, noise) - [floor, 0]).T
    passes = np.maximum.accumulate(heights.reshape(len(rays), -1), axis=1)
    ceiling = np.nan_to_num(passes[:, -1], nan=np.inf).min()
    passes = np.nan_to_num(passes.ravel(), nan=np.inf)
    ceiling = passes[sampling.meets(safety.unsafe, np.hstack([points, noise]))].min(initial=ceiling)
    if not 0 < ceiling < np.inf:
        return []
    starts = sampling.inside(safety.start, 1024)
    starts = starts[sampling.meets(safety.initially, starts)] if safety.initially else starts
    needed = sampling.values(function, starts).max(initial=floor) - floor

    rising = (rises > 1e-9 * np.abs(heights)) & (passes < ceiling)
    # A level is at fault if a run crosses it upwards, or one between the samples may.
    lows = heights[rising] / 1.1
    highs = (heights + rises * (not dynamics.continuous))[rising] * 1.1
    tried = np.concatenate(
        [ceiling * np.geomspace(1e-4, 0.97, 80), needed * np.array([1.002, 1.03])]
    )
    good = sorted(c for c in tried if 0 < c < ceiling and not ((lows <= c) & (c < highs)).any())
    wide = [c for c in good if c > needed]
    chosen = [
        *_spread(wide, (0.5, 0.2, 0, 0.8)),
        *_spread(good[: len(good) - len(wide)], (0.95, 0.8, 0.5)),
    ]
    found = []
    for height in chosen:
        offsets = np.vstack([points[passes <= height] - centre, _RADII[0] * rays])
        ends = np.stack([centre + 1.3 * offsets.min(axis=0), centre + 1.3 * offsets.max(axis=0)], 1)
        box = tuple((Rational(low), Rational(high)) for low, high in ends.tolist())
        found.append(
            (sampling.short([floor + height], height * 1e-4)[0], box, bool(height > needed))
        )
    return found


def _spread(levels: Sequence[float], shares: Sequence[float]) -> list[float]:
    return list(dict.fromkeys(levels[int(share * len(levels))] for share in shares if levels))


def prefix_of_map(problem: Problem) -> Prefix:
    """Return the searches of a problem whose leading coordinates the barrier reads."""

    def safe(step: int, budget: Budget) -> Verdict:
        # What the targets read may come a step late.
        horizon = Horizon(problem.horizon.first, step + 1)
        if horizon.first > step + 1:
            return Unsat()
        return portfolio.decide(replace(problem, horizon=horizon), budget)

    def misses(step: int, barrier: Graph, box: Box, budget: Budget) -> Verdict:
        circuit, size = Circuit(problem.graph.inputs + 1), problem.states
        following = inline(
            circuit, problem.graph, circuit.inputs[:size] + circuit.inputs[size + 1 :]
        )
        following += inline(circuit, barrier, following[: len(box)])
        targets = _beyond(circuit.inputs[size], circuit.inputs, box)
        zero = box_constraints([(ZERO, ZERO)], size)
        cases = tuple(Case(case.init + zero, targets) for case in problem.cases)
        network = network_of(circuit.graph(following))
        return portfolio.decide(
            replace(problem, network=network, cases=cases, horizon=Horizon(step, step)), budget
        )

    return Prefix(safe, misses)


def prefix_of_flow(problem: FlowProblem, decide: FlowDecider) -> Prefix:
    """Return the searches of a true flow, whose steps are its periods."""

    def safe(step: int, budget: Budget) -> Verdict:
        if problem.horizon.first > step or not step:
            return Unsat()
        return decide(replace(problem, horizon=Horizon(problem.horizon.first, step)), budget)

    def misses(step: int, barrier: Graph, box: Box, budget: Budget) -> Verdict:
        circuit = Circuit(size := problem.field.inputs)
        graph = circuit.graph(inline(circuit, barrier, circuit.inputs[: len(box)]))
        region = Region(graph, _beyond(Affine.variable(size), circuit.inputs, box))
        return decide(replace(problem, unsafe=region, horizon=Horizon(step, step)), budget)

    return Prefix(safe, misses)


def _beyond(barrier: Affine, state: Sequence[Affine], box: Box) -> tuple[tuple[Constraint], ...]:
    return tuple((way,) for way in (Constraint(-barrier, strict=True), *outside(state, box)))
