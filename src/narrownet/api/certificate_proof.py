"""Proofs about a system's map or field on its own, whose header has "certificate": true.

`certify` writes them, and so does `verify` for a named function or a true flow. There is one
section, "lyapunov" or "barrier". A barrier's function may be 1 or −1, for the system's own or its
negative.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from narrownet.checker.barrier import check_invariant, read_function
from narrownet.checker.conditions import box
from narrownet.checker.lyapunov import check_attraction
from narrownet.checker.proof import check_section, checking, claimed_horizon
from narrownet.checker.terms import require
from narrownet.model.certificates.barrier import shifted
from narrownet.model.certificates.conditions import hashed
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import ZERO, Box, Rational, as_decimal_or_ratio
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

_ALONE = "give --certificate and no horizon"


def check_certificate(
    system: Definition, asked: bool, wanted: Horizon | None, head: Any, records: Records
) -> str:
    """Return what the records prove, or raise `ProofError`.

    A barrier must cover the `wanted` steps. If the property is `asked` for, no less will do.
    """
    horizon = claimed_horizon(head)
    require(horizon.last is None, "a certificate's proof is not for ever")
    try:
        dynamics, function = dynamics_of(system), function_of(system)
        with checking(hashed(dynamics, horizon), head, records):
            first = next(records)
            # A goal is part of the property, and no barrier shows that it is reached.
            whole = first[0] == "barrier" and system.reach is None
            silent = f"says nothing of the {'goal' if first[0] == 'barrier' else 'property'}"
            require(whole or not asked, f"the proof {silent}; to check its certificate, {_ALONE}")
            if first[0] == "barrier":
                covered = not wanted or horizon.covers(wanted)
                require(covered, f"the proof holds {horizon}, which is less than {wanted}")
                shown = _safety(system, dynamics, function, horizon, first, records)
                claim = f"{'unsat' if whole else 'certified'} {horizon}: {shown}"
            else:
                claim = f"certified: {_attraction(system, dynamics, function, first, records)}"
    except NotAutonomousError as error:
        raise ProofError(f"the system can have no certificate: {error}") from None
    return claim if whole or not (system.unsafe or system.reach) else f"{claim}; this {silent}"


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
    section = partial(check_section, records=records)
    check_invariant(dynamics, safety, barrier, held, step, problem, records, section)
    claim = f"the unsafe set is not reached by {description(system)}"
    if own and not step:
        side = "≤" if written == 1 else "≥"
        claim += f"; runs stay where the function is {side} 0, in {_sides(held)}"
    return claim


def _attraction(
    system: Definition, dynamics: Dynamics, function: Graph | None, first: Record, records: Records
) -> str:
    require(first[0] == "lyapunov", "a section should start here")
    require(not system.certificate.barrier, "the proof is for another function")
    section = partial(check_section, records=records)
    found = check_attraction(dynamics, function, system.certificate.rate, first, records, section)
    require(system.certificate.at in (None, found.at), "the proof is for another equilibrium")
    name = found.quadratic.text(system.names) if found.quadratic else "the Lyapunov function"
    end = f"tend to {_listed(found.at)}, with hole 0"
    if found.hole:
        hole = as_decimal_or_ratio(found.hole)
        end = f"come within the hole {hole} of {_listed(found.at)}"
    # With a number rounded either way, the claim could be false.
    level = as_decimal_or_ratio(found.level)
    return (
        f"runs from the points of the box {_sides(found.box)} at which {name} is at most the "
        f"level {level} stay among them and {end}, for {description(system)}"
    )


def _listed(values: Iterable[Rational]) -> str:
    return f"[{', '.join(map(as_decimal_or_ratio, values))}]"


def _sides(sides: Box) -> str:
    return " × ".join(map(_listed, sides))
