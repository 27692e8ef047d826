"""Answers the rows of a `batch`, in this process or on workers. Files are read only here."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from narrownet.api.batch_resume import relative
from narrownet.api.deadline import WHILE_READING, Overdue, enforced
from narrownet.api.declared import Networks
from narrownet.api.files import NetworkSource, load_network
from narrownet.api.question import load_subject
from narrownet.api.system import System
from narrownet.api.verify import verify
from narrownet.formats.files import recording
from narrownet.formats.instances import Listed
from narrownet.formats.results import Answered
from narrownet.formats.vnnlib import DeclaredQuery
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError
from narrownet.model.query import Query
from narrownet.verifier.workers import Workers

_NETWORK_BYTES = 16 * 2**20
_SUBJECT_BYTES = 2**20
# About what gzip makes of a query. Binary weights hardly shrink.
_PACKING = 8
_POLL_SECONDS = 0.1

_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True)
class Task:
    """A row with the contents of its files, which took `seconds` to read."""

    row: Listed
    network: Networks | None
    query: Query | System
    seconds: float
    digests: Mapping[str, str]


# A row's position in the list, and its task or, if it could not be read, its answer.
Work: TypeAlias = Iterable[tuple[int, Task | Answered]]


class _Cache(Generic[_Loaded]):
    """The files used last, up to a size on disk, each with the digests of all that it read."""

    def __init__(self, load: Callable[[Path], _Loaded], room: int) -> None:
        self.load, self.room = load, room
        self.held: dict[Path, tuple[_Loaded, dict[Path, str], int]] = {}

    def __call__(self, path: Path, digests: dict[Path, str]) -> _Loaded:
        if path in self.held:
            self.held[path] = self.held.pop(path)
        else:
            with recording() as read:
                value = self.load(path)
            self.held[path] = value, read, sum(map(_size, read))
            self.room -= self.held[path][2]
        while self.room < 0 and len(self.held) > 1:
            self.room += self.held.pop(next(iter(self.held)))[2]
        digests |= self.held[path][1]
        return self.held[path][0]


def _size(path: Path) -> int:
    packed = path.suffix.lower() == ".gz" and not path.name.lower().endswith(".onnx.gz")
    return path.stat().st_size * (_PACKING if packed else 1)


def loaded(rows: Iterable[tuple[int, Listed]], as_real: bool) -> Work:
    """Read each row's files when its turn comes."""
    networks = _Cache(load_network, _NETWORK_BYTES)
    subjects = _Cache(lambda path: load_subject(path, as_real), _SUBJECT_BYTES)
    for i, row in rows:
        started, read = time.monotonic(), dict[Path, str]()
        try:
            if row.fault:
                raise InputError(row.fault)
            with enforced(Budget.of(row.timeout)):
                given = [(name, networks(path, read)) for name, path in row.networks]
                subject = subjects(row.subject, read)
                network = _handed_on(row, subject, given)
        except Overdue:
            seconds = time.monotonic() - started
            yield i, Answered(row.onnx, row.vnnlib, "timed-out", seconds, WHILE_READING)
        except Exception as error:
            yield i, _failed(row, error)
        else:
            yield i, Task(row, network, subject, time.monotonic() - started, relative(row, read))


def _handed_on(
    row: Listed, subject: Query | System, given: Sequence[tuple[str | None, NetworkSource]]
) -> Networks | None:
    if isinstance(subject, DeclaredQuery) and any(n.hidden for n in subject.networks):
        # Hidden tensors are read from the file.
        given = row.networks
    if len(given) != len(dict(given)):
        raise InputError("a network is named twice; keep one")
    named = {name: network for name, network in given if name}
    return named or (given[0][1] if given else None)


def _failed(row: Listed, error: BaseException) -> Answered:
    reason = str(error) if isinstance(error, InputError) else f"internal fault: {error!r}"
    return Answered(row.onnx, row.vnnlib, "error", 0.0, reason)


def _solved(task: Task, jobs: int | None, monitor: Monitor) -> Answered:
    """Return a row's answer; whatever goes wrong makes it `error`."""
    row = task.row
    try:
        started = time.monotonic() - task.seconds
        left = None if row.timeout is None else max(row.timeout - task.seconds, 0)
        result = verify(task.query, task.network, timeout=left, jobs=jobs, monitor=monitor)
    except Exception as error:
        return _failed(row, error)
    seconds = time.monotonic() - started
    return Answered(row.onnx, row.vnnlib, result.verdict, seconds, result.reason, task.digests)


def answered_here(work: Work, jobs: int | None, monitor: Monitor) -> Iterator[tuple[int, Answered]]:
    """Yield the answers in order. Each row has all the cores."""
    for i, task in work:
        if isinstance(task, Task):
            with _warnings_at(task.row.place):
                task = _solved(task, jobs, monitor)
        yield i, task


@contextlib.contextmanager
def _warnings_at(place: str) -> Iterator[None]:
    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.showwarning = lambda message, category, *rest, **named: show(
            category(f"{place}: {message}"), category, *rest, **named
        )
        yield


def answered_by(
    workers: Workers, work: Work, jobs: int | None, monitor: Monitor
) -> Iterator[tuple[int, Answered]]:
    """Yield the answers as they come. A row takes one core, unless `jobs` says otherwise."""
    running: dict[Future[Answered], tuple[int, Listed]] = {}
    waiting = iter(work)
    while not monitor.stopped:
        # A second row for each worker hides the time in transit.
        while len(running) < 2 * workers.size and (entry := next(waiting, None)):
            i, task = entry
            if isinstance(task, Answered):
                yield i, task
            else:
                future = workers.executor.submit(_solved, task, jobs or 1, workers.monitor)
                running[future] = i, task.row
        if not running:
            return
        monitor.update(f"{len(running)} on the cluster")
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            i, row = running.pop(future)
            try:
                answer = future.result()
            except Exception as error:
                answer = _failed(row, InputError(f"a worker failed: {error!r}"))
            yield i, answer
