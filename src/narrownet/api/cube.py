"""Establishing that a block maps the unit cube into itself."""

from collections.abc import Iterable
from itertools import product

from narrownet.construct.smooth.source import Source, cube
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Box, Point, as_text
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Polytope, box_constraints
from narrownet.model.verdict import Verdict
from narrownet.verifier.exact.engine import decide

# A block usually ends in clamps, which settle the question whatever comes before them.
_ENDINGS = (1, 4, 8, 16)
_ENDING_SECONDS = 2.0


def establish_cube(source: Source, budget: Budget) -> None:
    """Raise `InputError` unless the block is shown, within the budget, to keep the cube."""
    try:
        require_cube(source, budget)
    except OutOfTime:
        cause = "stopped before it was settled whether the block keeps the unit cube"
        raise InputError(f"{cause}; allow more time, or end the block with clamps") from None


def require_cube(source: Source, budget: Budget) -> None:
    """Raise `InputError` if a point leaves the cube, and `OutOfTime` if that is not settled."""
    if all(low >= 0 and high <= 1 for low, high in source.image):
        return
    whole, box = source.ending(len(source.hidden))
    for corner in product(*box):
        _require_inside(whole, corner)
    budget.monitor.update("checking that the block keeps the cube")
    for depth in (depth for depth in _ENDINGS if depth < len(source.hidden)):
        if _escape(*source.ending(depth), budget.slice(_ENDING_SECONDS)).status == "unsat":
            return
    verdict = _escape(whole, box, budget)
    if verdict.witness is not None:
        _require_inside(whole, verdict.witness)
    if verdict.status != "unsat":
        raise OutOfTime


def escape(network: Network, starts: Iterable[Polytope], budget: Budget) -> Verdict:
    """Decide whether the network takes one of these starts out of the cube."""
    outside = tuple((side.negated(),) for side in box_constraints(cube(network.outputs)))
    cases = tuple(Case(init, outside) for init in starts)
    return decide(Problem(network, cases, Horizon(1, 1)), budget)


def _escape(network: Network, box: Box, budget: Budget) -> Verdict:
    return escape(network, [box_constraints(box)], budget)


def _require_inside(network: Network, start: Point) -> None:
    image = network(start)
    if not all(0 <= y <= 1 for y in image):
        before, after = (", ".join(map(as_text, point)) for point in (start, image))
        raise InputError(
            f"the block does not keep the unit cube: it takes ({before}) to ({after}); "
            "rescale it, or clamp each output u to ReLU(u) - ReLU(u - 1)"
        )
