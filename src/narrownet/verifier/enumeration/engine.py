"""The exact engine's entry points. It decides any piecewise-linear problem, given time."""

from collections import deque
from dataclasses import replace
from itertools import chain

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Box, Rational, hull
from narrownet.model.problem import Problem
from narrownet.model.proof import Sink
from narrownet.model.query import Polytope
from narrownet.model.verdict import Ranges, Sat, TimedOut, Undecided, Unknown, Unsat, Verdict
from narrownet.verifier.enumeration.derivation import Unproved
from narrownet.verifier.enumeration.piece import MAX_GENERATORS, Halfspace, TooManyVertices
from narrownet.verifier.enumeration.prover import prove
from narrownet.verifier.enumeration.search import ON_A_FACE, Search
from narrownet.verifier.enumeration.stage import integer_layers
from narrownet.verifier.enumeration.transition import Transition
from narrownet.verifier.enumeration.witnesses import Start, start_of
from narrownet.verifier.search import RangeSteps, Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

_TOO_MANY = f"a piece has over {MAX_GENERATORS:,} vertices; fix some inputs or narrow their ranges"
_LONG_ORBIT = 10_000
MAX_TUBE = 10_000


def accepts(problem: Problem) -> bool:
    """Whether the engine can take the problem."""
    return problem.network.piecewise_linear


def decide(problem: Problem, budget: Budget, proof: Sink | None = None) -> Verdict:
    """Search the cases in turn. After `unsat`, a proof's sections have gone to `proof`."""
    searches: list[Search] = []
    try:
        layers = integer_layers(problem.network, budget)
        transitions: dict[tuple[Polytope, ...], Transition] = {}
        for case in problem.cases:
            if case.targets not in transitions:
                transitions[case.targets] = Transition(problem, layers, case.targets, budget)
            searches.append(Search(transitions[case.targets], case, budget))
        _take_turns(searches)
        doubt = next((search.doubt for search in searches if search.doubt), "")
        if not doubt and not any(search.found for search in searches):
            if proof:
                for search in searches:
                    prove(search, proof, budget)
            return Unsat()
        stopped: Undecided = Unknown(doubt)
    except OutOfTime:
        stopped = TimedOut()
    except TooManyVertices:
        stopped = Unknown(reason=_TOO_MANY)
    except Unproved:
        stopped = Unknown(reason=ON_A_FACE)
    if len(searches) == len(problem.cases):
        open_ = (search.safe_steps for search in searches if search.doubt or not search.done)
        safe = min(open_, default=0)
        # Steps before the horizon were passed without a look at the targets.
        stopped = replace(stopped, safe_steps=safe if safe > problem.horizon.first else 0)
    found = next((search.found for search in searches if search.found), None)
    return _confirmed(problem, found, budget) if found else stopped


def _take_turns(searches: list[Search]) -> None:
    turns = deque((search, search.strides()) for search in searches)
    while turns:
        search, strides = turns.popleft()
        next(strides, None)
        if search.found:
            return
        if not search.done:
            turns.append((search, strides))


def _confirmed(problem: Problem, start: Start, budget: Budget) -> Verdict:
    cases = sum(all(c.holds(start.point) for c in case.init) for case in problem.cases)
    if start.step > _LONG_ORBIT and not start.free and cases == 1:
        # From a single point the search was itself the exact run; a replay would repeat it.
        # Another case with that point, though, may have a target that it meets sooner.
        return Sat(start.point, start.step, start.reached)
    try:
        # A short replay is not worth losing a witness for.
        limit = budget if start.step > _LONG_ORBIT else None
        verdict = replay(problem, start.point, start.step, start.disturbances, limit)
    except OutOfTime:
        return TimedOut(reason="a witness was found, but not replayed in time")
    assert verdict is not None, "the exact engine's witness does not replay"
    return verdict


def bound(problem: Problem, gap: Rational, budget: Budget) -> Ranges:
    """Return exact ranges, whatever the gap, from the vertices of every piece."""
    horizon, size = problem.horizon, problem.network.outputs
    if horizon.last is None:
        return Ranges(None, None, reason="the pieces of an unbounded horizon cannot be listed")
    tube: dict[int, Box] = {}
    inner: Box | None = None
    try:
        transition = Transition(problem, integer_layers(problem.network, budget), (), budget)
        pending = [
            state
            for case in problem.cases
            for state in transition.start(
                [Halfspace.of(c, problem.states) for c in case.init], budget
            )
        ]
        starts = list(pending)
        # A gate can send a corner that a hull filled in far from where any real run goes.
        wary = bool(transition.noise) and any(stage.layer.gate for stage in transition.stages)
        if horizon.last == 0:
            pending.clear()
        for state in chain(starts, transition.arrivals(pending, budget)):
            budget.monitor.update(f"step {state.step:,}, {transition.work:,} pieces")
            if horizon.last > MAX_TUBE:
                state = transition.leap(state, horizon.first, budget)
                state = state._replace(step=horizon.last) if state.still else state
            box = state.piece.box(size if state.step else problem.states)
            widens = box is None or (state.step in horizon and hull(inner, box) != inner)
            if wary and widens and start_of(transition, state, budget) is None:
                continue
            if 0 < state.step < horizon.last:
                pending.append(state)
            if box is None:
                return Ranges(None, None, reason="the starts are unbounded; bound every input")
            if horizon.last <= MAX_TUBE:
                tube[state.step] = hull(tube.get(state.step), box)
            if state.step in horizon:
                inner = hull(inner, box)
    except OutOfTime:
        return Ranges(inner, None, reason="timed out")
    except TooManyVertices:
        return Ranges(inner, None, reason=_TOO_MANY)
    reason = "" if inner else "there are no starts"
    return Ranges(inner, inner, tuple(tube[step] for step in sorted(tube)), reason)


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide a problem in ever longer attempts."""
    seconds = 0.6
    while (verdict := decide(problem, budget.slice(seconds))).status == "timed-out":
        seconds *= 8
        yield TimedOut(verdict.reason, verdict.safe_steps)
    return decide(problem, budget, proof) if proof and verdict.status == "unsat" else verdict


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find exact ranges in ever longer attempts."""
    seconds = 0.6
    while True:
        found = bound(problem, gap, turn := budget.slice(seconds))
        if budget.spent or not turn.spent:
            return found
        seconds *= 8
        yield found
