"""`narrownet radius`."""

import math
from argparse import ArgumentParser, Namespace
from collections import Counter
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import options
from narrownet.cli.terminal import public_fields, say_json, say_table, tell, watching

if TYPE_CHECKING:
    from narrownet.api.radius import Radii

EXAMPLE = """
narrownet radius classifier.onnx --points test.csv
narrownet radius classifier.onnx --points test.csv --limit 0.1 --timeout 60 --json
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="an .onnx, .json or .nnet file")
    parser.add_argument("--points", required=True, metavar="FILE.csv", help="a point in each row")
    parser.add_argument("--threshold", metavar="T", help="what a single output is compared with")
    parser.add_argument("--limit", metavar="R", help="look no further than this radius")
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use")
    options.add_timeout(parser)
    options.add_json(parser)


def execute(args: Namespace) -> None:
    chosen = {key: getattr(args, key) for key in ("threshold", "limit", "jobs")}
    with watching() as monitor:
        result = narrownet.radius(
            args.network, args.points, **chosen, timeout=options.time_left(args), monitor=monitor
        )
    _print(args, result)


def _print(args: Namespace, result: "Radii") -> None:
    from narrownet.model.numbers import Rational, approximately

    tell(result.rule)
    for reason, count in Counter(filter(None, result.reasons)).items():
        tell(f"{count:,} of {len(result.reasons):,} are not within 1%: {reason}")
    upper = [None if end == math.inf else end for end in result.upper]
    if args.json:
        say_json(public_fields(result) | {"upper": upper})
        return
    rows = (
        [
            str(row),
            "none" if label is None else str(label),
            approximately(Rational(low), -1),
            "none" if high is None else approximately(Rational(high), 1),
        ]
        for row, (label, low, high) in enumerate(
            zip(result.labels, result.lower, upper, strict=True), 1
        )
    )
    say_table(["point", "class", "lower", "upper"], rows)
