"""`narrownet check`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli import options
from narrownet.cli.terminal import say, say_json

EXAMPLE = """
narrownet check safe.proof query.vnnlib --network network.onnx --forever
narrownet check safe.proof system.toml
"""
REJECTED = 1


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("proof", metavar="PROOF", help="a file that `verify` or `certify` wrote")
    options.add_question(parser)
    parser.add_argument(
        "--certificate", action="store_true", help="check a proof of `certify`, not the property"
    )
    parser.add_argument(
        "--statement", metavar="FILE", help="also write the problem as JSON, for another checker"
    )
    options.add_json(parser)


def execute(args: Namespace) -> int:
    asked = options.question(args) | {"certificate": args.certificate, "statement": args.statement}
    result = narrownet.check(args.proof, **asked)
    if args.json:
        say_json({"valid": result.valid, "claim": result.claim, "reason": result.reason})
    else:
        say("valid" if result.valid else "rejected")
        say(result.claim or result.reason)
    return 0 if result.valid else REJECTED
