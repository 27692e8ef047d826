"""Proves that no run ever meets a target, by a regular set of states that no step leaves.

Machines that count or bounce never repeat a state, so no union of boxes closes around their runs.
Their tapes still follow a pattern, as do all the inputs of a regular language at once.
"""

from collections import deque
from collections.abc import Generator, Sequence
from functools import partial

from narrownet.model.budget import Budget
from narrownet.model.numbers import ZERO, Box, short_inside
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Confirm, ProofError, Records
from narrownet.model.query import stated_ends
from narrownet.model.verdict import Sat, Unknown, Unsat
from narrownet.verifier.regular.abstractions import ABSTRACTIONS, Abstraction
from narrownet.verifier.regular.closure import Closure
from narrownet.verifier.regular.pieces import Pieces, UnsuitedError
from narrownet.verifier.regular.runs import Runs
from narrownet.verifier.regular.stacks import RevisedError, Stacks
from narrownet.verifier.search import Search, Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

# An abstraction that needs more steps than it has starts afresh later, so only one takes memory.
_FIRST_STEPS, _GROWTH, _MOST_STEPS = 3_000, 8, 200_000


def search(problem: Problem, proof: Transcript | None, confirm: Confirm) -> Search:
    """Return the search. It guesses, so it says `Unsat` only of what `confirm` has accepted."""
    return stepwise(partial(_decide, confirm))(problem, proof)


def _decide(confirm: Confirm, problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide the cases one after another. The proof of each is its invariant."""
    for case in problem.cases:
        try:
            found = yield from _found(problem, case, budget)
            if not isinstance(found, Closure):
                return found or Unknown()
            # There is no pause, as no other method need have a turn now.
            confirm(problem, case, _written(found, budget, proof))
        except (UnsuitedError, ProofError):
            return Unknown()
    return Unsat()


def _written(closure: Closure, budget: Budget, proof: Transcript | None) -> Records:
    for record in closure.records():
        budget.check()
        if proof:
            proof(record)
        yield record


def _found(
    problem: Problem, case: Case, budget: Budget
) -> Generator[None, None, Closure | Sat | None]:
    pieces = Pieces(problem.network, case, budget)
    stacks = Stacks(pieces, case.targets)
    # No abstraction stands for the search for a witness.
    tries = deque[tuple[Abstraction | None, int]]((each, _FIRST_STEPS) for each in ABSTRACTIONS)
    if any(low < high for low, high in pieces.start):
        # Most points of an interval have invalid digits, and have to be set aside.
        yield from pieces.seek_trap()
        tries.insert(1, (None, _FIRST_STEPS))
    last = problem.horizon.last
    while tries:
        abstraction, steps = tries[0]
        try:
            closure = Closure(stacks, abstraction) if abstraction else Runs(stacks, last)
            closed = yield from closure.closed(steps)
        except RevisedError:
            yield
            continue
        if closed:
            return closure
        culprits = closure.culprits() if isinstance(closure, Runs) else None
        if culprits and (met := _replayed(problem, case, pieces.coordinates, *culprits, budget)):
            return met
        tries.popleft()
        if closed is None and steps * _GROWTH <= _MOST_STEPS:
            place = len(tries) if abstraction else len(tries) // 3
            tries.insert(place, (abstraction, steps * _GROWTH))
    return None


def _replayed(
    problem: Problem, case: Case, coordinates: Sequence[int], box: Box, steps: int, budget: Budget
) -> Sat | None:
    lows, highs = stated_ends(case.init)
    start = [lows.get(i, highs.get(i, ZERO)) for i in range(problem.states)]
    for i, (low, high) in zip(coordinates, box, strict=True):
        start[i] = short_inside(low, high) if low < high else low
    return replay(problem, tuple(start), max(steps, problem.horizon.first), (), budget)
