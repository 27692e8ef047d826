"""Monotonicity and Lipschitz constants, by branch and bound on enclosures of the Jacobian.

A *part* is a box with some ReLUs' phases fixed. Halving boxes never gets rid of a kink, so a part
with few open phases for its dimension is split on the loosest, and a linear program drops phases
that cannot hold together. Pairs of sampled points bound from the other side.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array, clamped, float_box
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.graph import Graph, Ids
from narrownet.model.numbers import ZERO, Box, Point, Rational, float_below
from narrownet.verifier.point_image import image_box
from narrownet.verifier.slopes import EITHER, OFF, ON, Interval, Slopes

Pair: TypeAlias = tuple[Point, Point]

_ENTRIES_AT_ONCE, _MOST_ENTRIES, _SAMPLES = 150_000, 40_000_000, 512
_PHASES_PER_INPUT, _THINNEST, _MOST_STUCK = 6, 2.0**-30, 2_000
_SQUARINGS, _JUMP_HALVINGS, _JUMP = 6, 36, 2.0**20
_STUCK = "the slopes cannot be bounded closely enough near a jump, a pole or a slope of 0"


class _Parts:
    """The open parts, each with a bound on how bad its Jacobian may be. The worst go first."""

    def __init__(
        self, slopes: Slopes, box: Box, badness: Callable[[Interval, Array], Array]
    ) -> None:
        self.slopes, self.program = slopes, Program(slopes.graph)
        self.box, self.whole, self.badness = box, float_box(box), badness
        self.random = np.random.default_rng(0)
        self.batch = max(_ENTRIES_AT_ONCE // (slopes.graph.size * len(slopes.columns)), 1)
        self.stuck: list[float] = []
        self.boxes, self.phases, self.bounds, self.loosest = self._bounded(
            self.whole[None], np.full((1, self.slopes.kinks), EITHER, np.int8), np.array([np.inf])
        )

    def _bounded(self, boxes: Array, phases: Array, known: Array) -> tuple[Array, ...]:
        jacobians, phases, possible, loosest = self.slopes.over(boxes, phases)
        bounds = np.fmin(self.badness(jacobians, phases), known)
        return boxes[possible], phases[possible], bounds[possible], loosest[possible]

    @property
    def worst(self) -> float:
        return max([float(self.bounds.max(initial=-np.inf)), *self.stuck])

    @property
    def exhausted(self) -> bool:
        size = self.boxes.size + self.phases.size // 8
        return not len(self.bounds) or len(self.stuck) > _MOST_STUCK or size > _MOST_ENTRIES

    def drop(self, good: float) -> None:
        """Close the parts whose bound is at most `good`."""
        kept = self.bounds > good
        self.boxes, self.phases, self.bounds, self.loosest = (a[kept] for a in self._arrays())

    def _arrays(self) -> tuple[Array, ...]:
        return self.boxes, self.phases, self.bounds, self.loosest

    def split(self, budget: Budget) -> Array:
        """Replace the worst parts by their halves, and return their boxes."""
        count = min(max(self.batch, len(self.bounds) // 16), len(self.bounds))
        order = np.argpartition(-self.bounds, count - 1)
        boxes, phases, bounds, loosest = (a[order[:count]] for a in self._arrays())
        shares = np.nan_to_num(np.ptp(boxes, axis=2) / np.ptp(self.whole, axis=1))
        shares[np.ptp(boxes, axis=2) < 8 * np.spacing(np.abs(boxes).max(axis=2))] = 0
        unknown = (phases == EITHER).sum(axis=1)
        thin = shares.max(axis=1) < _THINNEST
        few = unknown <= _PHASES_PER_INPUT * np.count_nonzero(np.ptp(self.whole, axis=1))
        by_phase = (unknown > 0) & (thin | (few & np.isfinite(bounds)))
        stuck = thin & ~by_phase
        halves, fixed = np.stack([boxes, boxes]), np.stack([phases, phases])
        rows = np.flatnonzero(~by_phase)
        axes = shares[rows].argmax(axis=1)
        halves[0, rows, axes, 1] = halves[1, rows, axes, 0] = boxes[rows, axes].mean(axis=1)
        if len(rows := np.flatnonzero(by_phase)):
            fixed[0, rows, loosest[rows]], fixed[1, rows, loosest[rows]] = OFF, ON
        new = [np.concatenate(a[:, ~stuck]) for a in (halves, fixed, np.stack([bounds, bounds]))]
        found = [tuple(a[order[count:]] for a in self._arrays())]
        for first in range(0, len(new[0]), self.batch):
            budget.check()
            found.append(self._bounded(*(a[first : first + self.batch] for a in new)))
        self.stuck += bounds[stuck].tolist()
        self.boxes, self.phases, self.bounds, self.loosest = map(
            np.concatenate, zip(*found, strict=True)
        )
        budget.monitor.update(f"{len(self.bounds):,} open")
        return boxes

    def samples(self, boxes: Array) -> tuple[Array, Array]:
        """Return some of the boxes, and a point of each."""
        boxes = boxes[self.random.integers(len(boxes), size=_SAMPLES)]
        return boxes, boxes[..., 0] + self.random.random(boxes.shape[:2]) * np.ptp(boxes, axis=2)

    def values(self, points: Array) -> Array:
        return Simulation(self.program, points, points.shape[1]).states[:, 0]

    def replayed(self, a: Array, b: Array) -> tuple[Pair, Box] | None:
        """Return two points, moved into the exact box, and a box around f(b) − f(a)."""
        start, end = clamped(a, self.box), clamped(b, self.box)
        before, after = (image_box(self.program.graph, point) for point in (start, end))
        if before is None or after is None:
            return None
        ends = zip(before, after, strict=True)
        return (start, end), tuple((c - b, d - a) for (a, b), (c, d) in ends)


def find_descent(graph: Graph, box: Box, columns: Ids, budget: Budget) -> Pair | str | None:
    """Return None if no output falls as one of the inputs `columns` rises.

    Else return two points that show it, the lower first, or why there is no answer.
    """
    enclosures, exact = Slopes(graph, columns), dict[bytes, bool]()

    def fall(jacobians: Interval, phases: Array) -> Array:
        falls = np.asarray(-jacobians[0].min(axis=(1, 2)))
        # Slopes that cancel, as in a maximum or a clip, are 0 only in exact arithmetic.
        near = (falls > 0) & (jacobians[1].min(axis=(1, 2)) >= 0) & (phases != EITHER).all(axis=1)
        for i in np.flatnonzero(near & np.isfinite(falls)):
            if (key := phases[i].tobytes()) not in exact:
                slopes = enclosures.exactly(phases[i])
                exact[key] = slopes is not None and bool((slopes >= 0).all())
            falls[i] *= not exact[key]
        return falls

    with suppress(OutOfTime), np.errstate(all="ignore"):
        parts = _Parts(enclosures, box, fall)
        while parts.worst > 0:
            parts.drop(0)
            if parts.exhausted:
                return _STUCK
            boxes, points = parts.samples(parts.split(budget))
            rows, axes = np.arange(len(points)), parts.random.choice(columns, len(points))
            lower, upper = points.copy(), points.copy()
            upper[rows, axes] = boxes[rows, axes, 1]
            lower[rows[::2], axes[::2]] = boxes[rows[::2], axes[::2], 0]
            falls = np.nan_to_num(parts.values(lower) - parts.values(upper)).max(axis=1)
            best = falls.argmax()
            found = parts.replayed(lower[best], upper[best]) if falls[best] > 0 else None
            if found and any(high < 0 for _, high in found[1]):
                return found[0]
        return None
    return TIME_RAN_OUT


def lipschitz_bounds(
    graph: Graph, box: Box, norm: float, gap: float, budget: Budget
) -> tuple[float, float, Pair | None, str]:
    """Return a ratio that a pair attains, one that none exceeds, the pair, and a reason."""
    columns = np.flatnonzero([low < high for low, high in box])
    lower, upper, pair, reason = 0.0, math.inf, None, TIME_RAN_OUT
    if not len(columns):
        return 0.0, 0.0, None, ""
    with suppress(OutOfTime), np.errstate(all="ignore"):
        parts = _Parts(Slopes(graph, columns), box, lambda jacobians, _: _norms(jacobians, norm))
        boxes, upper = parts.whole[None], parts.worst
        if upper == math.inf and (jump := _jump(parts, norm)):
            return _ratio(*jump, norm), upper, jump[0], "the network jumps, or has a pole"
        while True:
            for found in filter(None, _steep_pairs(parts, boxes, norm, lower)):
                if (ratio := _ratio(*found, norm)) > lower:
                    lower, pair = ratio, found[0]
            upper = max(min(parts.worst, upper), lower)
            parts.drop(lower)
            if upper <= lower * (1 + gap) or parts.exhausted:
                return lower, upper, pair, "" if upper <= lower * (1 + gap) else _STUCK
            boxes = parts.split(budget)
    return lower, upper, pair, reason


def _norms(jacobians: Interval, norm: float) -> Array:
    """Bound the operator norm of every matrix in each enclosure."""
    low, high = jacobians
    sizes, slack = np.maximum(abs(low), abs(high)), 1 + sum(low.shape[1:]) ** 2 * 2.0**-44
    if norm != 2:
        return np.asarray(sizes.sum(axis=1 if norm == 1 else 2).max(axis=1) * slack)
    parted = _spectral((low + high) / 2) + _spectral((high - low) / 2)
    return np.asarray(np.fmin(np.fmin(_spectral(sizes), parted) * slack, np.inf))


def _spectral(matrices: Array) -> Array:
    """‖A‖₂ is at most the 2k-th root of the Frobenius norm of (AAᵀ)ᵏ."""
    a = matrices if matrices.shape[1] <= matrices.shape[2] else matrices.transpose(0, 2, 1)
    found, power = np.ones(len(a)), 1.0
    for _ in range(_SQUARINGS + 1):
        # Scaled by its largest entry, a matrix has no squares that overflow or all vanish.
        size = abs(a).max(axis=(1, 2))
        found, power = found * size**power, power / 2
        a = a / np.where(size > 0, size, 1)[:, None, None]
        a = a @ a.transpose(0, 2, 1)
    return np.asarray(found * np.linalg.norm(a, axis=(1, 2)) ** power)


def _steep_pairs(
    parts: _Parts, boxes: Array, norm: float, known: float
) -> Iterator[tuple[Pair, Box] | None]:
    """Yield pairs along the steepest direction at the steepest of some sampled points."""
    _, points = parts.samples(boxes)
    run, widths = Simulation(parts.program, points, points.shape[1]), np.ptp(parts.whole, axis=1)
    free = np.array([low < high for low, high in parts.box])
    rows = [run.gradients(1, row) for row in np.eye(run.states.shape[2])]
    jacobians = np.nan_to_num(np.stack(rows, axis=1) * free, posinf=0, neginf=0)
    sizes = _norms((jacobians, jacobians), norm)
    if not sizes.max() > known * 1.0001:
        return
    steepest, point = jacobians[sizes.argmax()], points[sizes.argmax()]
    if norm == 2:
        direction = np.linalg.svd(steepest)[2][0]
    elif norm == 1:
        direction = np.eye(len(point))[abs(steepest).sum(axis=0).argmax()]
    else:
        direction = np.sign(steepest[abs(steepest).sum(axis=1).argmax()])
    for length in (2.0**-12, 2.0**-28):
        yield parts.replayed(point, point + direction * widths[free].min() * length)


def _jump(parts: _Parts, norm: float) -> tuple[Pair, Box] | None:
    """Return a pair that stays apart in the outputs as its segment is halved again and again."""
    a, b = (parts.samples(parts.whole[None])[1] for _ in range(2))

    def rises(start: Array, end: Array) -> Array:
        changes = np.nan_to_num(parts.values(end) - parts.values(start))
        return np.asarray(np.linalg.norm(changes, norm, axis=1))

    before = (rises(a, b) / np.linalg.norm(b - a, norm, axis=1)).max()
    for _ in range(_JUMP_HALVINGS):
        middle = (a + b) / 2
        first = (rises(a, middle) > rises(middle, b))[:, None]
        a, b = np.where(first, a, middle), np.where(first, middle, b)
    ratios = np.nan_to_num(rises(a, b) / np.linalg.norm(b - a, norm, axis=1), posinf=0)
    best = ratios.argmax()
    found = parts.replayed(a[best], b[best])
    return found if found and _ratio(*found, norm) > _JUMP * before else None


def _ratio(pair: Pair, change: Box, norm: float) -> float:
    """Return a float that is at most ‖f(b) − f(a)‖ / ‖b − a‖."""

    def size(entries: list[Rational]) -> Rational:
        return max(entries) if norm == math.inf else sum((x ** int(norm) for x in entries), ZERO)

    run = size([abs(b - a) for a, b in zip(*pair, strict=True)])
    rise = size([max(low, -high, ZERO) for low, high in change])
    ratio = float_below(rise / run) if run else 0.0
    return math.nextafter(math.sqrt(ratio), 0) if norm == 2 else ratio
