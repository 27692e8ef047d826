"""Deciding whether a block of ReLU or leaky ReLU maps the unit cube into itself."""

from collections.abc import Iterable

from narrownet.model.budget import Budget
from narrownet.model.intervals import cube, output_ranges, row_ranges
from narrownet.model.network import Network
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Polytope, box_constraints
from narrownet.model.verdict import Unsat, Verdict
from narrownet.verifier.enumeration.engine import decide

# A block usually ends in clamps, which settle the question whatever comes before them.
_ENDINGS = (2, 5, 9, 17)
_ENDING_SECONDS = 2.0


def escape(network: Network, starts: Iterable[Polytope], budget: Budget) -> Verdict:
    """Decide whether the network takes one of these starts out of the cube."""
    outside = tuple((side.negated(),) for side in box_constraints(cube(network.outputs)))
    cases = tuple(Case(init, outside) for init in starts)
    return decide(Problem(Network(network.layers), cases, Horizon(1, 1)), budget)


def leaves_cube(network: Network, budget: Budget) -> Verdict:
    """Decide whether a point of the cube leaves it. The last few layers are tried alone first."""
    boxes = [cube(network.inputs)]
    for layer in network.layers:
        boxes.append(output_ranges(layer, row_ranges(layer, boxes[-1])))
    if all(low >= 0 and high <= 1 for low, high in boxes[-1]):
        return Unsat()
    budget.monitor.update("checking that the block keeps the cube")
    for depth in (depth for depth in _ENDINGS if depth < len(network.layers)):
        ending, entering = Network(network.layers[-depth:]), box_constraints(boxes[-depth - 1])
        if escape(ending, [entering], budget.slice(_ENDING_SECONDS)).status == "unsat":
            return Unsat()
    return escape(network, [box_constraints(boxes[0])], budget)
