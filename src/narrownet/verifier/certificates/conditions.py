"""Puts a certificate's conditions to the portfolio."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.linalg import LinAlgError

from narrownet.model.activation import UndefinedError
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.certificates.conditions import Condition
from narrownet.model.numbers import Point
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat
from narrownet.verifier import portfolio
from narrownet.verifier.certificates.draft import Draft

# Numbers beyond floats, or a constant that is undefined, only mean that this method is of no use.
UNSUITED = OverflowError, LinAlgError, UndefinedError

_T = TypeVar("_T")
_FIRST_SECONDS, _BRIEF_SECONDS = 1.5, 0.5


@dataclass(frozen=True)
class Failure:
    """Why something is not proved. If there is a `point`, the condition provably fails at it.

    A point is a state, followed by any disturbances. If an operator may be `undefined` on the
    condition's boxes, it fails on all larger ones too.
    """

    reason: str
    point: Point | None = None
    undefined: bool = False


def violated(condition: Condition, budget: Budget, proof: Draft | None = None) -> Failure | None:
    """Return None if a condition holds, with no use of its excuses."""
    problem = condition.problem()
    if not problem.cases:
        return None
    targets, undefined = problem.cases[0].targets, ""
    if targets and not problem.network.total:
        # Beside an undefined point, a search would look for a witness until its time is up.
        alone = replace(problem, cases=tuple(replace(c, targets=()) for c in problem.cases))
        first = portfolio.decide(alone, budget.slice(_BRIEF_SECONDS))
        if isinstance(first, Unknown | TimedOut) and _names_operator(first.reason, condition):
            undefined, budget = first.reason, budget.slice(_BRIEF_SECONDS)
    verdict = (proof or Draft()).decide(problem, budget)
    if isinstance(verdict, Unsat):
        return None
    if isinstance(verdict, Sat):
        met = [all(c.holds(verdict.reached) for c in target) for target in targets]
        return Failure(condition.violations[met.index(True)][0], verdict.witness, bool(undefined))
    if undefined or _names_operator(verdict.reason, condition):
        return Failure(undefined or verdict.reason, undefined=True)
    return Failure(TIME_RAN_OUT if isinstance(verdict, TimedOut) else verdict.reason)


def _names_operator(reason: str, condition: Condition) -> bool:
    causes = {activation.undefined for activation, _ in condition.circuit.neurons.values()}
    return any(cause and cause in reason for cause in causes)


def patiently(
    attempts: Sequence[Callable[[Budget], _T | None]], budget: Budget
) -> Generator[None, None, _T | None]:
    """Return the first result. An attempt that may have lacked time is repeated with more."""
    seconds = _FIRST_SECONDS
    while attempts:
        unfinished = []
        for attempt in attempts:
            yield
            turn = budget.slice(seconds)
            allowed = turn.left
            with suppress(OutOfTime, *UNSUITED), np.errstate(all="ignore"):
                if result := attempt(turn):
                    return result
            budget.check()
            # Its parts get only shares of the turn.
            if turn.left < 0.8 * allowed:
                unfinished.append(attempt)
        attempts, seconds = unfinished, 3 * seconds
    return None
