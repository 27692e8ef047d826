"""A system as its user wrote it: variables, networks, equations and a property."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Box, Rational
from narrownet.model.problem import Horizon

Kind: TypeAlias = Literal[
    "number", "name", "list", "call", "index", "slice", "if", "not", "negate", "power",
    "or", "and", "compare", "sum", "product",
]  # fmt: skip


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

    def mentions(self, names: Container[str]) -> bool:
        """Whether one of `names` occurs in it."""
        return self.name in names or any(part.mentions(names) for part in self.parts)


@dataclass(frozen=True)
class Variable:
    """A coordinate, or a vector of coordinates, with the range of each."""

    name: str
    box: Box
    vector: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coordinate."""
        if not self.vector:
            return (self.name,)
        return tuple(f"{self.name}[{i}]" for i in range(len(self.box)))


@dataclass(frozen=True)
class Solver:
    """One step integrates the flow over `period`, in `substeps` equal steps of `method`."""

    method: str
    period: Rational
    substeps: int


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

    def window(self, asked: Horizon | None) -> Horizon | None:
        """Return the horizon that an option asks for: `from` still holds unless it is one step."""
        if asked is None and self.horizon is None and self.first:
            cause = 'from needs a last step; add within = 20, say, or within = "forever"'
            raise InputError(cause, self.place("property.within"))
        if asked is None or asked.first == asked.last:
            return asked or self.horizon
        if self.first not in asked and self.first > asked.first:
            cause = f"step {self.first} is past the horizon ({asked}); lower it or look further"
            raise InputError(cause, self.place("property.from"))
        return Horizon(max(asked.first, self.first), asked.last)
