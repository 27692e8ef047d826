"""Encloses what a true flow does over time, and closes in on its extremes.

Outer ranges come from cells of starts, and inner ones from single runs. The cell that lies furthest
beyond the inner ranges is halved next.
"""

import heapq
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Floats, Grid, Integrator, Status
from narrownet.model.budget import Budget
from narrownet.verifier.flow.cells import Cell, cause_of, within_budget
from narrownet.verifier.flow.trials import Climber, Trial

# Ranges are kept as (−low, high), so that the greater number is always the wider.
_OUTWARD = np.array([-1.0, 1.0])
_FINITE = float(np.finfo(float).max)
_MOST_BYTES = 200_000_000
# Once a single run is lost, cells are split this many more times, to enclose all up to that time.
_LAST_ROUNDS = 32


@dataclass(frozen=True)
class Flowpipe:
    """Ranges of the watched values, each a low and a high end; infinite where nothing is known.

    `inner` and `outer` are over the horizon, `instants` and `stretches` at the times of `grid`.
    `reason` says why the first two are further apart than was asked.
    """

    grid: Grid
    inner: Floats
    outer: Floats
    instants: Floats
    stretches: Floats
    reason: str


@dataclass(frozen=True)
class _Leaf:
    """A cell with its ranges: over the horizon, then at the instants, then over the stretches."""

    cell: Cell
    ranges: Floats
    halves: list[Cell]
    extremes: Floats
    cause: str


class RangeSearch:
    """The cells that are still too wide, and the ranges of all the others."""

    def __init__(self, flow: CompiledFlow, grid: Grid, jobs: int) -> None:
        self.flow, self.grid = flow, grid
        self._runs = [Integrator(flow, grid) for _ in range(max(min(jobs, 8), 2))]
        self._inner = np.full((flow.watched, 2), -np.inf)
        self._closed = np.full((1 + 2 * grid.rows, flow.watched, 2), -np.inf)
        self._order, self._obstacle, self._rounds_left = itertools.count(), "", _LAST_ROUNDS
        self._climbers: dict[tuple[int, ...], Climber] = {}
        self._open: list[tuple[tuple[float, int], int, _Leaf]] = []
        self._begun = False

    def enclose(self, budget: Budget) -> None:
        """Work until all ranges are finite."""
        self._work(lambda: _FINITE, budget, np.inf)

    def close(self, gap: float, share: float, budget: Budget, rounds: float = np.inf) -> Flowpipe:
        """Work until the ends are within `gap`, or within that share of the widest inner range.

        It halves at most `rounds` cells.
        """
        self._work(partial(self._gap, gap, share), budget, rounds)
        ranges = self._closed.copy()
        for _, _, leaf in self._open:
            np.maximum(ranges, leaf.ranges, out=ranges)
        reason = ""
        if (self._excess(ranges) > self._gap(gap, share)).any():
            cause = self._open[0][2].cause if self._open else ""
            reason = self._obstacle or cause or "the gap was not closed in time"
        ranges, rows = ranges * _OUTWARD, self.grid.rows
        instants, stretches = ranges[1 : 1 + rows], ranges[1 + rows :]
        return Flowpipe(self.grid, self._inner * _OUTWARD, ranges[0], instants, stretches, reason)

    def _work(self, gap: Callable[[], float], budget: Budget, rounds: float) -> None:
        if not self._begun:
            self._begin(budget)
        with ThreadPoolExecutor(budget.jobs) as threads:
            spread: Any = threads.map if budget.jobs > 1 else map
            while self._rounds_left and rounds > 0 and not budget.spent:
                budget.monitor.update(f"{len(self._open):,} boxes of starts open")
                self._rounds_left -= bool(self._obstacle)
                parents = self._worst(gap(), budget)
                if not parents:
                    break
                rounds -= len(parents)
                halves = [(half, p) for p in parents for half in p.halves]
                cells, above = zip(*halves, strict=True)
                for leaf in spread(partial(self._leaf, budget=budget), self._runs, cells, above):
                    self._put(leaf)
                if len(self._open) * self._closed.nbytes > _MOST_BYTES:
                    self._obstacle, self._rounds_left = "too many boxes of starts are open", 0

    def _begin(self, budget: Budget) -> None:
        self._begun, whole = True, Cell.whole(self.flow.problem)
        unknown = _Leaf(whole, np.full_like(self._closed, np.inf), [], np.empty(0), "")
        self._put(self._leaf(self._runs[0], whole, unknown, budget))
        self._try(Climber(self.flow, self.grid.last).best, budget)

    def _gap(self, gap: float, share: float) -> float:
        widest = float(self._inner.sum(axis=1).max())
        return max(gap, share * (widest if widest > 1e-6 else 1e-6))

    def _excess(self, ranges: Floats) -> Floats:
        """Return how far each end over the horizon lies beyond the inner one."""
        with np.errstate(invalid="ignore"):
            excess: Floats = np.fmax(ranges[0] - self._inner, -np.inf)
        return excess

    def _put(self, leaf: _Leaf | None) -> None:
        if leaf:
            known = int(np.isfinite(leaf.ranges).all(axis=(1, 2)).sum())
            rank = -float(self._excess(leaf.ranges).max()), known
            heapq.heappush(self._open, (rank, next(self._order), leaf))

    def _worst(self, gap: float, budget: Budget) -> list[_Leaf]:
        """Take the cells to be halved next, after trying their most extreme runs."""
        found: list[_Leaf] = []
        while self._open and 2 * len(found) + 2 <= len(self._runs) and not budget.spent:
            (rank, _), _, leaf = heapq.heappop(self._open)
            excess = self._excess(leaf.ranges)
            if gap < excess.max() < -rank:
                self._put(leaf)
                continue
            if excess.max() > gap:
                self._reach_for(leaf, np.unravel_index(np.argmax(excess), excess.shape), budget)
            wide = self._excess(leaf.ranges).max() > gap
            if wide and leaf.halves:
                found.append(leaf)
                continue
            if not wide and gap == _FINITE:
                # A narrower gap may follow, so it stays open.
                self._put(leaf)
                if -self._open[0][0][0] <= gap:
                    break
                continue
            if wide:
                self._obstacle = self._obstacle or leaf.cause or "the enclosures get no tighter"
            np.maximum(self._closed, leaf.ranges, out=self._closed)
        return found

    def _reach_for(self, leaf: _Leaf, end: tuple[np.intp, ...], budget: Budget) -> None:
        key = tuple(map(int, end))
        if key not in self._climbers:
            self._climbers[key] = Climber(self.flow, self.grid.last)
        climber = self._climbers[key]
        for start in leaf.cell.points_towards(leaf.extremes[key]):
            self._try(climber.at(start), budget)
            if self._runs[0].status is not Status.EXCLUDED:
                break
        for _ in range(4 * bool(self.flow.problem.disturbances)):
            self._try(climber.propose(), budget, climber)

    def _try(self, trial: Trial, budget: Budget, proposer: Climber | None = None) -> None:
        run = self._runs[0]
        run.begin_point(trial.start, trial.chosen, self.grid.last, 1 / 4)
        if within_budget(run, budget) >= Status.TOUCHING and not self._obstacle:
            self._obstacle = cause_of(run)
        reached = run.record.overall[:, 2:] * _OUTWARD
        np.maximum(self._inner, reached, out=self._inner)
        for key, climber in self._climbers.items():
            if climber is proposer or -reached[key] < climber.margin:
                climber.hear(trial, -float(reached[key]))

    def _leaf(self, run: Integrator, cell: Cell, parent: _Leaf, budget: Budget) -> _Leaf | None:
        coarseness = 1 if self._obstacle else cell.coarseness
        run.begin_box(cell.shares, self.grid.last, coarseness, cell.switches)
        if (status := within_budget(run, budget)) is Status.EXCLUDED:
            return None
        record, rows = run.record, self.grid.rows
        ranges = np.concatenate([record.overall[None], record.instants, record.stretches])
        ranges = ranges[:, :, :2] * _OUTWARD
        cause = ""
        if status is not Status.SAFE:
            done = self.grid.completed(run.time)
            ranges[0] = ranges[1 + done : 1 + rows] = ranges[1 + rows + done :] = np.inf
            cause = "" if status is Status.RUNNING else cause_of(run)
        np.minimum(ranges, parent.ranges, out=ranges)
        return _Leaf(
            cell, ranges, cell.halves(run.looseness, run.outcomes), run.extremes.copy(), cause
        )
