"""Replaces each rounding in a graph by noise: round(z) = z + e for some |e| ≤ 1/2.

Each e becomes a further input, and ReLUs remain. Whatever the graph gives, the new one gives for
some noise, so a target that the new one misses is missed.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import RELU
from narrownet.model.graph import PADDING, Apply, Builder, Graph, Ids, Sparse
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case
from narrownet.model.query import box_constraints
from narrownet.model.steps import RECTIFIERS

# The middle of each one's error.
ROUNDINGS = {"round": 0.0, "floor": -0.5}


def applying(graph: Graph, names: Container[str]) -> list[Apply]:
    """Return the nodes that apply one of these operators."""
    return [n for n in graph.nodes if isinstance(n, Apply) and n.activation.name in names]


def noisy_case(graph: Graph, case: Case) -> Case:
    """Return a case of a graph as one of `noisy_graph`."""
    count, half = sum(node.size for node in applying(graph, ROUNDINGS)), Rational(1, 2)
    return Case(case.init + box_constraints(((-half, half),) * count, graph.inputs), case.targets)


def noisy_graph(graph: Graph, scales: NDArray[np.float64], depths: Ids) -> Graph:
    """Return the graph with noise. Each of its ReLUs, leaky or not, has a scale and a depth.

    These change no value, and only let two networks be bounded as twins. A ReLU with the scale
    s > 0 becomes relu(s·z) / s. With a weight of 0 it also reads a value as deep as its depth.
    """
    builder = Builder(graph.inputs + sum(node.size for node in applying(graph, ROUNDINGS)))
    moved, noise, neuron = np.append(np.arange(graph.size), PADDING), graph.inputs, 0

    def summed(sources: list[Ids], weights: list[NDArray[np.generic]], bias: float = 0) -> Ids:
        columns = np.stack(sources, axis=1), np.stack(weights, axis=1)
        return builder.add(Sparse(builder.size, *columns, np.full(len(sources[0]), float(bias))))

    anchors = [np.zeros(1, np.int64)]
    for _ in range(depths.max(initial=0)):
        anchors.append(builder.apply(RELU, summed([anchors[-1]], [np.zeros(1)])))
    for node in graph.nodes:
        own, read = np.arange(node.first, node.first + node.size), moved[node.sources]
        name = node.activation.name if isinstance(node, Apply) else ""
        if name in ROUNDINGS:
            errors, ones = np.arange(noise, noise := noise + node.size), np.ones(node.size)
            moved[own] = summed([read[:, 0], errors], [ones, ones], ROUNDINGS[name])
        elif isinstance(node, Apply) and name in RECTIFIERS:
            part = slice(neuron, neuron := neuron + node.size)
            for depth in np.unique(depths[part]).tolist():
                rows = np.flatnonzero(depths[part] == depth)
                s, anchor = scales[part][rows], anchors[depth].repeat(len(rows))
                y = builder.apply(node.activation, summed([read[rows, 0], anchor], [s, 0 * s]))
                moved[own[rows]] = summed([y], [np.array([1 / Rational(x) for x in s], object)])
        else:
            moved[own] = builder.add(replace(node, first=builder.size, sources=read))
    return builder.whole_graph(moved[graph.outputs])
