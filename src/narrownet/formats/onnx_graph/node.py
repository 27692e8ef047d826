"""A node as an operator sees it, and the table of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace
from narrownet.formats.onnx_proto import proto
from narrownet.model.activation import GATE
from narrownet.model.errors import InputError


@dataclass(frozen=True)
class Condition:
    """Booleans that depend on the input: margin ≥ 0, or its opposite if `denied`."""

    margin: Symbolic
    denied: bool = False


Value: TypeAlias = Tensor | Condition


def as_tensor(trace: Trace, value: Value) -> Tensor:
    """Return a value as numbers, with 1 for true and 0 for false."""
    if not isinstance(value, Condition):
        return value
    step = trace.applied(GATE, value.margin, np.array(1.0))
    return trace.scaled(step, -1.0, 1.0) if value.denied else step


@dataclass(frozen=True, slots=True)
class Typed:
    """A value and the name of its element type.

    Constants are folded exactly. `rounded` is what floats of the type make of it, if that differs.
    """

    value: Value
    type: str
    rounded: Array | None = None


class Scope(Protocol):
    """What an operator may ask of the evaluation around it."""

    trace: Trace
    opset: int
    approximate: bool

    def unroll(self, nodes: int) -> None:
        """Count nodes that a loop is about to repeat."""

    def call(self, body: proto.GraphProto, arguments: Sequence[Typed]) -> list[Typed]:
        """Return the outputs of a subgraph, which may use the names around it."""


@dataclass(slots=True)
class Node:
    """An operator's inputs, None where left out, and its attributes as Python values."""

    operator: str
    inputs: list[Typed | None]
    attributes: dict[str, Any]
    outputs: int
    scope: Scope

    @property
    def trace(self) -> Trace:
        """Where arithmetic is recorded."""
        return self.scope.trace

    @property
    def varies(self) -> bool:
        """Whether any input is more than a rational constant."""
        return any(typed and not isinstance(typed.value, np.ndarray) for typed in self.inputs)

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def typed(self, index: int = 0) -> Typed:
        """Return an input that must be given."""
        typed = self.inputs[index] if self.has(index) else None
        if typed is None:
            raise InputError(f"input {index} is missing")
        return typed

    def type(self, index: int = 0) -> str:
        """Return the name of an input's element type."""
        return self.typed(index).type

    def tensor(self, index: int = 0) -> Tensor:
        """Return an input as numbers."""
        return as_tensor(self.trace, self.typed(index).value)

    def tensors(self) -> list[Tensor]:
        """Return all the inputs."""
        return [self.tensor(i) for i in range(len(self.inputs))]

    def rounded(self, index: int = 0) -> Tensor:
        """Return an input for an operator with jumps: a constant, as a runtime has it.

        In float32 10 · 0.7 is 7. Exactly it is a little less, so that its floor would be 6.
        """
        rounded = self.typed(index).rounded
        return self.tensor(index) if rounded is None else rounded

    def constant(self, index: int = 0, rounded: bool = False) -> Array:
        """Return an input that must not depend on the network's input."""
        value = self.rounded(index) if rounded else self.tensor(index)
        if not isinstance(value, np.ndarray):
            raise InputError(
                f"input {index} depends on the network's input, or is irrational; "
                "export it as a stored constant"
            )
        return value

    def integers(self, index: int, attribute: str) -> list[int] | None:
        """Return a list that old opsets give as an attribute and new ones as an input."""
        values = self.constant(index, True) if self.has(index) else self.attributes.get(attribute)
        return None if values is None else [int(value) for value in np.ravel(values)]

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute, which must be there if it has no default."""
        if default is None and attribute not in self.attributes:
            raise InputError(f"the attribute {attribute} is missing")
        return self.attributes.get(attribute, default)


# A result that is not `Typed` has the type of the first input.
Result: TypeAlias = Value | Typed
Operator: TypeAlias = Callable[[Node], Result | Sequence[Result]]
_Registered = TypeVar("_Registered", bound=Operator)


class Operators(dict[str, Operator]):
    """One module's operators by name."""

    def __call__(self, *names: str) -> Callable[[_Registered], _Registered]:
        """Return a decorator that enters a function under these names."""

        def enter(function: _Registered) -> _Registered:
            self.update(dict.fromkeys(names, function))
            return function

        return enter
