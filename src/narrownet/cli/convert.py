"""`narrownet convert`."""

from argparse import ArgumentParser, Namespace

import narrownet
from narrownet.cli.options import add_json
from narrownet.cli.terminal import say, say_json

EXAMPLE = """
narrownet convert block.json -o block.onnx
narrownet convert block.json --unroll 6 -o six_steps.onnx.gz
"""


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("network", metavar="NET", help="a .json, .onnx or .nnet file, gzipped or not")
    add("-o", "--output", metavar="NET", required=True, help="its ending names the new format")
    add("--unroll", metavar="K", default="1", help="write K copies of a block in a row")
    add("--precision", choices=("float32", "float64"), default="float32", help="of ONNX written")
    add("--allow-inexact", action="store_true", help="write even if a smooth error bound is lost")
    add("--until", metavar="TENSOR", help="read ONNX only up to this tensor")
    add("--approximate", action="store_true", help="round irrational constants in ONNX read")
    add("--unscaled", action="store_true", help="read .nnet without its clamping and scaling")
    add_json(parser)


def execute(args: Namespace) -> None:
    """Convert, and say what was rounded."""
    saved = narrownet.convert(
        args.network,
        args.output,
        unroll=args.unroll,
        precision=args.precision,
        allow_inexact=args.allow_inexact,
        until=args.until,
        approximate=args.approximate,
        unscaled=args.unscaled,
    )
    network = saved.network
    if args.json:
        shape = {key: getattr(network, key) for key in ("inputs", "outputs", "width", "depth")}
        changes = {"rounded": saved.changed, "largest_change": saved.largest}
        error = saved.float_error
        say_json(shape | changes | {"float_error": None if error is None else repr(error)})
    else:
        say(f"{args.output}: width {network.width}, depth {network.depth}; {saved}")
