"""Exact numbers: reading, writing, and rounding to floats in a chosen direction."""

import decimal
import math
import numbers
import re
import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

from gmpy2 import mpq, mpz

from narrownet.model.errors import InputError, quoted

Rational: TypeAlias = mpq
Number: TypeAlias = int | float | str | Fraction | Decimal | mpq | mpz
Point: TypeAlias = tuple[Rational, ...]
Interval: TypeAlias = tuple[Rational, Rational]
Box: TypeAlias = tuple[Interval, ...]

ZERO = Rational(0)
ONE = Rational(1)
_LARGEST_FLOAT = Rational(sys.float_info.max)

MAX_DIGITS = 10_000_000
MAX_EXPONENT = 10_000
MAX_COUNT_BITS = 10_000

# Python's own int() refuses decimal text past 4,300 digits, so readers of our output would too.
_DECIMAL_BITS = 13_000
_INTEGER = r"(?:0x[0-9a-f]+|[0-9]+)"
_RATIO = re.compile(rf"([+-]?)({_INTEGER})(?:\s*/\s*({_INTEGER}))?")
_DECIMAL = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:e([+-]?[0-9]+))?")
_UNIT = re.compile(r"([+-]?)(2|10)\^(-?[0-9]{1,4})")
_POWER = re.compile(r"([0-9]{1,20})\s*(?:\^|\*\*)\s*([0-9]{1,20})")


def rational(value: Number, place: str | None = None) -> Rational:
    """Return `value` exactly. Text may be `-2`, `3/4`, `0x1f/0x100`, `0.1`, `1e-3` or `2^-9`."""
    if isinstance(value, Rational):
        return value
    if isinstance(value, str | Decimal):
        return _parse(str(value), place)
    if isinstance(value, numbers.Rational) and not isinstance(value, bool):
        return Rational(int(value.numerator), int(value.denominator))
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return Rational(float(value))
    raise InputError(f"{quoted(value)} is not a finite number", place)


def _parse(text: str, place: str | None) -> Rational:
    if len(text) > MAX_DIGITS:
        raise InputError(f"a number has more than {MAX_DIGITS:,} digits; shorten it", place)
    plain = text.strip().lower()
    if ratio := _RATIO.fullmatch(plain):
        sign, numerator, denominator = ratio[1], _integer(ratio[2]), _integer(ratio[3] or "1")
        if denominator == 0:
            raise InputError(f"{quoted(text)} divides by zero", place)
        value = Rational(numerator, denominator)
    elif decimal := _DECIMAL.fullmatch(plain):
        sign, whole, fraction = decimal[1], decimal[2], decimal[3] or ""
        exponent = mpz((decimal[4] or "0").lstrip("+"), 10)
        if abs(exponent) > MAX_EXPONENT:
            raise InputError(f"the exponent of {quoted(text)} is beyond ±{MAX_EXPONENT:,}", place)
        value = mpz(whole + fraction, 10) * Rational(10) ** int(exponent - len(fraction))
    elif unit := _UNIT.fullmatch(plain):
        sign, value = unit[1], Rational(int(unit[2])) ** int(unit[3])
    else:
        raise InputError(f"{quoted(text)} is not a number; write it as 2, 0.25, 1e-3 or 3/4", place)
    return -value if sign == "-" else value


def _integer(text: str) -> mpz:
    return mpz(text[2:], 16) if text.startswith("0x") else mpz(text, 10)


def count(value: int | str, place: str | None = None) -> int:
    """Return a count, given as an integer or as text such as `107`, `1e6` or `2^64`."""
    if isinstance(value, str):
        value = value.strip().replace("_", "")
        if power := _POWER.fullmatch(value):
            base, exponent = int(power[1]), int(power[2])
            if (base.bit_length() - 1) * exponent > MAX_COUNT_BITS:
                raise InputError(f"{quoted(value)} is above 2^{MAX_COUNT_BITS}", place)
            value = base**exponent
    try:
        number = rational(value)
    except InputError:
        number = -ONE
    if number < 0 or number.denominator != 1:
        raise InputError(f"{quoted(value)} is not a count; write it as 107, 1e6 or 2^64", place)
    if number > 2**MAX_COUNT_BITS:
        raise InputError(f"the count is above 2^{MAX_COUNT_BITS}", place)
    return int(number)


def as_text(value: Rational) -> str:
    """Return `3/4` or `-2`, with a long numerator or denominator in hexadecimal."""
    top, bottom = value.numerator, value.denominator
    if top.bit_length() + bottom.bit_length() <= _DECIMAL_BITS:
        return str(value)
    parts = [top] if bottom == 1 else [top, bottom]
    return "/".join(hex(n) if n.bit_length() > _DECIMAL_BITS else str(n) for n in parts)


def as_decimal(value: Rational) -> str | None:
    """Return the exact decimal expansion, with a point, or None where it does not end."""
    twos = value.denominator.bit_scan1() or 0
    rest, fives = value.denominator >> twos, 0
    while rest % 5 == 0:
        rest, fives = rest // 5, fives + 1
    if rest != 1:
        return None
    places = max(twos, fives, 1)
    digits = str(abs(value.numerator) * mpz(10) ** places // value.denominator).zfill(places + 1)
    return f"{'-' if value < 0 else ''}{digits[:-places]}.{digits[-places:]}"


def as_decimal_or_ratio(value: Rational) -> str:
    """Return `0.25` or `2` where the decimal expansion ends, and else `1/3`. Both are exact."""
    return (as_decimal(value) or as_text(value)).removesuffix(".0")


def nearest_float(value: Rational) -> float:
    """Return a float next to `value`, or an infinity beyond the range of floats."""
    if abs(value) > _LARGEST_FLOAT:
        return math.inf if value > 0 else -math.inf
    return int(value.numerator) / int(value.denominator)


def float_below(value: Rational) -> float:
    """Return the greatest float that is at most `value`."""
    near = nearest_float(value)
    if near == -math.inf or (near != math.inf and Rational(near) <= value):
        return near
    return math.nextafter(near, -math.inf)


def float_above(value: Rational) -> float:
    """Return the least float that is at least `value`."""
    return -float_below(-value)


def is_float32(value: Rational) -> bool:
    """Whether a float32 holds `value` exactly."""
    numerator, denominator = abs(value.numerator), value.denominator
    digits = numerator.bit_length() - (numerator.bit_scan1() or 0)
    dyadic = denominator.bit_count() == 1
    return dyadic and digits <= 24 and denominator <= 2**149 and abs(value) < 2**128


def binary_unit(value: Rational) -> Rational:
    """Return a power of two above the positive `value`, and less than four times it."""
    return Rational(2) ** (value.numerator.bit_length() - value.denominator.bit_length() + 1)


def short_inside(low: Rational, high: Rational) -> Rational:
    """Return a short binary fraction between two ends: in the middle half if a float32 is there."""
    quarter = (high - low) / 4
    central, anywhere = _shortest(low + quarter, high - quarter), _shortest(low, high)
    return anywhere if is_float32(anywhere) and not is_float32(central) else central


def _shortest(low: Rational, high: Rational) -> Rational:
    """Return the binary fraction strictly between the ends that has the fewest digits."""
    if low < 0 < high:
        return ZERO
    # No two multiples of this unit fit between the ends, so one that does is the shortest.
    unit = binary_unit(high - low)
    while (value := (math.floor(low / unit) + 1) * unit) >= high:
        unit /= 2
    return value


def point_box(point: Sequence[Rational]) -> Box:
    """Return the box that holds just one point."""
    return tuple((x, x) for x in point)


def centre_of(box: Box) -> Point:
    """Return the middle of a box."""
    return tuple((low + high) / 2 for low, high in box)


def hull(first: Box | None, second: Box) -> Box:
    """Return the least box around both; the first may be missing."""
    pairs = zip(first or second, second, strict=True)
    return tuple((min(a, c), max(b, d)) for (a, b), (c, d) in pairs)


def intersection(first: Box | None, second: Box) -> Box:
    """Return the part common to both, whose ends may cross; the first may be missing."""
    pairs = zip(first or second, second, strict=True)
    return tuple((max(a, c), min(b, d)) for (a, b), (c, d) in pairs)


def within(inner: Box | None, outer: Box | None, gap: Rational) -> bool:
    """Whether both boxes are known, and no end of `outer` is more than `gap` beyond `inner`."""
    if inner is None or outer is None:
        return False
    return all(a - c <= gap and d - b <= gap for (a, b), (c, d) in zip(inner, outer, strict=True))


def approximately(value: Rational, direction: int = 0) -> str:
    """Return ten significant digits for people: the nearest, or rounded down (-1) or up (1)."""
    rounding = (decimal.ROUND_FLOOR, decimal.ROUND_HALF_EVEN, decimal.ROUND_CEILING)[direction + 1]
    context = decimal.Context(10, rounding, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    # Decimal takes quadratic time to read long integers, so scale to about twenty digits first.
    bits = value.numerator.bit_length() - value.denominator.bit_length()
    places = 20 - bits * 30103 // 100_000
    scaled = (math.ceil if direction > 0 else math.floor)(value * Rational(10) ** places)
    result = context.scaleb(Decimal(int(scaled)), -places).normalize(context)
    return f"{result:f}" if -5 <= result.adjusted() < 10 else f"{result:e}"
