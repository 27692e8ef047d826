"""Replays a witness on the problem's own network, apart from the engine that found it."""

from collections.abc import Iterator, Sequence
from itertools import chain

from narrownet.model.activation import UndefinedError
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.intervals import lies_in, misses
from narrownet.model.network import GraphNetwork, Network
from narrownet.model.numbers import Box, Point, centre_of, point_box
from narrownet.model.problem import Problem, Region
from narrownet.model.query import Polytope
from narrownet.model.verdict import Sat

# Products double the length of exact numbers, so only this many layers of them are run exactly.
_MAX_EXACT_PRODUCTS = 12
_PRECISIONS = (128, 1024, 8192)
_SHORT_ORBIT = 64
# A graph with more multiplications is enclosed in floats first; sooner if it has no exact values.
_MANY_WEIGHTS, _MANY_EXACT_WEIGHTS = 100_000, 3_000_000


def replay(
    problem: Problem,
    start: Point,
    step: int,
    disturbances: Sequence[Point] = (),
    budget: Budget | None = None,
) -> Sat | None:
    """Return `sat` if this orbit provably meets a target at `step`, else None.

    An orbit that is run exactly ends sooner if it meets one sooner, in whichever case.
    Raises `OutOfTime` only if given a budget.
    """
    budget = budget or Budget()
    targets = [
        target
        for case in problem.cases
        if len(start) == problem.states and all(c.holds(start) for c in case.init)
        for target in case.targets
    ]
    if not targets or step not in problem.horizon or not _allowed(problem, step, disturbances):
        return None
    if problem.initially and not inside(problem.initially, point_box(start)):
        return None
    network = problem.network
    exact = not step or (network.exact and step * _nonlinear_depth(network) <= _MAX_EXACT_PRODUCTS)
    large = step == 1 and _weights(network) > (_MANY_EXACT_WEIGHTS if exact else _MANY_WEIGHTS)
    quick = _in_floats(network, (*start, *sum(disturbances, ()))) if large else ()
    close = (_enclosed(problem, start, step, disturbances, bits, budget) for bits in _PRECISIONS)
    for box in chain(quick, () if exact else close):
        if box and lies_in(box, targets):
            middle = centre_of(box)
            return Sat(start, step, middle, tuple(disturbances))
        if box and misses(box, targets):
            return None
    try:
        hit = _first_hit(problem, start, step, disturbances, targets, budget) if exact else None
    except UndefinedError:
        return None
    return hit and Sat(start, *hit, tuple(disturbances[: hit[0]]))


def _nonlinear_depth(network: Network) -> int:
    """Return the most operators in a row that are not piecewise linear."""
    if network.piecewise_linear:
        return 0
    if not isinstance(network, GraphNetwork):
        return sum(not layer.activation.piecewise_linear for layer in network.layers)
    import numpy as np

    from narrownet.model.graph import Apply

    depths = np.zeros(network.graph.size + 1, int)
    for node in network.graph.nodes:
        bends = isinstance(node, Apply) and not node.activation.piecewise_linear
        depths[node.first : node.first + node.size] = depths[node.sources].max(initial=0) + bends
    return int(depths.max())


def _weights(network: Network) -> int:
    """Return the multiplications of one step of a network that was read as a graph; else 0."""
    nodes = network.graph.nodes if isinstance(network, GraphNetwork) else ()
    return sum(node.size * node.sources.shape[1] for node in nodes)


def _in_floats(network: Network, point: Point) -> Iterator[Box | None]:
    import numpy as np

    from narrownet.verifier.float_balls import enclosed_image

    return (enclosed_image(network.graph, point, kind) for kind in (np.float64, np.longdouble))


def inside(region: Region, box: Box) -> bool:
    """Whether the leading coordinates of all points of a box provably lie in a set."""
    from narrownet.model.enclosure import ball_image, endpoints, span
    from narrownet.model.evaluation import exact_image
    from narrownet.model.precision import working_precision

    graph, box = region.graph, box[: region.graph.inputs]
    rational = all(a.exact and not a.undefined for a in graph.activations)
    if rational and all(low == high for low, high in box):
        values = tuple((x, x) for x in exact_image(graph, [low for low, _ in box]))
    else:
        with working_precision(_PRECISIONS[1]):
            balls = ball_image(graph, [span(*side) for side in box])
            if not all(abs(x) < 2**1000 for x in balls):
                return False
            values = tuple(map(endpoints, balls))
    return lies_in(box + values, region.polytopes)


def _allowed(problem: Problem, step: int, disturbances: Sequence[Point]) -> bool:
    box = problem.disturbances
    return len(disturbances) == (step if box else 0) and all(
        len(w) == len(box) and all(low <= x <= high for x, (low, high) in zip(w, box, strict=True))
        for w in disturbances
    )


def _first_hit(
    problem: Problem,
    point: Point,
    steps: int,
    disturbances: Sequence[Point],
    targets: Sequence[Polytope],
    budget: Budget,
) -> tuple[int, Point] | None:
    """Return the least step of the horizon, up to `steps`, that is in a target, and the point."""
    first = problem.horizon.first
    if steps > _SHORT_ORBIT and not disturbances:
        from narrownet.orbit.iterate import iterate

        lead = iterate(problem.network, point, first, budget)
        if lead.steps < first:
            raise OutOfTime
        orbit = iterate(problem.network, lead.point, steps - first, budget, targets)
        if not orbit.met and first + orbit.steps < steps:
            raise OutOfTime
        return (first + orbit.steps, orbit.point) if orbit.met else None
    for step in range(steps + 1):
        if step:
            budget.check()
            point = problem.network(point + (disturbances[step - 1] if disturbances else ()))
        if step >= first and any(all(c.holds(point) for c in target) for target in targets):
            return step, point
    return None


def _enclosed(
    problem: Problem,
    start: Point,
    steps: int,
    disturbances: Sequence[Point],
    bits: int,
    budget: Budget,
) -> Box | None:
    """Return a box around the point reached, or None if it is undefined or out of all range."""
    from narrownet.model.enclosure import ball, endpoints, image
    from narrownet.model.precision import working_precision

    with working_precision(bits):
        balls = list(map(ball, start))
        for step in range(steps):
            budget.check()
            fresh = map(ball, disturbances[step] if disturbances else ())
            balls = image(problem.network, [*balls, *fresh])
        try:
            return tuple(map(endpoints, balls))
        except OverflowError:
            return None
