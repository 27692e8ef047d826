"""A system as its user wrote it: variables, networks, equations and a property."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, ZERO, Box, Point, Rational
from narrownet.model.problem import Horizon

Kind: TypeAlias = Literal[
    "number", "name", "list", "call", "index", "slice", "if", "not", "negate", "power",
    "or", "and", "compare", "sum", "product",
]  # fmt: skip

# The whole periods gone by, and the part of the current one.
CLOCK, PHASE = "#clock", "#phase"
# Terms that the user wrote elsewhere: the property's `reach`, and (a prefix) what `bound` watches.
GOAL, WATCHED = "#goal", "#of "


def term_place(name: str) -> str:
    """Return the key at which the user wrote a term."""
    return "property.reach" if name == GOAL else "of" if WATCHED in name else f"terms.{name}"


@dataclass(frozen=True, slots=True)
class Expression:
    """A node of a parsed expression.

    The last five kinds are chains: `signs[i]` stands between `parts[i]` and `parts[i + 1]`, so a
    long sum is not a deep tree. The first part of a call is what is called, and of `if` the test.
    """

    kind: Kind
    parts: tuple[Expression, ...] = ()
    signs: tuple[str, ...] = ()
    name: str = ""
    number: Rational = ZERO

    def nodes(self) -> Iterator[Expression]:
        """Yield it and all that it is made of."""
        yield self
        for part in self.parts:
            yield from part.nodes()


@dataclass(frozen=True)
class Variable:
    """A coordinate, or a vector of coordinates, with the range of each.

    An input that is not `held` may change at any instant of a period.
    """

    name: str
    box: Box
    vector: bool = False
    held: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coordinate."""
        if not self.vector:
            return (self.name,)
        return tuple(f"{self.name}[{i}]" for i in range(len(self.box)))


@dataclass(frozen=True)
class Solver:
    """One step integrates the flow over `period`, in `substeps` equal steps of `method`.

    With no method, the flow is the true one.
    """

    method: str | None
    period: Rational
    substeps: int


@dataclass(frozen=True)
class Certificate:
    """A Lyapunov function with its equilibrium and rate, or a barrier. Each may be left open."""

    function: Expression | None = None
    barrier: bool = False
    at: Point | None = None
    rate: Rational = ZERO

    @property
    def key(self) -> str:
        """Where the user wrote the function."""
        return "certificate.barrier" if self.barrier else "certificate.lyapunov"


@dataclass(frozen=True)
class Definition:
    """Each state variable has one equation, in `next` or in `flow`. `origin` names the file.

    `modes` has the levels of those coordinates that are known to keep to a few from this start.
    """

    state: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    networks: Mapping[str, Network | tuple[Network, ...]]
    defines: Mapping[str, Expression]
    next: Mapping[str, Expression]
    flow: Mapping[str, Expression]
    solver: Solver | None
    unsafe: Expression | None
    horizon: Horizon | None
    first: int = 0
    origin: str = ""
    modes: Mapping[int, frozenset[Rational]] = field(default_factory=dict)
    terms: Mapping[str, Expression] = field(default_factory=dict)
    initially: Expression | None = None
    reach: Expression | None = None
    certificate: Certificate = Certificate()
    # The user gave no equations, and `next` only holds the state.
    feed_forward: bool = False

    @property
    def continuous(self) -> bool:
        """Whether it is about the true solutions of its differential equations."""
        return bool(self.flow and self.solver and self.solver.method is None)

    @property
    def period(self) -> Rational:
        """The time that one step takes."""
        return self.solver.period if self.solver else ONE

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the user's own coordinates, which come first."""
        return tuple(n for variable in self.state for n in variable.names if n[0] != "#")

    @property
    def watched(self) -> list[str]:
        """The terms whose ranges are wanted."""
        return [name for name in self.terms if name.startswith(WATCHED)]

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the disturbances."""
        return tuple(name for variable in self.inputs for name in variable.names)

    @property
    def declared(self) -> set[str]:
        """Every name that it gives a meaning."""
        variables = {variable.name for variable in self.state + self.inputs}
        return {*variables, *self.networks, *self.defines, *self.terms}

    @property
    def expressions(self) -> list[Expression]:
        """Every expression in it."""
        tables = self.defines, self.terms, self.next, self.flow
        conditions = filter(
            None, (self.unsafe, self.initially, self.reach, self.certificate.function)
        )
        return [*(e for table in tables for e in table.values()), *conditions]

    @property
    def timed(self) -> bool:
        """Whether it uses the name `time`, and gives it no meaning of its own."""
        return "time" not in self.declared and "time" in self.read_by(*self.expressions)

    @property
    def differentiated(self) -> set[str]:
        """The names in which a gradient is taken."""
        calls = [n.parts for e in self.expressions for n in e.nodes() if n.kind == "call"]
        points = [parts[-1] for parts in calls if parts[0].name == "grad"]
        return set() if "grad" in self.networks else self.read_by(*points, through_defines=True)

    def read_by(self, *expressions: Expression, through_defines: bool = False) -> set[str]:
        """Return the names that these read, themselves or through terms."""
        meanings = {**self.terms, **(self.defines if through_defines else {})}
        read: set[str] = set()
        waiting = list(expressions)
        while waiting:
            new = {node.name for node in waiting.pop().nodes() if node.name} - read
            read |= new
            waiting += [meanings[name] for name in new if name in meanings]
        return read

    def for_reading(self, expression: Expression) -> Definition:
        """Return it without the defines that an expression does not read: they may be undefined."""
        read = self.read_by(expression, through_defines=True)
        return replace(self, defines={k: e for k, e in self.defines.items() if k in read})

    @property
    def start(self) -> Box:
        """The initial box."""
        return tuple(interval for variable in self.state for interval in variable.box)

    @property
    def disturbances(self) -> Box:
        """The box of the inputs."""
        return tuple(interval for variable in self.inputs for interval in variable.box)

    def place(self, key: str) -> str:
        """Return where a key is, for a message."""
        return f"{self.origin}: {key}" if self.origin else key

    def window(self, asked: Horizon | None, one_step: bool) -> Horizon | None:
        """Return the horizon that an option asks for: `from` holds unless it named `one_step`."""
        if self.feed_forward and asked not in (None, self.horizon):
            raise InputError(
                "there are no equations to take steps; add [next]", self.origin or None
            )
        if asked is None and self.horizon is None and self.first:
            cause = 'from needs a last step; add within = 20, say, or within = "forever"'
            raise InputError(cause, self.place("property.within"))
        if asked is None or (one_step and asked.first == asked.last):
            return asked or self.horizon
        if self.first not in asked and self.first > asked.first:
            cause = f"step {self.first} is past the horizon ({asked}); lower it or look further"
            raise InputError(cause, self.place("property.from"))
        return Horizon(max(asked.first, self.first), asked.last)
