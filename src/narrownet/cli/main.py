"""The `narrownet` command: the parser, the dispatch and the exit status.

Each command is a module here with an `EXAMPLE`, `configure(parser)` and `execute(args)`. Only the
chosen one is imported, and it reaches the library through the lazy `narrownet` namespace, so that
`--help` stays quick.
"""

import argparse
import atexit
import gc
import importlib
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from typing import NoReturn

import narrownet
from narrownet.cli.terminal import escape_unencodable, handling, tell
from narrownet.model.errors import InputError, NarrownetWarning

COMMANDS = {
    "demo": "compile, run and verify a busy beaver, and prove a control loop safe",
    "compile": "turn a Turing machine into a block, by default ReLU of width 4",
    "run": "iterate a machine's block, a network, a system or a field",
    "reduce": "turn a machine or a formula into a network and a query",
    "convert": "change a network's format, or unroll it",
    "verify": "decide whether a set of starts can reach a target",
    "check": "check a proof of unsat, or of a certificate",
    "bound": "enclose the range of each output",
    "radius": "find how far points may move before their class changes",
    "certify": "prove a Lyapunov function or a barrier",
    "batch": "verify a VNN-COMP list of instances",
    "smooth": "rebuild a block with a smooth activation, at width 6",
    "ode": "rebuild a block or a machine as a Neural ODE",
    "challenge": "make benchmarks with known answers, or audit a verifier",
    "supports": "answer the capability questions of VNN-LIB 2.0",
}

BAD_INPUT, INTERNAL_FAULT, INTERRUPTED, CLOSED_PIPE = 2, 3, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="narrownet",
        description="Compile, run and verify networks applied to their own output.",
        epilog="example:\n  narrownet demo\n\nEach command's --help has examples of its own.",
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=narrownet.__version__)
    parser.add_argument("--name", action="version", version="narrownet", help="show the name")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=layout, allow_abbrev=False
        )
        if name == chosen:
            module = importlib.import_module(f"narrownet.cli.{name}")
            examples = "\n".join(f"  {line}" for line in module.EXAMPLE.strip().splitlines())
            command.epilog = f"example:\n{examples}"
            command.set_defaults(execute=module.execute)
            module.configure(command)
    return parser


def _join_negative_values(argv: Sequence[str]) -> list[str]:
    """Write `--point -1/2,0` as `--point=-1/2,0`, which argparse would take for two options."""
    joined: list[str] = []
    for word in argv:
        if joined and re.fullmatch(r"--[a-z-]+", joined[-1]) and re.match(r"-[.\d]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None:
        # Looking for garbage among modules, as they load and at exit, is a sixth of an easy query.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    escape_unencodable()
    started = time.monotonic()
    words = _join_negative_values(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings(), handling(signal.default_int_handler, signal.SIGTERM):
            warnings.simplefilter("always", NarrownetWarning)
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            args = _parser(words[0] if words else None).parse_args(
                words, argparse.Namespace(started=started)
            )
            status: int = args.execute(args) or 0
            sys.stdout.flush()
            return status
    except InputError as error:
        tell(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        tell("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more on exit; give that somewhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except Exception as error:
        if os.environ.get("NARROWNET_TRACEBACK"):
            raise
        tell(f"internal fault: {error!r}; set NARROWNET_TRACEBACK=1 and report the output")
        return INTERNAL_FAULT
