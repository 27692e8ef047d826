"""`--report`, for the commands that take it."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli.terminal import tell
from narrownet.model.budget import Monitor

if TYPE_CHECKING:
    from narrownet.api.report import Result


def check(args: Namespace) -> None:
    """Refuse a bad path now, before the long work."""
    if args.report is not None:
        from narrownet.api.report import check_destination

        check_destination(args.report)


def write(args: Namespace, result: "Result", title: str, monitor: Monitor) -> None:
    """Write the page that was asked for, unless the user has asked to stop."""
    if args.report is None:
        return
    if monitor.stopped:
        tell(f"interrupted, so {args.report} was not written")
    else:
        sys.stdout.flush()  # the answer need not wait for its pictures
        narrownet.write_report(result, args.report, title=title)
        tell(f"wrote {args.report}")
