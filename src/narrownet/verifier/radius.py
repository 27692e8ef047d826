"""The robustness radius of many points: how far each may move before another score catches up.

Each point is a series of one-step questions, the *probes*, about cubes around it. A probe that
finds a witness lowers the upper bound, after a line search back to the boundary, and the next one
is just inside that. All points take turns of growing length, so every one has bounds at any time.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.reach import images
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array, exact_box
from narrownet.model.affine import Affine
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.graph import Apply
from narrownet.model.network import Network
from narrownet.model.numbers import Point, Rational, float_above, nearest_float
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Constraint, box_constraints
from narrownet.model.steps import depths
from narrownet.verifier.affine_splitting.explorer import AffineDomain
from narrownet.verifier.input_splitting.domain import Domain, Explorer, OpenBox, Orders
from narrownet.verifier.input_splitting.frontier import Frontier
from narrownet.verifier.input_splitting.threads import new_stop, run_watched
from narrownet.verifier.point_image import VANISHED, image_box
from narrownet.verifier.relu_splitting.explorer import ReluDomain
from narrownet.verifier.relu_splitting.limits import accepts

# The bounds end up within 1%, also once they are rounded outward for printing.
_CLOSE, _INSIDE = 1.0099, 1.0098
_FIRST_QUOTA, _MOST_QUOTA, _LONGEST_CALL = 40.0, 20_000.0, 200.0
_MOST_TIES, _MOST_FAILURES, _ENCLOSURES = 24, 40, 8
_FEW_NEURONS = 64
_HALVINGS, _BEYOND = 14, 1 + 2.0**-11
_BEYOND_FLOATS = "floats cannot tell the scores apart near the boundary"


@dataclass(eq=False)
class Radius:
    """What is known of one point, whose largest score is number `label`, or None if unknown.

    It stays the only largest within `lower`. It is not at `witness`, which is within `upper`.
    `reason` says why the two are not close. The other fields belong to the search.
    """

    point: Point
    centre: Array
    label: int | None = None
    lower: float = 0.0
    upper: float = math.inf
    witness: Point | None = None
    reason: str = ""
    done: bool = False
    # The radius of the probe under way, or of the next, and what is left of it.
    probe: float = 1.0
    frontier: Frontier | None = None
    quota: float = _FIRST_QUOTA
    # The nearest point that looks like a witness, until it is replayed.
    candidate: Array | None = None
    demand: float = -math.ulp(0)
    finds: int = 0
    # The least radius that could not be decided, and the least that took more than a turn.
    ceiling: float = math.inf
    costly: float = math.inf
    failures: int = 0

    def cube(self, radius: float) -> Frontier:
        """Return a probe that has yet to begin."""
        sides = _cubes(self.centre, radius)
        frontier = Frontier(sides, demand=self.demand)
        frontier.add(OpenBox(sides))
        return frontier

    @property
    def nearest(self) -> float:
        """The distance of the nearest witness, whether or not it has been replayed."""
        if self.candidate is None:
            return self.upper
        return min(self.upper, float(np.abs(self.candidate - self.centre).max()))


def _cubes(centres: Array, radius: Array | float) -> Array:
    """Return boxes that hold the cubes around the exact points, whose nearest floats these are."""
    reach = radius + 4 * np.spacing(np.abs(centres) + radius)
    return np.stack([centres - reach, centres + reach], axis=-1)


def radii(network: Network, points: Sequence[Point], limit: float, budget: Budget) -> list[Radius]:
    """Return bounds for each point, looking no further than `limit`. The outputs are the scores."""
    rows = [Radius(point, np.array([*map(nearest_float, point)])) for point in points]
    with suppress(OutOfTime), np.errstate(all="ignore"):
        _Search(network, rows, limit, budget).run()
    for row in rows:
        row.reason = row.reason if row.done else TIME_RAN_OUT
    return rows


class _Search:
    def __init__(self, network: Network, rows: list[Radius], limit: float, budget: Budget) -> None:
        self.network, self.rows, self.limit, self.budget = network, rows, limit, budget
        self.program, self.stop = Program(network.graph), new_stop()
        centres = np.array([row.centre for row in rows])
        around = np.stack([centres.min(axis=0) - 1, centres.max(axis=0) + 1], axis=1)
        self.init = box_constraints(exact_box(around))
        problem = Problem(network, (self._case(0),), Horizon(1, 1))
        self.domain: Domain = ReluDomain(problem) if accepts(problem) else AffineDomain(problem)
        neurons = sum(node.size for node in network.graph.nodes if isinstance(node, Apply))
        self.shallow = neurons <= _FEW_NEURONS and max(depths(network.graph), default=0) <= 2
        self._label(centres)
        self._enclose(centres)

    def _case(self, label: int) -> Case:
        rivals = (j for j in range(self.network.outputs) if j != label)
        leads = (Affine.variable(label) - Affine.variable(j) for j in rivals)
        return Case(self.init, tuple((Constraint(lead),) for lead in leads))

    def _label(self, centres: Array) -> None:
        """Find each point's label, and from the gradient there a radius for its first probe."""
        boxes = np.stack([np.nextafter(centres, end) for end in (-np.inf, np.inf)], axis=-1)
        for row, scores in zip(self.rows, images(self.program, boxes), strict=True):
            best = int(scores[:, 0].argmax())
            if np.count_nonzero(scores[:, 1] >= scores[best, 0]) == 1:
                row.label = best
                continue
            self.budget.check()
            if (box := image_box(self.network.graph, row.point)) is None:
                row.done, row.reason = True, "the network is undefined at the point"
                continue
            floor = max(low for low, _ in box)
            row.label, *tied = (j for j, (_, high) in enumerate(box) if high >= floor)
            if tied and any(box[j] == VANISHED for j in (row.label, *tied)):
                row.done, row.label, row.reason = True, None, "the scores are too small to compare"
            elif tied:
                row.done, row.upper, row.witness = True, 0.0, row.point
        run = Simulation(self.program, centres, centres.shape[1])
        scores, each = run.states[:, 0], np.eye(self.network.outputs)
        along = each[scores.argsort(axis=1)[:, -1]] - each[scores.argsort(axis=1)[:, -2]]
        guesses = 1.25 * (scores * along).sum(axis=1) / np.abs(run.gradients(1, along)).sum(axis=1)
        scales = np.maximum(np.abs(centres).max(axis=1), 1)
        for row, guess, scale in zip(self.rows, guesses.tolist(), scales.tolist(), strict=True):
            row.probe = min(guess if guess > 0 else scale, scale, self.limit)

    def _enclose(self, centres: Array) -> None:
        """Give every point a first lower bound, from plain enclosures of ever smaller cubes."""
        left = np.flatnonzero([not row.done for row in self.rows])
        sizes = np.array([row.probe for row in self.rows])
        for _ in range(_ENCLOSURES):
            if not len(left):
                return
            self.budget.check()
            sizes /= 3
            scores = images(self.program, _cubes(centres[left], sizes[left, None]))
            own = scores[np.arange(len(left)), np.array([self.rows[i].label for i in left]), 0]
            alone = np.count_nonzero(scores[..., 1] >= own[:, None], axis=1) == 1
            for i in left[alone]:
                self.rows[i].lower = float(sizes[i])
            left = left[~alone]

    def run(self) -> None:
        explorers: list[dict[int, Explorer]] = [{} for _ in range(self.budget.jobs)]
        while waiting := [row for row in self.rows if not row.done]:
            self.budget.check()
            settled, found = len(self.rows) - len(waiting), list[tuple[Radius, Array]]()
            text = f"{settled:,} of {len(self.rows):,} points"
            report = partial(self.budget.monitor.update, text, settled / len(self.rows))
            turns = iter(waiting)
            jobs = [partial(self._work, turns, own, found) for own in explorers[: len(waiting)]]
            run_watched(jobs, self.stop, self.budget, report)
            if found:
                self._approach(*zip(*found, strict=True))

    def _work(
        self,
        turns: Iterator[Radius],
        explorers: dict[int, Explorer],
        found: list[tuple[Radius, Array]],
    ) -> None:
        for row in turns:
            if self.stop[0]:
                return
            label = row.label or 0
            if label not in explorers:
                explorers[label] = self.domain.explorer(self._case(label), self.stop)
            if (point := self._turn(row, explorers[label])) is not None:
                found.append((row, point))

    def _turn(self, row: Radius, explorer: Explorer) -> Array | None:
        """Work on a point's probe. Return a point that looks like a witness, if one turns up."""
        frontier = row.frontier = row.frontier or row.cube(row.probe)
        self._explore(explorer, frontier, row.quota)
        if frontier.found:
            row.finds += 1
            if row.finds % 4 == 0:
                self._replay(row)
            return explorer.descend(frontier.found[0], frontier.whole, row.finds)[0]
        self._replay(row)
        if frontier.queue and len(frontier.tied) <= _MOST_TIES:
            self._try_smaller(row, explorer)
            row.quota = min(2 * row.quota, _MOST_QUOTA)
            return None
        if frontier.tied:
            row.ceiling, row.reason = row.probe, frontier.reason or _BEYOND_FLOATS
            row.failures += 1
        else:
            row.lower = max(row.lower, row.probe)
        row.finds = 0
        self._plan(row)
        return None

    def _explore(self, explorer: Explorer, frontier: Frontier, quota: float) -> None:
        until = frontier.work + quota
        while frontier.queue and frontier.work < until and not frontier.found and not self.stop[0]:
            share = min(_FIRST_QUOTA / 2 + frontier.work / 8, _LONGEST_CALL)
            orders = Orders(share, frontier.demand, frontier.ties, frontier.serial, self.shallow)
            progress = explorer.explore(heapq.heappop(frontier.queue)[2], orders)
            if progress.left and frontier.descents * explorer.descent_work * 8 <= frontier.work:
                frontier.descents += 1
                point, margin = explorer.descend(progress.point, frontier.whole, orders.seed)
                if margin < progress.margin:
                    progress = replace(progress, point=point, margin=margin)
            frontier.absorb(progress)
            if len(frontier.tied) > _MOST_TIES:
                return

    def _try_smaller(self, row: Radius, explorer: Explorer) -> None:
        """Raise the lower bound by easier probes, in case the one under way is never finished."""
        high, left = min(1.25 * row.costly, row.probe), row.quota / 2
        while left > 0 and high > 1.05 * row.lower and not self.stop[0]:
            radius = math.sqrt(row.lower * high) if row.lower else high / 4
            frontier = row.cube(radius)
            self._explore(explorer, frontier, left / 2)
            left -= max(frontier.work, 1)
            if frontier.open():
                high = radius
            else:
                row.lower = radius
        row.costly = high

    def _plan(self, row: Radius) -> None:
        """Choose a point's next probe, or see that it needs none."""
        row.frontier, top = None, min(row.nearest, row.ceiling)
        if top <= _CLOSE * row.lower or row.lower >= self.limit or row.failures > _MOST_FAILURES:
            if row.candidate is not None:
                self._replay(row)
                return self._plan(row)
            row.done = True
            if row.upper <= _CLOSE * row.lower:
                row.reason = ""
            elif row.lower >= self.limit:
                row.reason = f"nothing changes within {self.limit:g}"
        elif top == math.inf:
            row.probe = min(2 * row.lower or row.probe, self.limit)
        else:
            # Where witnesses come nearer only slowly, or none can be shown, bisect.
            slow = row.finds > 4 or top == row.ceiling
            middle = (row.lower + top) / 2 if slow else math.inf
            row.probe = min(middle, top / _INSIDE, self.limit)
        return None

    def _approach(self, rows: Sequence[Radius], points: Sequence[Array]) -> None:
        """Move witnesses along straight lines towards their points, to just past the boundary."""
        centres, far = np.array([row.centre for row in rows]), np.array(points)
        labels = np.array([[row.label] for row in rows])
        demands = np.array([row.demand for row in rows])

        def changed(at: Array) -> Array:
            scores = Simulation(self.program, at, at.shape[1]).states[:, 0]
            own = np.take_along_axis(scores, labels, 1)[:, 0]
            np.put_along_axis(scores, labels, -np.inf, 1)
            return np.asarray(own - scores.max(axis=1) < -demands)[:, None]

        near, best = centres, far
        for _ in range(_HALVINGS):
            past = changed(middle := (near + best) / 2)
            near, best = np.where(past, near, middle), np.where(past, middle, best)
        # Some way past the boundary and in float32, a witness holds in other runtimes too.
        beyond = centres + (best - centres) * _BEYOND
        reach = np.abs(beyond - centres).max(axis=1, keepdims=True) * _BEYOND
        for point in (beyond, beyond.astype(np.float32).astype(float)):
            close = (np.abs(point - centres) <= reach).all(axis=1, keepdims=True)
            best = np.where(changed(point) & close, point, best)
        for row, point in zip(rows, best, strict=True):
            before = row.nearest
            if np.abs(point - row.centre).max() < before:
                row.candidate = point
            if not row.nearest < before * (1 - 2.0**-10):
                # The radius is about the spacing of floats.
                row.ceiling, row.reason = min(row.probe, row.ceiling), _BEYOND_FLOATS
                row.failures += 1
            self._plan(row)

    def _replay(self, row: Radius) -> None:
        """Make the candidate the witness, or else ask more of the next one."""
        if row.candidate is None:
            return
        point, row.candidate = tuple(map(Rational, row.candidate.tolist())), None
        box, label = image_box(self.network.graph, point), row.label or 0
        if box and any(low >= box[label][1] for j, (low, _) in enumerate(box) if j != label):
            distance = float_above(max(abs(a - b) for a, b in zip(point, row.point, strict=True)))
            if distance < row.upper:
                row.upper, row.witness = distance, point
        else:
            row.demand, row.reason = max(16 * row.demand, 2.0**-50), _BEYOND_FLOATS
            row.failures += 1
