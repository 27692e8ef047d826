"""What `run`, `verify` and `bound` return. Their own subclasses add a page for notebooks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from narrownet.api.question import (
    Question,
)
from narrownet.api.system import System
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Box, Point, Rational
from narrownet.model.verdict import Status

if TYPE_CHECKING:
    from narrownet.api.flow import FlowQuestion
    from narrownet.construct.listing import Step
    from narrownet.machines.machine import Outcome
    from narrownet.orbit.floats import Divergence
    from narrownet.verifier.flow.search import FlowSat

Stop: TypeAlias = Literal["halted", "steps", "cycle", "size", "lost", "timeout", "interrupted"]


@dataclass(frozen=True)
class FlagRise:
    """The first step after which the flag is above its start, its value then, and the cause."""

    step: int
    value: Rational
    cause: str


@dataclass(frozen=True)
class Run:
    """The point after `steps` steps, and what it stands for.

    `stopped` says why the run went no further. `outcome`, `state`, `tape` and `nonblank` are None
    unless the point encodes a configuration. `fault` says why the start encodes none. Where the
    result cannot be exact, `enclosure` holds it and `point` is the middle. The point is the
    `iterations`-th image of `start` under `network`, or under a lap of `flow` if that is the
    field whose right-hand side `network` is. A system's true flow is at `trajectory[k]` at
    `times[k]`; `network` is its right-hand side, and `reason` says why it was `lost`.
    """

    steps: int
    point: Point = field(repr=False)
    stopped: Stop
    network: Network = field(repr=False)
    start: Point = field(repr=False)
    iterations: int = field(repr=False)
    outcome: Outcome | None = None
    state: str | None = None
    tape: str | None = field(default=None, repr=False)
    nonblank: int | None = None
    period: int | None = None
    fault: str | None = None
    flag: FlagRise | None = None
    enclosure: Box | None = field(default=None, repr=False)
    floats: tuple[Divergence, ...] = field(default=(), repr=False)
    names: tuple[str, ...] = ()
    description: str = ""
    times: tuple[float, ...] = field(default=(), repr=False)
    trajectory: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    reason: str = ""
    flow: AutonomousField | None = field(default=None, repr=False)
    trace: tuple[Step, ...] = field(default=(), repr=False)
    _flow: FlowQuestion | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Verification:
    """The answer to a query: `sat`, `unsat`, `unknown` or `timed-out`, after `seconds` of solving.

    After `sat`, the start `witness` is at `reached`, in the target, after `step` steps. For a
    system, `trace` has the state at every step, to within `trace_error`, and `inputs` what was
    chosen at each. Without a verdict, no step below `safe_steps` meets the target, and `reason` may
    say what to try. `horizon` names the steps that count, `system` the discrete system meant, and
    `proof` the file written. A true flow is at `reached` at `time`, after `step` whole periods;
    without a verdict, nothing is unsafe before `safe_time`.
    """

    verdict: Status
    seconds: float
    horizon: str
    witness: Point | None = None
    step: int | None = None
    reached: Point | None = None
    trace: tuple[Point, ...] = ()
    trace_error: Rational = ZERO
    inputs: tuple[Point, ...] = ()
    safe_steps: int = 0
    reason: str = ""
    system: str | None = None
    proof: str | None = None
    time: float | None = None
    safe_time: float | None = None
    _question: Question | None = field(default=None, repr=False, compare=False)
    _flow: FlowQuestion | None = field(default=None, repr=False, compare=False)
    _found: FlowSat | None = field(default=None, repr=False, compare=False)

    @property
    def decoded(self) -> Mapping[str, object]:
        """The witness as a tape or an assignment, if `reduce` made the network; else empty."""
        network = self._question.network if self._question else None
        if self.witness is None or network is None or not network.notes:
            return {}
        from narrownet.api.reduce import read_witness

        return read_witness(network, self.witness) or {}


@dataclass(frozen=True)
class Bounds:
    """A (low, high) for each of `names`: runs come as far as `inner`, and none leaves `outer`.

    Either is None if nothing is known of it. `reason` is empty if they are as close as was asked.
    `tube[t]` encloses the states at step t, as far as known. For a true flow, `flowpipe` has
    (start time, end time, box) in floats, and each box holds at all times between the two.
    """

    inner: Box | None
    outer: Box | None
    names: tuple[str, ...]
    seconds: float
    horizon: str
    tube: tuple[Box, ...] = ()
    reason: str = ""
    system: str | None = None
    flowpipe: tuple[tuple[float, float, tuple[tuple[float, float], ...]], ...] = field(
        default=(), repr=False, kw_only=True
    )
    _flow: FlowQuestion | None = field(default=None, repr=False, compare=False, kw_only=True)
    _question: Question | None = field(default=None, repr=False, compare=False)
    _system: System | None = field(default=None, repr=False, compare=False)
