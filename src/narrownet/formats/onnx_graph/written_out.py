"""Convolutions with every output's weights written out, as a network's chain of layers has them.

In the graph a convolution's outputs go by position, and in the chain by channel. Stored proofs
number the neurons of the chain, so its order may not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from narrownet.model.graph import PADDING, Graph, Ids, Node, Sparse, Weights
from narrownet.model.network import Layer
from narrownet.passes.chain import layers_of


@dataclass(frozen=True)
class Convolution:
    """What a run of nodes computes, by the axes of each array."""

    inputs: Ids  # batch, group, channel, pixel; the last pixel is PADDING
    windows: Ids  # position, tap: a pixel
    kernels: Weights  # group, kernel, channel, tap
    bias: Weights  # group, kernel
    outputs: Ids  # batch, group, kernel, position

    def node(self) -> Sparse:
        """Return one node that gives the outputs in their order."""
        terms = self.inputs[..., self.windows].swapaxes(2, 3)[:, :, None]
        weights = np.where(terms == PADDING, 0, self.kernels[:, :, None])
        sources = np.where(terms == PADDING, self.inputs.flat[0], terms)
        sources = np.broadcast_to(sources, weights.shape).reshape(self.outputs.size, -1)
        bias = np.broadcast_to(self.bias[..., None], self.outputs.shape).ravel()
        return Sparse(int(self.outputs.min()), sources, weights.reshape(sources.shape), bias)


def chain_of(graph: Graph, convolutions: Sequence[Convolution]) -> tuple[Layer, ...]:
    """Return the layers of a graph, in which each convolution takes the place of its nodes."""
    moved, replaced = np.append(np.arange(graph.size), PADDING), np.zeros(graph.size + 1, bool)
    written: list[Node] = [convolution.node() for convolution in convolutions]
    for convolution, node in zip(convolutions, written, strict=True):
        moved[convolution.outputs.ravel()] = np.arange(node.first, node.first + node.size)
        replaced[convolution.outputs] = True
    written += [node for node in graph.nodes if node.size and not replaced[node.first]]
    written.sort(key=lambda node: node.first)
    nodes = tuple(replace(node, sources=moved[node.sources]) for node in written)
    return layers_of(Graph(graph.inputs, nodes, moved[graph.outputs]))
