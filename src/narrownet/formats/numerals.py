"""Parses one file's numbers: each spelling once, and within a limit on their total size."""

import re
from typing import Any

from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

# `1e9999` is short to write and long to hold, so a file may grow by only this much.
MAX_EXPANSION_BITS = 2**27
# No float64 is longer.
LONG_BITS = 1_200
# A matrix with fewer numbers is not worth loading NumPy for.
LARGE_MATRIX = 1_024

SHORT_DECIMAL = re.compile(r"-?[0-9]{1,60}(?:\.[0-9]{1,100})?")
# What GMP reads by itself, and is never long.
_PLAIN = re.compile(SHORT_DECIMAL.pattern + r"(?:e[-+]?[0-9]{1,2})?|-?[0-9]{1,99}/[1-9][0-9]{0,99}")


def bits(value: Rational) -> int:
    """Return the length of a number."""
    return value.numerator.bit_length() + value.denominator.bit_length()


class Numerals:
    """The values of the spellings seen so far."""

    def __init__(self) -> None:
        self.known: dict[str, Rational] = {}
        self.expansion = 0

    def value(self, entry: Any, place: str | None = None) -> Rational:
        """Return a number, given as text or as a value from JSON."""
        if isinstance(entry, str):
            if entry in self.known:
                return self.known[entry]
            if _PLAIN.fullmatch(entry):
                value = self.known[entry] = Rational(entry)
                return value
        value = rational(entry, place)
        size = bits(value)
        if size > LONG_BITS and size > 8 * len(str(entry)):
            self.expand(size, place)
        elif isinstance(entry, str):
            self.known[entry] = value
        return value

    def expand(self, size: int, place: str | None = None) -> None:
        """Count `size` bits that the text does not spell out."""
        self.expansion += size
        if self.expansion > MAX_EXPANSION_BITS:
            cause = f"exponents and products add over {MAX_EXPANSION_BITS >> 23} MiB of digits"
            raise InputError(f"{cause}; rescale the numbers", place)

    def row(self, entries: object, place: str) -> list[Rational]:
        """Return a JSON list of numbers."""
        if not isinstance(entries, list) or not entries:
            raise InputError('expected a list of numbers, such as ["1", "-1/4"]', place)
        try:
            return [self.known[entry] for entry in entries]
        except (KeyError, TypeError):
            return [self.value(entry, f"{place}[{i}]") for i, entry in enumerate(entries)]
