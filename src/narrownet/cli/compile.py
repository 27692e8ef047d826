"""`narrownet compile`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json, add_variant, variant
from narrownet.cli.terminal import say, say_json
from narrownet.model.errors import InputError

EXAMPLE = """
narrownet compile bb4 -o bb4.json
narrownet compile 1RB2LB1RZ_2LA2RB1LB --binary --digits dyadic -o block.onnx
narrownet compile bb4 --activation leaky_relu -o leaky.json
narrownet compile universal -o universal.json
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument(
        "machine", metavar="MACHINE", help="a file, bbchallenge text, a bundled name or `universal`"
    )
    parser.add_argument("-o", "--output", metavar="NET", required=True, help="the file to write")
    add_variant(parser, "3 omits the flag in ReLU; leaky_relu keeps it at 3, and omits it at 2")
    parser.add_argument(
        "--digits", choices=("paper", "dyadic"), default="paper", help="default: paper"
    )
    parser.add_argument("--binary", action="store_true", help="block-code into two symbols first")
    parser.add_argument("--input", metavar="WORD", help="cover this word's symbols; show its point")
    add_json(parser)


def execute(args: Namespace) -> None:
    """Write the block, and print its size."""
    from narrownet.api.compile import compile_start
    from narrownet.model.numbers import as_text

    options = {**variant(args), "digits": args.digits, "output": args.output}
    start = None
    if args.machine != "universal":
        machine, options["binary"] = narrownet.load_machine(args.machine), args.binary
        block = narrownet.compile_machine(machine, input=args.input, **options)
        start = compile_start(block, machine, args.input, args.binary)
    elif args.binary or args.input is not None:
        raise InputError("the universal block is fixed; leave out --binary and --input")
    else:
        block = narrownet.compile_universal(**options)
    if args.json:
        say_json({"width": block.width, "depth": block.depth, "file": args.output, "start": start})
        return
    say(f"wrote {args.output}: width {block.width}, depth {block.depth}")
    if start:
        say(f"start: {','.join(map(as_text, start))}")
