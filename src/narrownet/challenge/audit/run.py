"""Runs a tool over a suite, here or on workers."""

import contextlib
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from narrownet.challenge.audit.journal import Journal
from narrownet.challenge.audit.judge import graded
from narrownet.challenge.audit.outcome import Audit, Outcome
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.tool import Reply, Tool
from narrownet.challenge.suite import Instance
from narrownet.formats.files import read_bytes, write_file
from narrownet.model.budget import Monitor, OutOfTime
from narrownet.model.errors import InputError
from narrownet.verifier.workers import Workers

Run: TypeAlias = tuple[Instance, Limits]

_POLL_SECONDS = 0.1


def run_audit(
    tool: Tool,
    runs: Sequence[Run],
    journal: Journal | None,
    monitor: Monitor,
    workers: Workers | None = None,
) -> Audit:
    """Examine each instance that the journal does not recall, until done or stopped."""
    outcomes: dict[int, Outcome] = {}
    keys = [journal.key(*run) for run in runs] if journal else []
    for i, key in enumerate(keys):
        if journal and (recalled := journal.recall(key, runs[i][0])):
            outcomes[i] = recalled
    due = [(i, run) for i, run in enumerate(runs) if i not in outcomes]
    replies = _asked_on(workers, tool, due, monitor) if workers else _asked_here(tool, due, monitor)
    with contextlib.suppress(OutOfTime):
        for i, reply in replies:
            outcomes[i] = graded(runs[i][0], reply)
            if journal:
                journal.record(keys[i], outcomes[i])
            wrong = sum(outcome.wrong for outcome in outcomes.values())
            done = len(outcomes)
            monitor.update(f"{done} of {len(runs)} run, {wrong} wrong", done / len(runs))
    ordered = tuple(outcomes[i] for i in sorted(outcomes))
    return Audit(str(tool), ordered, len(runs) - len(ordered))


def _asked_here(
    tool: Tool, due: Sequence[tuple[int, Run]], monitor: Monitor
) -> Iterator[tuple[int, Reply]]:
    for i, (instance, limits) in due:
        if not monitor.stopped:
            yield i, tool.ask(instance, limits, monitor)


def _asked_on(
    workers: Workers, tool: Tool, due: Sequence[tuple[int, Run]], monitor: Monitor
) -> Iterator[tuple[int, Reply]]:
    """Yield replies as they come. A worker's failure is never blamed on the tool."""
    queue = deque(due)
    running: dict[Future[Reply], int] = {}
    while (queue or running) and not monitor.stopped:
        while queue and len(running) < 2 * workers.size:
            i, (instance, limits) = queue.popleft()
            files = [read_bytes(path) for path in (instance.network_file, instance.query_file)]
            task = tool, instance, files, limits, workers.monitor
            running[workers.executor.submit(_ask_afar, *task)] = i
        for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
            failure = "cancelled" if future.cancelled() else future.exception()
            if failure:
                raise InputError(f"a worker failed: {failure}", "scheduler")
            yield running.pop(future), future.result()


def _ask_afar(
    tool: Tool, instance: Instance, files: Sequence[bytes], limits: Limits, stop: Monitor
) -> Reply:
    """Run on a worker: on the suite itself if it is there too, and else on copies of the files."""
    paths = instance.network_file, instance.query_file
    if all(map(Path.is_file, paths)) and list(map(read_bytes, paths)) == list(files):
        return tool.ask(instance, limits, stop)
    with tempfile.TemporaryDirectory(prefix="narrownet-") as scratch:
        folder = Path(scratch, instance.folder.name)
        copy = replace(instance, folder=folder, onnx=paths[0].name, vnnlib=paths[1].name)
        for path, content in zip((copy.network_file, copy.query_file), files, strict=True):
            write_file(path, content)
        return tool.ask(copy, limits, stop)
