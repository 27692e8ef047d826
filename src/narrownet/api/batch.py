"""Verifies a VNN-COMP list in one process."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from narrownet.api.files import load_network, load_query
from narrownet.api.verify import verify
from narrownet.formats.files import PathLike
from narrownet.formats.instances import (
    Answered,
    Listed,
    read_instances,
    read_results,
    write_results,
)
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network

CACHED_WEIGHTS = 2_000_000
CACHED_VARIABLES = 10_000
# The table is rewritten after each row, unless that would take more than this share of the time.
_SAVING_SHARE = 0.02

_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True)
class Batch:
    """The answers in the list's order: `resumed` came from an earlier run; `remaining` are missing."""

    rows: tuple[Answered, ...]
    resumed: int
    remaining: int

    @property
    def counts(self) -> dict[str, int]:
        """How many rows have each verdict."""
        return dict(Counter(row.verdict for row in self.rows))

    @property
    def seconds(self) -> float:
        """The time of all rows together, reading included."""
        return sum(row.seconds for row in self.rows)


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


class RowSolver:
    """Answers rows, and keeps their files loaded. A copy sent to another process starts empty."""

    def __init__(self, timeout: float | None, as_real: bool, jobs: int | None) -> None:
        self.timeout, self.as_real, self.jobs = timeout, as_real, jobs
        self.networks = _Cache(load_network, _weights, CACHED_WEIGHTS)
        self.queries = _Cache(
            lambda path: load_query(path, as_real=as_real),
            lambda query: query.inputs + query.outputs,
            CACHED_VARIABLES,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return RowSolver, (self.timeout, self.as_real, self.jobs)

    def __call__(self, row: Listed, monitor: Monitor | None = None) -> Answered:
        """Return the row's answer; whatever goes wrong makes it `error`."""
        started, verdict, reason = time.monotonic(), "error", row.fault
        try:
            if not row.fault:
                network, query = self.networks(row.files[0]), self.queries(row.files[1])
                limits = [limit for limit in (row.timeout, self.timeout) if limit is not None]
                left = max(min(limits) - (time.monotonic() - started), 0) if limits else None
                result = verify(query, network, timeout=left, jobs=self.jobs, monitor=monitor)
                verdict = result.verdict
        except InputError as error:
            reason = str(error)
        except Exception as error:
            reason = f"internal fault: {error!r}"
        return Answered(row.onnx, row.vnnlib, verdict, time.monotonic() - started, reason)


class _RowMonitor(Monitor):
    """Shows a row's progress as part of the list's."""

    def __init__(self, whole: Monitor, done: int, total: int) -> None:
        self.whole, self.label, self.fraction = whole, f"row {done + 1} of {total}", done / total
        whole.update(self.label, self.fraction)

    @property
    def stopped(self) -> bool:  # type: ignore[override]
        return self.whole.stopped

    def update(self, text: str, fraction: float | None = None) -> None:
        self.whole.update(f"{self.label}: {text}", self.fraction)


def batch(
    instances: PathLike,
    output: PathLike,
    *,
    timeout: float | None = None,
    as_real: bool = False,
    jobs: int | None = None,
    monitor: Monitor | None = None,
) -> Batch:
    """Verify each row `onnx,vnnlib,seconds`, writing `onnx,vnnlib,verdict,seconds` to `output`.

    `timeout` caps each row's own limit. A bad row gets `error` and a warning. Answers already in
    `output` are kept, unless a file of theirs has changed since it was written.
    """
    budget = Budget.of(timeout, 1 if jobs is None else jobs, monitor)
    rows, solver = read_instances(instances), RowSolver(timeout, as_real, jobs)
    answers, unlisted = _resumed(rows, Path(output))
    resumed = len(answers)

    def save() -> float:
        started = time.monotonic()
        write_results(output, [*(answers[i] for i in sorted(answers)), *unlisted])
        return started + (time.monotonic() - started) / _SAVING_SHARE

    due = save()
    try:
        for i, row in enumerate(rows):
            if i in answers or budget.monitor.stopped:
                continue
            answer = solver(row, _RowMonitor(budget.monitor, len(answers), len(rows)))
            if answer.verdict == "error":
                warn(f"{row.place}: {answer.reason}")
            if answer.verdict in ("sat", "unsat") or not budget.monitor.stopped:
                answers[i] = answer
            if time.monotonic() >= due:
                due = save()
    finally:
        save()
    return Batch(tuple(answers[i] for i in sorted(answers)), resumed, len(rows) - len(answers))


def _resumed(rows: Sequence[Listed], output: Path) -> tuple[dict[int, Answered], list[Answered]]:
    """Return the earlier answers that still stand, by row, and those to rows no longer listed."""
    if not os.path.exists(output):
        return {}, []
    earlier: defaultdict[tuple[str, str], list[Answered]] = defaultdict(list)
    for answer in read_results(output):
        earlier[answer.onnx, answer.vnnlib].append(answer)
    written, answers = output.stat().st_mtime_ns, {}
    for i, row in enumerate(rows):
        if found := earlier[row.onnx, row.vnnlib]:
            answer = found.pop(0)
            if not any(os.path.exists(f) and f.stat().st_mtime_ns > written for f in row.files):
                answers[i] = answer
    return answers, [answer for found in earlier.values() for answer in found]
