"""What `smooth` notes in a network. It serves display and export, and never a verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from narrownet.construct.encoding import Encoding
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import ZERO, Box, Point, Rational, as_text, count, rational
from narrownet.orbit.enclosed import SHARP

VERSION = 1
_MAX_GAIN_BITS = 2**24
_HALF = Rational(1, 2)


@dataclass(frozen=True)
class Record:
    """The `steps` and `delta` asked for, the `error_bound` met (None once lost), and log₂K."""

    steps: int
    delta: Rational | None
    error_bound: Rational | None
    gain_bits: int

    @staticmethod
    def of(network: Network) -> Record | None:
        """Return the record of a network that `smooth` made, or None for any other network."""
        match network.notes.get("smooth"):
            case None:
                return None
            case {
                "version": 1,
                "steps": int(steps),
                "delta": str() | None as delta,
                "error_bound": str() | None as bound,
                "gain_bits": int(bits),
            } if 0 <= bits <= _MAX_GAIN_BITS:
                numbers = [x if x is None else rational(x, "notes.smooth") for x in (delta, bound)]
                return Record(count(steps, "notes.smooth"), numbers[0], numbers[1], bits)
        raise InputError("damaged or of another version; run smooth again", "notes.smooth")

    def notes(self) -> dict[str, Any]:
        """Return the JSON value from which `of` restores this record."""
        numbers = {"delta": self.delta, "error_bound": self.error_bound}
        texts = {key: x if x is None else as_text(x) for key, x in numbers.items()}
        return {"version": VERSION, "steps": self.steps, **texts, "gain_bits": self.gain_bits}


def run_width(network: Network) -> Rational:
    """Return how sharp a run must be, so that its own error is nothing beside the network's."""
    record = Record.of(network)
    return min(SHARP, record.error_bound / 2**32) if record and record.error_bound else SHARP


def nearest_encoding(network: Network, box: Box) -> Point | None:
    """Return the encoding with the shortest tape that explains a state of a smoothed block.

    A valid run errs far less than the bound for the whole cube, so closer fits are tried first.
    None means that no encoding is near.
    """
    code, record = Encoding.of(network), Record.of(network)
    if record is None:
        return None
    blur = max(high - low for low, high in box)
    bound = record.error_bound or record.delta or ZERO
    x = [(low + high) / 2 for low, high in box]
    prefix = min(code.prefix.values(), key=lambda p: abs(x[1] * code.scale - p - _HALF))
    for error in sorted({min(bound, Rational(1, 2 ** (record.gain_bits // 2))), bound}):
        slack = error + blur
        left = _half(code, x[0], slack)
        right = _half(code, x[1] * code.scale - prefix, slack * code.scale)
        if left is not None and right is not None and all(abs(rest) <= slack for rest in x[2:]):
            return (left, (prefix + right) / code.scale, ZERO, ZERO)[: code.width]
    return None


def _half(code: Encoding, value: Rational, slack: Rational) -> Rational | None:
    """Read the nearest digits of a half tape until what remains is within the slack of blanks."""
    blanks = code.half(())
    cells: list[str] = []
    while abs(value - blanks) > slack:
        if not slack or not -slack <= value <= 1 + slack:
            return None
        value, slack = value * code.base, slack * code.base
        digit = min(code.valid_digits, key=lambda d: abs(value - d - _HALF))
        cells.append(code.symbol[digit])
        value -= digit
    return code.half(cells)
