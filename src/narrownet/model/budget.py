"""Time limits, cancellation and progress for long work."""

import math
import time
from dataclasses import dataclass, field, replace

from narrownet.model.errors import InputError

# The reason that a result gives when the budget ended the work.
TIME_RAN_OUT = "time ran out"


class Monitor:
    """Watches long work. Override `update` to show progress; set `stopped` to end the work."""

    stopped = False

    def update(self, text: str, fraction: float | None = None) -> None:
        """Hear what is being done and, where known, how much of it is done. May be called often."""


class OutOfTime(Exception):  # noqa: N818
    """The deadline passed or the work was stopped. Whoever holds the partial result catches it."""


@dataclass(frozen=True)
class Budget:
    """What a search may spend: time until `deadline` (on the monotonic clock), and `jobs` cores."""

    deadline: float = math.inf
    jobs: int = 1
    monitor: Monitor = field(default_factory=Monitor)

    @staticmethod
    def of(timeout: float | None, jobs: int = 1, monitor: Monitor | None = None) -> "Budget":
        """Return a budget that ends `timeout` seconds from now."""
        if timeout is not None and not timeout >= 0:
            raise InputError(f"{timeout} is not a number of seconds; give 0 or more", "timeout")
        if jobs < 1:
            raise InputError(f"{jobs} is not a number of cores; give 1 or more", "jobs")
        seconds = math.inf if timeout is None else timeout
        return Budget(time.monotonic() + seconds, jobs, monitor or Monitor())

    @property
    def spent(self) -> bool:
        """Whether the work must end now."""
        return self.monitor.stopped or time.monotonic() >= self.deadline

    @property
    def left(self) -> float:
        """The seconds until the deadline."""
        return self.deadline - time.monotonic()

    def check(self) -> None:
        """Raise `OutOfTime` if the work must end now."""
        if self.spent:
            raise OutOfTime

    def slice(self, seconds: float) -> "Budget":
        """Return a budget that ends after `seconds`, or with this one if that is sooner."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))
