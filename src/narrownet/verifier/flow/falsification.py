"""Proposes single runs that may be witnesses: corners first, then changes to the best so far."""

from dataclasses import dataclass

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Floats

# Disturbances are chosen for this many periods; the last choice stays.
_MOST_CHOICES = 4096


@dataclass(frozen=True)
class Trial:
    """A start and each period's disturbances, all as shares of their ranges."""

    start: Floats
    chosen: Floats


class Climber:
    """Hill climbing on a margin. Disturbances switch between their ends, as worst cases tend to."""

    def __init__(self, flow: CompiledFlow, periods: int, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        shape = min(periods + 1, _MOST_CHOICES), len(flow.problem.disturbances)
        self.best = Trial(np.full(len(flow.free), 0.5), np.full(shape, 0.5))
        self.margin = np.inf
        self.trials, self.failures = 0, 0.0

    def at(self, start: Floats) -> Trial:
        """Return the run from a start with the best disturbances so far."""
        return Trial(start, self.best.chosen)

    def propose(self) -> Trial:
        """Return the next run to try."""
        random, start, chosen = self._random, self.best.start.copy(), self.best.chosen.copy()
        periods, count = chosen.shape
        if self.margin == np.inf and self.failures > 1:
            return Trial(random.integers(2**20, size=start.size) / 2**20, chosen)
        if self.trials < 8 or not (start.size or count):
            chosen[:] = random.integers(2, size=count) if self.trials > 2 else self.trials % 2
            return Trial(random.integers(2, size=start.size).astype(float), chosen)
        if count and (not start.size or random.random() < 0.75):
            length = int((periods + 1) ** random.random())
            first, column = int(random.integers(1 - length, periods)), random.integers(count)
            stretch = chosen[max(first, 0) : first + length, column]
            stretch[:] = random.random() if random.random() < 0.1 else stretch.mean() < 0.5
        else:
            axis = random.integers(start.size)
            moved = start[axis] + random.normal() * 4.0 ** -random.integers(-1, 3)
            start[axis] = round(min(max(moved, 0), 1) * 2**20) / 2**20
        return Trial(start, chosen)

    def hear(self, trial: Trial, margin: float | None) -> None:
        """Take note of how far a run stayed from being a witness; None if it does not count."""
        if margin is None:
            self.failures += 0.1
            return
        self.trials += 1
        self.failures = 0 if margin < self.margin - 1e-4 * abs(margin) else self.failures + 1
        if margin < self.margin:
            self.best, self.margin = trial, margin
