"""Replaces leaky ReLUs that only imitate a ReLU by the ReLU itself.

Backward reachability needs neurons that are bounded below, and a leaky ReLU is not. Yet on the unit
cube many of them never bend, and σ(u) beside a copy of u gives ReLU(u).
"""

from dataclasses import replace

from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.intervals import cube, output_ranges, row_ranges
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Box
from narrownet.model.problem import Problem
from narrownet.model.query import stated_box
from narrownet.verifier.cube import leaves_cube

_MAX_WIDTH = 12
_CUBE_SECONDS = 5.0


def as_relus(problem: Problem, budget: Budget) -> Problem:
    """Return a problem with the same orbits, in ReLU as far as that can be shown; or this one."""
    network = problem.network
    names = {layer.activation.name for layer in network.layers} - {"identity"}
    if names != {"leaky_relu"} or network.width > _MAX_WIDTH or problem.disturbances:
        return problem
    boxes = [stated_box(case.init, problem.states) for case in problem.cases]
    if not all(box and all(low >= 0 and high <= 1 for low, high in box) for box in boxes):
        return problem
    plain = _on_cube(network)
    if all(layer.activation != RELU for layer in plain.layers):
        return problem
    iterated = problem.horizon.last is None or problem.horizon.last > 1
    if iterated and leaves_cube(plain, budget.slice(_CUBE_SECONDS)).status != "unsat":
        return problem
    return replace(problem, network=plain)


def _on_cube(network: Network) -> Network:
    """Return a network that equals this one on the cube."""
    box = cube(network.inputs)
    values = [Affine.variable(i) for i in range(network.inputs)]
    layers = []
    for old in network.layers:
        rows = [row.substitute(values) for row in old.rows]
        new, values = _rewritten(Layer(rows, len(box), old.activation, old.carry), box)
        layers.append(new)
        box = output_ranges(new, row_ranges(new, box))
    if layers[-1].bends or values != [Affine.variable(i) for i in range(len(box))]:
        layers.append(Layer(values, len(box), IDENTITY))
    return Network(tuple(layers))


def _rewritten(layer: Layer, box: Box) -> tuple[Layer, list[Affine]]:
    """Return a layer that carries what never bends, and the old outputs as forms of its own."""
    ranges = row_ranges(layer, box)
    bent = [i for i in range(layer.bends) if ranges[i][0] < 0]
    order = [*bent, *(i for i in range(layer.size) if i not in bent)]
    rows, carry = [layer.rows[i] for i in order], layer.size - len(bent)
    values = [Affine.variable(order.index(i)) for i in range(layer.size)]
    copies = {i: copy for i in bent if (copy := _copy(layer.rows[i], rows, len(bent))) is not None}
    if not bent or len(copies) < len(bent):
        return Layer(rows, layer.inputs, layer.activation if bent else IDENTITY, carry), values
    slope = layer.activation.parameter
    for i, copy in copies.items():
        values[i] = values[i] * (1 - slope) + copy * slope
    return Layer(rows, layer.inputs, RELU, carry), values


def _copy(row: Affine, rows: list[Affine], first: int) -> Affine | None:
    """Return `row` as a form of a neuron, from `first` on, that carries it with some offset."""
    for j in range(first, len(rows)):
        if rows[j].terms == row.terms:
            return Affine.variable(j) + (row.constant - rows[j].constant)
    return None
