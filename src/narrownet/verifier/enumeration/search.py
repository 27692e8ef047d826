"""The search of one case: breadth first in strides of steps, and depth first within a stride.

Its open work is a stack of pieces, so it can pause after any piece, and give any of them away.
"""

import threading
import time
from itertools import chain
from typing import Any

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import MAX_COUNT_BITS
from narrownet.model.problem import Problem
from narrownet.model.query import Polytope
from narrownet.model.verdict import TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.enumeration.invariants import InvariantSearch
from narrownet.verifier.enumeration.piece import (
    MAX_GENERATORS,
    Halfspace,
    Piece,
    TooManyVertices,
    primitive,
)
from narrownet.verifier.enumeration.stage import integer_layers
from narrownet.verifier.enumeration.transition import Midstep, State, Transition
from narrownet.verifier.enumeration.witnesses import Start, confirmed, start_of
from narrownet.verifier.search import Search, Setup
from narrownet.verifier.transcript import Transcript

# Beyond this many pieces the frontier is not stored. If the end is far, each stride then starts
# again from the last one that was: iterative deepening, which stays fair in bounded memory.
MAX_FRONTIER = 20_000
# So many pieces are costly to send. If none have merged yet, the rest is done depth first.
_MOST_SENT = 1_000
MAX_BITS = 2**23
# One cut of a huge piece cannot pause. It may overstay a turn by this long, and next time by more.
GRACE_SECONDS, GRACE_GROWTH = 0.5, 4
# With fewer steps than this to go, taking them beats an invariant; unless they have proved slow.
_FAR, _FAR_IF_SLOW, _SLOW_SECONDS = 256, 16, 0.25
# After a flawed witness, how many more pieces, and layers in all, to try for one that floats can
# replay.
_EXTRA_PIECES, _EXTRA_LAYERS = 2_000, 300_000
_REPORT_EVERY = 64

ON_A_FACE = "the target touches an open face of the reachable set; make that bound non-strict"
TOO_MANY = f"a piece has over {MAX_GENERATORS:,} vertices; fix some inputs or narrow their ranges"
_TOO_LONG = f"the orbit's numbers grew past {MAX_BITS:,} bits, and no invariant was found"
_TOO_FAR = f"the search passed step 2^{MAX_COUNT_BITS}, and no invariant was found"


class CaseSearch(Search):
    """Follows `pending` to step `until`, and gathers what gets there in `reached`.

    Those two hold all runs that are still open. Before the last stride so does `origin`, and so
    does `frontier`, whose states are at one step. `reached` is None once it has overflowed.
    """

    portable = True

    def __init__(self, problem: Problem, proof: Transcript | None, index: int) -> None:
        super().__init__(problem, proof)
        self.index, self.horizon = index, problem.horizon
        self.invariants: InvariantSearch | None = None
        self.frontier: list[State] = []
        self.origin: list[State | Midstep] = []
        self.pending: list[State | Midstep] = []
        self.reached: list[State] | None = []
        self.striding, self._whole_frontier = False, True
        self.until, self.stride, self.safe_steps = 0, 1, 0
        self.found: Start | None = None
        self.doubt = ""
        self._patience, self._grace = 0, GRACE_SECONDS
        self._seconds = self._unheard_seconds = 0.0

    def advance(self, budget: Budget, turn: Budget) -> Verdict | None:
        try:
            verdict = self._work(budget, turn)
        except OutOfTime:
            if not self.found and budget.spent:
                raise
            self._grace *= GRACE_GROWTH
            verdict = None
        except TooManyVertices:
            verdict = self._unknown(TOO_MANY)
        except InputError as error:
            # A graph's chain may be too large to make, which is no bar to other methods.
            verdict = self._unknown(str(error))
        return confirmed(self.problem, self.found, budget) if self.found else verdict

    def _work(self, budget: Budget, turn: Budget) -> Verdict | None:
        limit = budget.slice(max(turn.left, 0) + self._grace)
        step = transition_of(self.setup, self.problem.cases[self.index].targets, limit)
        invariants = self.invariants = self.invariants or self._begin(step, limit)
        while not self.found:
            if self.striding:
                if not self._explore(step, invariants, limit, turn):
                    return None
                self._end_stride(step, invariants)
            if self.found or not self.frontier or self.until == self.horizon.last:
                break
            if not self.doubt:
                self.safe_steps = self.until + 1
            obstacle = self._obstacle()
            if obstacle and invariants.exhausted:
                return self._unknown(obstacle)
            if obstacle or self._invariant_is_due(invariants):
                self.frontier = invariants.attempt(step, self.frontier, budget)
                self.origin = list(self.frontier) if self._whole_frontier else self.origin
            else:
                self._begin_stride()
            if turn.spent:
                return None
        if self.found or self.doubt:
            return self._unknown(self.doubt)
        if self.proof:
            self.proof([self.index, invariants.plan.written()])
        return Unsat()

    def _begin(self, step: Transition, budget: Budget) -> InvariantSearch:
        init, size = self.problem.cases[self.index].init, self.problem.states
        self.frontier = step.start([Halfspace.of(c, size) for c in init], budget)
        self.origin = list(self.frontier)
        for state in self.frontier:
            self._test(step, state, budget)
        return InvariantSearch([self.frontier])

    @property
    def _far(self) -> bool:
        return self.horizon.last is None or self.horizon.last - self.until > _FAR

    def _obstacle(self) -> str:
        """Return why no more steps can be taken, if that is so."""
        if any(v.bit_length() > MAX_BITS for s in self.frontier for v in s.piece.generators[0]):
            return _TOO_LONG
        return _TOO_FAR if self.until > 2**MAX_COUNT_BITS else ""

    def _invariant_is_due(self, invariants: InvariantSearch) -> bool:
        ahead = (self.horizon.last or 0) - self.until
        if not (self._far or (self._seconds > _SLOW_SECONDS and ahead > _FAR_IF_SLOW)):
            return False
        invariants.hear(self.frontier, self._unheard_seconds)
        self._unheard_seconds = 0.0
        return invariants.due(self.frontier[0].step)

    def _begin_stride(self) -> None:
        last = self.horizon.last
        self.until += self.stride if last is None else min(self.stride, last - self.until)
        self.pending, self.reached, self.striding = self.origin[::-1], [], True
        if self.until == last:
            self._last_stride(last)

    def _last_stride(self, last: int) -> None:
        """Follow all open pieces to the end. Nothing is started again, so nothing else is kept."""
        self.until, self.pending = last, [*(self.reached or ())[::-1], *self.pending]
        self.reached, self.origin, self.frontier = [], [], []
        if self.invariants:
            self.invariants.frontiers = []

    def _explore(
        self, step: Transition, invariants: InvariantSearch, budget: Budget, turn: Budget
    ) -> bool:
        """Follow the pending pieces; return whether that is over, and not just paused."""
        started = time.monotonic()
        try:
            while pending := self.pending:
                # The piece leaves the stack only when all that comes of it is known.
                state, others = step.follow(pending[-1], budget)
                if state:
                    state = step.leap(state, self.until, turn)
                    self._test(step, state, budget)
                    state = self._going_on(step, state, invariants.plan.resting, budget)
                pending[-1:] = others
                if state and state.step < self.until:
                    pending.append(state)
                elif state:
                    self._gather(state)
                if self.found and (not self.found.flaws or step.work > self._patience):
                    break
                if self.pending and not self.found and turn.spent:
                    return False
            return True
        finally:
            self._seconds += (seconds := time.monotonic() - started)
            self._unheard_seconds += seconds

    def _going_on(
        self, step: Transition, state: State, resting: set[int], budget: Budget
    ) -> State | None:
        """Return the part of a state that has to be followed further."""
        kept = step.pruned(state, budget) if state.step != self.horizon.last else None
        if kept and state.still:
            if _rests(step, state.piece, budget):
                resting.add(state.step)
                return None
            if state.step < (opening := min(self.until, self.horizon.first)):
                # It waits where it is, and arrives once more at the first step that matters.
                return kept._replace(step=opening - 1)
        return kept

    def _gather(self, state: State) -> None:
        if self.reached is not None:
            self.reached.append(state)
            if len(self.reached) <= MAX_FRONTIER:
                return
            if self.horizon.last is not None and not self._far:
                self._last_stride(self.horizon.last)
            else:
                if len(self.origin) < MAX_FRONTIER:
                    self._rebase()
                self.reached = None

    def _rebase(self) -> None:
        """Make the work done so far in this stride safe from being repeated."""
        if self.until != self.horizon.last:
            self.origin, self._whole_frontier = [*(self.reached or ()), *self.pending[::-1]], False

    def _end_stride(self, step: Transition, invariants: InvariantSearch) -> None:
        reached, self.reached, self.striding = self.reached, [], False
        if reached is None:
            self.stride = 1 + self.until // 8
            return
        steady = len(reached) <= 2 * len(self.origin)
        self.stride = self.stride * 2 if steady else (self.stride + 1) // 2
        self.frontier = _distinct(reached, step.size)
        self.origin, self._whole_frontier = list(self.frontier), True
        if len(self.frontier) < len(reached):
            invariants.plan.merged.add(self.until)

    def _test(self, step: Transition, state: State, budget: Budget) -> None:
        if not state.region or step.work % _REPORT_EVERY == 0:
            budget.monitor.update(f"step {state.step:,}, {step.work:,} pieces")
        if state.step not in self.horizon:
            return
        for hit in step.hits(state.piece, budget):
            start = start_of(step, state._replace(piece=hit), budget)
            if start is None:
                self.doubt = ON_A_FACE
            elif self.found is None:
                self.found = start
                self._patience = step.work + min(_EXTRA_PIECES, _EXTRA_LAYERS // len(step.stages))
            elif start.flaws < self.found.flaws:
                self.found = start

    def split(self) -> Search | None:
        """Give away every other open piece, the oldest and so the largest among them."""
        # A proof can rest on one grid only, so a search that may need one stays whole.
        if not self.invariants or (self.proof and self._far):
            return None
        last = self.horizon.last
        many = self.reached is not None and len(self.origin) > _MOST_SENT
        if last is not None and many and not self._far and not self.invariants.plan.merged:
            if not self.striding:
                self._begin_stride()
            self._last_stride(last)
        if not self.striding or self.reached is None:
            return self._split_origin(self.invariants)
        if len(self.pending) < 2:
            return None
        other = self._fork(self.invariants)
        other.pending, self.pending = self.pending[::2], self.pending[1::2]
        other.reached = []
        self._rebase()
        other._rebase()
        return other

    def _split_origin(self, invariants: InvariantSearch) -> Search | None:
        if len(self.origin) < 2:
            return None
        other, half = self._fork(invariants), len(self.origin) // 2
        other.origin, self.origin = self.origin[:half], self.origin[half:]
        for part in (self, other):
            part._whole_frontier = False
            if part.striding:
                # What overflowed is known only by its origin, so this stride begins again.
                part.pending = [item for item in part.origin[::-1] if item.step < part.until]
                part.reached = [
                    s for s in part.origin if isinstance(s, State) and s.step >= part.until
                ]
        return other

    def _fork(self, invariants: InvariantSearch) -> "CaseSearch":
        invariants.tries_grids = not self.proof
        other = self.sibling()
        other.invariants, other.pending, other.reached = invariants.forked(), [], []
        return other

    def standing(self) -> TimedOut:
        # Steps before the horizon were passed without a look at the targets.
        reason = "a witness was found, but not replayed in time" if self.found else ""
        return TimedOut(reason, self.safe_steps if self.safe_steps > self.horizon.first else 0)

    def _unknown(self, reason: str) -> Unknown:
        return Unknown(reason, self.standing().safe_steps)

    def __getstate__(self) -> tuple[list[State], dict[str, Any]]:
        return self._ancestors(), vars(self)

    def __setstate__(self, state: tuple[list[State], dict[str, Any]]) -> None:
        vars(self).update(state[1])

    def _ancestors(self) -> list[State]:
        """Return where our states came from, oldest first, so that pickle need not recurse."""
        ancestors: dict[int, State] = {}
        earlier = chain.from_iterable(self.invariants.frontiers if self.invariants else ())
        for item in (*self.origin, *self.pending, *self.frontier, *(self.reached or ()), *earlier):
            while (before := item.root.before) and id(before) not in ancestors:
                ancestors[id(before)] = before
                item = before
        return sorted(ancestors.values(), key=lambda state: state.step)


def transition_of(setup: Setup, targets: tuple[Polytope, ...], budget: Budget) -> Transition:
    """Return the problem's step, which the cases with these targets share."""
    problem = setup.problem
    layers = setup.get("layers", lambda: integer_layers(problem.network, budget))
    key = targets, threading.get_ident()
    return setup.get(key, lambda: Transition(problem, layers, targets, budget))


def _rests(step: Transition, still: Piece, budget: Budget) -> bool:
    return not any(step.hits(still, budget)) if still.strict == 1 else step.rests(still, budget)


def _distinct(states: list[State], size: int) -> list[State]:
    """Keep one of each closed piece: starts that differ often reach the same states."""

    def key(state: State) -> object:
        piece = state.piece
        closed = piece.strict == 1
        return (
            frozenset(primitive(g[: size + 1]) for g in piece.generators) if closed else id(state)
        )

    return list({key(state): state for state in states}.values())
