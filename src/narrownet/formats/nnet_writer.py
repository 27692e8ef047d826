"""Writes .nnet, in lines that the format's reference reader has room for."""

import sys
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from narrownet.formats.carry import paired
from narrownet.formats.files import PathLike, write_file
from narrownet.formats.nnet import after
from narrownet.formats.rounding import OPEN_BOUND, Rounding
from narrownet.model.activation import IDENTITY, RELU
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ONE, ZERO, Rational, as_decimal, nearest_float, rational

# The reader's buffer of 10,240 bytes also holds the line's end and a zero.
LINE_BYTES = 10_238

# The shortest number that still stands for no bound.
_OPEN = Rational(4 * 10**38)


def write_nnet(network: Network, path: PathLike) -> Rounding:
    """Write a ReLU network without clamps or scaling.

    Decimals that do not end are rounded, and so are those of a row that only then fits its line.
    """
    exact, errors = _chain(network), list[Rational]()
    n, sizes = network.inputs, [network.inputs, *(layer.size for layer in exact)]
    bound = Rational(OPEN_BOUND) if 43 * n <= LINE_BYTES else _OPEN
    lines = [
        "// narrownet-nnet version 1: inputs are neither clamped nor normalised",
        f"{len(exact)},{n},{network.outputs},{max(sizes)},",
        "".join(f"{size}," for size in sizes),
        "0,",
    ]

    def written(values: Sequence[Rational]) -> list[Rational]:
        line, stored = _line(values)
        lines.append(line)
        errors.extend(abs(new - old) for new, old in zip(stored, values, strict=True) if new != old)
        return stored

    for heading in [-bound] * n, [bound] * n, [ZERO] * (n + 1), [ONE] * (n + 1):
        written(heading)
    layers = []
    for layer in exact:
        rows = [written(row.dense(layer.inputs)) for row in layer.rows]
        bias = [written([row.constant])[0] for row in layer.rows]
        layers.append(Layer.dense(rows, bias, layer.activation))
    write_file(path, "\n".join(lines) + "\n")
    if max(map(len, lines)) > LINE_BYTES:
        warn("a line is too long for the .nnet reference reader; for other tools, save as .onnx")
    return Rounding(Network(tuple(layers)), len(errors), max(errors, default=ZERO))


def _line(values: Sequence[Rational]) -> tuple[str, list[Rational]]:
    """Return the most exact line that fits, else the most exact one, and the numbers in it."""
    texts = [(as_decimal(value) if value else "0.0") for value in values]
    stored = [v if t else rational(_float64(v)) for v, t in zip(values, texts, strict=True)]
    spelled = [t or as_decimal(v) or "" for t, v in zip(texts, stored, strict=True)]
    if len(line := ",".join(spelled) + ",") <= LINE_BYTES:
        return line, stored
    if len(line := _short_line(spelled)) > LINE_BYTES:
        roundings: list[Callable[[Rational], str]] = [_float64, _float32]
        for rounding in roundings:
            near = list(map(rounding, values))
            if len(short := _short_line(near)) <= LINE_BYTES:
                return short, list(map(rational, near))
    return line, stored


def _float64(value: Rational) -> str:
    if abs(value) > sys.float_info.max:
        raise InputError("a number is beyond the range of floats; save as .json")
    return repr(nearest_float(value))


def _float32(value: Rational) -> str:
    normal = 1e-37 < abs(value) < 1e38
    return str(np.float32(nearest_float(value))) if normal else _float64(value)


def _short_line(decimals: Sequence[str]) -> str:
    """Return the same numbers with no needless zeros."""
    texts = []
    for text in decimals:
        minus, digits, power = Decimal(text).as_tuple()
        whole = "".join(map(str, digits)).rstrip("0")
        scientific = f"{whole or 0}e{int(power) + len(digits) - len(whole)}"
        plain = f"{Decimal(scientific):f}".lstrip("0") if whole else "0"
        texts.append("-" * minus + min(plain, scientific, key=len) + ",")
    return "".join(texts)


def _chain(network: Network) -> list[Layer]:
    """Return the same function as ReLU layers and one affine layer at the end."""
    layers: list[Layer] = []
    for layer in paired(network).layers:
        if layer.activation not in (RELU, IDENTITY):
            name = quoted(layer.activation.name)
            raise InputError(f".nnet holds only ReLU networks, not {name}; save as .json or .onnx")
        before = layers.pop() if layers and layers[-1].activation == IDENTITY else None
        layers.append(after(layer, before.rows, before.inputs) if before else layer)
    if layers[-1].activation == RELU:
        size = network.outputs
        layers.append(Layer([*map(Affine.variable, range(size))], size, IDENTITY))
    return layers
