"""Safety for ever by the certificate that a system names or, for a true flow, by an ellipsoid."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from narrownet.domains.affine.program import supports
from narrownet.formats.files import PathLike
from narrownet.formats.proof_file import require_writable, writing_proof
from narrownet.model.budget import TIME_RAN_OUT, Budget, OutOfTime
from narrownet.model.certificates.conditions import hashed
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.errors import warn
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.numbers import ZERO
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof_header import header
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
from narrownet.verifier.certificates.draft import Draft
from narrownet.verifier.certificates.level_sets import Candidate, confined, ellipsoids, extent

_SECONDS, _NAMED_SECONDS, _MOST_STATES = 8.0, 120.0, 16


def by_certificate(
    system: Definition,
    problem: Problem | FlowProblem,
    horizon: Horizon,
    budget: Budget,
    path: PathLike | None,
) -> Sat | Unsat | None:
    """Return the verdict on a system at its own `horizon`, if an invariant set gives one."""
    if path is None:
        return _attempted(system, problem, budget, Draft())
    require_writable(path)
    verdict = _attempted(system, problem, budget, proof := Draft(wanted=True))
    return written(system, horizon, proof, path) if isinstance(verdict, Unsat) else verdict


def written(system: Definition, horizon: Horizon, proof: Draft, path: PathLike) -> Unsat:
    """Write a proof about a system's dynamics, unless a part of it is missing."""
    if proof.unproved:
        return Unsat(proof.unproved)
    name, version, about = header(hashed(dynamics_of(system), horizon))
    with writing_proof(path) as sink:
        sink([name, version, about | {"certificate": True}])
        return proof.finished(sink)


def _attempted(
    system: Definition, problem: Problem | FlowProblem, budget: Budget, proof: Draft
) -> Sat | Unsat | None:
    """Spend half of the time at most, and warn if a function that was named does not help."""
    named = system.certificate.function is not None
    if system.unsafe is None or any(low > high for low, high in system.start):
        return None
    if not named and len(system.start) > _MOST_STATES:
        return None
    seconds = (_NAMED_SECONDS if named else _SECONDS) * (1 + proof.wanted)
    budget = budget.slice(min(budget.left / 2, seconds))
    found: Sat | Unsat | Failure = Failure(TIME_RAN_OUT)
    try:
        with suppress(OutOfTime), np.errstate(all="ignore"):
            found = _decided(system, safety_of(system, system.unsafe), problem, budget, proof)
    except (NotAutonomousError, *UNSUITED) as error:
        found = Failure(str(error))
    if isinstance(found, Failure) and named:
        warn(f"{system.place(system.certificate.key)} is not used: {found.reason}")
    return None if isinstance(found, Failure) else found


def _decided(
    system: Definition, safety: Safety, problem: Problem | FlowProblem, budget: Budget, proof: Draft
) -> Sat | Unsat | Failure:
    dynamics, function = dynamics_of(system), function_of(system)
    failure = Failure("none of its sublevel sets is found to be invariant, safe and reached")
    if not all(map(supports, (dynamics.graph, safety.unsafe.graph, function or dynamics.graph))):
        return Failure("it takes built-in activations only")
    if function and system.certificate.barrier:
        if not isinstance(found := separation(dynamics, function, safety, budget, proof), Failure):
            return Unsat()
        failure = found
    for candidate in _candidates(system, dynamics, safety):
        with suppress(OutOfTime):
            share = budget.slice(budget.left / 2)
            if verdict := confined(dynamics, safety, problem, candidate, share, proof):
                return verdict
    return failure


def _candidates(system: Definition, dynamics: Dynamics, safety: Safety) -> Iterator[Candidate]:
    if not system.certificate.barrier and (function := function_of(system)):
        at = system.certificate.at or (ZERO,) * dynamics.states
        yield Candidate(function, at, np.diag(extent(safety.start, at)))
    # For a discrete system, the portfolio has these.
    if dynamics.continuous:
        yield from ellipsoids(dynamics, safety.start)
