"""What searches answer: a witness, a proof of none, or how far they got."""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from narrownet.model.numbers import Box, Point

Status: TypeAlias = Literal["sat", "unsat", "unknown", "timed-out"]


class AtStep(str):
    """A reason that names a step, at the `{}` of `wording`. A user may count steps otherwise."""

    wording: str
    step: int

    def __new__(cls, wording: str, step: int) -> "AtStep":
        reason = super().__new__(cls, wording.format(step))
        reason.wording, reason.step = wording, step
        return reason

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.wording, self.step


@dataclass(frozen=True)
class Sat:
    """The orbit of `witness` is at `reached`, in a target, after `step` steps.

    `disturbances` has one point per step, if the problem has any. For a network without exact
    values `reached` is the middle of an enclosure that lies in the target.
    """

    witness: Point
    step: int
    reached: Point
    disturbances: tuple[Point, ...] = ()
    status: ClassVar[Literal["sat"]] = "sat"


@dataclass(frozen=True)
class Unsat:
    """No orbit meets a target. `unproved` says why a proof that was asked for is missing."""

    unproved: str = ""
    status: ClassVar[Literal["unsat"]] = "unsat"


@dataclass(frozen=True)
class Unknown:
    """The search can do no more, for a `reason`. No step below `safe_steps` meets a target."""

    reason: str = ""
    safe_steps: int = 0
    status: ClassVar[Literal["unknown"]] = "unknown"


@dataclass(frozen=True)
class TimedOut:
    """The search was stopped with work left. No step below `safe_steps` meets a target."""

    reason: str = ""
    safe_steps: int = 0
    status: ClassVar[Literal["timed-out"]] = "timed-out"


Undecided: TypeAlias = Unknown | TimedOut
Verdict: TypeAlias = Sat | Unsat | Unknown | TimedOut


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
