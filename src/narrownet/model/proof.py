"""What the engines and the checker agree on about proofs. docs/proofs.md specifies the format."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

# One line of a proof file: a JSON array that starts with the name of a rule.
Record: TypeAlias = list[Any]
Sink: TypeAlias = Callable[[Record], None]
Records: TypeAlias = Iterator[Record]


class ProofError(Exception):
    """The proof does not establish its claim; the message says why."""
