"""For each activation: a band around a linear function that holds it over a box of arguments.

Arrays have a row per neuron and a column per cell.
"""

from typing import NamedTuple

import numpy as np

from narrownet.model.activation import TRANSCENDENTAL, Activation
from narrownet.model.numbers import nearest_float
from narrownet.verifier.bounding.forward.curves import Curve
from narrownet.verifier.bounding.forward.rounding import TINY, Floats, ball, padding

Slopes = tuple[Floats, ...]


class Band(NamedTuple):
    """f(z) is within `error` of Σ slopes[i]·z[i] + offset, and lies in [low, high].

    A slope of exactly 0 asks nothing of its argument, which may be unbounded.
    """

    slopes: Slopes
    offset: Floats
    error: Floats
    low: Floats
    high: Floats


class Rule:
    """How one activation is bounded and, approximately, evaluated. Arguments come as sequences."""

    def band(self, low: Slopes, high: Slopes) -> Band:
        """Return a band that holds the activation over the box."""
        raise NotImplementedError

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        """Return its value and its partial derivatives."""
        raise NotImplementedError


class _Rectifier(Rule):
    def __init__(self, leak: float | None) -> None:
        self.leak = leak

    def band(self, low: Slopes, high: Slopes) -> Band:
        (lo,), (hi,) = low, high
        under, over = np.minimum(lo, 0), np.maximum(hi, 0)
        bent = (lo < 0) & (hi > 0)
        slope = np.where(bent, over / (over - under), lo >= 0)
        # relu(z) − slope·z is 0 at the kink and greatest at an end.
        gap = np.where(bent, np.maximum(-slope * under, over - slope * over), 0) / 2
        error = np.where(bent, gap + padding(over - under), 0)
        if self.leak is None:
            return Band((slope,), gap, error, np.maximum(lo, 0), over)
        leak = self.leak
        pad = padding(np.maximum(-under, over) * (2 + 2 * abs(leak)))
        ends = [self.at((z,))[0] for z in (lo, hi, np.clip(0, lo, hi))]
        slope, error = leak + (1 - leak) * slope, abs(1 - leak) * error + pad
        return Band((slope,), (1 - leak) * gap, error, np.min(ends, 0) - pad, np.max(ends, 0) + pad)

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        slope = np.where(z[0] >= 0, 1, self.leak or 0.0)
        return slope * z[0], (slope,)


class _Gate(Rule):
    def band(self, low: Slopes, high: Slopes) -> Band:
        opened, shut = low[0] >= 0, high[0] < 0
        slope = np.where(opened, 1, np.where(shut, 0, 0.5))
        # Undecided, the gate gives v/2 ± v/2.
        error = np.where(opened | shut, 0, np.maximum(-low[1], high[1]) / 2 + TINY)
        floor = np.where(opened, low[1], np.where(shut, 0, np.minimum(low[1], 0)))
        ceiling = np.where(opened, high[1], np.where(shut, 0, np.maximum(high[1], 0)))
        zero = np.zeros_like(slope)
        return Band((zero, slope), zero, error, floor, ceiling)

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        return np.where(z[0] >= 0, z[1], 0), (np.zeros_like(z[0]), (z[0] >= 0).astype(float))


class _Product(Rule):
    def band(self, low: Slopes, high: Slopes) -> Band:
        (a, r), (b, s) = ball(low[0], high[0]), ball(low[1], high[1])
        pad = padding((abs(a) + r) * (abs(b) + s))
        corners = np.array([x * y for x in (low[0], high[0]) for y in (low[1], high[1])])
        return Band((b, a), -a * b, r * s + pad, corners.min(0) - pad, corners.max(0) + pad)

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        return z[0] * z[1], (z[1], z[0])


class _Square(Rule):
    def band(self, low: Slopes, high: Slopes) -> Band:
        a, r = ball(low[0], high[0])
        most = np.maximum(-low[0], high[0]) ** 2
        pad, half = padding(2 * most), r * r / 2
        least = np.maximum(np.clip(0, low[0], high[0]) ** 2 - pad, 0)
        return Band((2 * a,), half - a * a, half + pad, least, most + pad)

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        return z[0] * z[0], (2 * z[0],)


class _Smooth(Rule):
    def __init__(self, activation: Activation) -> None:
        self.curve = Curve(activation)

    def band(self, low: Slopes, high: Slopes) -> Band:
        slope, below, above, floor, ceiling = self.curve.bounds(low[0], high[0])
        return Band((slope,), *ball(below, above), floor, ceiling)

    def at(self, z: Slopes) -> tuple[Floats, Slopes]:
        value, slope = self.curve.at(z[0])
        return value, (slope,)


def rule(activation: Activation) -> Rule | None:
    """Return the rule of an activation, or None if it has none."""
    if activation.name in TRANSCENDENTAL:
        return _Smooth(activation)
    if activation.name == "leaky_relu":
        return _Rectifier(nearest_float(activation.parameter))
    plain = {"relu": _Rectifier(None), "gate": _Gate(), "product": _Product(), "square": _Square()}
    return plain.get(activation.name)
