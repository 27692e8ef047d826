"""Options that several commands share."""

import time
from argparse import ArgumentParser, Namespace
from typing import Any


def add_json(parser: ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_timeout(parser: ArgumentParser) -> None:
    """Add `--timeout`."""
    parser.add_argument("--timeout", type=float, metavar="S", help="give up after S seconds")


def time_left(args: Namespace) -> float | None:
    """Return what remains of `--timeout`, which counts from the start of the command."""
    seconds: float | None = args.timeout
    if seconds is None or not seconds > 0:
        return seconds
    return max(seconds - (time.monotonic() - float(args.started)), 0.0)


def add_report(parser: ArgumentParser, plane: bool = False) -> None:
    """Add `--report`, and perhaps `--plane`."""
    parser.add_argument(
        "--report", metavar="FILE", help="also write pictures: a page in .html, or .pdf or .svg"
    )
    if plane:
        parser.add_argument("--plane", metavar="X,Y", help="the coordinates to draw a true flow in")


def add_workers(parser: ArgumentParser) -> None:
    """Add `--jobs` and `--scheduler`."""
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the work to a Dask cluster")


def add_variant(parser: ArgumentParser, width: str) -> None:
    """Add the options that choose a kind of network, with the help for `--width`."""
    parser.add_argument("--width", type=int, choices=(2, 3, 4), default=4, help=width)
    parser.add_argument("--activation", default="relu", metavar="NAME", help="relu or leaky_relu")
    parser.add_argument("--slope", metavar="A", help="leaky ReLU's slope below 0 (default 1/2)")
    parser.add_argument(
        "--contractive", action="store_true", help="layers of norm at most 1/2, one neuron wider"
    )


def variant(args: Namespace) -> dict[str, Any]:
    """Return the options of `add_variant` as keywords."""
    return {name: getattr(args, name) for name in ("width", "activation", "slope", "contractive")}


def add_question(parser: ArgumentParser) -> None:
    """Add what `verify`, `check` and `bound` are asked about, with the horizon."""
    parser.add_argument("query", metavar="QUERY", help="a VNN-LIB query, or a SYSTEM.toml")
    parser.add_argument(
        "--network", action="append", metavar="[NAME=]NET", help="once for each network of a query"
    )
    parser.add_argument(
        "--as-real", action="store_true", help="read tensors declared as floats as real numbers"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--steps", metavar="K", help="after exactly K steps")
    group.add_argument("--within", metavar="T", help="at any step from 0 to T, such as 2^64")
    group.add_argument("--forever", action="store_true", help="at any step at all")


def question(args: Namespace) -> dict[str, Any]:
    """Return the options of `add_question` as keywords."""
    names = ("query", "network", "as_real", "steps", "within", "forever")
    return {name: getattr(args, name) for name in names}
