"""Answers the rows of a `batch`, in this process or on workers. Files are read only here."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from narrownet.api.files import load_network, load_query
from narrownet.api.verify import verify
from narrownet.formats.instances import Answered, Listed
from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.query import Query
from narrownet.verifier.spread import Workers

_CACHED_WEIGHTS = 2_000_000
_CACHED_QUERIES = 16
_POLL_SECONDS = 0.1

_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True)
class Task:
    """A row with the contents of its files, which took `seconds` to read."""

    row: Listed
    network: Network
    query: Query
    seconds: float


# A row's position in the list, and its task or, if it could not be read, its answer.
Work: TypeAlias = Iterable[tuple[int, Task | Answered]]


class _Cache(Generic[_Loaded]):
    """The files used last, up to a total size."""

    def __init__(
        self, load: Callable[[Path], _Loaded], size: Callable[[_Loaded], int], room: int
    ) -> None:
        self.load, self.size, self.room = load, size, room
        self.held: dict[Path, _Loaded] = {}

    def __call__(self, path: Path) -> _Loaded:
        if path not in self.held:
            self.held[path] = self.load(path)
            self.room -= self.size(self.held[path])
        self.held[path] = self.held.pop(path)
        while self.room < 0 and len(self.held) > 1:
            self.room += self.size(self.held.pop(next(iter(self.held))))
        return self.held[path]


def _weights(network: Network) -> int:
    return sum(layer.size * layer.inputs for layer in network.layers)


def loaded(rows: Iterable[tuple[int, Listed]], as_real: bool) -> Work:
    """Read each row's files when its turn comes."""
    networks = _Cache(load_network, _weights, _CACHED_WEIGHTS)
    queries = _Cache(lambda path: load_query(path, as_real=as_real), lambda _: 1, _CACHED_QUERIES)
    for i, row in rows:
        started = time.monotonic()
        try:
            if row.fault:
                raise InputError(row.fault)
            network, query = networks(row.files[0]), queries(row.files[1])
        except Exception as error:
            yield i, _failed(row, error)
        else:
            yield i, Task(row, network, query, time.monotonic() - started)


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
    return Answered(row.onnx, row.vnnlib, result.verdict, time.monotonic() - started, result.reason)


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
