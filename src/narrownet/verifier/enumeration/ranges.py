"""Exact ranges, read off the vertices of every piece."""

from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.numbers import Box, Rational, hull
from narrownet.model.problem import Problem
from narrownet.model.verdict import Ranges
from narrownet.verifier.enumeration.piece import Halfspace, TooManyVertices
from narrownet.verifier.enumeration.search import GRACE_GROWTH, GRACE_SECONDS, TOO_MANY
from narrownet.verifier.enumeration.stage import integer_layers
from narrownet.verifier.enumeration.transition import Midstep, State, Transition
from narrownet.verifier.enumeration.witnesses import start_of
from narrownet.verifier.search import UNBOUNDED_STARTS, RangeSteps

MAX_TUBE = 10_000
_TURN_SECONDS = 0.1


class _UnboundedError(Exception):
    pass


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the exact ranges, whatever the gap."""
    if problem.horizon.last is None:
        return Ranges(None, None, reason="the pieces of an unbounded horizon cannot be listed")
    listing, grace = _Listing(problem, problem.horizon.last), GRACE_SECONDS
    while not budget.spent:
        try:
            if listing.advance(budget.slice(grace), budget.slice(_TURN_SECONDS)):
                tube = tuple(box for _, box in sorted(listing.tube.items()))
                reason = "" if listing.inner else "there are no starts"
                return Ranges(listing.inner, listing.inner, tube, reason)
        except OutOfTime:
            grace *= GRACE_GROWTH
        except TooManyVertices:
            return Ranges(listing.inner, None, reason=TOO_MANY)
        except InputError as error:
            return Ranges(None, None, reason=str(error))
        except _UnboundedError:
            return Ranges(None, None, reason=UNBOUNDED_STARTS)
        yield Ranges(listing.inner, None)
    return Ranges(listing.inner, None, reason=TIME_RAN_OUT)


class _Listing:
    """The pieces that are still to follow, and the boxes around those seen."""

    def __init__(self, problem: Problem, last: int) -> None:
        self.problem, self.last = problem, last
        self.transition: Transition | None = None
        self.pending: list[State | Midstep] = []
        self.tube: dict[int, Box] = {}
        self.inner: Box | None = None

    def advance(self, budget: Budget, turn: Budget) -> bool:
        """Follow pieces until the turn is over; return whether none is left."""
        step = self.transition = self.transition or self._begin(budget)
        while self.pending and not turn.spent:
            state, others = step.follow(self.pending[-1], budget)
            state = state and self._seen(step, state, budget, turn)
            self.pending[-1:] = others
            if state and state.step < self.last:
                self.pending.append(state)
        return not self.pending

    def _begin(self, budget: Budget) -> Transition:
        problem = self.problem
        step = Transition(problem, integer_layers(problem.network, budget), (), budget)
        starts = [
            state
            for case in problem.cases
            for state in step.start([Halfspace.of(c, problem.states) for c in case.init], budget)
        ]
        for state in starts:
            self._seen(step, state, budget, budget)
        self.pending = list(starts) if self.last else []
        return step

    def _seen(self, step: Transition, state: State, budget: Budget, turn: Budget) -> State | None:
        """Widen the boxes by a state, and return it unless no run is really there."""
        horizon = self.problem.horizon
        budget.monitor.update(f"step {state.step:,}, {step.work:,} pieces")
        if self.last > MAX_TUBE:
            state = step.leap(state, horizon.first, turn)
            state = state._replace(step=self.last) if state.still else state
        box = state.piece.box(step.size if state.step else self.problem.states)
        widens = box is None or (state.step in horizon and hull(self.inner, box) != self.inner)
        # A gate can send a corner that a hull filled in far from where any real run goes.
        in_doubt = widens and step.noise and any(stage.layer.gate for stage in step.stages)
        if in_doubt and start_of(step, state, budget) is None:
            return None
        if box is None:
            raise _UnboundedError
        if self.last <= MAX_TUBE:
            self.tube[state.step] = hull(self.tube.get(state.step), box)
        if state.step in horizon:
            self.inner = hull(self.inner, box)
        return state
