"""Finds the scores of a classifier: values of which the largest names the class.

They are taken from before any last step that keeps their order, such as a softmax or a sigmoid.
The answers are the same, but bounds are tighter there, and nothing saturates.
"""

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.graph import Apply, Builder, Graph
from narrownet.model.numbers import Rational
from narrownet.model.operators import INCREASING

_AT_ZERO = {"sigmoid": Rational(1, 2), "tanh": 0, "arctan": 0, "erf": 0, "identity": 0, "exp": 1}


def _last_step(graph: Graph) -> tuple[str, Graph] | None:
    """Return an increasing operator that gives all the outputs, and the graph of its arguments."""
    for node in graph.nodes:
        rows = graph.outputs - node.first
        last = isinstance(node, Apply) and ((rows >= 0) & (rows < node.size)).all()
        if last and isinstance(node, Apply) and node.activation.name in INCREASING:
            builder = Builder(graph.inputs)
            whole = Graph(graph.inputs, graph.nodes, node.sources[rows, 0])
            arguments = builder.inline(whole, np.arange(graph.inputs))
            # An operator that feeds no output still has to be defined.
            total = not any(activation.undefined for activation in graph.activations)
            return node.activation.name, builder.graph(arguments) if total else whole
    return None


def ranked_scores(graph: Graph) -> Graph:
    """Return scores that are in the same order as the outputs."""
    while step := _last_step(graph):
        graph = step[1]
    return graph


def threshold_scores(graph: Graph, threshold: Rational) -> Graph:
    """Return two scores: the second is the larger where the one output is above a threshold."""
    while (step := _last_step(graph)) and _AT_ZERO.get(step[0]) == threshold:
        graph, threshold = step[1], Rational(0)
    builder = Builder(graph.inputs)
    output = builder.inline(graph, np.arange(graph.inputs))
    scores = builder.forms([Affine((), threshold), Affine.variable(0)], output)
    return builder.whole_graph(scores)
