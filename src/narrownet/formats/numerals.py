"""Parses one file's numbers: each spelling once, and within a limit on their total size."""

from typing import Any

from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, rational

# `1e9999` is short to write and long to hold, so a file may grow by only this much.
MAX_EXPANSION_BITS = 2**27


class Numerals:
    """The values of the spellings seen so far."""

    def __init__(self) -> None:
        self.known: dict[str, Rational] = {}
        self.expansion = 0

    def value(self, entry: Any, place: str | None = None) -> Rational:
        """Return a number, given as text or as a value from JSON."""
        if isinstance(entry, str) and entry in self.known:
            return self.known[entry]
        value = rational(entry, place)
        bits = value.numerator.bit_length() + value.denominator.bit_length()
        if bits > 1024:
            self.expansion += max(bits - 8 * len(str(entry)), 0)
            if self.expansion > MAX_EXPANSION_BITS:
                cause = f"exponents add over {MAX_EXPANSION_BITS >> 23} MiB of digits to the file"
                raise InputError(cause, place)
        if isinstance(entry, str):
            self.known[entry] = value
        return value

    def row(self, entries: object, place: str) -> list[Rational]:
        """Return a JSON list of numbers."""
        if not isinstance(entries, list) or not entries:
            raise InputError('expected a list of numbers, such as ["1", "-1/4"]', place)
        try:
            return [self.known[entry] for entry in entries]
        except (KeyError, TypeError):
            return [self.value(entry, f"{place}[{i}]") for i, entry in enumerate(entries)]
