"""`narrownet certify`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import options, reporting
from narrownet.cli.terminal import public_fields, say, say_json, tell, watching

if TYPE_CHECKING:
    from narrownet.api.certify import Certification

EXAMPLE = """
narrownet certify system.toml --proof region.proof
narrownet certify system.toml --timeout 60 --report region.html
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("system", metavar="SYSTEM.toml", help="with or without a [certificate]")
    parser.add_argument("--proof", metavar="FILE", help="if certified, write a proof for `check`")
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use")
    options.add_timeout(parser)
    options.add_report(parser)
    options.add_json(parser)


def execute(args: Namespace) -> None:
    reporting.check(args)
    with watching() as monitor:
        timeout = options.time_left(args)
        result = narrownet.certify(
            args.system, timeout=timeout, proof=args.proof, jobs=args.jobs, monitor=monitor
        )
    tell(f"about {result.system}")
    _print(args, result)
    reporting.write(args, result, args.system, monitor)


def _print(args: Namespace, result: "Certification") -> None:
    from narrownet.api.certification import facts

    if args.json:
        say_json(public_fields(result))
        return
    say("certified" if result.certified else "not certified")
    for name, text in facts(result):
        say(f"{name}: {text}")
