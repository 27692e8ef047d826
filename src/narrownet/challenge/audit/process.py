"""Runs a command under time and memory limits, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import psutil

from narrownet.model.budget import Monitor, OutOfTime
from narrownet.model.errors import InputError

MAX_OUTPUT_BYTES = 256 * 2**20
# A limit on CPU time would never end a tool that sleeps.
WALL_SECONDS_PER_CPU_SECOND = 10

_POLL_SECONDS = 0.05

Limit: TypeAlias = Literal["time", "memory", "output"]


@dataclass(frozen=True)
class Limits:
    """What all of a command's processes may use together. `cpu` counts CPU time, not wall time."""

    seconds: float
    megabytes: float | None = None
    cpu: bool = False

    @property
    def wall_seconds(self) -> float:
        """The longest that the command may last."""
        return self.seconds * (WALL_SECONDS_PER_CPU_SECOND if self.cpu else 1)


@dataclass(frozen=True)
class Ending:
    """How a command ended: its exit status (minus a signal's number), or the limit that it met."""

    status: int
    seconds: float
    exceeded: Limit | None = None


@contextlib.contextmanager
def finished(
    words: Sequence[str], cwd: str | None, log: Path, limits: Limits, monitor: Monitor
) -> Iterator[Ending]:
    """Run a command, writing `log`.out and `log`.err. What it left running ends with the block.

    Raises `OutOfTime` if the monitor stops the work.
    """
    streams = log.with_suffix(".out"), log.with_suffix(".err")
    with open(streams[0], "wb") as out, open(streams[1], "wb") as err:
        try:
            child = subprocess.Popen(
                words,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot run the tool: {cause}", words[0]) from error
    try:
        yield _wait(child, streams, limits, monitor)
    finally:
        _end_all(child.pid)
        child.wait()


def _wait(
    child: "subprocess.Popen[bytes]", streams: Sequence[Path], limits: Limits, monitor: Monitor
) -> Ending:
    started = time.monotonic()
    cpu = 0.0
    while True:
        pid, status, usage = os.wait4(child.pid, os.WNOHANG)
        wall = time.monotonic() - started
        used, megabytes = _usage(child.pid) if limits.cpu or limits.megabytes else (0.0, 0.0)
        cpu = max(cpu, usage.ru_utime + usage.ru_stime + used)
        seconds = cpu if limits.cpu else wall
        if pid:
            child.returncode = os.waitstatus_to_exitcode(status)
            return Ending(child.returncode, seconds)
        if monitor.stopped:
            raise OutOfTime
        if seconds >= limits.seconds or wall >= limits.wall_seconds:
            return Ending(-signal.SIGKILL, seconds, "time")
        if limits.megabytes and megabytes > limits.megabytes:
            return Ending(-signal.SIGKILL, seconds, "memory")
        if sum(stream.stat().st_size for stream in streams) > MAX_OUTPUT_BYTES:
            return Ending(-signal.SIGKILL, seconds, "output")
        # Short runs are polled finely, so that their times mean something.
        time.sleep(min(_POLL_SECONDS, 0.001 + wall / 20))


def _end_all(leader: int) -> None:
    """Kill the process group, and those that left it, as `timeout` and `setsid` do."""
    frozen: set[int] = set()
    # Stopped processes neither fork nor orphan their children, so the list comes to an end.
    while fresh := {process.pid for process in _family(leader)} - frozen:
        _send(signal.SIGSTOP, fresh)
        frozen |= fresh
    _send(signal.SIGKILL, {-leader, *frozen})


def _send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _family(leader: int) -> set[psutil.Process]:
    """Return the processes of a session, and their descendants."""
    family = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(pid) == leader:
                family.add(psutil.Process(pid))
    for member in list(family):
        with contextlib.suppress(psutil.Error):
            if member.pid == leader or member.parent() not in family:
                family.update(member.children(recursive=True))
    return family


def _usage(leader: int) -> tuple[float, float]:
    """Return the family's CPU seconds, those of its ended children included, and its megabytes."""
    seconds = megabytes = 0.0
    for process in _family(leader):
        with contextlib.suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            megabytes += process.memory_info().rss / 2**20
    return seconds, megabytes
