"""Verifies a VNN-COMP list, and keeps a table of results from which it can resume."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from narrownet.api.batch_resume import resumed
from narrownet.api.batch_rows import answered_by, answered_here, loaded
from narrownet.api.workers import cluster
from narrownet.formats.files import PathLike
from narrownet.formats.instances import Listed, read_instances
from narrownet.formats.results import Answered, write_results
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import warn

# The table is rewritten after each row, unless that would take more than this share of the time.
_SAVING_SHARE = 0.02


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
        self.answers, self.unlisted = resumed(rows, Path(output))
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

    A row may also name a system, or a list of networks. `timeout` caps each row's own limit. A bad
    row gets `error` and a warning. Answers already in `output` are kept, unless a file has other
    contents, or a row that timed out now has longer.
    With `scheduler`, rows go to that Dask cluster, whose workers need none of the files.
    """
    budget = Budget.of(timeout, 1 if jobs is None else jobs, monitor)
    rows = read_instances(instances)
    if timeout is not None:
        rows = [
            row
            if row.timeout is not None and row.timeout < timeout
            else replace(row, timeout=timeout)
            for row in rows
        ]
    with contextlib.ExitStack() as stack:
        workers = None if scheduler is None else stack.enter_context(cluster(scheduler))
        table = _Table(rows, output, budget.monitor)
        stack.callback(table.save)
        kept = len(table.answers)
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
    return Batch(table.ordered(), kept, len(rows) - len(table.answers))
