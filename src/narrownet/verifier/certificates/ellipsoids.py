"""The method that seeks an invariant ellipsoid, for a loop with no last step."""

from contextlib import suppress
from functools import partial, reduce

import numpy as np

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.numbers import hull
from narrownet.model.problem import Problem, Region
from narrownet.model.query import stated_box
from narrownet.model.system.circuit import Circuit
from narrownet.model.verdict import Unknown
from narrownet.verifier.certificates.conditions import UNSUITED, inline, patiently
from narrownet.verifier.certificates.level_sets import confined, ellipsoids, prefix_of_map
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Try the ellipsoids of the linearisation in turn. No proof is written."""
    prefix, attempts = prefix_of_map(problem), []
    with suppress(*UNSUITED), np.errstate(all="ignore"):
        dynamics, safety = _autonomous(problem)
        candidates = ellipsoids(dynamics, safety.start)
        attempts = [partial(confined, dynamics, safety, found, prefix) for found in candidates]
    return (yield from patiently(attempts, budget)) or Unknown()


def _autonomous(problem: Problem) -> tuple[Dynamics, Safety]:
    """Leave out the last coordinates if the step does not read them, and join the cases."""
    graph, size = problem.graph, problem.states
    read = np.concatenate([graph.outputs, *(node.sources.ravel() for node in graph.nodes)])
    kept = int(read[read < size].max(initial=0)) + 1
    kept = max(kept, problem.initially.graph.inputs if problem.initially else 0)
    circuit = Circuit(kept + len(problem.disturbances))
    unread = (Affine(),) * (size - kept)
    following = inline(circuit, graph, circuit.inputs[:kept] + unread + circuit.inputs[kept:])
    targets = tuple(dict.fromkeys(target for case in problem.cases for target in case.targets))
    if kept == size:
        unsafe = Region(Circuit(size).graph([]), targets)
    else:
        # The targets are then judged at the next step.
        later = [Affine.variable(len(circuit.inputs) + i) for i in range(size)]
        moved = tuple(tuple(c.substitute(later) for c in target) for target in targets)
        unsafe = Region(circuit.graph(following), moved)
    start = reduce(hull, (stated_box(case.init, size) or () for case in problem.cases))
    dynamics = Dynamics(circuit.graph(following[:kept]), problem.disturbances, False)
    return dynamics, Safety(start[:kept], problem.initially, unsafe)
