"""Benchmarks with known answers, and audits of other verifiers."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from narrownet.api.report import reported, write_report
from narrownet.api.workers import cluster, cores, processes
from narrownet.challenge.audit import outcome
from narrownet.challenge.audit.journal import Journal
from narrownet.challenge.audit.outcome import WRONG, BugReport
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.run import run_audit
from narrownet.challenge.audit.tool import Tool
from narrownet.challenge.suite import TRACKS, Instance, Suite, read_suite
from narrownet.formats.files import PathLike
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, quoted, warn

# Fewer do not repay a process's start.
_TWINS_PER_PROCESS = 6

_Value = TypeVar("_Value")


class Audit(outcome.Audit):
    """A tool's outcomes and their tallies. In a notebook it shows itself as a page."""

    def _repr_html_(self) -> str:
        from narrownet.api.report import notebook_html

        return notebook_html(self)


def make_challenge(
    folder: PathLike | None = None,
    *,
    seed: int = 0,
    hard: bool = False,
    families: Sequence[str] = (),
    jobs: int | None = None,
    output: PathLike | None = None,
    family: Sequence[str] = (),
    monitor: Monitor | None = None,
) -> Suite:
    """Write a VNN-COMP folder with known answers. Equal arguments give equal bytes.

    `hard` takes the larger sizes, and `families` only those named. `jobs` processes share the
    work. After a stop by `monitor`, nothing is written and the suite has no instances. `output` and
    `family` are the command's names for `folder` and `families`.
    """
    from narrownet.challenge.make.build import make_suite
    from narrownet.challenge.make.families import FAMILIES

    folder, families = _either(folder, output, "output"), _either(families, family, "family")
    if folder is None:
        raise InputError("name the folder to write")
    plan = [(f, size) for f in FAMILIES for size in (f.hard_sizes if hard else f.sizes)]
    names = _among(families, {f.name for f, _ in plan}, "family")
    plan = [(f, size) for f, size in plan if f.name in names]
    default = min(cores(), math.ceil(len(plan) / _TWINS_PER_PROCESS))
    budget = Budget.of(None, default if jobs is None else jobs, monitor)
    with processes(budget.jobs) if budget.jobs > 1 else contextlib.nullcontext() as workers:
        return make_suite(Path(folder), seed, plan, budget, workers.executor if workers else None)


@reported
def audit(
    suite: PathLike,
    tool: str | Sequence[str] | None = None,
    *,
    scripts: PathLike | None = None,
    timeout: float | None = None,
    cpu_time: bool = False,
    memory: float | None = None,
    families: Sequence[str] = (),
    track: str | None = None,
    vnnlib_version: str = "1.0",
    results: PathLike | None = None,
    shrink: PathLike | None = None,
    shrink_timeout: float = 300,
    scheduler: str | None = None,
    output: PathLike | None = None,
    family: Sequence[str] = (),
    fail_on_wrong: bool = False,
    report: PathLike | None = None,
    monitor: Monitor | None = None,
) -> Audit:
    """Run a verifier on a folder with an `expected.csv`, and judge its answers.

    The verifier is a `tool`, a command or its words with the placeholders {onnx}, {vnnlib},
    {timeout}, {result} and {category}, or a folder of VNN-COMP `scripts`. `timeout` replaces each
    instance's own, and counts CPU seconds if `cpu_time`; `memory` is in megabytes. Outcomes are
    kept in the file `results`, from which a later audit of the same tool resumes. The folder
    `shrink` gets a small bug report for each kind of wrong answer. With `scheduler`, the tool
    runs on the workers of that Dask cluster, which need the tool but none of the suite's files.
    `output` and `family` are the command's names for `results` and `families`. `fail_on_wrong`
    raises `AssertionError` after a wrong answer, as a test should.
    """
    results, families = _either(results, output, "output"), _either(families, family, "family")
    if tool is not None and scripts is None:
        verifier = Tool.template(tool)
    elif scripts is not None and tool is None:
        verifier = Tool.scripts(scripts)
    else:
        raise InputError("give either a tool's command or its scripts")
    for name, value in (
        ("timeout", timeout),
        ("memory", memory),
        ("shrink timeout", shrink_timeout),
    ):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{value} is no limit; give a positive number", name)
    monitor = monitor or Monitor()

    def limits(instance: Instance) -> Limits:
        return Limits(float(timeout or instance.timeout), memory and float(memory), cpu_time)

    instances = _chosen(read_suite(suite, vnnlib_version), families, track)
    journal = None if results is None else Journal(results, verifier)
    plan = [(i, limits(i)) for i in instances]
    with contextlib.nullcontext() if scheduler is None else cluster(scheduler) as workers:
        found = Audit(**vars(run_audit(verifier, plan, journal, monitor, workers)))
    if shrink is not None:
        reports = _reports(found, verifier, limits, Path(shrink), shrink_timeout, monitor)
        found = replace(found, reports=reports)
    if fail_on_wrong and found.wrong:
        if report is not None:
            write_report(found, report)
        wrong = [f"{o.grade} on {o.instance.onnx}" for o in found.outcomes if o.wrong]
        raise AssertionError("; ".join(wrong))
    return found


def _either(first: _Value, second: _Value, name: str) -> _Value:
    """Return the value of an option that has two names."""
    if first and second:
        raise InputError("this option is given under both its names; keep one", name)
    return second or first


def _chosen(
    instances: Sequence[Instance], families: Sequence[str], track: str | None
) -> list[Instance]:
    names = _among(families, {instance.family for instance in instances}, "family")
    tracks = _among([track] if track else (), set(TRACKS), "track")
    chosen = [i for i in instances if i.family in names and i.track in tracks]
    if not chosen:
        raise InputError(f"none of these instances is on the {track} track", "track")
    return chosen


def _among(asked: Sequence[str], known: set[str], what: str) -> set[str]:
    """Return the names asked for, or all if none is."""
    names = {name.strip().lower() for name in ([asked] if isinstance(asked, str) else asked)}
    if unknown := names - known:
        choices = ", ".join(sorted(known - {""})) or "no such option for this suite"
        raise InputError(f"there is no {what} {quoted(min(unknown))}; use {choices}")
    return names or known


def _reports(
    found: Audit,
    tool: Tool,
    limits: Callable[[Instance], Limits],
    folder: Path,
    seconds: float,
    monitor: Monitor,
) -> tuple[BugReport, ...]:
    """Shrink the smallest wrong answer of each kind, from the float32 track if there is one."""
    from narrownet.challenge.audit.shrink import shrink

    reports = []
    for grade in WRONG:
        wrong = [o for o in found.outcomes if o.grade == grade]
        if wrong and not monitor.stopped:
            origin = min(
                wrong, key=lambda o: (o.instance.track, o.instance.network_file.stat().st_size)
            )
            place, budget = folder / grade.replace(" ", "-"), Budget.of(seconds, monitor=monitor)
            try:
                reports.append(shrink(origin, tool, limits(origin.instance), place, budget))
            except InputError as error:
                warn(f"no report on the {grade}: {error}")
    return tuple(reports)
