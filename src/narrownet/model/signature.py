"""The tensors whose elements, row-major and in order, are a network's inputs and outputs."""

import math
from dataclasses import dataclass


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
    """What a model takes and gives. An open axis has length 1."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
