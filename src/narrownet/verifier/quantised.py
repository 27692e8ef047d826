"""The method for quantised ReLU networks: rounding is taken as noise, and linear bounds decide.

Beside its original, a quantised network is only close if matching neurons are bounded as twins.
Samples find those neurons, and the factor between their units. Noise may do what no rounding does,
so a point that reaches a target counts only if it does so in the real network.
"""

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array, float_box
from narrownet.model.budget import Budget
from narrownet.model.graph import Apply, Dense, Graph
from narrownet.model.noise import ROUNDINGS, applying, noisy_case, noisy_graph
from narrownet.model.problem import Problem
from narrownet.model.proof import packed
from narrownet.model.query import stated_box
from narrownet.model.steps import RECTIFIERS
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.passes.chain import network_of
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


@np.errstate(all="ignore")
def _twins(graph: Graph, box: Array) -> tuple[Array, Array]:
    """Return for each ReLU a scale and a depth, at which it and its twin are alike."""
    nodes = applying(graph, RECTIFIERS)
    arguments = np.concatenate([graph.outputs[:0], *(node.sources[:, 0] for node in nodes)])
    scales, depths = np.ones(len(arguments)), np.zeros(len(arguments), np.int64)
    places = np.repeat(np.arange(len(nodes)), [node.size for node in nodes])
    noisy = _after_rounding(graph)[arguments]
    if noisy.all() or not noisy.any():
        return scales, depths
    shares = np.random.default_rng(0).random((_SAMPLES, len(box)))
    points = box[:, 0] * (1 - shares) + box[:, 1] * shares
    program = Program(Graph(graph.inputs, graph.nodes, arguments))
    z = Simulation(program, points, graph.inputs).states[:, 0].T
    lengths = np.linalg.norm(z, axis=1)
    plain, rounded = (
        [np.flatnonzero(kind & (places == place)) for place in np.unique(places[kind])]
        for kind in (~noisy, noisy)
    )
    for own in plain:
        # Saturation has two ReLUs for each entry, of which the first may serve as the activation.
        others = [other for other in rounded if len(other) in (len(own), 2 * len(own))]
        twins = [other[:: len(other) // len(own)] for other in others]
        products = [(z[own] * z[twin]).sum(axis=1) for twin in twins]
        cosines = [
            np.nan_to_num(product / lengths[own] / lengths[twin]).mean()
            for product, twin in zip(products, twins, strict=True)
        ]
        if max(cosines, default=0) > _ALIKE:
            twin = twins[best := int(np.argmax(cosines))]
            fitted = products[best] / lengths[twin] ** 2
            scales[twin] = np.where((fitted > 0) & (fitted < np.inf), fitted, 1)
            # The rest of a node comes next, so each node adds at most two to the depth.
            depth = 2 * max(places[own[0]], places[twin[0]])
            depths[others[best]] = depth + 1
            depths[own] = depths[twin] = depth
    return scales, depths


def _after_rounding(graph: Graph) -> Array:
    """Return which values are computed from a rounded one."""
    found = np.zeros(graph.size + 1, bool)
    for node in graph.nodes:
        read = found[node.sources]
        if isinstance(node, Apply):
            own = read.any(axis=1) | (node.activation.name in ROUNDINGS)
        elif isinstance(node, Dense):
            own = (read @ (node.weights != 0).T).ravel()
        else:
            own = (read & (node.weights != 0)).any(axis=1)
        found[node.first : node.first + node.size] = own
    return found
