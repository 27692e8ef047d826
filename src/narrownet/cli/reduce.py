"""`narrownet reduce`."""

import os
import shlex
from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json, add_variant, variant
from narrownet.cli.terminal import say, say_json
from narrownet.model.errors import InputError

EXAMPLE = """
narrownet reduce bb4 -o halting
narrownet reduce subset-sum --input '11,111,1111,=111111?' --free --within 300 -o subset
narrownet reduce parity.txt --pattern '0*1(0*10*1)*0*' -o odd
narrownet reduce formula.cnf --width 3 -o formula
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("subject", metavar="MACHINE|FORMULA.cnf", help="what to ask about")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write")
    parser.add_argument("--input", metavar="WORD", help="the machine's input")
    parser.add_argument("--free", action="store_true", help="leave the cells after WORD free")
    parser.add_argument("--pattern", metavar="REGEX", help="let those cells be any match")
    parser.add_argument("--alphabet", metavar="SYMBOLS", help="let them be any word over these")
    parser.add_argument("--state", metavar="STATE", help="ask whether this state is entered")
    parser.add_argument("--tape", metavar="REGEX", help="ask for a match of the tape at the end")
    parser.add_argument("--within", metavar="T", help="ask about T steps at most, such as 2^64")
    parser.add_argument("--unroll", action="store_true", help="write those steps feed-forward")
    parser.add_argument("--digits", choices=("paper", "dyadic"), help="default: dyadic")
    add_variant(parser, "default 4; 2 needs leaky_relu")
    add_json(parser)


def execute(args: Namespace) -> None:
    """Write the files, and print the command that answers the question."""
    from narrownet.api.reduce import NETWORK_JSON, NETWORK_ONNX, QUERY_FILE
    from narrownet.construct.reduction import power_text
    from narrownet.formats.dimacs import is_dimacs

    names = "input", "free", "pattern", "alphabet", "state", "tape", "within", "unroll", "digits"
    given = {name: vars(args)[name] for name in names}
    options = {name: value for name, value in given.items() if value not in (None, False)}
    if not is_dimacs(args.subject):
        reduction = narrownet.reduce_machine(
            args.subject, output=args.output, **options, **variant(args)
        )
    elif options:
        raise InputError("this option is for machines, not formulas", f"--{min(options)}")
    else:
        reduction = narrownet.reduce_formula(args.subject, output=args.output, **variant(args))
    # `verify` would take a leading dash for an option, and what precedes an = for a name.
    misread = args.output.startswith("-") or "=" in args.output
    folder = os.path.join(".", args.output) if misread else args.output
    files = [os.path.join(folder, name) for name in (NETWORK_JSON, NETWORK_ONNX, QUERY_FILE)]
    ((flag, steps),) = reduction.options.items()
    horizon = [f"--{flag}"] if flag == "forever" else [f"--{flag}", power_text(steps)]
    command = shlex.join(["narrownet", "verify", files[2], "--network", files[0], *horizon])
    size = {"width": reduction.network.width, "depth": reduction.network.depth}
    if args.json:
        say_json({"question": reduction.question, **size, "files": files, "command": command})
        return
    say(f"wrote {', '.join(files)}: width {size['width']}, depth {size['depth']}")
    say(f"question: {reduction.question} For yes, this prints sat:")
    say(command)
