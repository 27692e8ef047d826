"""Invariant sets {B ≤ 0}, which hold the starts and miss the unsafe set.

Searches need a box, so the set is cut off at one, which must then hold the runs too. It grows until
it does. For a flow, B must not rise, and the field must not point out of the box, in a thin band
around the set. On the boundary alone that would not do, as a run may leave along a tangent.
See Prajna and Jadbabaie, Safety verification of hybrid systems using barrier certificates, 2004.
"""

from narrownet.domains.affine.program import Program
from narrownet.model.budget import Budget
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.graph import Graph
from narrownet.model.numbers import ONE, ZERO, Box, Rational
from narrownet.model.problem import Region
from narrownet.model.query import Constraint, Polytope
from narrownet.model.system.circuit import Circuit
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.conditions import (
    Failure,
    chain_rule_fails,
    change,
    faces,
    inline,
    outside,
    polytopes_of,
    violated,
)
from narrownet.verifier.certificates.local import never_positive

START_OUTSIDE = "a start is on the wrong side of the barrier"
_UNSAFE = "an unsafe point is on the starts' side of the barrier"
_CROSSES = "a run crosses the barrier"
_LEAVES = "no box was found that holds the runs on the starts' side of the barrier"

_BAND = Rational(1, 2**30)
_GROWTHS, _GLANCE_SECONDS = 12, 5.0


def shifted(function: Graph, level: Rational, sign: int = 1) -> Graph:
    """Return sign · (function − level)."""
    circuit = Circuit(function.inputs)
    return circuit.graph([(inline(circuit, function, circuit.inputs)[0] - level) * sign])


def separation(
    dynamics: Dynamics, function: Graph, safety: Safety, budget: Budget
) -> tuple[int, Box] | Failure:
    """Return a sign and a box. Runs stay in its part with sign · function ≤ 0, which is safe.

    Authors differ on which side is the safe one, so it is the side that most starts are on.
    """
    starts = sampling.inside(safety.start, 1024)
    counted = starts[sampling.meets(safety.initially, starts)] if safety.initially else starts
    counted = counted if len(counted) else starts.mean(axis=0, keepdims=True)
    values = sampling.values(Program(function), counted)
    sign = -1 if (values > 0).sum() > (values < 0).sum() else 1
    barrier = shifted(function, ZERO, sign)
    if failure := holds_starts(barrier, safety.start, safety.initially, budget):
        return failure
    box = _enclosing(barrier, safety.start, budget)
    if box is None:
        # The set is then cut off where the runs end. It must still be clear of the unsafe set.
        wide = _widened(safety.start, 2**_GROWTHS * _size(safety.start))
        overlap = _overlap(dynamics, barrier, wide, safety.unsafe, budget.slice(_GLANCE_SECONDS))
        if overlap and overlap.point:
            return overlap
    found = invariant(dynamics, barrier, box or safety.start, safety.unsafe, budget)
    return found if isinstance(found, Failure) else (sign, found)


def _enclosing(barrier: Graph, start: Box, budget: Budget) -> Box | None:
    """Return a box around the starts with barrier > 0 on all its faces, if one is found."""
    circuit = Circuit(len(start))
    within = Constraint(inline(circuit, barrier, circuit.inputs)[0])
    for growth in range(2 * _GROWTHS):
        budget.check()
        box = _widened(start, _size(start) * Rational(3, 53) * Rational(3, 2) ** growth)
        if not violated(circuit, faces(box), [("", (within,))], budget):
            return box
    return None


def _overlap(
    dynamics: Dynamics, barrier: Graph, box: Box, unsafe: Region, budget: Budget
) -> Failure | None:
    circuit = Circuit(dynamics.graph.inputs)
    within = Constraint(inline(circuit, barrier, circuit.inputs[: len(box)])[0])
    hits = [(_UNSAFE, (within, *p)) for p in polytopes_of(circuit, unsafe, circuit.inputs)]
    return violated(circuit, [box + dynamics.disturbances], hits, budget)


def holds_starts(
    barrier: Graph, start: Box, initially: Region | None, budget: Budget
) -> Failure | None:
    """Return None if barrier ≤ 0 at every start."""
    circuit = Circuit(len(start))
    (value,) = inline(circuit, barrier, circuit.inputs)
    parts = polytopes_of(circuit, initially, circuit.inputs)
    # The starts may be the very set, or touch it, which no splitting shows.
    parts = [p for p in parts if not any(never_positive(circuit, value - c.form, start) for c in p)]
    beyond = Constraint(-value, strict=True)
    return violated(circuit, [start], [(START_OUTSIDE, (*p, beyond)) for p in parts], budget)


def invariant(
    dynamics: Dynamics, barrier: Graph, box: Box, unsafe: Region, budget: Budget
) -> Box | Failure:
    """Return a box around this one, whose part with barrier ≤ 0 is invariant and safe."""
    if failure := chain_rule_fails(dynamics, barrier):
        return failure
    noise = dynamics.disturbances
    circuit, _, _, value, rise = change(dynamics, barrier)
    held = _confining(dynamics, barrier, box, budget)
    # With no such box, a wide one may still show a point at which the function is wrong.
    box = _widened(box, 4 * _size(box)) if isinstance(held, Failure) else held
    if failure := _overlap(dynamics, barrier, box, unsafe, budget):
        return failure
    crossing: Polytope
    if dynamics.continuous:
        box = _widened(box, _BAND)
        crossing = (Constraint(-value), Constraint(value - _BAND), Constraint(-rise, strict=True))
    else:
        crossing = (Constraint(value), Constraint(-value - rise, strict=True))
    # What a rotation keeps has no margin for a search. It must still be defined.
    crossings = [] if never_positive(circuit, rise, box + noise) else [(_CROSSES, crossing)]
    return violated(circuit, [box + noise], crossings, budget) or held


def _size(box: Box) -> Rational:
    return max(high - low for low, high in box) or ONE


def _widened(box: Box, room: Rational) -> Box:
    return tuple((low - room, high + room) for low, high in box)


def _confining(dynamics: Dynamics, barrier: Graph, box: Box, budget: Budget) -> Box | Failure:
    """Return a box around this one that no run leaves while barrier ≤ 0."""
    circuit, noise = Circuit(dynamics.graph.inputs), dynamics.disturbances
    (value,) = inline(circuit, barrier, circuit.inputs[: len(box)])
    motion = inline(circuit, dynamics.graph, circuit.inputs)
    sides, within = [list(side) for side in box], Constraint(value - _BAND * dynamics.continuous)
    least = _size(box)
    growths, settled = [0] * (2 * len(box)), 0
    for turn in range(len(growths) ** 2 * (_GROWTHS + 1)):
        budget.check()
        box, (i, upper) = tuple((a, b) for a, b in sides), divmod(face := turn % len(growths), 2)
        sign, end, place = 2 * upper - 1, sides[i][upper], box
        if dynamics.continuous:
            wide = _widened(box, _BAND)
            place = (*wide[:i], (end, end + _BAND) if upper else (end - _BAND, end), *wide[i + 1 :])
            leaves = Constraint(motion[i] * -sign, strict=True)
        else:
            leaves = outside(motion, box)[face]
        failure = violated(circuit, [place + noise], [(_LEAVES, (within, leaves))], budget)
        settled = 0 if failure else settled + 1
        if settled == len(growths):
            return box
        if failure:
            if growths[face] == _GROWTHS:
                break
            growths[face] += 1
            # An odd factor keeps faces from touching the set, or each other's images.
            sides[i][upper] += sign * least * Rational(13, 53) * 2 ** (growths[face] - 1)
    return Failure(_LEAVES)
