"""Half tapes as numbers in [0, 1]: digits in a base 2^bits, in time near linear in their count."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import gmpy2
from gmpy2 import mpz

from narrownet.model.numbers import Rational

# A valid expansion that has not repeated after this many further digits is cut off.
MAX_PERIOD = 100_000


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
    leading: mpz = gmpy2.pack(list(digits[::-1]), bits)
    return (Rational(leading) + rest) / (mpz(1) << bits * len(digits))


def expand(number: Rational, bits: int, valid: Collection[int]) -> Expansion:
    """Expand a number in [0, 1]. Its next digit is the valid d with base·number in [d, d + 1]."""
    if number == 0:
        return Expansion([], [], number)
    # Past the denominator's factors of two the digits are periodic; take those before at once.
    length = -(-(number.denominator.bit_scan1() or 0) // bits)
    leading = ((number.numerator << bits * length) - 1) // number.denominator
    digits = list(map(int, gmpy2.unpack(leading + (mpz(1) << bits * length), bits)[-2::-1]))
    if invalid := set(digits).difference(valid):
        length = min(map(digits.index, invalid))
        leading >>= bits * (len(digits) - length)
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
            return Expansion(digits[:length], period, rest)
    return Expansion(digits[:length] + period, [], rest)
