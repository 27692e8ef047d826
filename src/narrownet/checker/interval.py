"""The checker's interval arithmetic on arrays; `interval.h` and `operators.h` do the work.

An array of intervals has a last axis of length 2, for the lower and the upper end. Both are NaN
where a value may be undefined, so ask whether a bound holds, and never whether it fails.
"""

import ctypes
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import PRODUCT, Activation
from narrownet.model.numbers import Rational, float_above, float_below
from narrownet.model.proof import ProofError
from narrownet.native import library

Intervals: TypeAlias = NDArray[np.float64]

# In the order of the codes in `operators.h`.
NAMES = (
    *("identity", "relu", "leaky_relu", "elu", "floor", "round"),
    *("square", "reciprocal", "sqrt", "power", "log", "sin", "cos", "tan"),
    *("exp", "sigmoid", "softplus", "tanh", "arctan", "gaussian", "erf", "gelu", "swish"),
    *("gate", "product", "atan2", "normalize"),
)
_SOURCE = Path(__file__).with_suffix(".c")


def code(activation: Activation) -> int:
    """Return the number by which `operators.h` knows an operator."""
    if activation.name not in NAMES:
        raise ProofError(f"no proof covers the activation {activation.name}")
    return NAMES.index(activation.name)


def enclose(exact: Any) -> Intervals:
    """Return the least intervals around a rational, or an array of weights or of rationals."""
    if isinstance(exact, np.ndarray) and exact.dtype == np.float64:
        return np.stack([exact, exact], -1)
    values = np.array(exact, object)
    entries = values.ravel().tolist()
    # A broadcast weight is one object in many places, and is rounded once.
    distinct = {id(entry): entry for entry in entries}
    ends = {k: (float_below(Rational(w)), float_above(Rational(w))) for k, w in distinct.items()}
    return np.array([ends[id(entry)] for entry in entries], np.float64).reshape(*values.shape, 2)


def add(a: Intervals, b: Intervals) -> Intervals:
    """Return the sums, entry by entry."""
    return _entrywise("sums", a, b)


def mul(a: Intervals, b: Intervals) -> Intervals:
    """Return the products, entry by entry."""
    return partial(PRODUCT, a, b, 0, 0)


def image(activation: Activation, a: Intervals, b: Intervals | None = None) -> Intervals:
    """Return the range of an operator on its one or two arguments."""
    return derivative(activation, a, 0) if b is None else partial(activation, a, b, 0, 0)


def derivative(activation: Activation, x: Intervals, order: int) -> Intervals:
    """Return the range of a derivative, up to the third, of an operator of one argument."""
    return partial(activation, x, np.full(2, np.nan), order, 0)


def partial(activation: Activation, a: Intervals, b: Intervals, i: int, j: int) -> Intervals:
    """Return the range of an operator that is differentiated i times in a and j times in b."""
    parameter = enclose(activation.parameter)
    return _entrywise("derivatives", a, b, code(activation), parameter.ctypes, i, j)


def _entrywise(name: str, a: Intervals, b: Intervals, *more: Any) -> Intervals:
    a, b = (np.ascontiguousarray(x, np.float64) for x in np.broadcast_arrays(a, b))
    if a.shape[-1] != 2:
        raise ValueError("an interval has two ends")
    out = np.empty(a.shape)
    getattr(library(_SOURCE), name)(
        ctypes.c_int64(a.size // 2), a.ctypes, b.ctypes, out.ctypes, *more
    )
    return out
