"""Short dyadic numbers near real ones."""

import math
from collections.abc import Callable

from flint import arb

from narrownet.model.enclosure import ball, endpoints
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational
from narrownet.model.precision import working_precision

_HALF = Rational(1, 2)
# So far below the rounding that any build of the ball arithmetic gives the same weights.
_SPARE_BITS = 48


def log_above(value: Rational) -> int:
    """Return the least n with 2^n ≥ value > 0."""
    n = value.numerator.bit_length() - value.denominator.bit_length()
    return n + (Rational(2) ** n < value)


def power_above(value: Rational) -> Rational:
    """Return the least power of two that is at least `value` > 0."""
    return Rational(2) ** log_above(value)


def power_below(value: Rational) -> Rational:
    """Return the greatest power of two that is at most `value` > 0."""
    return 1 / power_above(1 / value)


def rounded(real: Callable[[], arb], tolerance: Rational) -> Rational:
    """Return a short dyadic within `tolerance` of what `real` encloses at any precision."""
    unit = power_below(tolerance)
    bits = max(0, -log_above(unit)) + 2 * _SPARE_BITS
    for factor in (1, 4, 16, 64):
        with working_precision(bits * factor):
            value = real()
            if value.rad() < ball(unit / 2**_SPARE_BITS):
                return math.floor(endpoints(value)[0] / unit + _HALF) * unit
    raise InputError("the activation's balls do not shrink as the precision grows; use arb methods")
