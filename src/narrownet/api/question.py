"""What `verify`, `check` and `bound` are asked about: a query and its network, or a system."""

import os
from dataclasses import dataclass
from typing import TypeAlias

from narrownet.api.files import NetworkSource, load_network, load_query
from narrownet.api.ode import field_network, is_field
from narrownet.api.system import System, horizon_of, is_system, load_system, lower
from narrownet.formats.files import PathLike
from narrownet.formats.vnnlib import check_declarations
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Query
from narrownet.model.system.lowering import Lowered

Subject: TypeAlias = PathLike | Query | System


@dataclass(frozen=True)
class Question:
    """A problem for the engines, and the `query` and `network`, or the `system`, that posed it."""

    problem: Problem
    horizon: Horizon
    query: Query | None = None
    network: Network | None = None
    system: Lowered | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coordinates reached."""
        if self.system:
            return tuple(self.system.names)
        assert self.query is not None
        return tuple(f"Y_{j}" for j in range(self.query.outputs))


def asked_horizon(
    subject: Subject, steps: int | str | None, within: int | str | None, forever: bool
) -> Horizon | None:
    """Return the horizon that the options name, else a system's own; None if there is neither."""
    given = steps is not None or within is not None or forever
    horizon = Horizon.of(steps, within, forever) if given else None
    return horizon_of(subject, horizon) if isinstance(subject, System) else horizon


def load_subject(subject: Subject, as_real: bool = False) -> Query | System:
    """Return the query or the system that a path names."""
    if isinstance(subject, Query | System):
        return subject
    return load_system(subject) if is_system(subject) else load_query(subject, as_real=as_real)


def load_declared(subject: Query | System, network: NetworkSource | None) -> Network | None:
    """Return the network of a query, given as a source or as `NAME=FILE`; None for a system."""
    if isinstance(subject, System):
        if network is not None:
            raise InputError("a system names its own networks; leave this out", "network")
        return None
    if network is None:
        raise InputError("a query needs the network that it is about; give --network NET")
    name = None
    if isinstance(network, str) and not os.path.exists(network):
        before, equals, after = network.partition("=")
        if equals and before.isidentifier():
            name, network = before, after
    loaded = field_network(network, subject.inputs) if is_field(network) else load_network(network)
    check_declarations(subject, loaded, name)
    return loaded


def pose(
    subject: Query | System, network: Network | None, horizon: Horizon, with_target: bool = True
) -> Question:
    """Return the question at a horizon. A system may be posed without its property."""
    if isinstance(subject, System):
        lowered = lower(subject, horizon, with_target)
        return Question(lowered.problem, horizon, system=lowered)
    assert network is not None
    return Question(Problem.of(network, subject, horizon), horizon, subject, network)
