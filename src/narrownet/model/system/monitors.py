"""State that a system needs beyond the user's own: a clock, and a memory of having reached a goal.

Each starts at 0, comes after the user's variables, and has a name that no expression can spell.
"""

from collections.abc import Mapping
from dataclasses import replace

from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, ZERO, Rational
from narrownet.model.problem import Horizon
from narrownet.model.system.definition import (
    CLOCK,
    GOAL,
    PHASE,
    WATCHED,
    Definition,
    Expression,
    Kind,
    Variable,
)
from narrownet.model.system.step import with_modes

_REACHED = "#reached"


def _name(name: str) -> Expression:
    return Expression("name", name=name)


def _number(value: Rational | int) -> Expression:
    return Expression("number", number=Rational(value))


def _chain(kind: Kind, sign: str, *parts: Expression) -> Expression:
    return Expression(kind, parts, (sign,) * (len(parts) - 1))


def _extended(system: Definition, name: str, following: Expression) -> Definition:
    state = (*system.state, Variable(name, ((ZERO, ZERO),)))
    return replace(system, state=state, next={**system.next, name: following})


def _with_clock(system: Definition) -> Definition:
    if CLOCK in system.next:
        return system
    return _extended(system, CLOCK, _chain("sum", "+", _name(CLOCK), _number(1)))


def with_time(system: Definition) -> Definition:
    """Return the system with `time` as a term, if it uses that name and gives it no meaning."""
    if not system.timed:
        return _with_clock(system) if system.continuous else system
    periods = _chain("sum", "+", _name(CLOCK), _name(PHASE))
    time = _chain("product", "*", periods, _number(system.period))
    return _with_clock(replace(system, terms={**system.terms, "time": time}))


def watching(system: Definition, expressions: Mapping[str, Expression]) -> Definition:
    """Return the system with further terms, whose ranges are wanted under these names."""
    watched = {WATCHED + name: expression for name, expression in expressions.items()}
    return with_modes(with_time(replace(system, terms={**system.terms, **watched})))


def with_goal(system: Definition, horizon: Horizon) -> Definition:
    """Return a system without `reach`, in which it is unsafe to end without having met the goal."""
    if system.reach is None:
        return system
    if horizon.last is None:
        cause = "a goal needs a last step to be reached by; give within = 100, say"
        raise InputError(cause, system.place("property.reach"))
    system = replace(system, terms={**system.terms, GOAL: system.reach}, reach=None)
    met = _name(GOAL)
    missed = Expression("not", (met,))
    if horizon.first < horizon.last:
        counts = _chain("and", "and", _from_step(horizon.first), met)
        before = _chain("compare", ">", _name(_REACHED), _number(ONE / 2))
        system = _extended(_with_clock(system), _REACHED, _chain("or", "or", before, counts))
        unmet = Expression("not", (before,))
        missed = _chain("and", "and", _from_step(horizon.last), unmet, missed)
    unsafe = missed if system.unsafe is None else _chain("or", "or", system.unsafe, missed)
    return replace(system, unsafe=unsafe)


def _from_step(step: int) -> Expression:
    return _chain("compare", ">=", _name(CLOCK), _number(step))
