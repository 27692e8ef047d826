"""The .nnet format: a ReLU chain, with limits on its inputs and a scaling of both ends."""

import os
import re
from collections.abc import Iterable

from narrownet.formats.files import PathLike, read_text
from narrownet.formats.numerals import LARGE_MATRIX, Numerals
from narrownet.formats.rounding import OPEN_BOUND
from narrownet.model.activation import IDENTITY, RELU, Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, warn
from narrownet.model.network import MAX_LAYERS, Layer, Network
from narrownet.model.numbers import ONE, Rational

MAX_NNET_BYTES = 64 * 2**20

_OPEN = Rational(OPEN_BOUND)
_LONE_ZERO = re.compile(r"0+(\.0*)?\s*")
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

    def line(self, what: str) -> tuple[str, str]:
        """Return the next line without its last comma, and its place."""
        if not (text := self.advance()):
            raise InputError(f"the file ends where {what} should follow", self.place)
        return text.removesuffix(","), self.place

    def numbers(
        self, line: tuple[str, str], count: int, what: str, limits: bool = False
    ) -> list[Rational]:
        text, place = line
        if (found := text.count(",") + 1) != count:
            raise InputError(f"expected {count} numbers for {what}, not {found}", place)
        if "inf" in (text := text.lower()) and not limits:
            raise InputError(f"{what} must be finite", place)
        return [self.numerals.value(entry.strip(), place) for entry in text.split(",")]

    def counts(self, line: tuple[str, str], count: int, what: str) -> list[int]:
        values = self.numbers(line, count, what)
        if any(value.denominator != 1 or not 0 < value < MAX_NNET_BYTES for value in values):
            raise InputError(f"{what} must be whole numbers above zero", line[1])
        return [int(value) for value in values]


def _sizes(lines: _Lines) -> list[int]:
    """Return the count of inputs, and of each layer's neurons."""
    what = "the counts of layers, inputs, outputs and width"
    first = lines.line(what)
    # Some writers give only the count of layers, and some repeat the last size.
    depth, *ends = lines.counts(first, 4 if "," in first[0] else 1, what)
    if depth > MAX_LAYERS:
        raise InputError(f"there are more than {MAX_LAYERS:,} layers", lines.place)
    second = lines.line("the layer sizes")
    repeated = second[0].count(",") == depth + 1
    sizes = lines.counts(second, depth + 1 + repeated, "the layer sizes")
    if repeated and sizes.pop() != sizes[-1]:
        raise InputError(f"expected {depth + 1} layer sizes, not {depth + 2}", lines.place)
    if ends and [sizes[0], sizes[-1]] != ends[:2]:
        raise InputError(f"the sizes must start with {ends[0]} and end with {ends[1]}", lines.place)
    return sizes


def _scaling(lines: _Lines, inputs: int) -> list[list[Rational]]:
    """Return the minima, maxima, means and ranges; none if each of their lines is a lone 0."""
    lines.advance()  # A flag that the format no longer uses.
    names = "the input minima", "the input maxima", "the means", "the ranges"
    found = [lines.line(name) for name in names]
    if all(_LONE_ZERO.fullmatch(text) for text, _ in found):
        return []
    lows, highs = (lines.numbers(found[i], inputs, names[i], limits=True) for i in (0, 1))
    if any(low > high for low, high in zip(lows, highs, strict=True)):
        raise InputError("an input's maximum is below its minimum", found[1][1])
    means, ranges = (lines.numbers(found[i], inputs + 1, names[i]) for i in (2, 3))
    if not all(ranges):
        raise InputError("a range is zero", lines.place)
    return [lows, highs, means, ranges]


def _layer(lines: _Lines, number: int, inputs: int, size: int, activation: Activation) -> Layer:
    a_row, a_bias = f"a row of layer {number}", f"a bias of layer {number}"
    rows = []
    for _ in range(size):
        rows.append(row := lines.line(a_row))
        if row[0].count(",") + 1 != inputs:
            lines.numbers(row, inputs, a_row)
    bias = [lines.numbers(lines.line(a_bias), 1, a_bias)[0] for _ in rows]
    if size * inputs >= LARGE_MATRIX:
        from narrownet.formats.matrix_text import dense_layer

        if layer := dense_layer(",".join([text for text, _ in rows]), inputs, bias, activation):
            return layer
    return Layer.dense([lines.numbers(row, inputs, a_row) for row in rows], bias, activation)


def read_nnet(path: PathLike, unscaled: bool = False) -> Network:
    """Return the file's full evaluation, or only its layers if `unscaled`."""
    lines = _Lines(path)
    sizes = _sizes(lines)
    inputs, depth = sizes[0], len(sizes) - 1
    scaling = _scaling(lines, inputs)
    layers = [
        _layer(lines, i, sizes[i - 1], sizes[i], RELU if i < depth else IDENTITY)
        for i in range(1, depth + 1)
    ]
    if lines.advance():
        raise InputError("numbers follow the last layer", lines.place)
    if unscaled or not scaling:
        return Network(tuple(layers))
    lows, highs, means, ranges = scaling
    clamps, clamped = _clamping(lows, highs)
    if not (clamps or any(means) or set(ranges) != {ONE}):
        return Network(tuple(layers))
    warn(
        f"{lines.name}: inputs are clamped and normalised and outputs rescaled, as the header says;"
        " for queries in normalised units, first use `narrownet convert --unscaled`"
    )
    scaled = [(x - mean) / size for x, mean, size in zip(clamped, means, ranges, strict=False)]
    layers[0] = after(layers[0], scaled, clamps[0].size if clamps else inputs)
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


def after(layer: Layer, forms: Iterable[Affine], inputs: int) -> Layer:
    """Return the layer that reads `forms` in place of its own inputs."""
    values = list(forms)
    return Layer([row.substitute(values) for row in layer.rows], inputs, layer.activation)
