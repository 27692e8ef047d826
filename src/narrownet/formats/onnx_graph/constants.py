"""Arithmetic on constants, without rounding and within a limit on its work."""

import math
from collections.abc import Callable

import numpy as np
from gmpy2 import isqrt

from narrownet.formats.numerals import bits
from narrownet.formats.onnx_graph.node import Node
from narrownet.formats.onnx_graph.trace import (
    Array,
    Trace,
    narrowed,
    rationals,
    require_size,
)
from narrownet.model.errors import InputError
from narrownet.model.numbers import Rational, nearest_float
from narrownet.passes.chain import adds_exactly, short

MAX_CONSTANT_BITS = 2**16


def exactly(trace: Trace, function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Return a function of two constants; integers stay integers."""
    if function is np.matmul:
        size = a.size * b.size // max(a.shape[-1], 1) ** 2
        work = size * (1 + a.shape[-1] // 4)
    else:
        require_size(shape := np.broadcast_shapes(a.shape, b.shape))
        work = math.prod(shape)
        if a.dtype.kind == b.dtype.kind == "f" and _floats_suffice(function, a, b):
            return np.asarray(function(a, b))
    trace.fold((a.size + b.size + 2 * work) * (1 + (_longest(a) + _longest(b)) // 512))
    if a.dtype.kind in "ib" and b.dtype.kind in "ib":
        return np.asarray(function(a, b))
    return narrowed(function(rationals(a), rationals(b)))


def _floats_suffice(function: object, a: Array, b: Array) -> bool:
    if function in (np.add, np.subtract):
        return adds_exactly(a, b if function is np.add else -b)
    return function in (np.maximum, np.minimum) or (function is np.multiply and short(a, b))


def _longest(array: Array) -> int:
    size = max(map(bits, rationals(array).flat), default=0) if array.dtype == object else 0
    if size > MAX_CONSTANT_BITS:
        raise InputError(f"a folded constant has more than {MAX_CONSTANT_BITS:,} bits")
    return size


def inverse(trace: Trace, divisor: Array | int) -> Array:
    """Return 1 / divisor."""
    if not np.all(divisor):
        raise InputError("it divides by zero")
    return exactly(trace, np.divide, np.array(1.0), np.asarray(divisor))


def rounds_irrationals(node: Node) -> bool:
    """Whether the user has asked for floats in place of irrational constants; if so, say so."""
    if node.scope.approximate:
        node.trace.caution("irrational constants were rounded to float64")
    return node.scope.approximate


def exact_root(square: Rational) -> Rational | None:
    """Return the square root, if that is rational."""
    root = Rational(isqrt(abs(square.numerator)), isqrt(square.denominator))
    return root if root * root == square else None


def folded_roots(node: Node, squares: Array) -> Array | None:
    """Return the root of each element, or None if one is irrational and may not be rounded."""
    if (squares < 0).any():
        raise InputError("it takes the square root of a negative number")
    node.trace.fold(8 * squares.size * (1 + _longest(squares) // 512))
    roots = []
    for square in rationals(squares).flat:
        if (root := exact_root(square)) is None:
            if not rounds_irrationals(node):
                return None
            root = Rational(math.sqrt(nearest_float(square)))
        roots.append(root)
    return narrowed(np.array(roots, object).reshape(squares.shape))
