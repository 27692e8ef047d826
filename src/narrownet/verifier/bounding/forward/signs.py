"""Branches on the signs of neurons, where there are too many inputs to split."""

import heapq
from itertools import count
from typing import TypeAlias

import numpy as np

from narrownet.model.budget import Budget
from narrownet.verifier.bounding.forward.flow import Flow, Loop
from narrownet.verifier.bounding.forward.program import Program
from narrownet.verifier.bounding.forward.rounding import Floats
from narrownet.verifier.bounding.forward.stages import Stage

# Splitting the inputs wins while there are at most this many.
FEW_INPUTS = 6
MAX_WEIGHTS = 300_000
MAX_LAYERS = 2_000
MAX_OPEN = 500_000
# The solver hands back control this often, and resumes from its basis.
_PATIENCE = 0.25
# The solver refuses larger numbers.
_LARGEST = 1e14

# The kinks that have been decided, each with whether its sign is ≥ 0.
Choices: TypeAlias = frozenset[tuple[int, bool]]


def worthwhile(loop: Loop, free: int, steps: int) -> bool:
    """Whether there are many inputs and some kinks, and the linear program is not too large."""
    stages = loop.chain.stages
    return (
        free + steps * loop.inputs > FEW_INPUTS
        and any(s.layer.bends and s.layer.activation.piecewise_linear for s in stages)
        and steps * len(stages) <= MAX_LAYERS
        and steps * sum(int(s.counts.sum()) for s in stages) <= MAX_WEIGHTS
    )


class Signs:
    """A best-first search for the least value, over one cell, of the greatest row of `goal`."""

    def __init__(self, flow: Flow, goal: Stage) -> None:
        import highspy

        self.program = program = Program(flow, goal)
        self._limits = [
            a.copy() for a in (program.low, program.high, program.floor, program.ceiling)
        ]
        self._kinks = np.array([kink[:4] for kink in program.kinks], dtype=np.intp).reshape(-1, 4)
        self._chosen: Choices = frozenset()
        self._order = count()
        self._open = [(float(program.low[-1]), 0, self._chosen)]
        self._closed = np.inf
        self._solver = highspy.Highs()
        for option, value in (("output_flag", False), ("presolve", "off")):
            self._solver.setOptionValue(option, value)
        used = np.flatnonzero(program.value)
        used = used[np.argsort(program.row[used], kind="stable")]
        starts = np.searchsorted(program.row[used], np.arange(len(program.floor)))
        entries = (
            starts.astype(np.int32),
            program.column[used].astype(np.int32),
            program.value[used],
        )
        if not np.abs(np.hstack([program.value, program.low, program.high])).max() < _LARGEST:
            self._closed = self._open.pop()[0]
            return
        self._solver.addVars(len(program.low), program.low, program.high)
        self._solver.changeColCost(len(program.low) - 1, 1.0)
        self._solver.addRows(len(starts), program.floor, program.ceiling, len(used), *entries)

    @property
    def least(self) -> float:
        """No orbit goes below this."""
        return min(self._closed, self._open[0][0] if self._open else np.inf)

    def busy(self, cutoff: float) -> bool:
        """Whether branching may yet lift `least` above `cutoff`, or find an orbit below it."""
        return 0 < len(self._open) <= MAX_OPEN and self._open[0][0] <= cutoff

    def advance(self, cutoff: float, budget: Budget) -> Floats | None:
        """Solve one program. Return its parameters and disturbances if it stays below `cutoff`."""
        budget.check()
        least, _, choices = self._open[0]
        self._impose(choices)
        self._solver.setOptionValue("time_limit", self._solver.getRunTime() + _PATIENCE)
        self._solver.run()
        status = self._solver.getModelStatus().name
        if status == "kTimeLimit":
            return None
        heapq.heappop(self._open)
        solution = self._solver.getSolution()
        if status != "kOptimal":
            self._closed = min(self._closed, np.inf if self._refuted() else least)
            return None
        values, multipliers = np.array(solution.col_value), np.array(solution.row_dual)
        least = max(least, self.program.least(multipliers, 1))
        kink = self._loosest(values, np.array(solution.row_value), multipliers)
        if least > cutoff or kink is None:
            self._closed = min(self._closed, least)
        else:
            for above in (False, True):
                heapq.heappush(self._open, (least, -next(self._order), choices | {(kink, above)}))
        return None if least > cutoff else values[self.program.inputs]

    def _refuted(self) -> bool:
        _, found, ray = self._solver.getDualRay()
        return bool(found) and any(self.program.least(sign * ray, 0) > 0 for sign in (1, -1))

    def _loosest(self, values: Floats, rows: Floats, multipliers: Floats) -> int | None:
        sign, above, below, band = self._kinks.T
        fault = np.abs(np.where(values[sign] >= 0, rows[above], rows[below]))
        fault[[kink for kink, _ in self._chosen]] = 0
        cost = fault * (np.abs(multipliers[band]) + 2.0**-20)
        return int(cost.argmax()) if (cost > 0).any() else None

    def _impose(self, choices: Choices) -> None:
        program, solver = self.program, self._solver
        low, high, floor, ceiling = self._limits
        changes = [(c, False) for c in self._chosen - choices] + [
            (c, True) for c in choices - self._chosen
        ]
        for (index, above), imposed in changes:
            kink = program.kinks[index]
            sign, row = kink.sign, kink.above if above else kink.below
            program.low[sign] = 0 if imposed and above else low[sign]
            program.high[sign] = 0 if imposed and not above else high[sign]
            program.floor[row] = -kink.slack if imposed else floor[row]
            program.ceiling[row] = kink.slack if imposed else ceiling[row]
            solver.changeColBounds(sign, program.low[sign], program.high[sign])
            solver.changeRowBounds(row, program.floor[row], program.ceiling[row])
        self._chosen = choices
