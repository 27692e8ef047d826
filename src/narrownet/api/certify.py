"""Proving a Lyapunov function or a barrier."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from narrownet.api import certification
from narrownet.api.deadline import Overdue, enforced
from narrownet.api.forever import written
from narrownet.api.report import reported
from narrownet.api.system import System, with_certificate
from narrownet.api.workers import cores
from narrownet.domains.affine.program import supports
from narrownet.formats.files import PathLike, refuse_overwriting
from narrownet.formats.proof_file import require_writable
from narrownet.model.budget import TIME_RAN_OUT, Budget, Monitor, OutOfTime
from narrownet.model.certificates.quadratic import Quadratic
from narrownet.model.dynamics import Dynamics
from narrownet.model.errors import InputError, warn
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Point
from narrownet.model.problem import Horizon
from narrownet.model.system.autonomous import (
    NotAutonomousError,
    description,
    dynamics_of,
    function_of,
    safety_of,
)
from narrownet.model.system.definition import Definition
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.barrier import separation
from narrownet.verifier.certificates.conditions import UNSUITED, Failure
from narrownet.verifier.certificates.draft import Draft, written_point
from narrownet.verifier.certificates.lyapunov import Lyapunov, candidates
from narrownet.verifier.certificates.quadratics import Linearisation

_GRACE_SECONDS = 1.0


class Certification(certification.Certification):
    __doc__ = certification.Certification.__doc__

    def _repr_html_(self) -> str:
        from narrownet.api.report import notebook_html

        return notebook_html(self)


@reported
def certify(
    system: PathLike | System,
    *,
    timeout: float | None = None,
    proof: PathLike | None = None,
    jobs: int | None = None,
    report: PathLike | None = None,
    monitor: Monitor | None = None,
) -> Certification:
    """Prove the function in a system's [certificate]; with none, find a quadratic Lyapunov one.

    When time runs out, the level is the largest proved so far. If it is certified, a proof for
    `check` is written to `proof`, if that is given.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    definition, started = with_certificate(system)._definition, time.perf_counter()
    result, draft = Certification(False, reason=TIME_RAN_OUT), Draft(proof is not None)
    if proof is not None:
        refuse_overwriting(proof, system)
        require_writable(proof)
    try:
        with (
            suppress(Overdue, OutOfTime),
            enforced(budget, _GRACE_SECONDS),
            np.errstate(all="ignore"),
        ):
            dynamics, function = dynamics_of(definition), function_of(definition)
            if not (supports(dynamics.graph) and supports(function or dynamics.graph)):
                raise InputError(
                    "certify takes built-in activations only", definition.origin or None
                )
            if function and definition.certificate.barrier:
                result = _barrier(definition, dynamics, function, budget, draft)
            else:
                result = _lyapunov(definition, dynamics, function, budget, draft)
    except (NotAutonomousError, *UNSUITED) as error:
        result = Certification(False, reason=str(error))
    if proof is not None and result.certified:
        if unproved := written(definition, Horizon(0, None), draft, proof).unproved:
            warn(f"no proof was written: {unproved}")
        else:
            result = replace(result, proof=os.fspath(proof))
    return replace(
        result,
        names=definition.names,
        system=description(definition),
        seconds=time.perf_counter() - started,
        _definition=definition,
    )


def _failed(failure: Failure, states: int, **known: Any) -> Certification:
    point = failure.point
    witness, inputs = (point[:states], point[states:]) if point else (None, ())
    return Certification(False, witness=witness, inputs=inputs, reason=failure.reason, **known)


def _barrier(
    system: Definition, dynamics: Dynamics, function: Graph, budget: Budget, proof: Draft
) -> Certification:
    if system.unsafe is None:
        cause = 'a barrier needs a set to keep out of; add one, such as unsafe = "x > 1"'
        raise InputError(cause, system.place("property.unsafe"))
    if any(low > high for low, high in system.start):
        raise InputError("a low end is above its high end; swap them", system.place("state"))
    found = separation(dynamics, function, safety_of(system, system.unsafe), budget, proof)
    if isinstance(found, Failure):
        return _failed(found, dynamics.states, _function=function)
    return Certification(True, 0.0, box=found[1], _function=function, _sign=found[0])


def _lyapunov(
    system: Definition, dynamics: Dynamics, function: Graph | None, budget: Budget, proof: Draft
) -> Certification:
    box, rate = system.start[: dynamics.states], system.certificate.rate
    at = system.certificate.at or _default_point(dynamics, box, searching=function is None)
    for name, x, (low, high) in zip(system.names, at, box, strict=True):
        if not low < x < high:
            reason = (
                f"the equilibrium is not strictly inside the range of {name}; widen it, or give at"
            )
            return Certification(False, reason=reason, at=at)
    tried: Sequence[tuple[Quadratic | None, Lyapunov]]
    if function:
        tried = [(None, Lyapunov(dynamics, function, at, rate, box))]
    else:
        tried = candidates(dynamics, at, rate, box)
    failures = []
    for quadratic, lyapunov in tried:
        text = quadratic and quadratic.text(system.names)
        known: dict[str, Any] = {"at": at, "function": text, "_function": lyapunov.function}
        found = lyapunov.largest(budget, proof.wanted)
        if not isinstance(found, Failure):
            matrix = quadratic and list(map(written_point, quadratic.matrix))
            proof.add(["lyapunov", matrix, *found.terms], found.proof)
            limit = found.limit.point if found.limit else None
            return Certification(
                True,
                float(found.level),
                float(found.hole),
                reason=found.limit.reason if found.limit and not limit else "",
                limit=limit and limit[: len(at)],
                box=found.box,
                **known,
            )
        failures.append(_failed(found, len(at), **known))
    none = Certification(
        False, reason="the linearisation gives no quadratic function to try", at=at
    )
    return failures[0] if failures else none


def _default_point(dynamics: Dynamics, box: Box, searching: bool) -> Point:
    """Return the origin; but with no function given, an equilibrium in the box if there is one."""
    origin = (ZERO,) * len(box)
    if searching:
        linear, centre = Linearisation(dynamics), sampling.floats(box).mean(axis=1)
        for point in filter(None, map(linear.equilibrium, (0 * centre, centre))):
            if all(low < x < high for x, (low, high) in zip(point, box, strict=True)):
                return point
    return origin
