"""Recognises the activations that exporters spell out with several nodes."""

import math
from dataclasses import dataclass

import numpy as np
from gmpy2 import isqrt

from narrownet.formats.onnx_graph.trace import Symbolic, Tensor, Trace, narrowed
from narrownet.model.activation import Activation
from narrownet.model.graph import Apply, Sparse
from narrownet.model.numbers import ONE, ZERO, Rational, nearest_float

SQUARE = Activation("square")
ERF = Activation("erf")


@dataclass(frozen=True)
class _Scaled:
    """scale · base + shift, with one scale and one shift for all elements."""

    base: Symbolic
    scale: Rational = ONE
    shift: Rational = ZERO


def _scalings(trace: Trace, x: Symbolic) -> list[_Scaled]:
    """Return `x` in terms of itself, and of each tensor that it was scaled or shifted from."""
    found = [_Scaled(x)]
    while len(found) < 8 and (origin := trace.origin(found[-1].base)):
        step, rows = origin
        if not isinstance(step, Sparse) or step.sources.shape[1] != 1:
            break
        scales, shifts = np.ravel(step.weights[rows]), np.ravel(step.bias[rows])
        if (scales != scales[0]).any() or (shifts != shifts[0]).any():
            break
        last, base = found[-1], Symbolic(step.sources[rows, 0])
        shift = last.scale * Rational(shifts[0]) + last.shift
        found.append(_Scaled(base, last.scale * Rational(scales[0]), shift))
    return found


def undone(trace: Trace, x: Symbolic) -> Symbolic:
    """Return `x`, as an earlier tensor if the scalings since then cancel."""
    return next(s.base for s in _scalings(trace, x)[::-1] if s.scale == 1 and not s.shift)


def multiple(trace: Trace, x: Tensor, unit: Symbolic) -> Rational | None:
    """Return k such that x = k · unit, if that is plain to see."""
    if not isinstance(x, Symbolic):
        return None if x.any() else ZERO
    ratio = _ratio(trace, x, unit)
    return ratio[1] / ratio[2] if ratio and ratio[2] else None


def _applied(trace: Trace, x: Symbolic) -> tuple[_Scaled, Activation, Symbolic] | None:
    """Return `x` as a scaled activation: the scaling, the activation and its argument."""
    outer = _scalings(trace, x)[-1]
    origin = trace.origin(outer.base)
    if origin is None or not isinstance(step := origin[0], Apply) or step.activation.arity != 1:
        return None
    return outer, step.activation, Symbolic(step.sources[origin[1], 0])


def _ratio(trace: Trace, a: Symbolic, b: Symbolic) -> tuple[Symbolic, Rational, Rational] | None:
    """Return x, p and q such that a = p·x and b = q·x."""
    others = _scalings(trace, b)
    for p in _scalings(trace, a):
        for q in others:
            if not p.shift and not q.shift and np.array_equal(p.base.ids, q.base.ids):
                return p.base, p.scale, q.scale
    return None


def named_product(trace: Trace, a: Symbolic, b: Symbolic) -> Symbolic | None:
    """Return a · b as a square, Swish or GELU, if it is one."""
    if ratio := _ratio(trace, a, b):
        return trace.scaled(trace.bend(SQUARE, ratio[0]), narrowed(ratio[1] * ratio[2]))
    for linear, curved in ((a, b), (b, a)):
        if not (applied := _applied(trace, curved)):
            continue
        outer, activation, argument = applied
        if not (ratio := _ratio(trace, linear, argument)):
            continue
        x, factor, slope = ratio
        if activation.name == "sigmoid" and not outer.shift and slope > 0:
            swish = trace.bend(Activation("swish", slope), x)
            return trace.scaled(swish, narrowed(factor * outer.scale))
        if activation == ERF and outer.shift == outer.scale and _is_root_half(slope):
            trace.caution(
                "x · (1 + erf(x / c)) / 2 is read as GELU, with c = √2 in place of its rounding"
            )
            return trace.scaled(
                trace.bend(Activation("gelu"), x), narrowed(2 * factor * outer.scale)
            )
    return None


def _is_root_half(value: Rational) -> bool:
    return math.isclose(nearest_float(value), math.sqrt(0.5), rel_tol=2**-23)


def named_exponential(trace: Trace, x: Symbolic) -> Symbolic | None:
    """Return exp(x) as a Gaussian, if x = −(k·u)² for a rational k."""
    if not (applied := _applied(trace, x)):
        return None
    outer, activation, argument = applied
    k = Rational(isqrt(abs(outer.scale.numerator)), isqrt(outer.scale.denominator))
    if activation != SQUARE or outer.shift or k * k != -outer.scale:
        return None
    return trace.bend(Activation("gaussian"), trace.scaled(argument, narrowed(k)))
