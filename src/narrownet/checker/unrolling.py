"""Writes the steps of a bounded horizon as one graph, in the order in which a tree bounds it."""

from dataclasses import dataclass, replace

import numpy as np

from narrownet.checker.terms import require
from narrownet.model.graph import PADDING, Apply, Builder, Dense, Graph, Ids, Node, Sparse
from narrownet.model.problem import Problem
from narrownet.model.steps import RECTIFIERS, depths

# Of several steps together, in values or their like.
MAX_SIZE = 2**22


@dataclass(frozen=True)
class Unrolled:
    """A graph from the start and each step's disturbances to the states of the horizon.

    A proof numbers values, neurons and operators step by step, as the problem's graph has them.
    The three arrays say where each is in `graph`.
    """

    graph: Graph
    values: Ids
    neurons: Ids
    operators: Ids


def unrolled(problem: Problem) -> Unrolled:
    """Return all steps of a problem as one."""
    step, size, fresh = problem.graph, problem.states, len(problem.disturbances)
    step = replace(step, nodes=tuple(map(_without_zeros, step.nodes)))
    last = problem.horizon.last
    cost = step.size + sum(16 + node.sources.size // 16 for node in step.nodes) + 1
    require(last is not None and (last < 2 or last * cost <= MAX_SIZE), "too many steps to unroll")
    builder, states = Builder(size + (last or 0) * fresh), [np.arange(size)]
    for noise in np.arange(size, builder.inputs).reshape(last or 0, fresh):
        require(len(states[-1]) == size, "the network is no block")
        states.append(builder.inline(step, np.concatenate([states[-1], noise])))
    require(len({len(state) for state in states[problem.horizon.first :]}) == 1, "no block")
    whole = Graph(builder.inputs, tuple(builder.nodes), np.hstack(states[problem.horizon.first :]))

    # Operators of one depth go together, before all that reads them. Steps stay apart, unless there
    # are disturbances: the search takes such a loop as one step.
    ranks = depths(whole) if fresh else depths(step) * (last or 0)
    period = len(whole.nodes if fresh else step.nodes)

    def place(k: int) -> tuple[int, int, bool]:
        node = whole.nodes[k]
        linear = not isinstance(node, Apply) or node.activation.name == "identity"
        return k // period, ranks[k], linear

    ordered, moved = Builder(whole.inputs), np.append(np.arange(whole.size), PADDING)
    for node in (whole.nodes[k] for k in sorted(range(len(ranks)), key=place)):
        renumbered = replace(node, first=ordered.size, sources=moved[node.sources])
        moved[node.first : node.first + node.size] = ordered.add(renumbered)
    applied = [n for n in whole.nodes if isinstance(n, Apply) and n.activation.name != "identity"]
    neurons, operators = (
        np.hstack([moved[:0], *(moved[n.first : n.first + n.size] for n in nodes)])
        for nodes in ([n for n in applied if n.activation.name in RECTIFIERS], applied)
    )
    graph = Graph(whole.inputs, tuple(ordered.nodes), moved[whole.outputs])
    return Unrolled(graph, moved[:-1], neurons, operators)


def _without_zeros(node: Node) -> Node:
    """Return a fully connected layer as sparse rows, if those are much shorter."""
    if not isinstance(node, Dense) or len(node.sources) != 1:
        return node
    used = node.weights != 0
    lengths = np.count_nonzero(used, axis=1)
    if not 0 < 4 * lengths.max(initial=0) <= used.shape[1]:
        return node
    (rows, columns), filled = used.nonzero(), np.arange(lengths.max()) < lengths[:, None]
    sources, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, node.weights.dtype)
    sources[filled], weights[filled] = node.sources[0, columns], node.weights[rows, columns]
    return Sparse(node.first, sources, weights, node.bias)
