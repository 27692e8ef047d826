"""Decides a problem case by case: splits, replays what it finds, and hands ties on."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.numbers import Box, Point
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Sink
from narrownet.model.query import box_constraints, stated_box
from narrownet.model.verdict import TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.bounding.relu.circuit import Circuit, float_box, unrolled, with_targets
from narrownet.verifier.bounding.relu.layout import HUGE
from narrownet.verifier.bounding.relu.records import box_records, exact_box, opening
from narrownet.verifier.bounding.relu.search import Search
from narrownet.verifier.bounding.relu.starts import starts_near
from narrownet.verifier.bounding.relu.worker import OpenBox, Outcome
from narrownet.verifier.enumeration import engine as exact
from narrownet.verifier.search import Steps
from narrownet.verifier.witness import replay

# Without a proof, this many cases take turns, so that a hard one does not hide another's witness.
_CASES_AT_ONCE = 8
_TURN_SECONDS = 0.5


def decide_cases(problem: Problem, budget: Budget, proof: Sink | None) -> Steps:
    """Return `sat` if some case is, `unsat` if all are, and otherwise why neither is known."""
    network, waiting = unrolled(problem), deque(problem.cases)
    active: deque[Generator[None, None, Verdict]] = deque()
    verdict: Verdict = Unsat()
    try:
        while waiting or active:
            budget.check()
            if waiting and len(active) < (1 if proof else _CASES_AT_ONCE):
                alone = replace(problem, cases=(waiting.popleft(),))
                active.appendleft(_turns(alone, network, budget, proof))
            try:
                next(active[0])
                active.rotate(-1)
            except StopIteration as end:
                active.popleft()
                if end.value.status == "sat":
                    return end.value  # type: ignore[no-any-return]
                if end.value.status != "unsat":
                    verdict = end.value
            yield None
    except OutOfTime:
        return TimedOut()
    return verdict


def part(problem: Problem, box: OpenBox) -> Problem:
    """Return a one-case problem narrowed to an open box."""
    (case,) = problem.cases
    init = case.init + box_constraints(exact_box(box.sides))
    return replace(problem, cases=(Case(init, case.targets),))


def fits_floats(box: Box) -> bool:
    """Whether a box has points, and is small enough for the kernels."""
    return all(-HUGE < low <= high < HUGE for low, high in box)


def _turns(
    problem: Problem, network: Circuit, budget: Budget, proof: Sink | None
) -> Generator[None, None, Verdict]:
    """Decide a one-case problem, pausing now and then with no thread running."""
    (case,) = problem.cases
    box = stated_box(case.init, problem.states)
    if box is None or not fits_floats(box) or not case.targets:
        return _exactly(problem, budget, proof)
    sides = float_box(box)
    circuit = with_targets(network, problem, case)
    search = Search(circuit, [OpenBox(sides)], budget, proof is not None)
    if proof:
        proof(opening(sides))
    verdict: Verdict = Unsat()
    while search.heap:
        turn = budget.slice(_TURN_SECONDS)
        with closing(search.outcomes(turn)) as outcomes:
            for outcome in outcomes:
                if found := _witness(problem, box, search, outcome):
                    return found
                if proof:
                    for record in box_records(outcome.log, outcome.box.path):
                        proof(record)
                while search.tied:
                    tied = search.tied.pop()
                    if proof:
                        proof(["exact", tied.path])
                    settled = _exactly(part(problem, tied), budget, proof)
                    if settled.status == "sat":
                        return settled
                    if settled.status != "unsat":
                        verdict = settled
        if search.heap:
            yield
    return verdict


def _exactly(problem: Problem, budget: Budget, proof: Sink | None) -> Verdict:
    verdict = exact.decide(problem, budget, proof)
    if verdict.status == "timed-out":
        raise OutOfTime
    # Steps that are safe for a part need not be so for the whole.
    return replace(verdict, safe_steps=0) if isinstance(verdict, Unknown) else verdict


def _witness(problem: Problem, box: Box, search: Search, outcome: Outcome) -> Verdict | None:
    if not outcome.margin < -search.demand:
        return None
    for start in starts_near(search.worker, outcome.point, box):
        if verdict := _replayed(problem, start, search.budget):
            return verdict
    # Rounding made it look better than it is, so ask more of the next one.
    search.demand = -4 * outcome.margin
    return None


def _replayed(problem: Problem, start: Point, budget: Budget) -> Verdict | None:
    """Replay a start at the first step of the horizon at which it meets a target."""
    step, last = problem.horizon.first, problem.horizon.last or 0
    if step < last:
        state = start
        for step in range(last + 1):
            budget.check()
            met = (all(c.holds(state) for c in target) for target in problem.cases[0].targets)
            if step in problem.horizon and any(met):
                break
            state = problem.network(state)
    return replay(problem, start, step)
