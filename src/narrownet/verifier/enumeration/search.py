"""The search of one case: forward in strides of steps, in turn with guesses at invariants."""

from collections.abc import Iterator

from narrownet.model.budget import Budget
from narrownet.model.numbers import MAX_COUNT_BITS
from narrownet.model.problem import Case
from narrownet.verifier.enumeration.invariants import InvariantSearch, Plan
from narrownet.verifier.enumeration.piece import Halfspace, Piece, primitive
from narrownet.verifier.enumeration.transition import State, Transition
from narrownet.verifier.enumeration.witnesses import Start, start_of

# Beyond this many pieces the frontier is not stored, and each stride starts again from the last
# one that was: iterative deepening, which stays fair in bounded memory.
MAX_FRONTIER = 20_000
# With fewer steps than this to go, taking them beats guessing; unless they have proved slow.
_FAR, _FAR_IF_SLOW, _SLOW_SECONDS = 256, 16, 0.25
MAX_BITS = 2**23
# After a flawed witness, how many more pieces, and layers in all, to try for one that floats can
# replay.
_EXTRA_PIECES, _EXTRA_LAYERS = 2_000, 300_000
_REPORT_EVERY = 64

ON_A_FACE = "the target touches an open face of the reachable set; make that bound non-strict"
_TOO_LONG = f"the orbit's numbers grew past {MAX_BITS:,} bits, and no invariant was found"
_TOO_FAR = f"the search passed step 2^{MAX_COUNT_BITS}, and no invariant was found"


class Search:
    """Ends with `found` set, or with a `doubt`, or with a `plan` that shows the case safe."""

    def __init__(self, transition: Transition, case: Case, budget: Budget) -> None:
        self.transition, self.case, self.budget = transition, case, budget
        self.horizon = transition.problem.horizon
        self.plan = Plan()
        self.found: Start | None = None
        self.doubt, self.done = "", False
        self.safe_steps = 0
        self._patience = float("inf")

    def strides(self) -> Iterator[None]:
        """Search to the end, pausing after each stride so that other cases get their turn."""
        last, size = self.horizon.last, self.transition.problem.states
        frontier = self.transition.start(
            [Halfspace.of(c, size) for c in self.case.init], self.budget
        )
        for state in frontier:
            self._test(state)
        invariants = InvariantSearch(self.transition, frontier, self.plan, self.budget)
        until, stride, slow = 0, 1, self.budget.slice(_SLOW_SECONDS)
        while frontier and not self.found and until != last:
            if not self.doubt:
                self.safe_steps = until + 1
            far = last is None or last - until > _FAR
            long = any(v.bit_length() > MAX_BITS for s in frontier for v in s.piece.generators[0])
            if long or until > 2**MAX_COUNT_BITS:
                if not invariants.persist(frontier):
                    self.doubt = _TOO_LONG if long else _TOO_FAR
                break
            worth_guessing = far or (slow.spent and (last or 0) - until > _FAR_IF_SLOW)
            if worth_guessing and not (frontier := invariants.uncovered(frontier)):
                break
            until = until + stride if last is None else min(until + stride, last)
            reached = self._explore(frontier, until)
            if reached is None:
                stride = 1 + until // 8 if far else _FAR
            else:
                stride = stride * 2 if len(reached) <= 2 * len(frontier) else (stride + 1) // 2
                frontier = self._merged(reached, until)
            yield
        self.done = True

    def _explore(self, frontier: list[State], until: int) -> list[State] | None:
        """Follow the frontier to step `until`; return the pieces there unless they are too many."""
        reached: list[State] | None = []
        pending = frontier[::-1]
        for state in self.transition.arrivals(pending, self.budget):
            state = self.transition.leap(state, until, self.budget)
            self._test(state)
            if self.found and (not self.found.flaws or self.transition.work > self._patience):
                break
            pruned = state.step != self.horizon.last and self.transition.pruned(state, self.budget)
            if not pruned:
                continue
            if state.still and self._rests(state.piece):
                self.plan.resting.add(state.step)
                continue
            if state.still and state.step < (opening := min(until, self.horizon.first)):
                # It waits where it is, and arrives once more at the first step that matters.
                pruned = pruned._replace(step=opening - 1)
            if state.step < until:
                pending.append(pruned)
            elif reached is not None:
                reached.append(pruned)
                reached = reached if len(reached) <= MAX_FRONTIER else None
        return reached

    def _rests(self, still: Piece) -> bool:
        if still.strict == 1:
            return not any(self.transition.hits(still, self.budget))
        return self.transition.rests(still, self.budget)

    def _test(self, state: State) -> None:
        if not state.region or self.transition.work % _REPORT_EVERY == 0:
            self.budget.monitor.update(f"step {state.step:,}, {self.transition.work:,} pieces")
        if state.step not in self.horizon:
            return
        for hit in self.transition.hits(state.piece, self.budget):
            start = start_of(self.transition, state._replace(piece=hit), self.budget)
            if start is None:
                self.doubt = ON_A_FACE
            elif self.found is None or start.flaws < self.found.flaws:
                self.found = start
                extra = min(_EXTRA_PIECES, _EXTRA_LAYERS // len(self.transition.stages))
                self._patience = min(self._patience, self.transition.work + extra)

    def _merged(self, states: list[State], step: int) -> list[State]:
        """Keep one of each closed piece: starts that differ often reach the same states."""
        end = self.transition.size + 1
        distinct = {
            frozenset(primitive(g[:end]) for g in s.piece.generators)
            if s.piece.strict == 1
            else i: s
            for i, s in enumerate(states)
        }
        if len(distinct) < len(states):
            self.plan.merged.add(step)
        return list(distinct.values())
