"""`narrownet verify`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import options, reporting
from narrownet.cli.terminal import public_fields, say, say_json, say_table, tell, watching

if TYPE_CHECKING:
    from narrownet.api.question import Question
    from narrownet.api.verify import Verification

EXAMPLE = """
narrownet verify query.vnnlib --network network.onnx --timeout 60
narrownet verify query.vnnlib --network block.json --forever --proof safe.proof
narrownet verify system.toml
"""


def configure(parser: ArgumentParser) -> None:
    options.add_question(parser)
    options.add_timeout(parser)
    parser.add_argument("--delta", metavar="D", help="sat: nearer than 2D; unsat: never within D")
    parser.add_argument("--source", metavar="NET", help="the block that `smooth` was given")
    parser.add_argument("--proof", metavar="FILE", help="after unsat, write a proof for `check`")
    options.add_workers(parser)
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="save the open work there, and resume from it"
    )
    options.add_report(parser, plane=True)
    options.add_json(parser)


def execute(args: Namespace) -> None:
    chosen = ("delta", "source", "proof", "jobs", "scheduler", "checkpoint")
    reporting.check(args)
    with watching() as monitor:
        result = narrownet.verify(
            **options.question(args),
            **{key: getattr(args, key) for key in chosen},
            timeout=options.time_left(args),
            monitor=monitor,
        )
    _print(args, result)
    reporting.write(args, result, args.query, monitor)


def _print(args: Namespace, result: "Verification") -> None:
    from narrownet.model.numbers import Rational, approximately

    question = result._question
    if question:
        tell(f"horizon: {result.horizon}{_hint(args, question)}")
    elif result._flow:
        tell(f"horizon: {result.horizon}")
    if result.system:
        tell(f"about {result.system}")
    if args.json:
        say_json(public_fields(result) | {"decoded": result.decoded or None})
        return
    say(result.verdict)
    if question and result.verdict == "sat":
        _say_witness(result, question)
    elif result._flow and result.verdict == "sat":
        say(
            f"{result.reason or 'unsafe'} {'by' if result.reason else 'at'} time {result.time:.10g}"
        )
        say_table(*result._flow.trace_table(result._found, result.trace))
        tell("the trace is shown to ten digits; --json gives the start and inputs exactly")
    elif result.verdict != "unsat":
        if result.safe_time:
            tell(f"proved safe before time {approximately(Rational(result.safe_time), -1)}")
        if question and result.safe_steps > question.horizon.first:
            tell(f"proved safe through step {result.safe_steps - 1}")
        if result.reason:
            tell(result.reason)


def _hint(args: Namespace, question: "Question") -> str:
    chosen = args.steps is not None or args.within is not None or args.forever
    chosen = chosen or bool(question.system and question.system.has_horizon)
    network = question.network
    iterable = network is None or network.inputs == network.outputs
    if chosen or not iterable or (question.horizon.first, question.horizon.last) != (1, 1):
        return ""
    return " (the default; to iterate, give --steps K, --within T or --forever)"


def _say_witness(result: "Verification", question: "Question") -> None:
    from narrownet.formats.vnnlib import witness_lines
    from narrownet.model.numbers import approximately, is_float32

    assert result.witness is not None and result.reached is not None
    if question.system and question.feed_forward:
        say_table(
            ["", "value"], zip(question.names, map(approximately, result.witness), strict=True)
        )
        tell("the point is shown to ten digits; --json gives it exactly")
    elif question.system:
        inputs = question.system.input_names
        rows = [
            [str(step), *map(approximately, (*state, *chosen))]
            for step, (state, chosen) in enumerate(
                zip(result.trace, (*result.inputs, *[()] * len(result.trace)), strict=False)
            )
        ]
        say(f"unsafe at step {result.step}")
        say_table(["step", *question.names, *inputs], rows)
        tell("the trace is shown to ten digits; --json gives the start and inputs exactly")
    elif question.query:
        for line in witness_lines(question.query, result.witness, result.reached):
            say(line)
        if question.horizon.first != question.horizon.last:
            tell(f"the target is met at step {result.step}")
        if not all(map(is_float32, result.witness)):
            tell("the witness is not a float32 point, so it may hold only over the reals")
        _tell_decoded(result.decoded)


def _tell_decoded(decoded: Mapping[str, object]) -> None:
    for label, value in decoded.items():
        text = " ".join(map(str, value)) if isinstance(value, list) else value
        tell(f"{label}: {text}")
