"""Verifies a VNN-COMP list, and keeps a table of results from which it can resume."""

import contextlib
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from narrownet.api.batch_rows import answered_by, answered_here, loaded
from narrownet.api.workers import cluster
from narrownet.formats.files import PathLike
from narrownet.formats.instances import (
    Answered,
    Listed,
    read_instances,
    read_results,
    write_results,
)
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import warn

# The table is rewritten after each row, unless that would take more than this share of the time.
_SAVING_SHARE = 0.02
# A row that timed out is tried again if it then had less than this share of its present limit.
_FAIR_SHARE = 0.75


@dataclass(frozen=True)
class Batch:
    """The answers in order. `resumed` of them came from an earlier run; `remaining` are missing."""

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


class _Table(Monitor):
    """The answers so far, by row. It hears each row's progress, and saves itself meanwhile."""

    def __init__(self, rows: Sequence[Listed], output: PathLike, whole: Monitor) -> None:
        self.total, self.output, self.whole = len(rows), output, whole
        self.answers, self.unlisted = _resumed(rows, Path(output))
        self.save()

    @property
    def stopped(self) -> bool:  # type: ignore[override]
        return self.whole.stopped

    def update(self, text: str, fraction: float | None = None) -> None:
        done = len(self.answers)
        self.whole.update(f"{done} of {self.total} rows; {text}", done / self.total)
        if done > self.saved and time.monotonic() >= self.due:
            self.save()

    def ordered(self) -> tuple[Answered, ...]:
        return tuple(self.answers[i] for i in sorted(self.answers))

    def save(self) -> None:
        started = time.monotonic()
        write_results(self.output, [*self.ordered(), *self.unlisted])
        self.saved = len(self.answers)
        self.due = started + (time.monotonic() - started) / _SAVING_SHARE


def batch(
    instances: PathLike,
    output: PathLike,
    *,
    timeout: float | None = None,
    as_real: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    monitor: Monitor | None = None,
) -> Batch:
    """Verify each row `onnx,vnnlib,seconds`, writing `onnx,vnnlib,verdict,seconds` to `output`.

    `timeout` caps each row's own limit. A bad row gets `error` and a warning. Answers already in
    `output` are kept, unless a file has changed since, or a row that timed out now has longer.
    With `scheduler`, rows go to that Dask cluster, whose workers need none of the files.
    """
    budget = Budget.of(timeout, 1 if jobs is None else jobs, monitor)
    rows = read_instances(instances)
    if timeout is not None:
        rows = [replace(row, timeout=min(timeout, _limit(row))) for row in rows]
    with contextlib.ExitStack() as stack:
        workers = None if scheduler is None else stack.enter_context(cluster(scheduler))
        table = _Table(rows, output, budget.monitor)
        stack.callback(table.save)
        resumed = len(table.answers)
        work = loaded(
            [entry for entry in enumerate(rows) if entry[0] not in table.answers], as_real
        )
        for i, answer in (
            answered_by(workers, work, jobs, table) if workers else answered_here(work, jobs, table)
        ):
            if answer.verdict in ("error", "unknown"):
                warn(f"{rows[i].place}: {answer.reason or answer.verdict}")
            if answer.verdict in ("sat", "unsat") or not table.stopped:
                table.answers[i] = answer
            table.update(f"the last was {answer.verdict}")
            if table.stopped:
                break
    return Batch(table.ordered(), resumed, len(rows) - len(table.answers))


def _limit(row: Listed) -> float:
    return math.inf if row.timeout is None else row.timeout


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
            changed = any(os.path.exists(f) and f.stat().st_mtime_ns > written for f in row.files)
            hurried = answer.verdict == "timed-out" and answer.seconds < _FAIR_SHARE * _limit(row)
            if not changed and not hurried:
                answers[i] = answer
    return answers, [answer for found in earlier.values() for answer in found]
