"""What the engines answer."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from narrownet.model.numbers import Box, Point

Status: TypeAlias = Literal["sat", "unsat", "unknown", "timed-out"]


@dataclass(frozen=True)
class Verdict:
    """An engine's answer to a problem, with its evidence or with how far the search got.

    After `sat`, the orbit of `witness` under `disturbances` (one point per step, if the problem has
    any) is at `reached` after `step` steps. For a network without exact values `reached` is the
    middle of an enclosure that lies in the target. Otherwise no step below `safe_steps` meets it.
    """

    status: Status
    witness: Point | None = None
    step: int | None = None
    reached: Point | None = None
    disturbances: tuple[Point, ...] = ()
    safe_steps: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Ranges:
    """The range of each coordinate over the horizon, from inside and from outside.

    Both ends of `inner` are passed or approached by some orbit; no orbit leaves `outer`. Either is
    None while nothing is known of it. `tube[t]` encloses the states at step t, as far as known.
    `reason` says why the two are further apart than was asked; it is empty if they are not.
    """

    inner: Box | None
    outer: Box | None
    tube: tuple[Box, ...] = ()
    reason: str = ""
