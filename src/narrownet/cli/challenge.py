"""`narrownet challenge make` and `narrownet challenge audit`."""

import contextlib
import signal
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import reporting
from narrownet.cli.options import add_json, add_report
from narrownet.cli.terminal import say, say_json, tell, watching
from narrownet.model.budget import Monitor

if TYPE_CHECKING:
    from narrownet.challenge.audit.outcome import Audit

_MAKE = """
narrownet challenge make -o suite --seed 1
"""
_AUDIT = """
narrownet challenge audit suite --tool 'mytool {onnx} {vnnlib} {timeout}'
narrownet challenge audit suite --scripts mytool/vnncomp -o runs.jsonl --fail-on-wrong --shrink bugs
"""
EXAMPLE = _MAKE.strip() + _AUDIT

WRONG_ANSWER, INTERRUPTED = 1, 130


def configure(parser: ArgumentParser) -> None:
    """Add the two subcommands."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary, example, add_options in (
        ("make", "write a VNN-COMP folder whose answers are known", _MAKE, _make_options),
        ("audit", "run another verifier and judge its answers", _AUDIT, _audit_options),
    ):
        action = actions.add_parser(
            name,
            help=summary,
            description=summary,
            epilog="example:" + example.rstrip().replace("\n", "\n  "),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        add_options(action)
        action.add_argument(
            "--family", action="append", default=[], metavar="NAME", help="only this; repeatable"
        )
        add_json(action)


def _make_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add("--seed", type=int, default=0, metavar="N", help="equal seeds give equal bytes (default 0)")
    add("--hard", action="store_true", help="larger sizes, which reach past narrownet too")
    add("--jobs", type=int, metavar="N", help="how many cores to use")


def _audit_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", metavar="DIR", help="a VNN-COMP folder with an expected.csv")
    tool = parser.add_mutually_exclusive_group(required=True).add_argument
    tool("--tool", metavar="COMMAND", help="with {onnx}, {vnnlib}, {timeout} and {result} in it")
    tool("--scripts", metavar="DIR", help="the folder of the tool's run_instance.sh")
    add("--timeout", type=float, metavar="S", help="per instance; default: as instances.csv says")
    add("--cpu-time", action="store_true", help="count CPU seconds, as on a busy machine")
    add("--memory", type=float, metavar="MB", help="for all of the tool's processes together")
    add("--track", metavar="NAME", help="only this track: float32 or real")
    add("--vnnlib-version", default="1.0", metavar="V", help="the queries to give: 1.0 or 2.0")
    add("-o", "--output", metavar="FILE.jsonl", help="keep each outcome here, and resume from it")
    add("--scheduler", metavar="ADDRESS", help="run the tool on the workers of a Dask cluster")
    add("--fail-on-wrong", action="store_true", help="exit with 1 after any wrong answer")
    add("--shrink", metavar="DIR", help="write a small bug report for each kind of wrong answer")
    add("--shrink-timeout", type=float, default=300, metavar="S", help="per report (default 300)")
    add_report(parser)


def execute(args: Namespace) -> int | None:
    """Run the chosen subcommand."""
    if args.action == "audit":
        return _audit(args)
    _make(args)
    return None


def _make(args: Namespace) -> None:
    with watching() as monitor:
        # Half a suite is of no use, so Ctrl-C need not wait for a good place to stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        suite = narrownet.make_challenge(
            args.output,
            seed=args.seed,
            hard=args.hard,
            families=args.family,
            jobs=args.jobs,
            monitor=monitor,
        )
    verdicts = Counter(instance.verdict for instance in suite.instances)
    tracks = Counter(instance.track for instance in suite.instances)
    counts = {"instances": len(suite.instances), "sat": verdicts["sat"], "unsat": verdicts["unsat"]}
    if args.json:
        say_json({"folder": args.output, "seed": suite.seed, **counts, "tracks": tracks})
    else:
        say("{}: {instances} instances, {sat} sat and {unsat} unsat".format(args.output, **counts))
        say(f"{tracks['float32']} on the float32 track, {tracks['real']} on the real track")


def _audit(args: Namespace) -> int | None:
    reporting.check(args)
    with watching() as monitor, _stopping_on_termination(monitor):
        audit = narrownet.audit(
            args.suite,
            args.tool,
            scripts=args.scripts,
            timeout=args.timeout,
            cpu_time=args.cpu_time,
            memory=args.memory,
            families=args.family,
            track=args.track,
            vnnlib_version=args.vnnlib_version,
            results=args.output,
            shrink=args.shrink,
            shrink_timeout=args.shrink_timeout,
            scheduler=args.scheduler,
            monitor=monitor,
        )
    if args.json:
        say_json(_as_json(audit))
    else:
        _show(audit)
    reporting.write(args, audit, f"Audit on {args.suite}", monitor)
    if audit.remaining:
        advice = "run it again to resume" if args.output else "with -o FILE an audit can resume"
        tell(f"stopped with {audit.remaining} instances to go; {advice}")
        return INTERRUPTED
    return WRONG_ANSWER if args.fail_on_wrong and audit.wrong else None


@contextlib.contextmanager
def _stopping_on_termination(monitor: Monitor) -> Iterator[None]:
    """The tool has a session of its own, so it would outlive an audit that a signal just killed."""
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda *_: setattr(monitor, "stopped", True))
                stack.callback(signal.signal, number, before)
        yield


def _as_json(audit: "Audit") -> dict[str, object]:
    def tally(part: "Audit") -> dict[str, object]:
        totals = {"correct": part.correct, "wrong": part.wrong, "undecided": part.undecided}
        return {**totals, "grades": part.counts}

    return {
        "tool": audit.tool,
        **tally(audit),
        "remaining": audit.remaining,
        "tracks": {name: tally(part) for name, part in audit.tracks.items()},
        "outcomes": [outcome.record() for outcome in audit.outcomes],
        "reports": [str(report.folder) for report in audit.reports],
    }


def _show(audit: "Audit") -> None:
    for outcome in audit.outcomes:
        if outcome.wrong or (outcome.grade in ("crash", "unknown") and outcome.detail):
            instance = outcome.instance
            family = f" ({instance.family} {instance.size})" if instance.family else ""
            detail = f": {outcome.detail}" if outcome.detail else ""
            say(f"{outcome.grade} on {instance.onnx} {instance.vnnlib}{family}{detail}")
    for track, part in audit.tracks.items():
        rows = {name: family for name, family in part.families.items() if name} | {"all": part}
        width = max(map(len, [*rows, f"{track} track"]))
        say("  ".join([f"{track} track".ljust(width), *part.counts]))
        for name, row in rows.items():
            cells = (str(count).rjust(len(grade)) for grade, count in row.counts.items())
            say("  ".join([name.ljust(width), *cells]))
        say()
    for report in audit.reports:
        sizes = f"from {report.neurons_before} neurons to {report.neurons}"
        say(f"{report.folder}: a {report.origin.grade}, shrunk {sizes}")
    say(f"{audit.correct} correct, {audit.wrong} wrong, {audit.undecided} undecided")
