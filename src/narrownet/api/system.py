"""Closed loops, from a system file or from Python."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from narrownet.api.files import load_network
from narrownet.formats import system_file
from narrownet.formats.files import PathLike, kind
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.problem import Horizon
from narrownet.model.system import lowering
from narrownet.model.system.lowering import Lowered

Table = Mapping[str, Any]


class System:
    """A closed loop. Each keyword is the table of that name in a system file.

    A network is a path, a `Network` or a PyTorch module. A float means the decimal that it prints
    as, like one in a file. Any slip raises `InputError` here, with its key.
    """

    def __init__(
        self,
        *,
        state: Table,
        networks: Table | None = None,
        inputs: Table | None = None,
        define: Table | None = None,
        next: Table | None = None,
        flow: Table | None = None,
        solver: Table | None = None,
        property: Table | None = None,
    ) -> None:
        tables = {"state": state, "networks": networks, "inputs": inputs, "define": define}
        tables |= {"next": next, "flow": flow, "solver": solver, "property": property}
        self._definition = system_file.definition(tables, load_network)

    def __repr__(self) -> str:
        return f"<System of {', '.join(variable.name for variable in self._definition.state)}>"


def load_system(source: PathLike | System) -> System:
    """Read a system file. The paths of its networks are relative to it."""
    if isinstance(source, System):
        return source

    read = functools.cache(load_network)

    def load(entry: object) -> Network:
        if not isinstance(entry, str) or "\0" in entry:
            raise InputError(f"{quoted(entry)} is not a path; give the network's file in quotes")
        return read(Path(source).parent / entry.replace("\\", "/"))

    system = System.__new__(System)
    tables = system_file.read_tables(source)
    system._definition = system_file.definition(tables, load, os.fspath(source))
    return system


def is_system(subject: object) -> bool:
    """Whether a command's argument is a system, or the path of one."""
    if isinstance(subject, str | os.PathLike):
        return kind(subject) == ".toml"
    return isinstance(subject, System)


def horizon_of(system: System, asked: Horizon | None = None) -> Horizon | None:
    """Return the steps that count: those asked for, from the system's `from` on, or its own."""
    return system._definition.window(asked)


def lower(system: System, horizon: Horizon | None = None, with_property: bool = True) -> Lowered:
    """Return the problem at exactly `horizon`: by default the system's own, or else one step."""
    chosen = horizon or system._definition.horizon or Horizon(1, 1)
    return lowering.lower(system._definition, chosen, with_property)


def undisturbed(system: System, point: Point | None = None) -> tuple[Network, Point, Lowered]:
    """Return the block to run, with inputs at their centres, and its start: the box's centre."""
    return lowering.undisturbed(system._definition, point)
