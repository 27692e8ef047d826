"""Proofs about a system's map or field on its own, whose header has "certificate": true.

`certify` writes them, and so does `verify` for a named function or a true flow. There is one
section, "lyapunov" or "barrier". A barrier's function may be 1 or −1, for the system's own or its
negative.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from narrownet.checker.barrier import check_invariant, read_function
from narrownet.checker.conditions import box
from narrownet.checker.lyapunov import Attraction, check_attraction
from narrownet.checker.proof import check_section, checking, claimed_horizon
from narrownet.checker.terms import require
from narrownet.model.certificates.barrier import shifted
from narrownet.model.certificates.conditions import hashed
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Rational, approximately, as_decimal, as_text
from narrownet.model.problem import Horizon
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.system.autonomous import (
    NotAutonomousError,
    description,
    dynamics_of,
    function_of,
    safety_of,
)
from narrownet.model.system.continuous import lower_flow
from narrownet.model.system.definition import Definition
from narrownet.model.system.lowering import lower

_SHORT = 24


def check_certificate(
    system: Definition, asked: bool, wanted: Horizon | None, head: Any, records: Records
) -> str:
    """Return what the records prove, or raise `ProofError`.

    A proof of safety must cover the `wanted` steps. If safety is `asked` for, no other will do.
    """
    horizon = claimed_horizon(head)
    require(horizon.last is None, "a certificate's proof is not for ever")
    try:
        dynamics, function = dynamics_of(system), function_of(system)
        with checking(hashed(dynamics, horizon), head, records):
            first = next(records)
            if first[0] == "barrier":
                require(
                    not wanted or horizon.covers(wanted),
                    f"the proof holds {horizon}, which is less than {wanted}",
                )
                return _safety(system, dynamics, function, horizon, first, records)
            require(first[0] == "lyapunov", "a section should start here")
            require(
                not asked, "the proof is of a Lyapunov function, and says nothing of the property"
            )
            require(not system.certificate.barrier, "the proof is for another function")
            section, rate = partial(check_section, records=records), system.certificate.rate
            found = check_attraction(dynamics, function, rate, first, records, section)
            require(
                system.certificate.at in (None, found.at), "the proof is for another equilibrium"
            )
    except NotAutonomousError as error:
        raise ProofError(f"the system can have no certificate: {error}") from None
    return _attraction(system, found)


def _safety(
    system: Definition,
    dynamics: Dynamics,
    function: Graph | None,
    horizon: Horizon,
    first: Record,
    records: Records,
) -> str:
    _, written, sides, step = first
    if system.unsafe is None:
        raise ProofError("the system has no unsafe set")
    own = function is not None and written in (1, -1)
    if function and own:
        barrier = shifted(function, ZERO, int(written))
    else:
        barrier = read_function(written, dynamics.states)
    problem = None
    if step:
        require(system.reach is None and not system.feed_forward, "the system has no such proof")
        problem = (
            lower_flow(system, horizon) if system.continuous else lower(system, horizon).problem
        )
    held, safety = box(sides, dynamics.states), safety_of(system, system.unsafe)
    check_invariant(
        dynamics,
        safety,
        barrier,
        held,
        step,
        problem,
        records,
        partial(check_section, records=records),
    )
    # A goal is part of the property, and no barrier shows that it is reached.
    word = "certified" if system.reach else "unsat"
    claim = f"{word} {horizon}: the unsafe set is not reached by {description(system)}"
    if own and not step:
        side = "≤" if written == 1 else "≥"
        claim += f"; runs stay where the function is {side} 0, in {_sides(held, 1)}"
    return claim


def _attraction(system: Definition, found: Attraction) -> str:
    function = found.quadratic.text(system.names) if found.quadratic else "the Lyapunov function"
    level, at = _exactly(found.level), _listed([_shown(x, 0) for x in found.at])
    end = (
        f"come within the hole {_shown(found.hole, 1)} of {at}"
        if found.hole
        else f"tend to {at}, with hole 0"
    )
    return (
        f"certified: runs from the points of the box {_sides(found.box, -1)} at which {function} "
        f"is at most the level {level} stay among them and {end}, for {description(system)}"
    )


def _exactly(value: Rational) -> str:
    return (as_decimal(value) or as_text(value)).removesuffix(".0")


def _shown(value: Rational, direction: int) -> str:
    return text if len(text := _exactly(value)) <= _SHORT else approximately(value, direction)


def _listed(texts: Sequence[str]) -> str:
    return f"[{', '.join(texts)}]"


def _sides(sides: Box, outward: int) -> str:
    return " × ".join(_listed([_shown(a, -outward), _shown(b, outward)]) for a, b in sides)
