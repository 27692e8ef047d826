"""Safety for ever, by a sublevel set that is invariant and that all runs enter.

Samples choose the level, barrier.py proves the set invariant and safe, and searches with a finite
horizon cover the steps before the runs are in it. Ellipsoids serve where boxes cannot: under a
rotation, or a contraction so slow that no box is mapped into itself.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.floats import Array, exact_box
from narrownet.model.budget import Budget
from narrownet.model.certificates.barrier import entered, holds_starts, shifted, until
from narrownet.model.certificates.conditions import change
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Point, Rational, hull
from narrownet.model.problem import Problem
from narrownet.model.proof import written_box
from narrownet.model.verdict import Sat, Unsat
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.barrier import invariant, portable
from narrownet.verifier.certificates.conditions import Failure, violated
from narrownet.verifier.certificates.draft import Draft
from narrownet.verifier.certificates.local import unexcused
from narrownet.verifier.certificates.quadratics import Linearisation

_RADII = np.geomspace(1e-3, 1e2, 200)
_SAMPLED_PRODUCTS, _LAST_ENTRY = 5e7, 2**14


class Candidate(NamedTuple):
    """A function that is least at `centre`. The columns of `axes` span a typical sublevel set."""

    function: Graph
    centre: Point
    axes: Array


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
            yield Candidate(quadratic.graph(), centre, axes)


def extent(start: Box, centre: Point) -> Array:
    """Return how far the starts reach from a point, but nothing near 0."""
    scales = np.abs(sampling.floats(start) - np.array(centre, float)[:, None]).max(axis=1)
    return np.asarray(np.maximum(scales, scales.max() / 10 or 1))


def confined(
    dynamics: Dynamics,
    safety: Safety,
    problem: Problem | FlowProblem,
    candidate: Candidate,
    budget: Budget,
    proof: Draft,
) -> Sat | Unsat | None:
    """Return the verdict on a problem with these dynamics, if a sublevel set gives one."""
    for level, box, holds in _levels(dynamics, safety, candidate):
        barrier, written = portable(shifted(candidate.function, level))
        starts, parts = proof.fresh(), proof.fresh()
        if holds := holds and not violated(
            unexcused(holds_starts(barrier, safety), starts), budget, starts
        ):
            box = hull(safety.start, box)
            parts.add(starts)
        found = invariant(
            dynamics, barrier, box, safety.unsafe, budget.slice(budget.left / 2), parts
        )
        if isinstance(found, Failure):
            continue
        if (step := 0 if holds else _entry(problem, barrier, found, budget, parts)) is None:
            return None
        before = until(problem, safety, step)
        verdict = parts.decide(before, budget) if before else Unsat()
        if isinstance(verdict, Unsat):
            proof.add(["barrier", written, written_box(found), step], parts)
        if isinstance(verdict, Sat | Unsat):
            return verdict
    return None


def _entry(
    problem: Problem | FlowProblem, barrier: Graph, box: Box, budget: Budget, proof: Draft
) -> int | None:
    step = 1
    while step <= _LAST_ENTRY:
        budget.check()
        outside = entered(problem, barrier, box, step)
        if isinstance(proof.decide(outside, budget.slice(budget.left / 4)), Unsat):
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
        box = exact_box(ends)
        found.append(
            (sampling.short([floor + height], height * 1e-4)[0], box, bool(height > needed))
        )
    return found


def _spread(levels: Sequence[float], shares: Sequence[float]) -> list[float]:
    return list(dict.fromkeys(levels[int(share * len(levels))] for share in shares if levels))
