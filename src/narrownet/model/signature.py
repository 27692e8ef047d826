"""The tensors whose elements, row-major and in order, are a network's inputs and outputs."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from narrownet.model.graph import Graph


@dataclass(frozen=True)
class Tensor:
    """A name and a shape."""

    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Signature:
    """What a model takes and gives. An open axis has length 1.

    If an output is a softmax or a label, `scores` computes what the first such is made from.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    scores: "Graph | None" = field(default=None, compare=False, repr=False)
