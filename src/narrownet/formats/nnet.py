"""The .nnet format: a ReLU chain, with limits on its inputs and a scaling of both ends."""

import os
import re
import sys
from collections.abc import Iterable

from narrownet.formats.carry import paired
from narrownet.formats.files import PathLike, read_text, write_file
from narrownet.formats.numerals import Numerals
from narrownet.formats.rounding import OPEN_BOUND, Rounding
from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import MAX_LAYERS, Layer, Network
from narrownet.model.numbers import ONE, ZERO, Rational, as_decimal, nearest_float, rational

MAX_NNET_BYTES = 64 * 2**20

_OPEN = Rational(OPEN_BOUND)
_LINE = re.compile(r"\s++|//.*|(.+)")


class _Lines:
    """The lines that hold numbers, one list at a time."""

    def __init__(self, path: PathLike) -> None:
        self.name = self.place = os.fspath(path)
        self.text = read_text(path, MAX_NNET_BYTES)
        self.rest = (line for line in _LINE.finditer(self.text) if line[1])
        self.position, self.number = 0, 1
        self.numerals = Numerals()
        self.numerals.known.update({"inf": _OPEN, "+inf": _OPEN, "-inf": -_OPEN})

    def advance(self) -> str:
        """Return the next line, or nothing at the end."""
        if (line := next(self.rest, None)) is None:
            return ""
        self.number += self.text.count("\n", self.position, line.start())
        self.position, self.place = line.start(), f"{self.name}:{self.number}"
        return line[1].partition("//")[0].strip()

    def take(self, count: int, what: str, limits: bool = False) -> list[Rational]:
        if not (text := self.advance().lower()):
            raise InputError(f"the file ends where {what} should follow", self.place)
        text = text.removesuffix(",")
        if (found := text.count(",") + 1) != count:
            raise InputError(f"expected {count} numbers for {what}, not {found}", self.place)
        if "inf" in text and not limits:
            raise InputError(f"{what} must be finite", self.place)
        return [self.numerals.value(entry.strip(), self.place) for entry in text.split(",")]

    def counts(self, count: int, what: str) -> list[int]:
        values = self.take(count, what)
        if any(value.denominator != 1 or not 0 < value < MAX_NNET_BYTES for value in values):
            raise InputError(f"{what} must be whole numbers above zero", self.place)
        return [int(value) for value in values]


def read_nnet(path: PathLike, unscaled: bool = False) -> Network:
    """Return the file's full evaluation, or only its layers if `unscaled`."""
    lines = _Lines(path)
    depth, inputs, outputs, _ = lines.counts(4, "the counts of layers, inputs, outputs and width")
    if depth > MAX_LAYERS:
        raise InputError(f"there are more than {MAX_LAYERS:,} layers", lines.place)
    sizes = lines.counts(depth + 1, "the layer sizes")
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise InputError(f"the sizes must start with {inputs} and end with {outputs}", lines.place)
    lines.advance()  # A flag that the format no longer uses.
    lows, highs = (lines.take(inputs, f"the input {end}", True) for end in ("minima", "maxima"))
    if any(low > high for low, high in zip(lows, highs, strict=True)):
        raise InputError("an input's maximum is below its minimum", lines.place)
    means, ranges = (lines.take(inputs + 1, f"the {what}") for what in ("means", "ranges"))
    if not all(ranges):
        raise InputError("a range is zero", lines.place)
    layers = []
    for i in range(depth):
        rows = [lines.take(sizes[i], f"a row of layer {i + 1}") for _ in range(sizes[i + 1])]
        bias = [lines.take(1, f"a bias of layer {i + 1}")[0] for _ in rows]
        layers.append(Layer.dense(rows, bias, RELU if i + 1 < depth else IDENTITY))
    if lines.advance():
        raise InputError("numbers follow the last layer", lines.place)

    clamps, clamped = _clamping(lows, highs)
    if unscaled or not (clamps or any(means) or set(ranges) != {ONE}):
        return Network(tuple(layers))
    warn(
        f"{lines.name}: inputs are clamped and normalised and outputs rescaled, as the header says;"
        " for queries in normalised units, first use `narrownet convert --unscaled`"
    )
    scaled = [(x - mean) / size for x, mean, size in zip(clamped, means, ranges, strict=False)]
    layers[0] = _after(layers[0], scaled, clamps[0].size if clamps else inputs)
    rescaled = [row * ranges[-1] + means[-1] for row in layers[-1].rows]
    return Network((*clamps, *layers[:-1], Layer(rescaled, layers[-1].inputs, IDENTITY)))


def _clamping(lows: list[Rational], highs: list[Rational]) -> tuple[list[Layer], list[Affine]]:
    """Return the layer that clamps, if any input needs one, and each clamped input after it."""
    if max(lows) <= -_OPEN and min(highs) >= _OPEN:
        return [], [Affine.variable(i) for i in range(len(lows))]
    rows: list[Affine] = []

    def relu(form: Affine) -> Affine:
        rows.append(form)
        return Affine.variable(len(rows) - 1)

    clamped = []
    for i, (low, high) in enumerate(zip(lows, highs, strict=True)):
        x = Affine.variable(i)
        above = low + relu(x - low) if low > -_OPEN else relu(x) - relu(-x)
        clamped.append(above - relu(x - high) if high < _OPEN else above)
    return [Layer(rows, len(lows))], clamped


def _after(layer: Layer, forms: Iterable[Affine], inputs: int) -> Layer:
    values = list(forms)
    return Layer([row.substitute(values) for row in layer.rows], inputs, layer.activation)


def write_nnet(network: Network, path: PathLike) -> Rounding:
    """Write a ReLU network without clamps or scaling. Decimals that do not end are rounded."""
    exact = _chain(network)
    errors: list[Rational] = []

    def decimal(value: Rational) -> Rational:
        if as_decimal(value):
            return value
        if abs(value) > sys.float_info.max:
            raise InputError("a number is beyond the range of floats; save as .json")
        errors.append(abs((near := rational(repr(nearest_float(value)))) - value))
        return near

    def line(values: Iterable[Rational]) -> str:
        return "".join(f"{as_decimal(value) if value else '0.0'}," for value in values)

    n, sizes = network.inputs, [network.inputs, *(layer.size for layer in exact)]
    lines = [
        "// narrownet-nnet version 1: inputs are neither clamped nor normalised",
        f"{len(exact)},{n},{network.outputs},{max(sizes)},",
        "".join(f"{size}," for size in sizes),
        "0,",
        *map(line, ([-_OPEN] * n, [_OPEN] * n, [ZERO] * (n + 1), [ONE] * (n + 1))),
    ]
    layers = []
    for layer in exact:
        rows = [
            Affine.of(((i, decimal(a)) for i, a in row.terms), decimal(row.constant))
            for row in layer.rows
        ]
        layers.append(Layer(rows, layer.inputs, layer.activation))
        lines += [line(row.dense(layer.inputs)) for row in rows]
        lines += [line([row.constant]) for row in rows]
    write_file(path, "\n".join(lines) + "\n")
    return Rounding(Network(tuple(layers)), len(errors), max(errors, default=ZERO))


def _chain(network: Network) -> list[Layer]:
    """Return the same function as ReLU layers and one affine layer at the end."""
    layers: list[Layer] = []
    for layer in paired(network).layers:
        if layer.activation not in (RELU, IDENTITY):
            name = quoted(layer.activation.name)
            raise InputError(f".nnet holds only ReLU networks, not {name}; save as .json or .onnx")
        before = layers.pop() if layers and layers[-1].activation == IDENTITY else None
        layers.append(_after(layer, before.rows, before.inputs) if before else layer)
    if layers[-1].activation == RELU:
        size = network.outputs
        layers.append(Layer([*map(Affine.variable, range(size))], size, IDENTITY))
    return layers
