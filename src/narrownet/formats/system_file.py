"""Reads the tables of a system, from a TOML file or from Python values."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from narrownet.formats.expression import KEYWORDS, NAME, parse
from narrownet.formats.files import PathLike, read_text
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.numbers import Box, Rational, count, rational
from narrownet.model.problem import Horizon
from narrownet.model.system.circuit import Circuit
from narrownet.model.system.definition import Certificate, Definition, Expression, Solver, Variable
from narrownet.model.system.evaluation import Evaluator, suggestion
from narrownet.model.system.monitors import with_time
from narrownet.model.system.step import Step, with_modes

MAX_SYSTEM_BYTES = 2**18
MAX_COORDINATES = 10_000
MAX_SUBSTEPS = 1_000
MAX_KEY_PARTS = 16

_TABLES = (
    "state",
    "networks",
    "inputs",
    "define",
    "terms",
    "next",
    "flow",
    "solver",
    "property",
    "certificate",
)
_CONDITIONS = ("unsafe", "initially", "reach")
_FORMS = "write [low, high], a number, a list of [low, high], or {center, radius, size}"
# tomllib takes time and memory quadratic in the parts of a dotted key.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}"""
)


def read_tables(path: PathLike) -> dict[str, Any]:
    """Return the tables of a system file, with its decimals exact."""
    text = read_text(path, MAX_SYSTEM_BYTES)
    if _LONG_KEY.search(text):
        raise InputError(f"a key has over {MAX_KEY_PARTS} dots; shorten it", os.fspath(path))
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        remedy = "put expressions, fractions and paths in quotes, and give each key once"
        raise InputError(f"not valid TOML: {cause}; {remedy}", os.fspath(path)) from error


def definition(
    tables: Mapping[str, Any], load: Callable[[Any], Network], origin: str = ""
) -> Definition:
    """Return the system that `tables` describe. `load` reads an entry of [networks]."""
    try:
        system = _definition(tables, load, origin)
    except InputError as error:
        raise InputError(str(error), origin) from error
    system = with_modes(with_time(system))
    for key in _CONDITIONS:
        if condition := getattr(system, key):
            Step(system, sketch=True).unsafe(condition, f"property.{key}")
    if system.certificate.function:
        Step(system, sketch=True).scalar(system.certificate.function, system.certificate.key)
    if system.terms:
        step = Step(system, sketch=True)
        step.discrete()
        for name in system.terms:
            step.value(name)
    return system


def _definition(
    tables: Mapping[str, Any], load: Callable[[Any], Network], origin: str
) -> Definition:
    _only(tables, "", _TABLES)
    table = {name: _table(tables.get(name), name) for name in _TABLES}
    _check_names(table)
    if feed_forward := _is_feed_forward(table):
        table["next"] = {name: name for name in table["state"]}
        table["property"] = {**table["property"], "steps": 0}
    _check_equations(table)
    defines, terms, following, flow = (
        {key: _expression(value, f"{name}.{key}") for key, value in table[name].items()}
        for name in ("define", "terms", "next", "flow")
    )
    given = {key: table["property"].get(key) for key in _CONDITIONS}
    unsafe, initially, reach = (
        None if text is None else _expression(text, f"property.{key}")
        for key, text in given.items()
    )
    horizon, first = _horizon(table["property"])
    state, inputs = _variables(table["state"], "state"), _variables(table["inputs"], "inputs")
    for variable in inputs:
        if any(low > high for low, high in variable.box):
            raise InputError(
                "the low end is above the high end; swap them", f"inputs.{variable.name}"
            )
    system = Definition(
        state,
        inputs,
        {
            key: _networks(value, load, f"networks.{key}")
            for key, value in table["networks"].items()
        },
        defines,
        following,
        flow,
        None,
        unsafe,
        horizon,
        first,
        origin,
        terms=terms,
        initially=initially,
        reach=reach,
        feed_forward=feed_forward,
    )
    system = replace(system, certificate=_certificate(table["certificate"], system))
    solver = table["solver"]
    # A certificate is about all times, so the unit that counts them does not matter.
    endless = not first and (horizon is None or horizon.last is None)
    if flow and not solver and tables.get("certificate") is not None and endless:
        solver = {"period": 1}
    system = replace(system, solver=_solver(solver, bool(flow), system.timed))
    for variable in inputs:
        if not variable.held and not system.continuous:
            cause = "only a true flow has instants between its steps; remove this, or the method"
            raise InputError(cause, f"inputs.{variable.name}.held")
    return system


def _table(value: Any, place: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"this must be a table; write [{place}] and then name = value", place)
    return value or {}


def _only(table: Mapping[str, Any], prefix: str, keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise InputError(f"unknown key; {suggestion(str(key), keys)}", f"{prefix}{key}"[:80])


def _check_names(tables: Mapping[str, Mapping[str, Any]]) -> None:
    homes: dict[str, str] = {}
    for table in ("state", "networks", "inputs", "define", "terms"):
        for name in tables[table]:
            if not isinstance(name, str) or not NAME.fullmatch(name) or name in KEYWORDS:
                cause = "cannot be a name; use letters, digits and _, and no keyword"
                raise InputError(f"{quoted(name)} {cause}", table)
            if homes.setdefault(name, table) != table:
                cause = f"the name is taken in [{homes[name]}]; rename one"
                raise InputError(cause, f"{table}.{name}")


def _is_feed_forward(tables: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether there are no equations, and nothing that would need them."""
    needing = ("next", "flow", "solver", "inputs", "certificate")
    timeless = tables["property"].keys().isdisjoint(("within", "from", "steps", "reach"))
    return timeless and not any(tables[name] for name in needing)


def _check_equations(tables: Mapping[str, Mapping[str, Any]]) -> None:
    state, following, flow = tables["state"], tables["next"], tables["flow"]
    if not state:
        raise InputError("the table is missing or empty; give the start, as in x = [0, 1]", "state")
    for table in ("next", "flow"):
        for name in tables[table]:
            if name not in state:
                cause = f"{quoted(name)} is not in [state]; {suggestion(str(name), state)}"
                raise InputError(cause, f"{table}.{name}"[:80])
    for name in state:
        if name in following and name in flow:
            raise InputError(f"{name} has an equation in [next] too; keep one", f"flow.{name}")
        if name not in following and name not in flow:
            table, held = ("flow", "0") if flow else ("next", name)
            cause = f'the equation is missing; add one, or {name} = "{held}" to hold it constant'
            raise InputError(cause, f"{table}.{name}")


def _plain(value: Any) -> Any:
    """Return a tuple, an array or a tensor as a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _expression(value: Any, place: str, rank: int = 2) -> Expression:
    value = _plain(value)
    if isinstance(value, str):
        return parse(value, place)
    if isinstance(value, list) and value and rank:
        return Expression("list", tuple(_expression(item, place, rank - 1) for item in value))
    if isinstance(value, list | Mapping):
        raise InputError("write an expression in quotes, a number, a vector or a matrix", place)
    return Expression("number", number=_number(value, place))


def _number(value: Any, place: str) -> Rational:
    """Return a number, or the value of text such as "-pi/3". A float means what it prints as."""
    value = _plain(value)
    if isinstance(value, list | Mapping):
        raise InputError("this must be one number", place)
    if not isinstance(value, str):
        return rational(Decimal(repr(value)) if isinstance(value, float) else value, place)
    if "[" in value:
        raise InputError(f"{quoted(value)} is not one number; write a list without quotes", place)
    evaluate, expression = Evaluator(Circuit(0), sketch=True), parse(value, place)
    try:
        return evaluate.fixed(evaluate(expression), quoted(value))
    except InputError as error:
        raise InputError(str(error), place) from error


def _count(value: Any, place: str) -> int:
    value = _plain(value)
    return count(value if isinstance(value, str) else str(_number(value, place)), place)


def _variables(table: Mapping[str, Any], name: str) -> tuple[Variable, ...]:
    variables, size = [], 0
    for key, given in table.items():
        place, value = f"{name}.{key}", _plain(given)
        held = True
        if isinstance(value, Mapping):
            value = dict(value)
            if name == "inputs" and not isinstance(held := value.pop("held", True), bool):
                raise InputError("write true or false, without quotes", f"{place}.held")
            box, vector = _box(value, place)
        elif isinstance(value, list) and any(isinstance(_plain(item), list) for item in value):
            box, vector = tuple(_interval(item, place) for item in value), True
        else:
            box, vector = (_interval(value, place),), False
        if (size := size + len(box)) > MAX_COORDINATES:
            raise InputError(f"there are over {MAX_COORDINATES:,} coordinates; use fewer", place)
        variables.append(Variable(key, box, vector, held))
    return tuple(variables)


def _interval(value: Any, place: str) -> tuple[Rational, Rational]:
    ends = _plain(value) if isinstance(_plain(value), list) else [value, value]
    if len(ends) != 2:
        raise InputError(f"a range has 2 ends, not {len(ends)}; {_FORMS}", place)
    return _number(ends[0], place), _number(ends[1], place)


def _box(table: Mapping[str, Any], place: str) -> tuple[Box, bool]:
    """Read {low, high} or {center, radius}: each a number or a list, and perhaps a size."""
    given = {"center" if key == "centre" else key: _plain(value) for key, value in table.items()}
    ranged = "low" in given or "high" in given
    keys = ("low", "high") if ranged else ("center", "radius")
    _only(given, f"{place}.", (*keys, "size"))
    if not given.keys() >= {*keys} and (ranged or not given.keys() & {*keys}):
        raise InputError("give both low and high, or a center or a radius", place)
    sizes = {len(value) for value in given.values() if isinstance(value, list)}
    if "size" in given:
        sizes.add(_count(given["size"], f"{place}.size"))
    size = max(sizes, default=1)
    if len(sizes) > 1 or not 1 <= size <= MAX_COORDINATES:
        raise InputError(
            f"the lists and size need one length, from 1 to {MAX_COORDINATES:,}", place
        )

    def column(key: str) -> list[Rational]:
        value, at = given.get(key, 0), f"{place}.{key}"
        return (
            [_number(v, at) for v in value]
            if isinstance(value, list)
            else [_number(value, at)] * size
        )

    pairs = zip(*map(column, keys), strict=True)
    return tuple(pairs if ranged else ((c - r, c + r) for c, r in pairs)), bool(sizes)


def _networks(
    value: Any, load: Callable[[Any], Network], place: str
) -> Network | tuple[Network, ...]:
    try:
        if isinstance(value, list | tuple) and value:
            return tuple(map(load, value))
        return load(value)
    except InputError as error:
        raise InputError(str(error), place) from error


def _solver(table: Mapping[str, Any], needed: bool, timed: bool) -> Solver | None:
    _only(table, "solver.", ("method", "period", "substeps"))
    if not needed and not (timed and table.keys() == {"period"}):
        if table:
            raise InputError("there is no [flow] to integrate; add one or remove this", "solver")
        return None
    method = table.get("method")
    if method is not None and str(method).strip().lower() not in ("euler", "rk4"):
        remedy = 'write "euler" or "rk4", or leave it out for the true flow'
        raise InputError(f"{quoted(method)} is unknown; {remedy}", "solver.method")
    if method is None and "substeps" in table:
        cause = 'substeps need a method; write "euler" or "rk4", or remove them for the true flow'
        raise InputError(cause, "solver.method")
    period = _number(table.get("period", 0), "solver.period")
    if period <= 0:
        raise InputError("[flow] needs the length of a step; give one above 0", "solver.period")
    substeps = _count(table.get("substeps", 1), "solver.substeps")
    if not 1 <= substeps <= MAX_SUBSTEPS:
        raise InputError(f"give from 1 to {MAX_SUBSTEPS:,}", "solver.substeps")
    return Solver(method and method.strip().lower(), period, substeps)


def _certificate(table: Mapping[str, Any], system: Definition) -> Certificate:
    _only(table, "certificate.", ("lyapunov", "barrier", "at", "rate"))
    barrier = "barrier" in table
    if barrier and "lyapunov" in table:
        raise InputError("there is a lyapunov function too; keep one", "certificate.barrier")
    rate = _number(table.get("rate", 0), "certificate.rate")
    if rate < 0:
        raise InputError("this is how fast the function falls; give 0 or more", "certificate.rate")
    certificate = Certificate(barrier=barrier, rate=rate)
    if (text := table.get("barrier", table.get("lyapunov"))) is not None:
        certificate = replace(certificate, function=_expression(text, certificate.key))
    if (given := _plain(table.get("at"))) is None:
        return certificate
    if isinstance(given, Mapping):
        _only(given, "certificate.at.", tuple(variable.name for variable in system.state))
        given = [x for v in system.state for x in _spread(given.get(v.name, 0), len(v.box))]
    size = len(system.start)
    at = tuple(_number(x, "certificate.at") for x in _spread(given, size))
    if len(at) != size:
        raise InputError(f"give {size} coordinates, not {len(at)}", "certificate.at")
    return replace(certificate, at=at)


def _spread(value: Any, size: int) -> list[Any]:
    """Return a list as it is, and one number for each of `size` coordinates."""
    value = _plain(value)
    return value if isinstance(value, list) else [value] * size


def _horizon(table: Mapping[str, Any]) -> tuple[Horizon | None, int]:
    """Return the horizon, if there is one, and the first step that counts."""
    _only(table, "property.", (*_CONDITIONS, "within", "from", "steps"))
    first, within = _count(table.get("from", 0), "property.from"), table.get("within")
    if "steps" in table:
        if within is not None or "from" in table:
            raise InputError("this is one step; remove it, or within and from", "property.steps")
        steps = _count(table["steps"], "property.steps")
        return Horizon(steps, steps), 0
    if within is None:
        return None, first
    if isinstance(within, str) and within.lower().replace(" ", "") == "forever":
        return Horizon(first, None), first
    try:
        last = _count(within, "")
    except InputError as error:
        raise InputError(f'{error}, or as "forever"', "property.within") from error
    if first > last:
        raise InputError("this is past within, so no step counts; lower it", "property.from")
    return Horizon(first, last), first
