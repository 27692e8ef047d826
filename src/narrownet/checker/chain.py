"""Confirms that a chain of layers computes a graph's function, so no lowering has to be trusted.

Both are run on symbols. Each value is an exact affine form in the inputs and in the results of
operators, and an operator gets one symbol for each list of arguments: this is value numbering.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from narrownet.checker.terms import require
from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.network import GraphNetwork, Layer
from narrownet.model.numbers import Rational
from narrownet.model.problem import Problem

if TYPE_CHECKING:
    from narrownet.model.evaluation import Objects
    from narrownet.model.graph import Dense, Graph, Sparse

_CONFIRMED: WeakKeyDictionary[Graph, tuple[Layer, ...]] = WeakKeyDictionary()


def layers(problem: Problem) -> tuple[Layer, ...]:
    """Return the step of a piecewise-linear problem as a chain."""
    network = problem.network
    require(network.piecewise_linear, "the network is not piecewise linear")
    if isinstance(network, GraphNetwork) and _CONFIRMED.get(network.graph) is not network.layers:
        require(_equal(network.graph, network.layers), "the chain differs from the graph")
        _CONFIRMED[network.graph] = network.layers
    return network.layers


def _equal(graph: Graph, chain: tuple[Layer, ...]) -> bool:
    from narrownet.model.evaluation import evaluate

    symbols: dict[object, int] = {}

    def apply(activation: Activation, *arguments: Affine) -> Affine:
        if activation == IDENTITY:
            return arguments[0]
        return Affine.variable(
            symbols.setdefault((activation, arguments), graph.inputs + len(symbols))
        )

    values = [*map(Affine.variable, range(graph.inputs))]
    outputs = evaluate(graph, [Affine(), *values], _affine, apply)
    for layer in chain:
        if layer.inputs != len(values) or not layer.activation.piecewise_linear:
            return False
        z, k = [row.substitute(values) for row in layer.rows], layer.activation.arity
        values = [apply(layer.activation, *z[k * i : k * i + k]) for i in range(layer.bends)]
        values += z[k * layer.bends :]
    return values == outputs


def _affine(node: Dense | Sparse, values: Objects) -> list[Affine]:
    from narrownet.model.graph import Dense

    rows = []
    for weights, bias in zip(node.weights, node.bias.tolist(), strict=True):
        used = weights.nonzero()[0]
        terms = zip(used.tolist(), map(Rational, weights[used].tolist()), strict=True)
        rows.append(Affine(tuple(terms), Rational(bias)))
    read = values[node.sources].tolist()
    if isinstance(node, Dense):
        return [row.substitute(forms) for forms in read for row in rows]
    return [row.substitute(forms) for row, forms in zip(rows, read, strict=True)]
