"""Safety for ever by the certificate that a system names or, for a true flow, by an ellipsoid."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from narrownet.domains.affine.program import supports
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.errors import warn
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import ZERO
from narrownet.model.problem import Problem
from narrownet.model.system.autonomous import (
    NotAutonomousError,
    dynamics_of,
    function_of,
    safety_of,
)
from narrownet.model.system.definition import Definition
from narrownet.model.verdict import Sat, Unsat
from narrownet.verifier.certificates.barrier import separation
from narrownet.verifier.certificates.conditions import UNSUITED, Failure
from narrownet.verifier.certificates.level_sets import (
    Candidate,
    FlowDecider,
    Prefix,
    confined,
    ellipsoids,
    extent,
    prefix_of_flow,
    prefix_of_map,
)

_SECONDS, _NAMED_SECONDS, _MOST_STATES = 8.0, 120.0, 16


def of_map(system: Definition, problem: Problem, budget: Budget) -> Sat | Unsat | None:
    """Return the verdict on a discrete system, if its certificate gives one."""
    return _attempted(system, prefix_of_map(problem), budget)


def of_flow(
    system: Definition, problem: FlowProblem, decide: FlowDecider, budget: Budget
) -> Sat | Unsat | None:
    """Return the verdict on a true flow, if an invariant set gives one."""
    return _attempted(system, prefix_of_flow(problem, decide), budget)


def _attempted(system: Definition, prefix: Prefix, budget: Budget) -> Sat | Unsat | None:
    """Spend half of the time at most, and warn if a function that was named does not help."""
    named = system.certificate.function is not None
    if system.unsafe is None or any(low > high for low, high in system.start):
        return None
    if not named and len(system.start) > _MOST_STATES:
        return None
    budget = budget.slice(min(budget.left / 2, _NAMED_SECONDS if named else _SECONDS))
    found: Sat | Unsat | Failure = Failure("time ran out")
    try:
        with suppress(OutOfTime), np.errstate(all="ignore"):
            found = _decided(system, safety_of(system, system.unsafe), prefix, budget)
    except (NotAutonomousError, *UNSUITED) as error:
        found = Failure(str(error))
    if isinstance(found, Failure) and named:
        warn(f"{system.place(system.certificate.key)} is not used: {found.reason}")
    return None if isinstance(found, Failure) else found


def _decided(
    system: Definition, safety: Safety, prefix: Prefix, budget: Budget
) -> Sat | Unsat | Failure:
    dynamics, function = dynamics_of(system), function_of(system)
    failure = Failure("none of its sublevel sets is found to be invariant, safe and reached")
    if not all(map(supports, (dynamics.graph, safety.unsafe.graph, function or dynamics.graph))):
        return Failure("it takes built-in activations only")
    if function and system.certificate.barrier:
        if not isinstance(found := separation(dynamics, function, safety, budget), Failure):
            return Unsat(evidence=("barrier", *found))
        failure = found
    for candidate in _candidates(system, dynamics, safety):
        with suppress(OutOfTime):
            if verdict := confined(
                dynamics, safety, candidate, prefix, budget.slice(budget.left / 2)
            ):
                return verdict
    return failure


def _candidates(system: Definition, dynamics: Dynamics, safety: Safety) -> Iterator[Candidate]:
    if not system.certificate.barrier and (function := function_of(system)):
        at = system.certificate.at or (ZERO,) * dynamics.states
        yield Candidate(function, at, np.diag(extent(safety.start, at)), ("lyapunov",))
    # For a discrete system, the portfolio has these.
    if dynamics.continuous:
        yield from ellipsoids(dynamics, safety.start)
