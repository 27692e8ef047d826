"""Transcendental activations as tables of Taylor polynomials, made by ball arithmetic.

No bound rests on the platform's mathematical library: it only places the knots.
"""

import math

import numpy as np
from flint import arb, arb_series

from narrownet.model import enclosure
from narrownet.model.activation import Activation
from narrownet.model.numbers import nearest_float
from narrownet.model.precision import working_precision
from narrownet.verifier.bounding.forward.rounding import HUGE, TINY, Floats, Indices, padding

DEGREE = 8
SPACING = 1 / 16
MAX_ARGUMENT = 2.0**40
MAX_ANGLE = 4096
MAX_EXPONENT = 200

_RANGES = {
    **dict.fromkeys(("tanh", "sin", "cos"), (-1.0, 1.0)),
    **dict.fromkeys(("sigmoid", "gaussian"), (0.0, 1.0)),
    **dict.fromkeys(("softplus", "exp"), (0.0, math.inf)),
    "arctan": (-math.nextafter(math.pi / 2, 2), math.nextafter(math.pi / 2, 2)),
}


class Curve:
    """One activation between knots. A cell is worked out when it is first met."""

    def __init__(self, activation: Activation) -> None:
        self.activation = activation
        self.range = _RANGES.get(activation.name, (-math.inf, math.inf))
        self.knots = _knots(activation)
        self._period = 2 * math.pi if activation.name in ("sin", "cos") else math.inf
        cells = len(self.knots) - 1
        self._known = np.zeros(cells, dtype=bool)
        self._taylor = np.zeros((DEGREE + 1, cells))
        # Per cell: the value at its left knot, the error of any value, max f″ / 8 and max −f″ / 8.
        self._left, self._error, self._convex, self._concave = np.zeros((4, cells))

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """Return approximate values and slopes."""
        x = np.fmin(np.fmax(x, self.knots[0]), self.knots[-1])
        cell = self._cell(x)
        self._fill(cell)
        offset, taylor = x - self.knots[cell], self._taylor[:, cell]
        value, slope = taylor[DEGREE], np.zeros_like(x)
        for coefficient in taylor[DEGREE - 1 :: -1]:
            slope = slope * offset + value
            value = value * offset + coefficient
        return value, slope

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return a slope s, bounds on f(x) − s·x, and bounds on f(x), for x in [low, high].

        On each cell a function lies within h²·|f″|/8 of its chord, and only on one side of it
        where f″ keeps its sign.
        """
        tabled = (low >= self.knots[0]) & (high <= self.knots[-1]) & (high - low < self._period)
        ends = np.where(tabled, np.stack([low, high]), 0.0)
        low, high = ends
        first, last = self._cell(ends)
        steps = np.arange(int((last - first).max()) + 2).reshape(-1, 1, 1)
        cells = np.minimum(first + steps, last)
        self._fill(cells)
        values, slopes = self.at(ends)
        x = np.where(first + steps > last, high, self.knots[cells])
        y = np.where(first + steps > last, values[1], self._left[cells])
        x[0], y[0] = low, values[0]
        # Any slope is sound. That of a very short chord would be mostly rounding error.
        chord = (values[1] - values[0]) / (high - low)
        slope = np.where(high - low > 2.0**-20, chord, slopes[0])
        squares = np.diff(x, axis=0) ** 2
        sag, bulge = self._convex[cells[:-1]] * squares, self._concave[cells[:-1]] * squares
        tilt = slope * x
        error = self._error[cells].max(axis=0)
        error = error + padding((abs(y[1:]) + sag + bulge).max(axis=0) + abs(y[0]) + error)
        g = np.stack([y - tilt, y])
        pad = np.stack([error + padding(abs(tilt).max(axis=0)), error])
        below = (np.minimum(g[:, :-1], g[:, 1:]) - sag).min(axis=1) - pad
        above = (np.maximum(g[:, :-1], g[:, 1:]) + bulge).max(axis=1) + pad
        least, most = self.range
        below, above = np.where(tabled, below, least), np.where(tabled, above, most)
        floor, ceiling = np.fmax(below[1], least), np.fmin(above[1], most)
        return np.where(tabled, slope, 0.0), below[0], above[0], floor, ceiling

    def _cell(self, x: Floats) -> Indices:
        return np.searchsorted(self.knots[1:-1], x, side="right")

    def _fill(self, cells: Indices) -> None:
        if not self._known[cells].all():
            with working_precision(96):
                for cell in np.unique(cells[~self._known[cells]]).tolist():
                    try:
                        self._work_out(cell)
                    except ValueError:
                        # The function is so steep here that a denominator's ball holds 0.
                        self._error[cell], self._known[cell] = math.inf, True

    def _work_out(self, cell: int) -> None:
        """Expand about the middle, where the remainder is least, and shift to the left knot."""
        left, right = arb(self.knots[cell]), arb(self.knots[cell + 1])
        middle, half, whole = (left + right) / 2, (right - left) / 2, left.union(right)
        series = _series(self.activation, middle)
        error = abs(_series(self.activation, whole)[DEGREE + 1]) * half ** (DEGREE + 1)
        for k in range(DEGREE + 1):
            shifted = (
                series[j] * math.comb(j, k) * (-half) ** (j - k) for j in range(k, DEGREE + 1)
            )
            exact = sum(shifted, arb(0))
            near = float(exact) if TINY < abs(exact) < HUGE else 0.0
            self._taylor[k, cell] = near
            # Term k meets 2k + 1 roundings in Horner's rule, and k more through the offset.
            rounding = abs(near) * (3 * k + 2) * 2.0**-53
            error += (abs(exact - near) + rounding + (2.0**-1000 if near else 0)) * (2 * half) ** k
        inside = middle + arb(0, half) * (1 - 2.0**-20)
        # A kink at a knot is no part of the cell; the third derivative covers the sliver left out.
        sliver = arb(0, 6 * 2.0**-20) * half * _series(self.activation, whole)[3]
        curvature = (enclosure.derivative(self.activation, inside, 2) + sliver) / 8
        self._left[cell], self._error[cell] = self._taylor[0, cell], _above(error)
        self._convex[cell], self._concave[cell] = _above(curvature), _above(-curvature)
        self._known[cell] = True


def _above(x: arb) -> float:
    """Return a positive float that is at least every value in `x`."""
    return max(math.nextafter(float(x.upper()), math.inf), TINY) if x.is_finite() else math.inf


def _knots(activation: Activation) -> Floats:
    """Return knots that include 0, and spread out where the function straightens."""
    if activation.name in ("sin", "cos"):
        return np.arange(-MAX_ANGLE, MAX_ANGLE + SPACING, SPACING)
    beta = abs(nearest_float(activation.parameter)) if activation.name == "swish" else 0
    scale = min(max(beta, 2.0**-60), 2.0**60) if beta else 1.0
    right = np.sinh(np.arange(SPACING, math.asinh(MAX_ARGUMENT * max(scale, 1)), SPACING)) / scale
    growing = np.arange(SPACING, MAX_EXPONENT, SPACING) if activation.name == "exp" else right
    return np.concatenate([-right[::-1], [0.0], growing])


def _series(activation: Activation, point: arb) -> arb_series:
    """Return the Taylor series about every point of a ball on one side of 0."""
    x = arb_series([point, 1], prec=DEGREE + 2)
    positive, parameter = point.mid() > 0, enclosure.ball(activation.parameter)
    # The decaying side is the one on which ball arithmetic loses nothing.
    falling, ramp = (-x, x) if positive else (x, 0 * x)
    match activation.name:
        case "tanh":
            return 2 * _sigmoid(2 * x) - 1
        case "sigmoid":
            return _sigmoid(x)
        case "swish":
            return x * _sigmoid(parameter * x)
        case "softplus":
            return ramp + (1 + falling.exp()).log()
        case "gelu":
            return ramp + falling * (-falling / arb(2).sqrt()).erfc() / 2
        case "elu":
            return x if positive else parameter * (x.exp() - 1)
        case "gaussian":
            return (-x * x).exp()
    return {"arctan": x.atan, "sin": x.sin, "cos": x.cos, "exp": x.exp}[activation.name]()


def _sigmoid(x: arb_series) -> arb_series:
    return 1 - 1 / (1 + x.exp()) if x[0].mid() < 0 else 1 / (1 + (-x).exp())
