"""Recognises the activations that exporters spell out with several nodes."""

import math
from dataclasses import dataclass

import numpy as np

from narrownet.formats.onnx_graph.constants import exact_root
from narrownet.formats.onnx_graph.trace import (
    MAX_ELEMENTS,
    MAX_PAIRED,
    Symbolic,
    Tensor,
    Trace,
    narrowed,
)
from narrownet.model.activation import RELU, SQUARE, Activation
from narrownet.model.graph import Apply, Sparse
from narrownet.model.numbers import ONE, ZERO, Rational, nearest_float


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


def argument_of(trace: Trace, x: Symbolic, name: str) -> Symbolic | None:
    """Return u, if x is the operator of that name applied to u."""
    applied = _applied(trace, x)
    if applied and applied[1].name == name and applied[0].scale == 1 and not applied[0].shift:
        return applied[2]
    return None


def is_whole(trace: Trace, x: Symbolic, depth: int = 6) -> bool:
    """Whether the last few nodes show that x holds whole numbers."""
    if not x.ids.size or not depth or not (origin := trace.origin(x)):
        return not x.ids.size
    step = origin[0]
    if isinstance(step, Apply):
        if step.activation.name not in ("relu", "gate"):
            return step.activation.name in ("floor", "round")
        return is_whole(trace, Symbolic(step.sources[:, -1]), depth - 1)
    if (step.weights % 1 != 0).any() or (step.bias % 1 != 0).any() or step.sources.shape[1] > 2:
        return False
    return all(is_whole(trace, Symbolic(column), depth - 1) for column in step.sources.T)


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
        return trace.scaled(trace.applied(SQUARE, ratio[0]), narrowed(ratio[1] * ratio[2]))
    for linear, curved in ((a, b), (b, a)):
        if not (applied := _applied(trace, curved)):
            continue
        outer, activation, argument = applied
        if not (ratio := _ratio(trace, linear, argument)):
            continue
        x, factor, slope = ratio
        if activation.name == "sigmoid" and not outer.shift and slope > 0:
            swish = trace.applied(Activation("swish", slope), x)
            return trace.scaled(swish, narrowed(factor * outer.scale))
        if activation.name == "erf" and outer.shift == outer.scale and _is_root_half(slope):
            trace.caution(
                "x · (1 + erf(x / c)) / 2 is read as GELU, with c = √2 in place of its rounding"
            )
            return trace.scaled(
                trace.applied(Activation("gelu"), x), narrowed(2 * factor * outer.scale)
            )
    return None


def _is_root_half(value: Rational) -> bool:
    return math.isclose(nearest_float(value), math.sqrt(0.5), rel_tol=2**-23)


def named_exponential(trace: Trace, x: Symbolic) -> Symbolic | None:
    """Return exp(x) as a Gaussian, if x = −(k·u)² for a rational k."""
    if not (applied := _applied(trace, x)):
        return None
    outer, activation, argument = applied
    if activation != SQUARE or outer.shift or (k := exact_root(-outer.scale)) is None:
        return None
    return trace.applied(Activation("gaussian"), trace.scaled(argument, narrowed(k)))


@dataclass(frozen=True)
class _Norm:
    """max(√(weight · Σ entries² + shift), least), summed along the entries' last axis."""

    entries: Symbolic
    squares: Symbolic
    weight: Rational
    shift: Rational
    least: Rational


def _norm(trace: Trace, x: Symbolic) -> _Norm | None:
    least = ZERO
    if (applied := _applied(trace, x)) and applied[1] == RELU and applied[0].scale == 1:
        least, inner = applied[0].shift, _scalings(trace, applied[2])[-1]
        if least < 0 or inner.scale != 1 or inner.shift != -least:
            return None
        x = inner.base
    if not (radicand := argument_of(trace, x, "sqrt")):
        return None
    outer = _scalings(trace, radicand)[-1]
    origin = trace.origin(outer.base)
    if origin is None or not isinstance(step := origin[0], Sparse) or not step.weights.size:
        return None
    if step.bias.any() or (step.weights != step.weights.flat[0]).any():
        return None
    weight = outer.scale * Rational(step.weights.flat[0])
    if weight <= 0 or outer.shift < 0 or step.sources.shape[1] > MAX_PAIRED:
        return None
    if x.ids.size * step.sources.shape[1] > MAX_ELEMENTS:
        return None
    entries = argument_of(trace, squares := Symbolic(step.sources[origin[1]]), "square")
    return _Norm(entries, squares, weight, outer.shift, least) if entries else None


def named_quotient(trace: Trace, a: Symbolic, b: Symbolic) -> Symbolic | None:
    """Return a · b through `normalize`, if 1 / b is the norm of a vector that has the entry a."""
    divisor = argument_of(trace, b, "reciprocal")
    if not divisor or not (norm := _norm(trace, divisor)):
        return None
    shape = np.broadcast_shapes((*a.shape, 1), norm.entries.shape)
    if math.prod(shape) > MAX_ELEMENTS:
        return None
    own = a.ids[..., None] == norm.entries.ids
    if (own.sum(-1) != 1).any():
        return None
    squares = np.broadcast_to(norm.squares.ids, shape)[~own].reshape(*shape[:-1], -1)
    shift = norm.shift / norm.weight
    rest = trace.sparse(squares, 1.0, narrowed(shift))
    if norm.least:
        short = trace.sparse(norm.squares.ids, -1.0, narrowed(norm.least**2 / norm.weight - shift))
        rest = trace.sparse(trace.stacked(rest, trace.applied(RELU, short)), 1.0)
    unit = trace.applied("normalize", a, rest)
    if (factor := exact_root(1 / norm.weight)) is not None:
        return trace.scaled(unit, narrowed(factor))
    return trace.applied("product", unit, trace.applied("sqrt", narrowed(1 / norm.weight)))
