"""Half tapes as numbers in [0, 1]: digits in a base 2^bits, in time near linear in their count."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import gmpy2
from gmpy2 import mpz

from narrownet.model.numbers import ONE, ZERO, Rational

# A valid expansion that has not repeated after this many further digits is cut off.
MAX_PERIOD = 10_000

_ALPHABET = b"0123456789abcdefghijklmnopqrstuv"
_VALUES = bytes.maketrans(_ALPHABET, bytes(range(32)))
_CHARACTERS = bytes.maketrans(bytes(range(32)), _ALPHABET)


@dataclass(frozen=True)
class Expansion:
    """The valid digits that a number starts with, and what follows them.

    Either `period` repeats for ever, or it is empty and `rest` ∈ [0, 1] is the value of the cells
    that follow: it starts with no valid digit, unless the period is longer than MAX_PERIOD.
    """

    digits: list[int]
    period: list[int]
    rest: Rational


def value(digits: Sequence[int], rest: Rational | int, bits: int) -> Rational:
    """Return the number that starts with `digits` and goes on as `rest` does."""
    return (Rational(_number(digits, bits)) + rest) / (mpz(1) << bits * len(digits))


def leading_digit(scaled: Rational) -> int:
    """Return the odd d for which `scaled` is nearest to [d, d + 1]."""
    return int(scaled - Rational(1, 2)) | 1


def expand(number: Rational, bits: int, valid: Collection[int]) -> Expansion:
    """Expand a number in [0, 1]. Its next digit is the valid d with base·number in [d, d + 1]."""
    if number == 0:
        return Expansion([], [], number)
    # Past the denominator's factors of two the digits are periodic; take those before at once.
    length = -(-(number.denominator.bit_scan1() or 0) // bits)
    leading = ((number.numerator << bits * length) - 1) // number.denominator
    digits = _digits(leading, length, bits)
    if invalid := set(digits).difference(valid):
        length = min(map(digits.index, invalid))
        leading >>= bits * (len(digits) - length)
        del digits[length:]
    rest = first = number * (mpz(1) << bits * length) - leading
    period: list[int] = []
    while len(period) < MAX_PERIOD:
        whole, part = divmod(rest.numerator << bits, rest.denominator)
        digit = int(whole) - (part == 0 and int(whole) not in valid)
        if digit not in valid:
            break
        period.append(digit)
        rest = rest * (1 << bits) - digit
        if rest == first:
            return Expansion(digits, period, rest)
    return Expansion(digits + period, [], rest)


def nearest_expansion(number: Rational, bits: int, valid: Collection[int]) -> Expansion:
    """Expand as a block with a low flag reads: a digit counts up to ¼ outside its interval."""
    exact = expand(number, bits, valid)
    scaled = exact.rest * (1 << bits)
    digit = int(scaled // 2) * 2 + 1 - 2 * (scaled % 2 < Rational(1, 2))
    if exact.period or digit not in valid or not -1 <= 4 * (scaled - digit) <= 5:
        return exact
    # What that digit leaves over is clamped to the cube.
    tail = expand(min(max(scaled - digit, ZERO), ONE), bits, valid)
    return Expansion([*exact.digits, digit, *tail.digits], tail.period, tail.rest)


def _number(digits: Sequence[int], bits: int) -> mpz:
    """Return the whole number with these digits, the highest first."""
    if bits <= 5:
        return mpz("00" + bytes(digits).translate(_CHARACTERS).decode(), 1 << bits)
    return gmpy2.pack(list(digits[::-1]), bits)


def _digits(number: mpz, length: int, bits: int) -> list[int]:
    """Return the `length` digits of a whole number, the highest first."""
    marked = number + (mpz(1) << bits * length)
    if bits <= 5:  # as text, which spares an object for each digit
        return list(marked.digits(1 << bits)[1:].encode().translate(_VALUES))
    return list(map(int, gmpy2.unpack(marked, bits)[-2::-1]))
