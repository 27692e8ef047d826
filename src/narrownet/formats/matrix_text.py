"""Reads a large matrix of numbers from text at compiled speed, and still exactly."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from narrownet.formats.numerals import Numerals
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.graph import Builder, Dense, Ids, Weights, exact_array, rounded
from narrownet.model.memory import collector_paused
from narrownet.model.network import FloatLayer, Floats, Layer
from narrownet.model.numbers import Rational, nearest_float
from narrownet.native import library


class _RoundedLayer(Layer):
    """A layer with weights such as 0.1. It keeps their text, and makes rationals when asked."""

    def __init__(
        self,
        text: str,
        nearest: Floats,
        bias: Sequence[Rational],
        activation: Activation,
        carry: int,
    ) -> None:
        self._text, self._bias = text, tuple(bias)
        self.floats, self.floats_are_exact = (nearest, rounded(exact_array(bias))), False
        self._shape(nearest.shape[0], nearest.shape[1], activation, carry)

    @cached_property
    def _weights(self) -> Weights:
        values = map(Numerals().value, self._text.split(","))
        return np.fromiter(values, object, self.size * self.inputs).reshape(self.size, -1)

    @cached_property
    def rows(self) -> tuple[Affine, ...]:  # type: ignore[override]
        """The exact value of every weight."""
        with collector_paused():
            return tuple(
                Affine(tuple([term for term in enumerate(row) if term[1]]), constant)
                for row, constant in zip(self._weights.tolist(), self._bias, strict=True)
            )

    def _build_rows(self, builder: Builder, values: Ids) -> Ids:
        return builder.add(
            Dense(builder.size, values[None], self._weights, exact_array(self._bias))
        )


@cache
def _code() -> ctypes.CDLL:
    code, count, address = (
        library(Path(__file__).with_suffix(".c")),
        ctypes.c_int64,
        ctypes.c_void_p,
    )
    code.read_numbers.argtypes = address, count, address, count
    code.read_numbers.restype = ctypes.c_bool
    code.flatten_json.argtypes = address, address, address
    code.flatten_json.restype = count
    return code


def flattened(text: str, before: re.Pattern[str]) -> Iterator[tuple[int, int, str, int]]:
    """Yield the JSON matrices of plain numbers that follow a pattern.

    Each comes as its start and end in `text`, its entries with commas between, and its width.
    """
    # One byte for each character, so that positions agree.
    data = text.encode("ascii", "replace")
    origin = np.frombuffer(data, np.uint8).ctypes.data
    copy, sizes, end = np.empty(len(data), np.uint8), np.zeros(2, np.int64), 0
    while found := before.search(text, end):
        first = found.end()
        end = first + _code().flatten_json(origin + first, copy.ctypes.data, sizes.ctypes.data)
        if end > first:
            yield first, end, str(copy[: sizes[0] - 1].data, "ascii"), int(sizes[1])


def dense_layer(
    text: str, inputs: int, bias: Sequence[Rational], activation: Activation, carry: int = 0
) -> Layer | None:
    """Return the layer whose weights `text` lists, row after row, with commas between.

    None leaves it to the caller's own reading: the matrix is mostly zeros, or has something odd.
    """
    size = len(bias) * inputs
    if text.count(",") + 1 != size or not text.isascii():
        return None
    values, data = np.empty(size), text.encode()
    inexact = _code().read_numbers(data, len(data), values.ctypes.data, size)
    if len(unread := np.isnan(values).nonzero()[0]):
        entries, numerals = text.split(","), Numerals()
        try:
            for i in unread.tolist():
                value = numerals.value(entries[i])
                values[i] = near = nearest_float(value)
                inexact |= near != value
                if numerals.expansion:
                    return None
        except InputError:
            return None
    if 2 * np.count_nonzero(values) < size:
        return None
    weights, constants = values.reshape(-1, inputs), exact_array(bias)
    if inexact or constants.dtype == object:
        return _RoundedLayer(text, weights, bias, activation, carry)
    return FloatLayer(weights, constants, activation, carry)
