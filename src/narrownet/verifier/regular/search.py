"""Proves that no run ever meets a target, by a regular set of states that no step leaves.

Machines that count or bounce never repeat a state, so no union of boxes closes around their runs.
Their tapes still follow a pattern, as do all the inputs of a regular language at once.
"""

from collections import deque
from collections.abc import Generator

from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.problem import Case, Problem
from narrownet.model.verdict import Unknown, Unsat
from narrownet.verifier.regular.abstractions import ABSTRACTIONS
from narrownet.verifier.regular.check import InvalidError, check
from narrownet.verifier.regular.closure import Closure
from narrownet.verifier.regular.invariant import Invariant
from narrownet.verifier.regular.pieces import Pieces, UnsuitedError
from narrownet.verifier.regular.stacks import RevisedError, Stacks
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript

# An abstraction that needs more steps than it has starts afresh later, so only one takes memory.
_FIRST_STEPS, _GROWTH, _MOST_STEPS = 3_000, 8, 200_000


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Return `Unsat`, with a checked `Invariant` for each case as its evidence, or give up."""
    invariants = []
    for case in problem.cases:
        try:
            invariant = yield from _found(problem.network, case, budget)
            if invariant is None:
                return Unknown()
            yield from check(problem.network, case, invariant)
        except (UnsuitedError, InvalidError):
            return Unknown()
        invariants.append(invariant)
    return Unsat(evidence=tuple(invariants))


def _found(network: Network, case: Case, budget: Budget) -> Generator[None, None, Invariant | None]:
    pieces = Pieces(network, case, budget)
    # Most points of an interval have invalid digits, and have to be set aside.
    if any(low < high for low, high in pieces.start):
        yield from pieces.seek_trap()
    stacks = Stacks(pieces, network.inputs, case.targets)
    tries = deque((abstraction, _FIRST_STEPS) for abstraction in ABSTRACTIONS)
    while tries:
        abstraction, steps = tries[0]
        try:
            closure = Closure(stacks, abstraction)
            closed = yield from closure.closed(steps)
        except RevisedError:
            yield
            continue
        if closed:
            return (yield from closure.invariant())
        tries.popleft()
        if closed is None and steps * _GROWTH <= _MOST_STEPS:
            tries.append((abstraction, steps * _GROWTH))
    return None
