"""Options that several commands share."""

from argparse import ArgumentParser


def add_json(parser: ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_timeout(parser: ArgumentParser) -> None:
    """Add `--timeout`."""
    parser.add_argument("--timeout", type=float, metavar="S", help="give up after S seconds")


def add_report(parser: ArgumentParser) -> None:
    """Add `--report`."""
    parser.add_argument("--report", metavar="FILE.html", help="also write a page with pictures")


def add_workers(parser: ArgumentParser) -> None:
    """Add `--jobs` and `--scheduler`."""
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the work to a Dask cluster")


def add_horizon(parser: ArgumentParser) -> None:
    """Add `--steps`, `--within` and `--forever`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--steps", metavar="K", help="after exactly K steps")
    group.add_argument("--within", metavar="T", help="at any step from 0 to T, such as 2^64")
    group.add_argument("--forever", action="store_true", help="at any step at all")
