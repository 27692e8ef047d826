"""`narrownet bound`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import options, reporting
from narrownet.cli.terminal import public_fields, say, say_json, say_table, tell, watching

if TYPE_CHECKING:
    from narrownet.api.bound import Bounds
    from narrownet.model.numbers import Box

EXAMPLE = """
narrownet bound query.vnnlib --network network.onnx --gap 1e-3
narrownet bound system.toml --steps 20 --tube
"""


def configure(parser: ArgumentParser) -> None:
    options.add_question(parser)
    parser.add_argument(
        "--of", action="append", metavar="EXPRESSION", help="bound this, not a system's state"
    )
    parser.add_argument("--gap", metavar="G", help="how far inner and outer ends may lie apart")
    parser.add_argument(
        "--fixed-points", action="store_true", help="enclose the starts that a step leaves alone"
    )
    parser.add_argument("--tube", action="store_true", help="also print a box for every step")
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use")
    options.add_timeout(parser)
    options.add_report(parser, plane=True)
    options.add_json(parser)


def execute(args: Namespace) -> None:
    reporting.check(args)
    with watching() as monitor:
        result = narrownet.bound(
            **options.question(args),
            of=args.of or (),
            fixed_points=args.fixed_points,
            gap=args.gap,
            timeout=options.time_left(args),
            jobs=args.jobs,
            monitor=monitor,
        )
    _print(args, result)
    reporting.write(args, result, args.query, monitor)


def _print(args: Namespace, result: "Bounds") -> None:
    from narrownet.model.numbers import Rational

    own = result.system and args.steps is None and args.within is None
    one = own and result.horizon.startswith("at step") and result.horizon != "at step 0"
    hint = f" alone; for all steps up to it, give --within {result.horizon.split()[-1]}"
    if result._flow and (last := result._flow.problem.horizon.last):
        one, hint = own, f" alone; for all times up to it, give --within {last}"
    tell(f"horizon: {result.horizon}{hint if one else ''}")
    if result.system:
        tell(f"about {result.system}")
    if result.reason:
        tell(f"the gap is not closed: {result.reason}")
    if args.json:
        say_json(public_fields(result))
        return
    unknown = ["unknown"] * len(result.names)
    inner = _intervals(result.inner, outward=False) if result.inner else unknown
    outer = _intervals(result.outer, outward=True) if result.outer else unknown
    say_table(["", "inner", "outer"], zip(result.names, inner, outer, strict=True))
    if args.tube and result._flow:
        say()
        rows = (
            [f"{start:.10g}", f"{end:.10g}", *_intervals(box, outward=True)]
            for start, end, floats in result.flowpipe
            for box in [tuple((Rational(low), Rational(high)) for low, high in floats)]
        )
        say_table(["from", "to", *result.names], rows)
    elif args.tube:
        say()
        rows = ([str(step), *_intervals(box, outward=True)] for step, box in enumerate(result.tube))
        say_table(["step", *result.names], rows)


def _intervals(box: "Box", outward: bool) -> list[str]:
    """Return each interval in decimals, rounded so that it stays an outer or an inner bound."""
    from narrownet.model.numbers import approximately, rational

    texts = []
    for low, high in box:
        ends = approximately(low, -1 if outward else 1), approximately(high, 1 if outward else -1)
        crossed = rational(ends[0]) > rational(ends[1])
        texts.append(f"about {approximately(low)}" if crossed else f"[{ends[0]}, {ends[1]}]")
    return texts
