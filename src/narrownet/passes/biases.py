"""Moves a constant that is added to a matrix product into that product's bias.

Many exporters write a layer as two steps, which would double the values that an engine bounds.
"""

from dataclasses import replace

import numpy as np

from narrownet.model.graph import PADDING, Builder, Dense, Graph, Node, Sparse, Weights
from narrownet.passes.chain import adds_exactly


def with_folded_biases(graph: Graph) -> Graph:
    """Return the same function, without the additions that a bias can take over exactly."""
    shifts = [node for node in graph.nodes if isinstance(node, Sparse) and _is_shift(node)]
    if not shifts:
        return graph
    read = np.concatenate([graph.outputs, *(node.sources.ravel() for node in graph.nodes)])
    uses = np.bincount(read[read != PADDING], minlength=graph.size)
    nodes, firsts = list(graph.nodes), np.array([node.first for node in graph.nodes])
    moved, added = np.append(np.arange(graph.size), PADDING), np.zeros(graph.size)
    for shift in shifts:
        sources = shift.sources[:, 0]
        if sources.min() < graph.inputs or (uses[sources] != 1).any():
            continue
        added[sources] = shift.bias
        places = set((firsts.searchsorted(sources, "right") - 1).tolist())
        changed = {i: new for i in places if (new := _shifted(nodes[i], added))}
        added[sources] = 0
        if len(changed) == len(places):
            for i, dense in changed.items():
                nodes[i] = dense
            moved[shift.first : shift.first + shift.size] = sources
    builder = Builder(graph.inputs)
    for node in nodes:
        builder.add(replace(node, sources=moved[node.sources]))
    return builder.graph(moved[graph.outputs])


def _is_shift(node: Sparse) -> bool:
    return (
        node.sources.shape[1] == 1
        and node.bias.dtype != object
        and (node.weights == 1).all().item()
    )


def _shifted(node: Node, added: Weights) -> Dense | None:
    """Return the node with `added` in its values, if a bias of floats can hold that."""
    if not isinstance(node, Dense) or node.bias.dtype == object:
        return None
    rows = added[node.first : node.first + node.size].reshape(len(node.sources), -1)
    if (rows != rows[0]).any() or not adds_exactly(node.bias, rows[0]):
        return None
    return replace(node, bias=node.bias + rows[0])
