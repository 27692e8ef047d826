"""When the points of a box with B ≤ 0 are an invariant set that is safe, and that all runs enter.

For a flow, B must not rise, and the field must not point out of the box, in a thin band around the
set. On the boundary alone that would not do, as a run may leave along a tangent.
See Prajna and Jadbabaie, Safety verification of hybrid systems using barrier certificates, 2004.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.certificates.conditions import (
    Condition,
    change,
    inline,
    network_of,
    outside,
    polytopes_of,
)
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Rational
from narrownet.model.problem import Case, Horizon, Problem, Region
from narrownet.model.query import Constraint, Polytope, box_constraints
from narrownet.model.system.circuit import Circuit

LEAVES = "no box was found that holds the runs on the starts' side of the barrier"
_START_OUTSIDE = "a start is on the wrong side of the barrier"
_UNSAFE = "an unsafe point is on the starts' side of the barrier"
_CROSSES = "a run crosses the barrier"

_BAND = Rational(1, 2**30)

_P = TypeVar("_P", bound=Problem | FlowProblem)


def shifted(function: Graph, level: Rational, sign: int = 1) -> Graph:
    """Return sign · (function − level)."""
    circuit = Circuit(function.inputs)
    return circuit.graph([(inline(circuit, function, circuit.inputs)[0] - level) * sign])


def widened(box: Box, room: Rational) -> Box:
    """Return a box with each side moved out."""
    return tuple((low - room, high + room) for low, high in box)


def holds_starts(barrier: Graph, safety: Safety) -> Condition:
    """Return that barrier ≤ 0 at every start."""
    circuit = Circuit(len(safety.start))
    (value,) = inline(circuit, barrier, circuit.inputs)
    parts = polytopes_of(circuit, safety.initially, circuit.inputs)
    beyond = [(_START_OUTSIDE, (*part, Constraint(-value, strict=True))) for part in parts]
    # The starts may be the very set, or touch it, which no splitting shows.
    return Condition(circuit, [safety.start], beyond, [[value - c.form for c in p] for p in parts])


def keeps_within(dynamics: Dynamics, barrier: Graph, box: Box, face: int) -> Condition:
    """Return that no run leaves the set by a face: 2·i is the low one of coordinate i."""
    circuit, (i, upper) = Circuit(dynamics.graph.inputs), divmod(face, 2)
    (value,) = inline(circuit, barrier, circuit.inputs[: len(box)])
    motion = inline(circuit, dynamics.graph, circuit.inputs)
    if dynamics.continuous:
        wide, end = widened(box, _BAND), box[i][upper]
        box = (*wide[:i], (end, end + _BAND) if upper else (end - _BAND, end), *wide[i + 1 :])
        leaves = Constraint(value - _BAND), Constraint(motion[i] * (1 - 2 * upper), strict=True)
    else:
        leaves = Constraint(value), outside(motion, box)[face]
    return Condition(circuit, [box + dynamics.disturbances], [(LEAVES, leaves)])


def misses(dynamics: Dynamics, barrier: Graph, box: Box, unsafe: Region) -> Condition:
    """Return that no point of the set is unsafe."""
    circuit = Circuit(dynamics.graph.inputs)
    within = Constraint(inline(circuit, barrier, circuit.inputs[: len(box)])[0])
    hits = [(_UNSAFE, (within, *p)) for p in polytopes_of(circuit, unsafe, circuit.inputs)]
    return Condition(circuit, [box + dynamics.disturbances], hits)


def never_crossed(dynamics: Dynamics, barrier: Graph, box: Box) -> Condition:
    """Return that no run leaves the set for barrier > 0, provided that the chain rule holds."""
    circuit, _, _, value, rise = change(dynamics, barrier)
    crossing: Polytope = Constraint(value), Constraint(-value - rise, strict=True)
    if dynamics.continuous:
        box = widened(box, _BAND)
        crossing = Constraint(-value), Constraint(value - _BAND), Constraint(-rise, strict=True)
    # What a rotation keeps has no margin for a search.
    return Condition(circuit, [box + dynamics.disturbances], [(_CROSSES, crossing)], [[rise]])


def entered(
    problem: Problem | FlowProblem, barrier: Graph, box: Box, step: int
) -> Problem | FlowProblem:
    """Return the question whether a run is outside the set at a step, which is not 0."""
    horizon = Horizon(step, step)
    if isinstance(problem, FlowProblem):
        circuit = Circuit(size := problem.field.inputs)
        graph = circuit.graph(inline(circuit, barrier, circuit.inputs[: len(box)]))
        region = Region(graph, _beyond(Affine.variable(size), circuit.inputs, box))
        return replace(problem, unsafe=region, horizon=horizon)
    # A further coordinate holds the barrier's value.
    circuit, size = Circuit(problem.graph.inputs + 1), problem.states
    following = inline(circuit, problem.graph, circuit.inputs[:size] + circuit.inputs[size + 1 :])
    following += inline(circuit, barrier, following[: len(box)])
    targets = _beyond(circuit.inputs[size], circuit.inputs, box)
    zero = box_constraints([(ZERO, ZERO)], size)
    cases = tuple(Case(case.init + zero, targets) for case in problem.cases)
    return replace(problem, network=network_of(circuit, following), cases=cases, horizon=horizon)


def _beyond(barrier: Affine, state: Sequence[Affine], box: Box) -> tuple[Polytope, ...]:
    return tuple((way,) for way in (Constraint(-barrier, strict=True), *outside(state, box)))


def until(problem: _P, safety: Safety, step: int) -> _P | None:
    """Return the question about the steps that a set entered at `step` does not cover, if any."""
    if problem.horizon.first > step or not (step or safety.late):
        return None
    return replace(problem, horizon=Horizon(problem.horizon.first, step))


def autonomous(
    problem: Problem, start: Box, targets: Sequence[Polytope]
) -> tuple[Dynamics, Safety]:
    """Return a loop without its last coordinates, if the step does not read them."""
    graph, size = problem.graph, problem.states
    read = np.concatenate([graph.outputs, *(node.sources.ravel() for node in graph.nodes)])
    kept = int(read[read < size].max(initial=0)) + 1
    kept = max(kept, problem.initially.graph.inputs if problem.initially else 0)
    circuit = Circuit(kept + len(problem.disturbances))
    unread = (Affine(),) * (size - kept)
    following = inline(circuit, graph, circuit.inputs[:kept] + unread + circuit.inputs[kept:])
    unsafe = Region(Circuit(size).graph([]), tuple(targets))
    if kept < size:
        later = [Affine.variable(len(circuit.inputs) + i) for i in range(size)]
        moved = tuple(tuple(c.substitute(later) for c in target) for target in targets)
        unsafe = Region(circuit.graph(following), moved)
    dynamics = Dynamics(circuit.graph(following[:kept]), problem.disturbances, False)
    return dynamics, Safety(start[:kept], problem.initially, unsafe, late=kept < size)
