"""`narrownet batch`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json, add_workers
from narrownet.cli.terminal import say, say_json, watching

EXAMPLE = """
narrownet batch acasxu/instances.csv -o results.csv
narrownet batch acasxu/instances.csv -o quick.csv --timeout 1
narrownet batch acasxu/instances.csv -o results.csv --scheduler tcp://HOST:8786
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("instances", metavar="instances.csv", help="rows of onnx,vnnlib,seconds")
    add("-o", "--output", metavar="results.csv", required=True, help="resumed if it exists")
    add("--timeout", type=float, metavar="S", help="give no row more than S seconds")
    add("--as-real", action="store_true", help="read floating-point declarations as real")
    add_workers(parser)
    add_json(parser)


def execute(args: Namespace) -> None:
    """Verify the list, and count the verdicts."""
    with watching() as monitor:
        result = narrownet.batch(
            args.instances,
            args.output,
            timeout=args.timeout,
            as_real=args.as_real,
            jobs=args.jobs,
            scheduler=args.scheduler,
            monitor=monitor,
        )
    progress = {"resumed": result.resumed, "remaining": result.remaining}
    if args.json:
        say_json({"counts": result.counts, "seconds": result.seconds} | progress)
    else:
        counts = {**dict(sorted(result.counts.items())), **progress}
        parts = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        say(f"{args.output}: {parts}; {result.seconds:.2f} s")
