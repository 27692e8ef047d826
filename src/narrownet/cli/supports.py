"""`narrownet supports`."""

from argparse import ArgumentParser, Namespace

from narrownet.cli.options import add_json
from narrownet.cli.terminal import say, say_json

EXAMPLE = """
narrownet supports --onnx-operators
narrownet supports --json
"""

_QUESTIONS = {
    "onnx-opset-versions": "the oldest and the newest opset",
    "onnx-element-types": "the types that a query may declare",
    "onnx-operators": "the operators that are read",
    "vnnlib-versions": "the oldest and the newest version",
    "hidden-node-theories": "whether a query may name hidden tensors",
    "multiple-input-output-theories": "whether a network may have several inputs and outputs",
    "multiple-network-theories": "whether a query may have several networks",
    "multiple-node-comparison-theories": "whether inputs may be compared with outputs",
    "arithmetic-complexity-theories": "which terms may be compared",
    "optimised-disjunctive-reasoning": "whether `or` is handled without expanding it",
    "serialise-assignments": "whether witnesses can be written as ONNX tensors",
}


def configure(parser: ArgumentParser) -> None:
    """Add one option per question."""
    group = parser.add_mutually_exclusive_group()
    for name, text in _QUESTIONS.items():
        group.add_argument(f"--{name}", dest="asked", action="store_const", const=name, help=text)
    add_json(parser)


def execute(args: Namespace) -> None:
    """Print one answer, an item to a line; or all of them, if none was asked for."""
    from narrownet.api.supports import supports

    answers = {name: lines for name, lines in supports().items() if args.asked in (None, name)}
    if args.json:
        say_json(answers)
        return
    for line in answers.get(args.asked) or [f"{k}: {' '.join(v)}" for k, v in answers.items()]:
        say(line)
