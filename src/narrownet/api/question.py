"""What `verify`, `check` and `bound` are asked about: a query and its network, or a system."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from narrownet.api.declared import Networks, declared_network, wiring_of
from narrownet.api.files import load_query
from narrownet.api.system import System, horizon_of, is_system, load_system, lower
from narrownet.formats.files import PathLike
from narrownet.formats.vnnlib import fitted
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Point
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Query, constraints_of
from narrownet.passes.disjunctions import fold_disjunctions

if TYPE_CHECKING:
    from narrownet.model.system.lowering import Lowered
    from narrownet.passes.side_by_side import Wiring

Subject: TypeAlias = PathLike | Query | System


@dataclass(frozen=True)
class Question:
    """A problem for the engines, and the `query` and `network`, or the `system`, that posed it.

    With a `wiring`, `network` joins several, and its inputs are not the query's own.
    """

    problem: Problem
    horizon: Horizon
    query: Query | None = None
    network: Network | None = None
    system: "Lowered | None" = None
    wiring: "Wiring | None" = None

    def declared_start(self, start: Point, reached: Point) -> Point:
        """Return a query's own inputs at a start of the problem."""
        if self.wiring:
            return self.wiring.declared(start, reached)
        return start[: self.query.inputs] if self.query else start

    @property
    def feed_forward(self) -> bool:
        """Whether it is about one pass, other than that of a map of the line or the plane."""
        problem = self.problem
        if self.system:
            return self.system.feed_forward
        network = self.network or problem.network
        return self.horizon == Horizon(1, 1) and (
            network.inputs != network.outputs or network.inputs > 2
        )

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
    return (
        horizon_of(subject, horizon, steps is not None) if isinstance(subject, System) else horizon
    )


def load_subject(subject: Subject, as_real: bool = False) -> Query | System:
    """Return the query or the system that a path names."""
    if isinstance(subject, Query | System):
        return subject
    return load_system(subject) if is_system(subject) else load_query(subject, as_real=as_real)


def load_declared(subject: Query | System, network: Networks | None) -> Network | None:
    """Return the network of a query, all its declared ones in one; None for a system."""
    if not isinstance(subject, System):
        return declared_network(subject, network)
    if network is not None:
        raise InputError("a system names its own networks; leave this out", "network")
    return None


def pose(
    subject: Query | System,
    network: Network | None,
    horizon: Horizon,
    with_target: bool = True,
    expanded: bool = False,
) -> Question:
    """Return the question at a horizon. A system may be posed without its property.

    If `expanded`, a query's `or`s are multiplied out however many they are.
    """
    if isinstance(subject, System):
        lowered = lower(subject, horizon, with_target)
        return Question(lowered.problem, horizon, system=lowered)
    assert network is not None
    declared, wiring = fitted(subject, network), wiring_of(subject)
    query, posed = wiring.query(declared) if wiring else declared, network
    if not with_target:
        _require_plain_starts(query, wiring)
    if horizon != Horizon(1, 1):
        if wiring or query.terms:
            cause = "several networks or hidden tensors" if wiring else "products of variables"
            raise InputError(f"a query with {cause} is about one step; iterate in a system file")
    elif not expanded:
        query = fold_disjunctions(query, keep_starts=not with_target)
    if query.terms:
        from narrownet.passes.chain import network_of
        from narrownet.passes.terms import append_terms

        graph, query = append_terms(network.graph, query)
        posed = network_of(graph)
    return Question(Problem.of(posed, query, horizon), horizon, declared, network, wiring=wiring)


def _require_plain_starts(query: Query, wiring: "Wiring | None") -> None:
    """Refuse starts that only a target could describe, since targets are about to be ignored."""
    if wiring and wiring.feeds:
        raise InputError("one network reads another's output, which only `verify` takes")
    on_start = [True] * query.inputs + [False] * query.outputs
    for term in query.terms:
        on_start.append(all(on_start[i] for form in term.arguments for i, _ in form.terms))
    for constraint in constraints_of(query.formula) if query.terms else ():
        read = [i for i, _ in constraint.form.terms]
        if read and read[-1] >= query.inputs and all(on_start[i] for i in read):
            raise InputError("a constraint on the starts is not linear, which only `verify` takes")
