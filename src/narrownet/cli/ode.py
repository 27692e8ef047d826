"""`narrownet ode`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json, add_timeout
from narrownet.cli.terminal import say, say_json, watching

EXAMPLE = """
narrownet ode bb4.json -o field.json
narrownet ode bb4.json --scheme splitting --slope 1/4 -o field.json
narrownet ode bb4 --autonomous -o track.json
"""


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "network",
        metavar="NET|MACHINE",
        help="a ReLU block of width at most 4, or with --autonomous a machine",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the file to write")
    parser.add_argument(
        "--scheme",
        default="euler",
        help="euler (the default), or splitting for a block that keeps the unit cube",
    )
    parser.add_argument("--slope", metavar="A", help="splitting's leaky-ReLU slope (default 1/2)")
    parser.add_argument(
        "--autonomous",
        action="store_true",
        help="a field with no clock, whose true flow runs MACHINE",
    )
    parser.add_argument("--input", metavar="WORD", help="the word on which `run` starts that field")
    parser.add_argument(
        "--dimension",
        type=int,
        metavar="D",
        help="by default 5, or 3 with --autonomous; 4 is for splitting, or adds a flag to that",
    )
    add_timeout(parser)
    add_json(parser)


def execute(args: Namespace) -> None:
    """Write the field, and print its size."""
    names = ("scheme", "slope", "autonomous", "input", "dimension", "output", "timeout")
    chosen = {name: getattr(args, name) for name in names}
    with watching() as monitor:
        field = narrownet.ode(args.network, monitor=monitor, **chosen)
    if args.json:
        say_json({name: getattr(field, name) for name in ("dimension", "period", "scheme")})
    else:
        size = f"dimension {field.dimension}, period {field.period:,}"
        say(f"wrote {args.output}: {field.scheme} scheme, {size}")
