"""The method for quantised ReLU networks: rounding is taken as noise, and linear bounds decide.

Beside its original, a quantised network is only close if matching neurons are bounded as twins.
Samples find those neurons, and the factor between their units. Noise may do what no rounding does,
so a point that reaches a target counts only if it does so in the real network.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from narrownet.domains.affine.program import Array, Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.model.budget import Budget
from narrownet.model.graph import Apply, Graph
from narrownet.model.noise import applying, noisy_case, noisy_graph
from narrownet.model.problem import Problem
from narrownet.model.proof import packed
from narrownet.model.query import stated_box
from narrownet.model.steps import RECTIFIERS
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier.input_splitting.starts import float_box
from narrownet.verifier.relu_splitting import engine, limits
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

_SAMPLES = 64
# Twins' arguments have at least this cosine over the samples, on average.
_ALIKE = 0.8
_TIE = "a target is touched, or nearly, when rounding is taken as noise"


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide one step from boxes, or give up at the first target that noise alone reaches."""
    graph = problem.graph
    box = float_box(stated_box(problem.cases[0].init, problem.states) or ())
    scales, depths = _twins(graph, box)
    network = network_of(noisy_graph(graph, scales, depths))
    for case in problem.cases:
        noisy = Problem(network, (noisy_case(graph, case),), problem.horizon)
        if not limits.accepts(noisy):
            return Unknown()
        if proof:
            proof(["noise", packed(scales, "f8"), packed(depths, "u4")])
        verdict = yield from engine.nested(noisy, budget, proof, _TIE)
        if isinstance(verdict, Sat):
            return replay(problem, verdict.witness[: problem.states], 1, (), budget) or Unknown()
        if verdict != Unsat():
            return Unknown()
    return Unsat()


class _Layer(NamedTuple):
    """Some `neurons` of the ReLU node at `place`, and their sampled arguments."""

    place: int
    neurons: Array
    samples: Array


@np.errstate(all="ignore")
def _twins(graph: Graph, box: Array) -> tuple[Array, Array]:
    """Return for each ReLU a scale and a depth, at which it and its twin are alike."""
    nodes = applying(graph, RECTIFIERS)
    arguments = np.concatenate([graph.outputs[:0], *(node.sources[:, 0] for node in nodes)])
    scales, depths = np.ones(len(arguments)), np.zeros(len(arguments), np.int64)
    if len(nodes) < 2:
        return scales, depths
    shares = np.random.default_rng(0).random((_SAMPLES, len(box)))
    points = box[:, 0] * (1 - shares) + box[:, 1] * shares
    program = Program(Graph(graph.inputs, graph.nodes, arguments))
    z = Simulation(program, points, graph.inputs).states[:, 0]
    whole = np.split(np.arange(len(arguments)), np.cumsum([node.size for node in nodes[:-1]]))
    # Saturation has two ReLUs for each entry, of which the first may stand in for an activation.
    layers = [
        _Layer(place, own[::stride], z[:, own[::stride]])
        for place, own in enumerate(whole)
        for stride in (1, 2)
    ]
    before, pairs = _ancestors(graph, nodes), []
    for a, b in combinations(layers, 2):
        if len(a.neurons) == len(b.neurons) and not before[b.place, a.place]:
            lengths = np.linalg.norm(a.samples, axis=0) * np.linalg.norm(b.samples, axis=0)
            cosine = np.nan_to_num((a.samples * b.samples).sum(axis=0) / lengths).mean()
            pairs.append((len(a.neurons), cosine, a, b))
    free = set(range(len(nodes)))
    for _, cosine, a, b in sorted(pairs, key=lambda pair: pair[:2], reverse=True):
        if cosine > _ALIKE and free >= {a.place, b.place}:
            free -= {a.place, b.place}
            fitted = (a.samples * b.samples).sum(axis=0) / np.square(b.samples).sum(axis=0)
            scales[b.neurons] = np.where((fitted > 0) & (fitted < np.inf), fitted, 1)
            # The rest of the two nodes comes next, so each node adds at most two to the depth.
            depths[whole[a.place]] = depths[whole[b.place]] = 2 * (a.place + b.place) + 1
            depths[a.neurons] = depths[b.neurons] = 2 * (a.place + b.place)
    return scales, depths


def _ancestors(graph: Graph, nodes: list[Apply]) -> Array:
    """Return whether each of these nodes is computed from each of them, or is the same."""
    owners = np.repeat(
        np.arange(len(graph.nodes) + 1), [graph.inputs, *(n.size for n in graph.nodes)]
    )
    owners, found = np.append(owners, 0), np.eye(len(graph.nodes) + 1, dtype=bool)
    for place, node in enumerate(graph.nodes, 1):
        found[place] |= found[np.unique(owners[node.sources])].any(axis=0)
    places = owners[[node.first for node in nodes]]
    return found[np.ix_(places, places)]
