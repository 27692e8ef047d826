"""Which problems the compiled search of ReLU circuits takes."""

from narrownet.model.network import GraphNetwork
from narrownet.model.problem import Case, Problem
from narrownet.model.query import stated_box

# Limits on the unrolled network, which keep a thread's memory to a few hundred megabytes.
MAX_LAYERS = 5_000
MAX_NEURONS = 100_000
MAX_WEIGHTS = 30_000_000


def accepts(problem: Problem) -> bool:
    """Whether the network unrolls to ReLUs within the limits, and each case states a box."""
    network, horizon, steps = problem.network, problem.horizon, problem.horizon.last
    if steps is None or problem.disturbances or not problem.states:
        return False
    if any(a.name not in ("identity", "relu", "leaky_relu") for a in network.activations):
        return False
    # The graph of a long chain takes a while to make.
    if not isinstance(network, GraphNetwork) and steps * len(network.layers) > MAX_LAYERS:
        return False
    from narrownet.model.graph import Apply

    affine = [node for node in problem.graph.nodes if not isinstance(node, Apply)]
    rows = max(map(_listed_rows, problem.cases), default=0)
    neurons = steps * sum(node.size for node in affine) + (steps - horizon.first + 1) * rows
    weights = steps * sum(node.size * node.sources.shape[1] for node in affine)
    return (
        steps * (len(problem.graph.nodes) - len(affine)) <= MAX_LAYERS
        and max(neurons, steps * problem.graph.size // 3) <= MAX_NEURONS
        and max(weights, (neurons + problem.states) * problem.states) <= MAX_WEIGHTS
        and all(stated_box(case.init, problem.states) for case in problem.cases)
    )


def _listed_rows(case: Case) -> int:
    slanted = sum(len(constraint.form.terms) != 1 for constraint in case.init)
    return sum(len(target) + slanted + 1 for target in case.targets)
