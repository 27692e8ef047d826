"""Replaces leaky ReLUs that only imitate a ReLU by the ReLU itself.

Backward reachability needs neurons that are bounded below, and a leaky ReLU is not. Yet on the unit
cube many of them never bend, and σ(u) beside a copy of u gives ReLU(u).
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.intervals import bent_range, cube, form_range, output_ranges
from narrownet.model.matrices import coefficient, echelon, in_terms_of, replaced
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Box, Interval
from narrownet.model.problem import Problem
from narrownet.model.query import stated_box
from narrownet.verifier.cube import leaves_cube
from narrownet.verifier.shape import Shape

_MAX_WIDTH = 12
# A deep network that still leaks in most layers has gained nothing.
_FEW_LAYERS = 32
_CUBE_SECONDS = 5.0

_Ranges: TypeAlias = Callable[[Affine], Interval]


def as_relus(problem: Problem, budget: Budget) -> Problem:
    """Return a problem with the same orbits, in ReLU as far as that can be shown; or this one."""
    network = problem.network
    names = {activation.name for activation in network.activations} - {"identity"}
    if (
        names != {"leaky_relu"}
        or problem.disturbances
        or not Shape(problem).no_wider_than(_MAX_WIDTH)
    ):
        return problem
    boxes = [stated_box(case.init, problem.states) for case in problem.cases]
    if not all(box and all(low >= 0 and high <= 1 for low, high in box) for box in boxes):
        return problem
    plain = on_cube(network)
    kinds = Counter(layer.activation.name for layer in plain.layers)
    if not kinds["relu"] or kinds["leaky_relu"] > max(kinds["relu"], _FEW_LAYERS):
        return problem
    iterated = problem.horizon.last is None or problem.horizon.last > 1
    if iterated and leaves_cube(plain, budget.slice(_CUBE_SECONDS)).status != "unsat":
        return problem
    return replace(problem, network=plain)


def on_cube(network: Network) -> Network:
    """Return a network that equals this one on the cube."""
    box = cube(network.inputs)
    ranges: _Ranges = partial(form_range, box=box)
    values = [Affine.variable(i) for i in range(network.inputs)]
    layers = []
    for old in network.layers:
        rows = [row.substitute(values) for row in old.rows]
        new, values = _rewritten(Layer(rows, len(box), old.activation, old.carry), ranges)
        layers.append(new)
        box = output_ranges(new, tuple(map(ranges, new.rows)))
        ranges = _ranges_after(new, box)
    if layers[-1].bends or values != [Affine.variable(i) for i in range(len(box))]:
        layers.append(Layer(values, len(box), IDENTITY))
    return Network(tuple(layers))


def _ranges_after(layer: Layer, box: Box) -> _Ranges:
    """Return how to bound a form of the outputs. A lone ReLU is tied to its argument."""
    lone = layer.activation == RELU and layer.bends == 1
    argument = in_terms_of(layer.rows[0], [Affine(), *layer.rows[1:]]) if lone else None

    def ranges(form: Affine) -> Interval:
        if argument is None:
            return form_range(form, box)
        return bent_range(replaced(form, 0, Affine()), coefficient(form, 0), argument, box)

    return ranges


def _rewritten(layer: Layer, ranges: _Ranges) -> tuple[Layer, list[Affine]]:
    """Return a layer that carries what never bends, and the old outputs as forms of its own."""
    bent = [i for i in range(layer.bends) if ranges(layer.rows[i])[0] < 0]
    straight = [i for i in range(layer.size) if i not in bent]
    rows = [layer.rows[i] for i in bent + straight]
    # An echelon basis parts the values that a narrow network has mixed to save a neuron.
    basis = echelon(rows)
    if not bent or (len(bent) > 1 and len(echelon(rows[len(bent) :])) < len(basis)):
        values = [Affine.variable((bent + straight).index(i)) for i in range(layer.size)]
        activation = layer.activation if bent else IDENTITY
        return Layer(rows, layer.inputs, activation, len(straight)), values
    values = [
        Affine.of(enumerate((coefficient(row, j) for j in basis), len(bent)), row.constant)
        for row in layer.rows
    ]
    slope = layer.activation.parameter
    for neuron, i in enumerate(bent):
        values[i] = Affine.variable(neuron) * (1 - slope) + values[i] * slope
    return Layer([*rows[: len(bent)], *basis.values()], layer.inputs, RELU, len(basis)), values
