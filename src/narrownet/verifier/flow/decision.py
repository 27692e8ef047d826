"""Gives turns to the search on the starts and, where disturbances defeat that, to legs."""

import time
from contextlib import suppress

from narrownet.domains.taylor.tape import UnsupportedError
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.verdict import TimedOut, Unknown, Unsat, Verdict
from narrownet.verifier.flow import waypoints
from narrownet.verifier.flow.search import TICKS, FlowSearch
from narrownet.verifier.search import Search
from narrownet.verifier.workers import Crew

_FIRST_SECONDS = 0.5
# Legs get this many cells for each round of a plan; and this many plans once the search has ended.
_CELLS_PER_ROUND, _LAST_PLANS = 100, 3


def decide(problem: FlowProblem, budget: Budget) -> Verdict:
    """Decide a problem. `safe_steps` counts in `TICKS`."""
    try:
        with Crew(budget.jobs, None) as crew:
            search = crew.share(FlowSearch(problem))
            if waypoints.suits(problem):
                return _with_legs(problem, search, crew, budget)
            return _advanced(search, budget, budget) or search.standing()
    except UnsupportedError as error:
        return Unknown(str(error))


def _advanced(search: Search, budget: Budget, turn: Budget) -> Verdict | None:
    with suppress(OutOfTime):
        while not turn.spent:
            if verdict := search.advance(budget, turn):
                return verdict
    return None


def _with_legs(problem: FlowProblem, search: Search, crew: Crew, budget: Budget) -> Verdict:
    verdict = _advanced(search, budget, budget.slice(_FIRST_SECONDS))
    if verdict and not isinstance(verdict, Unknown):
        return verdict
    so_far, plans_left = verdict or search.standing(), _LAST_PLANS
    safe = so_far.safe_steps // TICKS if isinstance(so_far, Unknown | TimedOut) else 0
    for ends, rounds in waypoints.plans(problem, safe):
        if budget.spent or not plans_left or (verdict and not isinstance(verdict, Unknown)):
            break

        def is_safe(leg: FlowProblem, cells: int = rounds * _CELLS_PER_ROUND) -> bool:
            return _advanced(crew.share(FlowSearch(leg, cells)), budget, budget) == Unsat()

        started = time.monotonic()
        if waypoints.safe_in_legs(problem, ends, rounds, is_safe, budget):
            return Unsat()
        plans_left -= bool(verdict)
        verdict = verdict or _advanced(search, budget, budget.slice(time.monotonic() - started))
    return verdict or search.standing()
