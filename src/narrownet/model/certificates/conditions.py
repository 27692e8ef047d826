"""A certificate's conditions as one-step questions. Nothing here bounds anything.

The search and the checker both derive them here, so a section that one writes fits the other.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import PADDING, Apply, Dense, Graph
from narrownet.model.network import GraphNetwork, Layer
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.problem import Case, Horizon, Problem, Region
from narrownet.model.query import Constraint, Polytope, box_constraints
from narrownet.model.system.circuit import MAX_COEFFICIENT_BITS, Circuit, bits, total
from narrownet.model.system.gradient import gradient

# What is wrong at a point that meets all of these constraints.
Violation: TypeAlias = tuple[str, Polytope]

# Where messages say that the operators of a function, and of its gradient, were written.
PLACE = "certificate"

_MULTIPLIED_OUT = 6
_JUMPS = {"gate", "floor", "round", "atan2"}
_KINKS = {"relu", "leaky_relu", "elu", "normalize"}


class Condition(NamedTuple):
    """All over the boxes, the circuit is defined and no violation is met.

    Violation i is also ruled out if one of the forms `excuses[i]` is never positive on the boxes.
    """

    circuit: Circuit
    boxes: Sequence[Box]
    violations: Sequence[Violation]
    excuses: Sequence[Sequence[Affine]] = ()

    def problem(self) -> Problem:
        """Return it with a target for each violation, and with no case if it is trivial."""
        slots: dict[Affine, int] = {}

        def slot(constraint: Constraint) -> Constraint:
            form, strict = constraint.form, constraint.strict
            if form.terms and (opposite := -Affine(form.terms)) in slots:
                return Constraint(form.constant - Affine.variable(slots[opposite]), strict)
            index = slots.setdefault(Affine(form.terms), len(slots))
            return Constraint(Affine.variable(index) + form.constant, strict)

        targets = tuple(tuple(map(slot, polytope)) for _, polytope in self.violations)
        network = network_of(self.circuit, list(slots) or [Affine()])
        boxes = self.boxes if targets or not network.total else ()
        return Problem(
            network, tuple(Case(box_constraints(b), targets) for b in boxes), Horizon(1, 1)
        )


def network_of(circuit: Circuit, outputs: Sequence[Affine]) -> GraphNetwork:
    """Return the network that computes some forms of a circuit."""
    return GraphNetwork(circuit.graph(outputs), partial(_layers, circuit, outputs))


def hashed(dynamics: Dynamics, horizon: Horizon) -> Problem:
    """Return the problem whose hashes head a proof about dynamics on their own."""
    return Problem(GraphNetwork(dynamics.graph, tuple), (), horizon, dynamics.disturbances)


def _layers(circuit: Circuit, outputs: Sequence[Affine]) -> tuple[Layer, ...]:
    return circuit.network(outputs).layers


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
        slopes = gradient(circuit, value, range(len(state)), PLACE)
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


def chain_rule_fails(dynamics: Dynamics, function: Graph) -> str:
    """Return why the sign of gradient · field may not tell how a function changes along a flow.

    Kinks do no harm in a continuous field: a bound that holds on each side holds on the kink too.
    """
    names = {activation.name for activation in function.activations}
    if not dynamics.continuous:
        return ""
    if may_jump(function):
        return "the function may jump; write it with abs, min and max, not with a choice"
    if names & _KINKS and may_jump(dynamics.graph):
        return "the field may jump, so the function must be smooth"
    return ""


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
    value = arguments[0] if activation == IDENTITY else circuit.neuron(activation, *arguments)
    if bits(value) > MAX_COEFFICIENT_BITS:
        raise OverflowError(f"a constant grows past {MAX_COEFFICIENT_BITS:,} bits")
    return value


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
