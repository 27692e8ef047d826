"""Axes for numbers that floats cannot hold: huge ones, tiny ones, and close ones."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gmpy2
import numpy as np
from gmpy2 import mpfr

from narrownet.model.network import Floats
from narrownet.model.numbers import Rational
from narrownet.report.text import visible

# An exact number, a float, or one of `rounded`. They mix in arithmetic, inside `precisely`.
Real: TypeAlias = Any

_BITS = 256
_LONGEST_NAME = 40
_MARGIN = 0.06
# Drawing clips what is off the picture, but only if it is not too far off.
_FAR = 1e4
_LOGARITHMIC = 10**9


@contextlib.contextmanager
def precisely() -> Iterator[None]:
    """Let arithmetic on `Real`s keep far more digits than a picture needs."""
    with gmpy2.context(precision=_BITS):
        yield


def rounded(point: Sequence[Rational]) -> tuple[Real, ...]:
    """Return a point in little memory, however long or large its numbers are."""
    return tuple(mpfr(x, _BITS) for x in point)


@dataclass(frozen=True)
class Axis:
    """Puts x at (x − offset) / 10^power, or at log₁₀|x|. The picture shows `limits`."""

    name: str
    limits: tuple[float, float]
    offset: Real = 0
    power: int = 0
    logarithmic: bool = False
    unit: Real = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "unit", mpfr(10) ** self.power)

    @staticmethod
    def steps(last: int) -> "Axis":
        """Return the axis of the steps from 0 to `last`."""
        power = 0 if last < 10**12 else len(str(last)) - 1
        end = max(last, 1) / 10**power
        return Axis("step", (-end / 40, end * 41 / 40), power=power)

    @staticmethod
    def around(name: str, values: Iterable[Real]) -> "Axis":
        """Return a linear axis that shows the finite ones of `values`, with short ticks."""
        known = [x for x in map(mpfr, values) if gmpy2.is_finite(x)] or [mpfr(0)]
        low, high = min(known), max(known)
        size = max(-low, high)
        if high - low <= size / 2 ** (_BITS - 32):
            low, high = low - (size or 1) / 2, high + (size or 1) / 2
        offset = low if high - low < size / 10**4 else 0
        power = math.floor(gmpy2.log10(max(offset - low, high - offset)))
        power = 0 if -3 <= power <= 4 else power
        start, end = (float((x - offset) / mpfr(10) ** power) for x in (low, high))
        margin = (end - start) * _MARGIN
        return Axis(name, (start - margin, end + margin), offset, power)

    @staticmethod
    def along(name: str, values: Sequence[Real]) -> "Axis":
        """Return an axis for a sequence: logarithmic, if a linear one would flatten half of it."""
        sizes = sorted(abs(x) for x in values if x and gmpy2.is_finite(x))
        if not sizes or sizes[-1] < _LOGARITHMIC * sizes[(len(sizes) - 1) // 2]:
            return Axis.around(name, values)
        low, high = (float(gmpy2.log10(x)) for x in (sizes[0], sizes[-1]))
        margin = (high - low) * _MARGIN
        return Axis(name, (low - margin, high + margin), logarithmic=True)

    @property
    def label(self) -> str:
        """The name, and how to read the ticks."""
        name = visible(self.name, _LONGEST_NAME)
        if self.logarithmic:
            return f"log₁₀ |{name}|"
        above = f" above ≈{self.offset:.6g}" if self.offset else ""
        return name + above + (f" (× 1e{self.power})" if self.power else "")

    def __call__(self, value: Real) -> float:
        if self.logarithmic:
            return float(gmpy2.log10(abs(value))) if value else math.nan
        return float((value - self.offset) / self.unit)

    def each(self, values: Iterable[Real]) -> Floats:
        """Return the places of exact or rounded numbers."""
        return self._near(np.array([self(value) for value in values]))

    def floats(self, values: Floats) -> Floats:
        """Return the places of floats on a linear axis; none, if it is too fine for them."""
        unit = float(self.unit)
        if not 1e-300 < unit < 1e300 or abs(self.offset) > 1e11 * unit:
            return np.full_like(values, np.nan)
        with np.errstate(over="ignore"):
            return self._near((values - float(self.offset)) / unit)

    def _near(self, places: Floats) -> Floats:
        low, high = self.limits
        return np.clip(places, low - _FAR * (high - low), high + _FAR * (high - low))
