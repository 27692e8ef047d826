"""Branch and bound on a loop: splits cells until each is seen to miss the targets.

A cell is followed to the end of the horizon, or until it lies in an invariant that has been proved.
"""

import copy
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from narrownet.domains.affine.conditions import Conditions
from narrownet.domains.affine.reach import Reach
from narrownet.domains.floats import Array
from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon
from narrownet.verifier.loops import proofs
from narrownet.verifier.loops.cells import Cells
from narrownet.verifier.loops.loop import Loop
from narrownet.verifier.loops.parallelotopes import Invariant
from narrownet.verifier.loops.starts import Starts
from narrownet.verifier.transcript import Transcript

_SAFE, _MARGIN = range(2)
# A cell wider than this share of an invariant will not enter it by going on.
_ROOMY = 1 / 8
# Relative to the state, a contact this shallow is rounding's doing. Deeper ones get no closer look.
_ROUNDING, _SHALLOW = 2.0**-42, 2.0**-20


class Suspects(NamedTuple):
    """Cells that may meet a target, with the gradient of the rows that decide it."""

    cells: Cells
    gradients: Array

    @property
    def steps(self) -> Array:
        """The first step at which each may."""
        return self.cells.known[:, _SAFE].astype(np.int64)


class Reachability:
    """The open cells of one search, as plain data. They are followed for at most `reach` steps.

    Those that get so far, short of the horizon's end and of `invariant`, are `waiting`. Those that
    splitting cannot help are `stuck`: by rounding if it has `grazed`, or at an operator that may be
    `undefined`. Steps below `safe` are known to miss the targets. A `proof` gets each halving and
    each cell that is settled, as checker/cells.py reads them.
    """

    def __init__(
        self,
        loop: Loop,
        starts: Starts,
        horizon: Horizon,
        safe: int = 0,
        proof: Transcript | None = None,
    ) -> None:
        self.starts, self.horizon, self.proof = starts, horizon, proof
        self._first = max(horizon.first, safe)
        self.root = loop.root(starts, horizon.last)
        paths = np.array([""], object) if proof else None
        self.fresh = Cells(self.root, np.zeros(self.root.shape[:2]), np.array([[safe, 0.0]]), paths)
        self.open = self.waiting = self.stuck = self.fresh[:0]
        self.invariant: Invariant | None = None
        self.reach = self.batches = self.followed = 0
        self.grazed, self.undefined = False, ""

    @property
    def busy(self) -> bool:
        """Whether `advance` has something to do."""
        return bool(len(self.fresh) or len(self.open)) and not self.open.crowded

    @property
    def safe_steps(self) -> int | None:
        """No step below this meets a target; None if no step does."""
        parts = (self.fresh, self.open, self.waiting, self.stuck)
        safe = min((int(c.known[:, _SAFE].min()) for c in parts if len(c)), default=None)
        # A cell may have been followed to the end just as time ran out, before it was written.
        return min(safe, self.horizon.last) if safe and self.proof and self.horizon.last else safe

    def extend(self, reach: int) -> None:
        """Follow cells further from now on, the waiting ones too."""
        self.reach = reach if self.horizon.last is None else min(reach, self.horizon.last)
        self.fresh, self.waiting = self.fresh + self.waiting, self.waiting[:0]

    def rely_on(self, invariant: Invariant, reach: int) -> None:
        """Let cells end in an invariant."""
        self.invariant = invariant
        self.fresh, self.stuck = self.fresh + self.stuck, self.stuck[:0]
        self.extend(reach + invariant.delay)

    def halve(self) -> "Reachability":
        """Give away every other open cell."""
        other = copy.copy(self)
        self.open, other.open = self.open[::2], self.open[1::2]
        other.fresh = other.waiting = other.stuck = self.open[:0]
        other.proof = self.proof and self.proof.fork()
        return other

    def advance(self, loop: Loop, conditions: Conditions, budget: Budget) -> Suspects:
        """Follow one batch of cells per job. If time runs out, they stay open."""
        room = loop.batch(self.reach) * budget.jobs
        if not len(self.fresh):
            # Batches alternate between the deepest contact and the earliest, for fairness.
            urgency = -self.open.known[:, _MARGIN if self.batches % 2 else _SAFE]
            chosen, self.open = self.open.taken(urgency, room // 2)
            self.fresh = self._inside(chosen.halved(min(room, 16 * len(chosen)), 4, self.proof))
        cells, rest = self.fresh[:room], self.fresh[room:]
        suspects, waiting = Suspects(cells, cells.scores), cells
        if len(cells):
            suspects, waiting = self._follow(loop, conditions, cells, budget)
        divisible = suspects.cells.divisible
        self.fresh, self.waiting = rest, self.waiting + waiting
        self.open += suspects.cells[divisible]
        self.stuck += suspects.cells[~divisible]
        self.batches, self.followed = self.batches + 1, self.followed + len(cells)
        return suspects

    def _inside(self, cells: Cells) -> Cells:
        """Return the cells that may have a start in the region."""
        if self.starts.region is None:
            return cells
        found = self.starts.against_region(cells.boxes[:, : len(self.starts.box)])
        outside = ~found.touching
        if self.proof and outside.any():
            paths = cast(Array, cells.paths)[outside].tolist()
            self.proof(["outside", paths, proofs.sums(found, outside, lag=1)])
        return cells[~outside]

    def _follow(
        self, loop: Loop, conditions: Conditions, cells: Cells, budget: Budget
    ) -> tuple[Suspects, Cells]:
        """Return the cells that need splitting, and those that need following further."""
        starts, invariant, known = self.starts, self.invariant, cells.known
        if invariant:
            loop, starts = invariant.frame.observing(loop), invariant.frame.padded(starts)
        # In a proof, a cell does not inherit the steps that a larger one was seen to be safe at.
        first = self._first if self.proof else max(self._first, int(known[:, _SAFE].min()))
        found = loop.follow(
            starts, cells.boxes, self.reach, budget, conditions, first, tube=bool(invariant)
        )
        # In place, so that progress is kept if time has run out.
        known[:, _SAFE] = np.maximum(known[:, _SAFE], found.steps + ~found.touching)
        budget.check()
        known[:, _MARGIN] = np.nan_to_num(found.margins)
        done = (found.steps < 0) | (~found.touching & (self.reach == self.horizon.last))
        suspect, entries = found.touching & ~done, np.zeros(len(cells))
        looseness, gradients = cast(Array, found.looseness), cast(Array, found.gradients)
        if invariant:
            visits = invariant.visits(cast(Array, found.tube))
            entered = visits.entered + invariant.delay <= found.steps + ~found.touching
            entered &= (visits.entered <= proofs.MAX_ENTRY) | (not self.proof)
            done, entries = done | entered, np.where(entered, visits.entered, 0)
            missed = np.isinf(visits.entered) & ~done
            suspect = (suspect | (missed & (visits.width > _ROOMY))) & ~done
            # Disturbances drown the start in the end, so look where a split can still bring it in.
            aimed = suspect & missed & ((visits.overshoot < 1) | ~found.touching)
            if aimed.any():
                step, directions = int(np.median(visits.nearest[aimed])), visits.directions[aimed]
                again = loop.follow(starts, cells.boxes[aimed], step, budget, directions=directions)
                budget.check()
                looseness[aimed] = cast(Array, again.looseness)
        if (undefined := suspect & (found.undefined >= 0)).any():
            self.undefined = loop.program.undefined(int(found.undefined[undefined][0]))
        grazing = self._grazing(loop, starts, cells, found, suspect & found.touching, budget)
        self.grazed |= bool(grazing.any())
        reached = len(starts.box) + found.steps * loop.inputs
        cells = cells.scored(looseness, self.root, len(starts.box), reached)
        cells = replace(cells, scores=np.where(grazing[:, None], 0, cells.scores))
        if self.proof and done.any():
            paths, steps = cast(Array, cells.paths)[done], entries[done].astype(int)
            self.proof(["follow", paths.tolist(), steps.tolist(), proofs.sums(found, done)])
        return Suspects(cells[suspect], gradients[suspect]), cells[~suspect & ~done]

    def _grazing(
        self, loop: Loop, starts: Starts, cells: Cells, found: Reach, among: Array, budget: Budget
    ) -> Array:
        """Return which cells only rounding keeps from being clear of the targets."""
        shallow = among & (found.margins > -_SHALLOW)
        if shallow.any():
            boxes, steps = cells.boxes[shallow], found.steps[shallow]
            ranges = starts.zonotopes(boxes[:, : len(starts.box)]).ranges
            sizes = np.zeros_like(found.directions[shallow])
            sizes[:, : loop.states] = np.abs(ranges).max(axis=2)
            if steps.any():
                tube = loop.follow(starts, boxes, int(steps.max()), budget, tube=True).tube
                ranges = cast(Array, tube)[np.arange(len(steps)), steps - 1][steps > 0]
                sizes[steps > 0, : loop.outputs] = np.abs(ranges).max(axis=2)
            scale = np.nan_to_num(np.abs(found.directions[shallow]) * sizes, posinf=0).sum(axis=1)
            shallow[shallow] = found.margins[shallow] >= -_ROUNDING * scale - 2.0**-240
        return np.asarray(shallow)
