"""Closed loops, from a system file or from Python.

Every question asks whether it is about a `System`, so the reader and the lowering load only on use.
"""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from narrownet.api.files import load_network
from narrownet.formats.files import PathLike, kind
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.problem import Horizon

if TYPE_CHECKING:
    from narrownet.model.system.definition import Definition
    from narrownet.model.system.lowering import Lowered

Table = Mapping[str, Any]


class System:
    """A closed loop. Each keyword is the table of that name in a system file.

    A network is a path, a `Network` or a PyTorch module. A float means the decimal that it prints
    as, like one in a file. Any mistake raises `InputError` here, with its key.
    """

    def __init__(
        self,
        *,
        state: Table,
        networks: Table | None = None,
        inputs: Table | None = None,
        define: Table | None = None,
        terms: Table | None = None,
        next: Table | None = None,
        flow: Table | None = None,
        solver: Table | None = None,
        property: Table | None = None,
        certificate: Table | None = None,
    ) -> None:
        tables = {"state": state, "networks": networks, "inputs": inputs, "define": define}
        tables |= {"next": next, "flow": flow, "solver": solver, "property": property}
        self._read(tables | {"terms": terms, "certificate": certificate}, load_network)

    def _read(self, tables: Table, load: Callable[[Any], Network], origin: str = "") -> None:
        from narrownet.formats import system_file

        self._definition = system_file.definition(tables, load, origin)
        self._tables = {name: dict(table) for name, table in tables.items() if table is not None}
        self._tables["networks"] = dict(self._definition.networks)

    def replace(self, **tables: Table) -> System:
        """Return a system with the given keys of each table set anew, or removed by `None`."""
        merged = dict(self._tables)
        for name, table in tables.items():
            if not isinstance(table, Mapping):
                raise InputError('give the keys to change, as in {"x": [0, 1]}', name)
            changed = {**merged.get(name, {}), **table}
            merged[name] = {key: value for key, value in changed.items() if value is not None}
        system = System.__new__(System)
        system._read(merged, load_network)
        return system

    def __repr__(self) -> str:
        return f"<System of {', '.join(self._tables['state'])}>"


def load_system(source: PathLike | System) -> System:
    """Read a system file. The paths of its networks are relative to it."""
    return source if isinstance(source, System) else _loaded(source, {})


def with_certificate(source: PathLike | System) -> System:
    """Read a system file, which counts as having a [certificate] table."""
    return source if isinstance(source, System) else _loaded(source, {"certificate": {}})


def _loaded(source: PathLike, defaults: dict[str, Table]) -> System:
    from narrownet.formats import system_file

    read = functools.cache(load_network)

    def load(entry: object) -> Network:
        if not isinstance(entry, str) or "\0" in entry:
            raise InputError(f"{quoted(entry)} is not a path; give the network's file in quotes")
        return read(Path(source).parent / entry.replace("\\", "/"))

    system = System.__new__(System)
    system._read(defaults | system_file.read_tables(source), load, os.fspath(source))
    return system


def watching(system: System, expressions: str | Sequence[str]) -> System:
    """Return a system that is lowered with the values of these expressions beside its state."""
    from narrownet.formats.expression import parse
    from narrownet.model.system import monitors

    texts = [expressions] if isinstance(expressions, str) else map(str, expressions)
    other = copy.copy(system)
    parsed = {text.strip(): parse(text, "of") for text in texts}
    other._definition = monitors.watching(system._definition, parsed)
    return other


def has_goal(system: System) -> bool:
    """Whether its property has `reach`."""
    return system._definition.reach is not None


def true_flow(subject: object) -> Definition | None:
    """Return the definition of a system whose solver names no method; None for anything else."""
    definition = subject._definition if isinstance(subject, System) else None
    return definition if definition and definition.continuous else None


def with_function(subject: object) -> Definition | None:
    """Return the definition of a system whose [certificate] names a function, else None."""
    definition = subject._definition if isinstance(subject, System) else None
    return definition if definition and definition.certificate.function else None


def is_system(subject: object) -> bool:
    """Whether a command's argument is a system, or the path of one."""
    if isinstance(subject, str | os.PathLike):
        return kind(subject) == ".toml"
    return isinstance(subject, System)


def horizon_of(
    system: System, asked: Horizon | None = None, one_step: bool = True
) -> Horizon | None:
    """Return the steps that count: those asked for, from the system's `from` on, or its own."""
    return system._definition.window(asked, one_step)


def lower(system: System, horizon: Horizon | None = None, with_property: bool = True) -> Lowered:
    """Return the problem at exactly `horizon`: by default the system's own, or else one step."""
    from narrownet.model.system import feed_forward, lowering

    chosen = horizon or system._definition.horizon or Horizon(1, 1)
    _require_method(system)
    if system._definition.feed_forward:
        return feed_forward.lower(system._definition, with_property)
    return lowering.lower(system._definition, chosen, with_property)


def undisturbed(system: System, point: Point | None = None) -> tuple[Network, Point, Lowered]:
    """Return the block to run, with inputs at their centres, and its start: the box's centre."""
    from narrownet.model.system import lowering

    _require_method(system)
    if system._definition.feed_forward:
        raise InputError("there is nothing to run; add equations", system._definition.place("next"))
    return lowering.undisturbed(system._definition, point)


def _require_method(system: System) -> None:
    if system._definition.continuous:
        cause = 'this needs a discrete system; write "euler" or "rk4"'
        raise InputError(cause, system._definition.place("solver.method"))
