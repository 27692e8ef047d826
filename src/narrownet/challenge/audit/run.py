"""Runs a tool over a suite."""

import contextlib
from collections.abc import Sequence

from narrownet.challenge.audit.journal import Journal
from narrownet.challenge.audit.judge import examine
from narrownet.challenge.audit.outcome import Audit, Outcome
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.suite import Instance
from narrownet.model.budget import Monitor, OutOfTime


def run_audit(
    tool: Tool, runs: Sequence[tuple[Instance, Limits]], journal: Journal | None, monitor: Monitor
) -> Audit:
    """Examine each instance that the journal does not recall, until done or stopped."""
    outcomes: list[Outcome] = []
    wrong = 0
    with contextlib.suppress(OutOfTime):
        for instance, limits in runs:
            monitor.update(f"{wrong} wrong so far; {instance.onnx}", len(outcomes) / len(runs))
            if monitor.stopped:
                break
            key = journal.key(instance, limits) if journal else ""
            outcome = journal.recall(key, instance) if journal else None
            if outcome is None:
                outcome = examine(instance, tool, limits, monitor)
                if journal:
                    journal.record(key, outcome)
            outcomes.append(outcome)
            wrong += outcome.wrong
    return Audit(str(tool), tuple(outcomes), len(runs) - len(outcomes))
