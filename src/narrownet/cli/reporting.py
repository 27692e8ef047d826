"""`--report`, for the commands that take it."""

import math
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli.terminal import tell
from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError

if TYPE_CHECKING:
    from narrownet.api.report import Result

_LEAST_SECONDS = 2.0


def check(args: Namespace) -> None:
    """Refuse a bad path now, before the long work."""
    if vars(args).get("plane") and args.report is None:
        raise InputError("it chooses a picture of the page; give --report too", "--plane")
    if args.report is not None:
        from narrownet.api.report import check_destination

        check_destination(args.report)


def write(args: Namespace, result: "Result", title: str, monitor: Monitor) -> None:
    """Write the page that was asked for, unless the user has asked to stop."""
    if args.report is None:
        return
    if monitor.stopped:
        tell(f"interrupted, so {args.report} was not written")
        return
    from narrownet.api.report import SECONDS

    sys.stdout.flush()  # the answer need not wait for its pictures
    if sys.stderr.isatty():
        print("drawing the report...", end="", file=sys.stderr, flush=True)
    # Replaying an orbit takes about as long as the work did.
    seconds = SECONDS + 2 * time.process_time()
    limit = math.inf if args.timeout is None else max(args.timeout, _LEAST_SECONDS)
    plane = [name.strip() for name in args.plane.split(",")] if vars(args).get("plane") else ()
    narrownet.write_report(
        result, args.report, title=title, timeout=min(seconds, limit), plane=plane
    )
    tell(f"wrote {args.report}")
