"""Shares the work on one case among the search for a witness and the ways of proving none."""

from collections.abc import Iterator, Sequence

import numpy as np

from narrownet.model.budget import Budget
from narrownet.model.query import Polytope
from narrownet.model.verdict import Verdict
from narrownet.verifier.bounding.forward import hunt
from narrownet.verifier.bounding.forward.flow import Loop
from narrownet.verifier.bounding.forward.orbits import Orbits
from narrownet.verifier.bounding.forward.safety import Safety, Suspects
from narrownet.verifier.bounding.forward.starts import Starts
from narrownet.verifier.bounding.forward.targets import Targets

# Longer horizons are approached by doubling, with a search for an invariant in between.
SHORT_HORIZON = 1024
_FIRST_REACH = 64
_DESCENTS = 6


class Decision:
    """The search on one set of starts."""

    def __init__(self, loop: Loop, starts: Starts, targets: Sequence[Polytope]) -> None:
        self.loop, self.starts, self.horizon = loop, starts, loop.problem.horizon
        size = loop.problem.network.outputs if self.horizon.last else loop.states
        self.targets = Targets(targets, size)
        self.safety = Safety(loop, starts, self.targets, self.horizon)
        self._random = np.random.default_rng(0)

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        return self.safety.safe_steps

    @property
    def progress(self) -> str:
        """A line for the monitor."""
        return f"{len(self.safety.open):,} cells open"

    @property
    def obstacle(self) -> str:
        """Why the search ended without an answer."""
        return f"floats cannot tell whether a target is met at step {self.safe_steps}"

    def run(self, budget: Budget) -> Iterator[Verdict | None]:
        """Work in turns, yielding a witness or None after each, until no more can be done."""
        safety, last = self.safety, self.horizon.last
        safety.extend(last if last is not None and last <= SHORT_HORIZON else _FIRST_REACH)
        while safety.busy:
            for suspects in safety.advance(budget):
                yield self._examine(suspects, budget)
            if safety.busy and safety.followed.bit_count() == 1:
                orbits = Orbits(self.loop, self.starts, self.horizon.first, safety.reach)
                yield hunt.sampled(orbits, self.targets, _DESCENTS, self._random, budget)
            if not safety.busy and len(safety.waiting):
                safety.extend(2 * safety.reach)
            yield None

    def _examine(self, suspects: Suspects, budget: Budget) -> Verdict | None:
        orbits = Orbits(self.loop, self.starts, self.horizon.first, int(suspects.steps.max()))
        cells, gradient = suspects
        corners = cells.corners(gradient, orbits.low, orbits.high)
        centres = cells.corners(0 * gradient, orbits.low, orbits.high)
        return hunt.descended(orbits, self.targets, np.hstack([corners, centres]), 1, budget)
