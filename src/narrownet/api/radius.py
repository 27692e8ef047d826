"""How far points may move before a classifier changes its mind."""

import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from narrownet.api.arguments import LARGEST, compilable, listed, sized
from narrownet.api.files import NetworkSource
from narrownet.api.workers import cores
from narrownet.formats.files import PathLike
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Number, Point, Rational, float_below, rational

if TYPE_CHECKING:
    from narrownet.model.graph import Graph

_DEFAULT_LIMIT = 1000


@dataclass(frozen=True)
class Radii:
    """For each point: its class `labels[i]`, which holds within `lower[i]` in every coordinate.

    It no longer holds at `witnesses[i]`, within `upper[i]`; those are None and infinite if no such
    point was found. `reasons[i]` is empty if the two are within 1%. `rule` says what a class is.
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    labels: tuple[int | None, ...]
    witnesses: tuple[Point | None, ...] = field(repr=False)
    reasons: tuple[str, ...] = field(repr=False)
    rule: str
    seconds: float


def radius(
    network: NetworkSource,
    points: PathLike | Iterable[Any],
    *,
    threshold: Number | None = None,
    limit: Number | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    monitor: Monitor | None = None,
) -> Radii:
    """Find how far each point may move in every coordinate while its largest output stays largest.

    `points` is a CSV file, or rows such as an array's. A tie counts as a change. A label or a
    softmax stands for the scores behind it. A single output is compared with `threshold`: by
    default 1/2 if it stays between 0 and 1, and else 0. No radius above `limit` is tried, which is
    by default 1,000 times the largest coordinate, or 1,000 if that is more.
    """
    from narrownet.passes.chain import network_of
    from narrownet.verifier.radius import radii

    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    loaded = compilable(network)
    rows = _rows(points, loaded.inputs)
    largest = max(Rational(1), *(abs(x) for row in rows for x in row))
    reach = _DEFAULT_LIMIT * largest if limit is None else rational(limit, "limit")
    if not 0 < float_below(reach) <= _DEFAULT_LIMIT * LARGEST:
        raise InputError("give a radius above 0 and below 1e33", "limit")
    graph, rule = _scores(loaded, None if threshold is None else rational(threshold, "threshold"))
    scores, started = network_of(graph), time.perf_counter()
    found = radii(scores, rows, float_below(reach), budget)
    columns = zip(*((r.lower, r.upper, r.label, r.witness, r.reason) for r in found), strict=True)
    lower, upper, labels, witnesses, reasons = columns
    seconds = time.perf_counter() - started
    return Radii(lower, upper, labels, witnesses, reasons, rule, seconds)


def _rows(points: PathLike | Iterable[Any], size: int) -> list[Point]:
    if isinstance(points, str | os.PathLike):
        from narrownet.formats.points import read_points

        rows = read_points(points, size)
    else:
        import numpy as np

        # The method of a tensor works where numpy's conversion does not, as with gradients.
        plain = [listed(row) for row in given] if sized(given := listed(points)) else []
        table = np.array(plain, object)
        if not table.size or size not in (table.size, table[0:1].size) or sized(table.flat[0]):
            raise InputError(f"give one or more rows of {size} numbers, one per input", "points")
        cells = enumerate(table.reshape(-1, size).tolist())
        rows = [tuple(rational(x, f"points[{i}]") for x in row) for i, row in cells]
    for i, row in enumerate(rows):
        if max(map(abs, row)) > LARGEST:
            raise InputError("a coordinate is beyond 1e30; scale the inputs", f"point {i + 1}")
    return rows


def _scores(network: Network, threshold: Rational | None) -> tuple["Graph", str]:
    """Return the graph of the scores, and what a class then is."""
    from narrownet.model.numbers import approximately
    from narrownet.passes.scores import ranked_scores, threshold_scores

    behind = network.signature and network.signature.scores
    if network.outputs == 1 and (threshold is not None or not behind):
        level = _usual_threshold(network) if threshold is None else threshold
        rule = f"class 1 is an output above {approximately(level)}, and class 0 one below"
        return threshold_scores(network.graph, level), rule
    if threshold is not None:
        cause = f"it is for a single output, and the network has {network.outputs}; leave it out"
        raise InputError(cause, "threshold")
    what = "score behind the softmax or label" if behind else "output"
    return ranked_scores(
        behind or network.graph
    ), f"the class is the position of the largest {what}"


def _usual_threshold(network: Network) -> Rational:
    import numpy as np

    from narrownet.domains.affine.program import Program
    from narrownet.domains.affine.reach import images

    wide = np.full((1, network.inputs, 2), (-1e6, 1e6))
    low, high = images(Program(network.graph), wide)[0, 0]
    return Rational(1, 2) if math.isfinite(low + high) and -0.01 < low < 0.5 < high < 1.01 else ZERO
