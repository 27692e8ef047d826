"""Proving a Lyapunov function or a barrier."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from narrownet.api import certification
from narrownet.api.deadline import Overdue, enforced
from narrownet.api.report import reported
from narrownet.api.system import System, to_certify
from narrownet.api.workers import cores
from narrownet.domains.affine.program import supports
from narrownet.formats.files import PathLike
from narrownet.model.budget import Budget, Monitor, OutOfTime
from narrownet.model.dynamics import Dynamics
from narrownet.model.errors import InputError
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Point
from narrownet.model.system.autonomous import (
    NotAutonomousError,
    dynamics_of,
    function_of,
    safety_of,
)
from narrownet.model.system.definition import Definition
from narrownet.model.system.lowering import describe
from narrownet.verifier.certificates import sampling
from narrownet.verifier.certificates.barrier import separation
from narrownet.verifier.certificates.conditions import UNSUITED, Failure
from narrownet.verifier.certificates.lyapunov import Lyapunov, candidates, hole_radius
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
    jobs: int | None = None,
    report: PathLike | None = None,
    monitor: Monitor | None = None,
) -> Certification:
    """Prove the function in a system's [certificate]; with none, find a quadratic Lyapunov one.

    When time runs out, the level is the largest proved so far.
    """
    budget = Budget.of(timeout, cores() if jobs is None else jobs, monitor)
    definition, started = to_certify(system), time.perf_counter()
    result = Certification(False, reason="time ran out")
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
                result = _barrier(definition, dynamics, function, budget)
            else:
                result = _lyapunov(definition, dynamics, function, budget)
    except (NotAutonomousError, *UNSUITED) as error:
        result = Certification(False, reason=str(error))
    used_pi = "pi" in definition.read_by(*definition.expressions) - definition.declared
    return replace(
        result,
        names=definition.names,
        system=describe(definition, used_pi),
        seconds=time.perf_counter() - started,
        _definition=definition,
    )


def _failed(failure: Failure, states: int, **known: Any) -> Certification:
    point = failure.point
    witness, inputs = (point[:states], point[states:]) if point else (None, ())
    return Certification(False, witness=witness, inputs=inputs, reason=failure.reason, **known)


def _barrier(
    system: Definition, dynamics: Dynamics, function: Graph, budget: Budget
) -> Certification:
    if system.unsafe is None:
        cause = 'a barrier needs a set to keep out of; add one, such as unsafe = "x > 1"'
        raise InputError(cause, system.place("property.unsafe"))
    if any(low > high for low, high in system.start):
        raise InputError("a low end is above its high end; swap them", system.place("state"))
    found = separation(dynamics, function, safety_of(system, system.unsafe), budget)
    if isinstance(found, Failure):
        return _failed(found, dynamics.states, _function=function)
    return Certification(True, 0.0, box=found[1], _function=function, _sign=found[0])


def _lyapunov(
    system: Definition, dynamics: Dynamics, function: Graph | None, budget: Budget
) -> Certification:
    box, rate = system.start[: dynamics.states], system.certificate.rate
    at = system.certificate.at or _default_point(dynamics, box, searching=function is None)
    for name, x, (low, high) in zip(system.names, at, box, strict=True):
        if not low < x < high:
            reason = (
                f"the equilibrium is not strictly inside the range of {name}; widen it, or give at"
            )
            return Certification(False, reason=reason, at=at)
    tried: list[tuple[str | None, Lyapunov]]
    if function:
        tried = [(None, Lyapunov(dynamics, function, at, rate, box))]
    else:
        tried = [(q.text(system.names), found) for q, found in candidates(dynamics, at, rate, box)]
    failures = []
    for text, lyapunov in tried:
        known: dict[str, Any] = {"at": at, "function": text, "_function": lyapunov.function}
        found = lyapunov.largest(budget)
        if not isinstance(found, Failure):
            limit = found.limit.point if found.limit else None
            return Certification(
                True,
                float(found.level),
                float(hole_radius(found)),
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
