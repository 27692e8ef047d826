"""Proposes single runs that may be witnesses: corners first, then changes to the best so far."""

from dataclasses import dataclass

import numpy as np

from narrownet.domains.taylor.integrator import CompiledFlow, Floats
from narrownet.verifier.falsification.descent import CORNER, INSIDE, Space

# Disturbances are chosen for this many periods; the last choice stays.
_MOST_CHOICES = 4096
# Shares are multiples of this, so that a witness has few digits.
_GRAIN = 2.0**-20
_CORNERS = 8


@dataclass(frozen=True)
class Trial:
    """A start and each period's disturbances, all as shares of their ranges."""

    start: Floats
    chosen: Floats


class Climber:
    """Keeps the best run of a flow so far. The integrator gives a margin, but no gradient."""

    def __init__(self, flow: CompiledFlow, periods: int, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        shape = min(periods + 1, _MOST_CHOICES), len(flow.problem.disturbances)
        self.best = Trial(np.full(len(flow.free), 0.5), np.full(shape, 0.5))
        sides = np.tile([0.0, 1.0], (self.best.start.size + self.best.chosen.size, 1))
        self._space, self.margin = Space(sides, *shape), np.inf
        self.trials, self.failures = 0, 0.0

    def at(self, start: Floats) -> Trial:
        """Return the run from a start with the best disturbances so far."""
        return Trial(start, self.best.chosen)

    def propose(self) -> Trial:
        """Return the next run to try."""
        best, lost = self.best, self.margin == np.inf and self.failures > 1
        if lost or self.trials < _CORNERS:
            point = self._space.samples(INSIDE + 1, self._random)[INSIDE if lost else CORNER]
        else:
            (point,) = self._space.perturbed(np.append(best.start, best.chosen)[None], self._random)
        start, chosen = np.split((point / _GRAIN).round() * _GRAIN, [best.start.size])
        return Trial(start, chosen.reshape(best.chosen.shape))

    def hear(self, trial: Trial, margin: float | None) -> None:
        """Take note of how far a run stayed from being a witness; None if it does not count."""
        if margin is None:
            self.failures += 0.1
            return
        self.trials += 1
        self.failures = 0 if margin < self.margin - 1e-4 * abs(margin) else self.failures + 1
        if margin < self.margin:
            self.best, self.margin = trial, margin
