"""A certificate's conditions as one-step questions, which the portfolio decides."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from narrownet.model.activation import IDENTITY, Activation, UndefinedError
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import PADDING, Apply, Dense, Graph
from narrownet.model.numbers import ZERO, Box, Point, Rational
from narrownet.model.problem import Case, Horizon, Problem, Region
from narrownet.model.query import Constraint, Polytope, box_constraints
from narrownet.model.system.circuit import Circuit, total
from narrownet.model.system.gradient import gradient
from narrownet.model.verdict import Sat, TimedOut, Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier import portfolio

# What is wrong at a point that meets all of these constraints.
Violation: TypeAlias = tuple[str, Polytope]

OUT_OF_TIME = "time ran out"

# Numbers beyond floats, or a constant that is undefined, only mean that this method is of no use.
UNSUITED = OverflowError, LinAlgError, UndefinedError

_T = TypeVar("_T")
_FIRST_SECONDS, _MULTIPLIED_OUT = 1.5, 6
_JUMPS = {"gate", "floor", "round", "atan2"}
_KINKS = {"relu", "leaky_relu", "elu", "normalize"}


@dataclass(frozen=True)
class Failure:
    """Why something is not proved. If there is a `point`, the condition provably fails at it.

    A point is a state, followed by any disturbances.
    """

    reason: str
    point: Point | None = None


class Change(NamedTuple):
    """A function's `value` at a state, and its `rise` over a step or per unit of time."""

    circuit: Circuit
    state: Sequence[Affine]
    motion: Sequence[Affine]
    value: Affine
    rise: Affine


def change(dynamics: Dynamics, function: Graph) -> Change:
    """Return how a function changes, in a circuit of the state and the disturbances."""
    circuit = Circuit(dynamics.graph.inputs)
    state = circuit.inputs[: dynamics.states]
    (value,) = inline(circuit, function, state)
    motion = inline(circuit, dynamics.graph, circuit.inputs)
    if dynamics.continuous:
        slopes = gradient(circuit, value, range(len(state)), "certificate")
        rise = total(_product(circuit, a, b) for a, b in zip(slopes, motion, strict=True))
    else:
        motion = list(map(circuit.named, motion))
        rise = inline(circuit, function, motion)[0] - value
    return Change(circuit, state, motion, value, rise)


def _product(circuit: Circuit, a: Affine, b: Affine) -> Affine:
    """Short forms are multiplied out, so that what an energy gains and loses cancels exactly."""
    if len(a.terms) * len(b.terms) > _MULTIPLIED_OUT or a.constant or b.constant:
        return circuit.multiply(circuit.named(a), circuit.named(b))
    return total(
        circuit.multiply(*map(Affine.variable, sorted((i, j)))) * (x * y)
        for i, x in a.terms
        for j, y in b.terms
    )


def may_jump(graph: Graph) -> bool:
    """Whether it has an operator that is not continuous."""
    return any(activation.name in _JUMPS for activation in graph.activations)


def chain_rule_fails(dynamics: Dynamics, function: Graph) -> Failure | None:
    """Return why the sign of gradient · field may not tell how a function changes along a flow.

    Kinks do no harm in a continuous field: a bound that holds on each side holds on the kink too.
    """
    names = {activation.name for activation in function.activations}
    if not dynamics.continuous:
        return None
    if may_jump(function):
        return Failure("the function may jump; write it with abs, min and max, not with a choice")
    if names & _KINKS and may_jump(dynamics.graph):
        return Failure("the field may jump, so the function must be smooth")
    return None


def inline(circuit: Circuit, graph: Graph, arguments: Sequence[Affine]) -> list[Affine]:
    """Return a graph's outputs as forms of a circuit."""
    values = dict(enumerate(arguments)) | {PADDING: Affine()}
    for node in graph.nodes:
        rows = node.sources.tolist()
        if isinstance(node, Apply):
            made = [_neuron(circuit, node.activation, [values[i] for i in row]) for row in rows]
        else:
            weights, bias = node.weights.tolist(), node.bias.tolist()
            sums = (
                [(row, *pair) for row in rows for pair in zip(weights, bias, strict=True)]
                if isinstance(node, Dense)
                else list(zip(rows, weights, bias, strict=True))
            )
            made = [
                Affine.of(zip(row, map(Rational, w), strict=True), Rational(b)).substitute(values)
                for row, w, b in sums
            ]
        values.update(enumerate(made, node.first))
    return [values[i] for i in graph.outputs.tolist()]


def _neuron(circuit: Circuit, activation: Activation, arguments: Sequence[Affine]) -> Affine:
    return arguments[0] if activation == IDENTITY else circuit.neuron(activation, *arguments)


def polytopes_of(
    circuit: Circuit, region: Region | None, point: Sequence[Affine]
) -> list[Polytope]:
    """Return when the leading coordinates of a point lie in a set; always, if there is none."""
    if region is None:
        return [()]
    point = point[: region.graph.inputs]
    values = [*point, *inline(circuit, region.graph, point)]
    return [tuple(c.substitute(values) for c in polytope) for polytope in region.polytopes]


def outside(point: Sequence[Affine], box: Box) -> list[Constraint]:
    """Return the ways in which a point can miss a box."""
    return [constraint.substitute(point).negated() for constraint in box_constraints(box)]


def faces(box: Box) -> list[Box]:
    """Return the low and the high face of each coordinate in turn."""
    return [(*box[:i], (end, end), *box[i + 1 :]) for i, side in enumerate(box) for end in side]


def shell(inner: Box, outer: Box) -> list[Box]:
    """Return boxes that cover what is in `outer` and not in `inner`."""
    return [
        (*inner[:i], (low, high), *outer[i + 1 :])
        for i, ((a, b), (c, d)) in enumerate(zip(outer, inner, strict=True))
        for low, high in ((a, c), (d, b))
        if low < high
    ]


def around(point: Point, radii: Iterable[Rational]) -> Box:
    """Return the box with this centre."""
    return tuple((x - r, x + r) for x, r in zip(point, radii, strict=True))


def violated(
    circuit: Circuit, boxes: Sequence[Box], violations: Sequence[Violation], budget: Budget
) -> Failure | None:
    """Return None if, all over the boxes, the circuit is defined and nothing is violated."""
    slots: dict[Affine, int] = {}

    def slot(constraint: Constraint) -> Constraint:
        form = constraint.form
        if form.terms and (opposite := -Affine(form.terms)) in slots:
            return Constraint(form.constant - Affine.variable(slots[opposite]), constraint.strict)
        index = slots.setdefault(Affine(form.terms), len(slots))
        return Constraint(Affine.variable(index) + form.constant, constraint.strict)

    targets = tuple(tuple(map(slot, polytope)) for _, polytope in violations)
    network = network_of(circuit.graph(list(slots) or [Affine((), ZERO)]))
    if not boxes or (not targets and network.total):
        return None
    cases = tuple(Case(box_constraints(box), targets) for box in boxes)
    verdict = portfolio.decide(Problem(network, cases, Horizon(1, 1)), budget)
    if isinstance(verdict, Unsat):
        return None
    if not isinstance(verdict, Sat):
        return Failure(OUT_OF_TIME if isinstance(verdict, TimedOut) else verdict.reason)
    met = (all(c.holds(verdict.reached) for c in target) for target in targets)
    reason = next(reason for (reason, _), hit in zip(violations, met, strict=True) if hit)
    return Failure(reason, verdict.witness)


def patiently(
    attempts: Sequence[Callable[[Budget], _T | None]], budget: Budget
) -> Generator[None, None, _T | None]:
    """Return the first result. An attempt that may have lacked time is repeated with more."""
    seconds = _FIRST_SECONDS
    while attempts:
        unfinished = []
        for attempt in attempts:
            yield
            turn = budget.slice(seconds)
            allowed = turn.left
            with suppress(OutOfTime, *UNSUITED), np.errstate(all="ignore"):
                if result := attempt(turn):
                    return result
            budget.check()
            # Its parts get only shares of the turn.
            if turn.left < 0.8 * allowed:
                unfinished.append(attempt)
        attempts, seconds = unfinished, 3 * seconds
    return None
