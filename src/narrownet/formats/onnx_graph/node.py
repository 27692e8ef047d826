"""A node as an operator sees it, and the table of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from narrownet.formats.onnx_graph.trace import Array, Symbolic, Tensor, Trace
from narrownet.formats.onnx_proto import proto
from narrownet.model.errors import InputError


@dataclass(frozen=True)
class Condition:
    """Booleans that depend on the input: margin ≥ 0, or its opposite if `denied`."""

    margin: Symbolic
    denied: bool


Value: TypeAlias = Tensor | Condition


class Scope(Protocol):
    """What an operator may ask of the evaluation around it."""

    trace: Trace
    opset: int
    approximate: bool

    def unroll(self, nodes: int) -> None:
        """Count nodes that a loop is about to repeat."""

    def call(self, body: proto.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Return the outputs of a subgraph, which may use the names around it."""


@dataclass(slots=True)
class Node:
    """An operator's inputs, None where left out, and its attributes as Python values."""

    operator: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    scope: Scope

    @property
    def trace(self) -> Trace:
        """Where arithmetic is recorded."""
        return self.scope.trace

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int = 0) -> Tensor:
        """Return an input that holds numbers."""
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise InputError(f"input {index} is missing")
        if isinstance(value, Condition):
            raise InputError("a comparison that depends on the input can only be used by Where")
        return value

    def tensors(self) -> list[Tensor]:
        """Return all the inputs."""
        return [self.tensor(i) for i in range(len(self.inputs))]

    def constant(self, index: int = 0) -> Array:
        """Return an input that must not depend on the network's input."""
        if self.has(index) and not isinstance(self.inputs[index], np.ndarray):
            raise InputError(f"input {index} depends on the network's input; it must be constant")
        return np.asarray(self.tensor(index))

    def integers(self, index: int, attribute: str) -> list[int] | None:
        """Return a list that old opsets give as an attribute and new ones as an input."""
        values = self.constant(index) if self.has(index) else self.attributes.get(attribute)
        return None if values is None else [int(value) for value in np.ravel(values)]

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute, which must be there if it has no default."""
        if default is None and attribute not in self.attributes:
            raise InputError(f"the attribute {attribute} is missing")
        return self.attributes.get(attribute, default)


Operator: TypeAlias = Callable[[Node], Value | Sequence[Value]]
_Registered = TypeVar("_Registered", bound=Operator)


class Operators(dict[str, Operator]):
    """One module's operators by name."""

    def __call__(self, *names: str) -> Callable[[_Registered], _Registered]:
        """Return a decorator that enters a function under these names."""

        def enter(function: _Registered) -> _Registered:
            self.update(dict.fromkeys(names, function))
            return function

        return enter
