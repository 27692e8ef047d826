"""`narrownet smooth`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json, add_timeout
from narrownet.cli.terminal import say, say_json, watching

EXAMPLE = """
narrownet smooth bb2.json --activation tanh --steps 6 --delta 1e-6 -o tanh.json
narrownet smooth bb2.json --activation leaky_relu --slope 1/2 -o leaky.json
"""

_NAMES = "tanh, sigmoid, arctan, gaussian, softplus, gelu, swish, elu, leaky_relu or sin"


def configure(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("network", metavar="NET", help="a width-4 ReLU block that keeps the cube")
    parser.add_argument("--activation", required=True, metavar="NAME", help=_NAMES)
    parser.add_argument("--steps", metavar="K", help="how many iterations the bound must cover")
    parser.add_argument("--delta", metavar="D", help="the most that a coordinate may be off")
    parser.add_argument("--beta", metavar="B", help="Swish's beta (default 1)")
    parser.add_argument("--slope", metavar="A", help="leaky ReLU's slope below 0 (default 1/100)")
    parser.add_argument("-o", "--output", required=True, metavar="NET", help="the file to write")
    parser.add_argument("--precision", default="float32", help="for ONNX: float32 or float64")
    parser.add_argument(
        "--allow-inexact", action="store_true", help="write ONNX even if floats lose the bound"
    )
    add_timeout(parser)
    add_json(parser)


def execute(args: Namespace) -> None:
    """Write the network, and print its size and its bound."""
    from narrownet.model.numbers import as_text

    options = ("steps", "delta", "beta", "slope", "output", "precision", "allow_inexact", "timeout")
    with watching() as monitor:
        chosen = {name: getattr(args, name) for name in options}
        result = narrownet.smooth(args.network, args.activation, monitor=monitor, **chosen)
    if args.json:
        fields = {
            name: getattr(result, name) for name in ("width", "depth", "error_bound", "steps")
        }
        measured = result.float_error
        say_json(fields if measured is None else {**fields, "float_error": repr(measured)})
        return
    say(f"wrote {args.output}: width {result.width}, depth {result.depth:,}")
    if result.steps is None:
        say("equal to the source on the unit cube, for any number of steps")
    else:
        bound = as_text(result.error_bound)
        steps = f"{result.steps} step{'s' * (result.steps != 1)}"
        say(f"error at most {bound} per coordinate within {steps}, on the unit cube")
    if result.float_error is not None:
        say(f"error measured in {args.precision}: {result.float_error:.3g}")
