"""A map or a vector field on its own, for arguments that hold from every state of a set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from narrownet.model.numbers import Box
from narrownet.model.problem import Region

if TYPE_CHECKING:
    from narrownet.model.graph import Graph


@dataclass(frozen=True)
class Dynamics:
    """`graph` takes the state and the disturbances to the next state, or else to its rate.

    A disturbance may change at any step, or at any instant.
    """

    graph: Graph
    disturbances: Box
    continuous: bool

    @property
    def states(self) -> int:
        """The length of a state."""
        return self.graph.inputs - len(self.disturbances)


@dataclass(frozen=True)
class Safety:
    """No run from the part of `start` in `initially` may meet `unsafe`.

    `unsafe` reads the state and the disturbances. If `late`, it is where the next step meets a
    target, and so says nothing of step 0.
    """

    start: Box
    initially: Region | None
    unsafe: Region
    late: bool = False
