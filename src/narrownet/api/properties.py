"""Three questions about feed-forward networks on a box: equivalence, monotonicity and slope."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from narrownet.api.arguments import LARGEST, compilable, listed, sized
from narrownet.api.files import NetworkSource
from narrownet.api.workers import cores
from narrownet.model.affine import Affine
from narrownet.model.budget import TIME_RAN_OUT, Budget, Monitor
from narrownet.model.errors import InputError, quoted
from narrownet.model.graph import Builder, Graph, Ids
from narrownet.model.numbers import Box, Number, Point, rational
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.verdict import Sat, Unsat
from narrownet.passes.chain import network_of
from narrownet.verifier import portfolio
from narrownet.verifier.jacobian import find_descent, lipschitz_bounds
from narrownet.verifier.ranges import DEFAULT_SECONDS

Positions: TypeAlias = int | Iterable[int] | None


@dataclass(frozen=True)
class Answer:
    """`holds` is True if that is proved, False if `points` show otherwise, and else None.

    With None, `reason` says why. The answer itself is true only if the property is proved.
    """

    holds: bool | None
    seconds: float
    points: tuple[Point, ...] = ()
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.holds)


@dataclass(frozen=True)
class Lipschitz:
    """No two points have a ratio ‖f(a) − f(b)‖ / ‖a − b‖ above `upper`; `points` attain `lower`.

    `reason` is empty if the two are as close as was asked.
    """

    lower: float
    upper: float
    seconds: float
    points: tuple[Point, ...] = ()
    reason: str = ""


def equivalent(
    first: NetworkSource,
    second: NetworkSource,
    box: Iterable[Any],
    tolerance: Number,
    *,
    timeout: float | None = None,
    jobs: int | None = None,
    monitor: Monitor | None = None,
) -> Answer:
    """Decide whether no output of two networks differs by more than `tolerance` on a box.

    The box has a (low, high) for each input, or one for all. A failure has one point.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    f, g, allowed = compilable(first), compilable(second), rational(tolerance, "tolerance")
    if (f.inputs, f.outputs) != (g.inputs, g.outputs):
        shapes = f"{f.inputs} → {f.outputs} and {g.inputs} → {g.outputs}"
        raise InputError(f"the networks have the shapes {shapes}; give two of one shape")
    if allowed < 0:
        raise InputError("it cannot be negative; give 0 or more", "tolerance")
    init, started = box_constraints(_box(box, f.inputs)), time.perf_counter()
    builder, inputs = Builder(f.inputs), np.arange(f.inputs)
    outputs = np.concatenate([builder.inline(network.graph, inputs) for network in (f, g)])
    gaps = [Affine.variable(j) - Affine.variable(f.outputs + j) for j in range(f.outputs)]
    targets = tuple((Constraint(allowed - gap * s, True),) for gap in gaps for s in (1, -1))
    joint = network_of(builder.whole_graph(outputs))
    verdict = portfolio.decide(Problem(joint, (Case(init, targets),), Horizon(1, 1)), budget)
    seconds = time.perf_counter() - started
    if isinstance(verdict, Sat):
        return Answer(False, seconds, (verdict.witness,))
    if isinstance(verdict, Unsat):
        return Answer(True, seconds)
    return Answer(None, seconds, reason=verdict.reason or TIME_RAN_OUT)


def monotone(
    network: NetworkSource,
    box: Iterable[Any],
    *,
    inputs: Positions = None,
    outputs: Positions = None,
    decreasing: bool = False,
    timeout: float | None = None,
    monitor: Monitor | None = None,
) -> Answer:
    """Decide whether none of `outputs` falls on a box as one of `inputs` rises; by default, all.

    With `decreasing`, none may rise. A failure has two points, the second higher in one input.
    """
    budget = Budget.of(timeout, 1, monitor)
    graph = _chosen(compilable(network).graph, outputs, -1 if decreasing else 1)
    sides, started = _box(box, graph.inputs), time.perf_counter()
    columns = [i for i in _positions(inputs, graph.inputs, "inputs") if sides[i][0] < sides[i][1]]
    if not columns:
        raise InputError("the box fixes every one of them; widen it", "inputs")
    found = find_descent(graph, sides, np.array(columns), budget)
    seconds = time.perf_counter() - started
    if isinstance(found, str):
        return Answer(None, seconds, reason=found)
    return Answer(found is None, seconds, found or ())


def lipschitz(
    network: NetworkSource,
    box: Iterable[Any],
    *,
    norm: float = math.inf,
    outputs: Positions = None,
    timeout: float | None = DEFAULT_SECONDS,
    monitor: Monitor | None = None,
) -> Lipschitz:
    """Enclose the least Lipschitz constant on a box, to within 1% or as far as `timeout` allows.

    `norm` is 1, 2 or `math.inf`, and measures both the inputs and the chosen `outputs`.
    """
    budget = Budget.of(timeout, 1, monitor)
    if norm not in (1, 2, math.inf):
        raise InputError(f"{quoted(norm)} is unknown; give 1, 2 or math.inf", "norm")
    graph = _chosen(compilable(network).graph, outputs)
    sides, started = _box(box, graph.inputs), time.perf_counter()
    lower, upper, pair, reason = lipschitz_bounds(graph, sides, norm, 0.01, budget)
    return Lipschitz(lower, upper, time.perf_counter() - started, pair or (), reason)


def _box(box: Iterable[Any], size: int) -> Box:
    rows = [listed(row) for row in given] if sized(given := listed(box)) else []
    if not any(map(sized, rows)):
        rows = [rows] * size
    if len(rows) != size or not all(sized(row) and len(row) == 2 for row in rows):
        raise InputError(f"give a (low, high) for each of the {size} inputs, or one for all", "box")
    sides = tuple((rational(low, "box"), rational(high, "box")) for low, high in rows)
    for i, (low, high) in enumerate(sides):
        if not -LARGEST <= low <= high <= LARGEST:
            raise InputError("give the low end first, and both within ±1e30", f"box[{i}]")
    return sides


def _positions(given: Positions, size: int, place: str) -> Ids:
    chosen = np.arange(size) if given is None else np.array(listed(given), ndmin=1)
    if chosen.dtype.kind != "i" or not ((chosen >= -size) & (chosen < size)).all():
        raise InputError(f"give one or more positions, from 0 to {size - 1}", place)
    return np.unique(chosen % size)


def _chosen(graph: Graph, outputs: Positions, sign: int = 1) -> Graph:
    builder = Builder(graph.inputs)
    values = builder.inline(graph, np.arange(graph.inputs))
    positions = _positions(outputs, len(values), "outputs").tolist()
    chosen = builder.forms([Affine.variable(j) * sign for j in positions], values)
    return builder.whole_graph(chosen)
